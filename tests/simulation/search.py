"""`python -m tests.simulation.search FIRST COUNT` plays those seeds, and prints each kind of failure, shrunk."""

import gc
import logging
import pprint
import sys
import time

from rxadk.testing.harness import shrink
from tests.simulation.cases import case_for
from tests.simulation.laws import broken_laws
from tests.simulation.world import World

_TEXTS = ("kind", "name", "reply", *range(20))  # Texts in lists are names too, and are not cut.


def failures(case):
    return list(broken_laws(World(case).run()))


def smallest(case, failure):
    """The least of `case` that still breaks the same law."""

    def still_fails(smaller):
        try:
            return any(_kind(each) == _kind(failure) for each in failures(smaller))
        except (KeyError, IndexError, TypeError, ValueError):  # Shrinking has made it no case at all.
            return False

    return shrink(case, still_fails, simpler=_simpler, keep=_TEXTS, tries=300)


def report(seed):
    """None, or what the seed breaks, with a test to paste."""
    if not (found := failures(case := case_for(seed))):
        return None
    case = smallest(case, found[0])
    text = pprint.pformat(case, width=110, sort_dicts=False)
    return f"Seed {seed}: {failures(case)[0]}\n\ndef test_it():\n    assert failures({text}) == []\n"


def _simpler(value):
    return value.get("steps", []) if isinstance(value, dict) else ()


def _kind(failure):
    return failure[:6], failure.split()[-1]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    logging.disable()
    gc.freeze()  # Walking the imported modules at each collection would take a quarter of the time.
    began, kinds, failed = time.process_time(), set(), []
    for seed in range(first, first + count):
        if found := failures(case_for(seed)):
            failed.append(seed)
            if _kind(found[0]) not in kinds and len(kinds) < 6:
                kinds.add(_kind(found[0]))
                print(report(seed), flush=True)
    print(
        f"{count:,} seeds in {time.process_time() - began:.0f} CPU seconds; {len(failed)} failed: {failed[:30]}"
    )
    sys.exit(bool(failed))
