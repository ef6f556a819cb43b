"""The small changes to a port that measure a proof."""

import ast
from contextlib import suppress
from types import ModuleType

from rxadk.parity._port.mutants import Mutants

SOURCE = """
def cost(sizes, limit, free):
    total = int()
    while sizes:
        total += sizes[0]
        del sizes[:1]
    return "over" if total > limit and not free else total
"""


def test_each_change_is_made_alone_and_then_undone():
    port = ModuleType("port")
    port.__file__ = "port.py"
    exec(SOURCE, vars(port))
    original, mutants, results = port.cost.__code__, Mutants(), {}
    with mutants.installed({port: ast.parse(SOURCE)}, logs=False):
        assert port.cost([2, 3], 5, False) == 5
        mattered, compared = mutants.take()
        for number in mattered:
            results[mutants.all[number].change] = IndexError
            with mutants.switched_on(number), suppress(IndexError):
                results[mutants.all[number].change] = port.cost([2, 2, 3, 0], 7, False)
    assert results == {
        "leaving out `total += sizes[0]`": 0,
        "leaving out `del sizes[:1]`": "over",  # Its loop would never end, so the change wears off.
        "1 for 0": IndexError,
        "2 for 1": 5,
        ">= for > in `total > limit`": "over",
        "True for `total > limit`": "over",
    }
    assert list(compared.values()) == [{(5, 5)}]
    assert port.cost.__code__ is original
