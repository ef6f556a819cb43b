"""A fixture that makes check_plugin quick."""

from types import SimpleNamespace

import pytest

from rxadk.testing._check_plugin import check, scenarios
from rxadk.testing._check_plugin.probes import Probes
from rxadk.testing._check_plugin.removals import Removals

FEW = ("that succeeds", "that streams", "that is cancelled in a model call")
OVERLAPS = ("that overlaps another", "among others that start one by one")  # They cost more than the few.
PROBES = {
    "removals": [(Removals, "findings")],
    "words": [(Probes, "_with_its_words")],
    "limits": [(Probes, "_limits"), (Probes, "_totals")],
    "failures": [(Probes, "_after_failures")],
}


@pytest.fixture
def few_scenarios(monkeypatch):
    """Has check_plugin play a few scenarios, to save time. Call it to add more by name, or some `PROBES`."""
    play_probes = check.Check._play_probes
    methods = {(kind, *place): getattr(*place) for kind, places in PROBES.items() for place in places}

    def add(*names):
        groups = {
            group: getattr(scenarios, group) for group in ("SMOOTH", "SHAPES", "MISHAPS", "REPEATS", "RACES")
        }
        chosen = {
            key: [each for each in group if each.name in (*FEW, *names)] for key, group in groups.items()
        }
        assert {*names} - {*PROBES} <= {each.name for group in chosen.values() for each in group}
        monkeypatch.setattr(check, "scenarios", SimpleNamespace(**vars(scenarios) | chosen))
        monkeypatch.setattr(
            check.Check, "_play_probes", play_probes if {*names} & {*PROBES} else lambda *_: None
        )
        for (kind, *place), method in methods.items():
            monkeypatch.setattr(*place, method if kind in names else lambda *_: ())

    add()
    return add
