"""Runs chains here and in RxJava. For a long run: python -m tests.rx.oracle.compare COUNT [FIRST_SEED]"""

import concurrent.futures
import json
import math
import re
import subprocess
import sys
from collections import defaultdict

from reactivex.internal import SequenceContainsNoElementsError
from reactivex.testing import TestScheduler

from tests.rx import java
from tests.rx.oracle import functions
from tests.rx.oracle.chains import ALL, CANCEL, NOTHING, chain, prefix_form

SAME, NO_READ_AHEAD, DIFFERS = "the same", "no read-ahead", "DIFFERS"
ERRORS = {
    TimeoutError: "timeout",
    LookupError: "no item",
    SequenceContainsNoElementsError: "no item",
    concurrent.futures.CancelledError: "cancelled",
    BufferError: "overflow",
}


def name(error):
    if isinstance(error, ExceptionGroup):
        return "+".join(sorted({leaf for each in error.exceptions for leaf in name(each).split("+")}))
    if isinstance(error, functions.Boom):
        return f"boom{error}"
    return "many items" if "at most one item" in str(error) else ERRORS.get(type(error), repr(error))


class Reader:
    def __init__(self, note, first_step):
        self.note, self.first_step = note, first_step

    def on_subscribe(self, subscription):
        self.subscription = subscription
        self.act(self.first_step)

    def act(self, step):
        if step == CANCEL:
            self.subscription.cancel()
        elif step != NOTHING:
            self.subscription.request(math.inf if step == ALL else step)

    def on_next(self, item):
        self.note("reader", functions.fold(item))

    def on_error(self, error):
        self.note("reader", name(error))

    def on_complete(self):
        self.note("reader", "end")


def in_python(case):
    clock, log = TestScheduler(), []

    def note(who, what):
        log.append([str(who), round(clock.to_seconds(clock.now)), str(what)])

    source = eval(case.python, vars(functions) | functions.recording(note) | {"clock": clock})
    reader = Reader(note, case.script[0][1])
    source.subscribe(reader, scheduler=clock)
    for time, step in case.script[1:]:
        clock.advance_to(time)
        reader.act(step)
    clock.advance_by(1)  # A cancelled coroutine cleans up on the loop.
    return by_author(log)


def in_java(mode, cases):
    lines = [
        f"{mode};{' '.join(str(n) for step in case.script for n in step)};{prefix_form(case.java)}\n"
        for case in cases
    ]
    done = subprocess.run(java.command("Oracle"), input="".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [by_author(json.loads(line)) for line in done.stdout.splitlines()]


def by_author(log):
    """What the reader and each callback saw, and when. The order of two callbacks in one instant is left out."""
    seen = defaultdict(list)
    for who, time, what in log:
        seen[who].append(f"{what}@{time}")
    return dict(seen)


def without_coroutines(case):
    sleeping = r"(\w+)\.from_async\(lambda: asyncio\.sleep\((seconds\(\d+\))(?:, (\d))?\)\)"
    timers = re.sub(
        sleeping,
        r"\1.defer(lambda: Maybe.from_optional(*[\3] or [None])).delay_subscription(\2)",
        case.python,
    )
    iterating = r"from_async_iterable\(AsyncItems\((seconds\(\d+\)), (\[.*?\])\)\)"
    return case._replace(python=re.sub(iterating, r"from_iterable(\2).delay_subscription(\1)", timers))


def compare(seeds):
    """The chains, by verdict. Each comes with what it gave here and in RxJava."""
    cases, verdicts = [chain(seed) for seed in seeds], defaultdict(list)
    rest = []
    for case, stock in zip(cases, in_java("stock", cases), strict=True):
        ours = in_python(case)
        (verdicts[SAME] if ours == stock else rest).append((case, ours, stock))
    for (case, ours, stock), modelled in zip(rest, in_java("model", [each[0] for each in rest]), strict=True):
        departures = modelled.pop("departure", [DIFFERS])
        modelled_departures = modelled.pop("modelled", [NO_READ_AHEAD])
        verdict = (modelled_departures if ours == modelled else departures)[0].partition("@")[0]
        if verdict == DIFFERS and in_python(without_coroutines(case)) in (stock, modelled):
            verdict = "a cancelled coroutine cleans up before the ending is passed on"
        verdicts[verdict].append((case, ours, stock, modelled))
    return verdicts


def report(differences, limit=5):
    """The shortest chains, ready to paste."""
    return "\n".join(
        f"{case.python}\n  reader {case.script}\n  here   {ours}\n  RxJava {stock}\n  model  {modelled}"
        for case, ours, stock, modelled in sorted(differences, key=lambda each: len(each[0].python))[:limit]
    )


if __name__ == "__main__":
    count, first_seed = map(int, [*sys.argv[1:], 0][:2])
    verdicts = compare(range(first_seed, first_seed + count))
    for verdict, found in verdicts.items():
        print(f"{len(found):6} {verdict}")
    sys.exit(report(verdicts[DIFFERS]) or None)
