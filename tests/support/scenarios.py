"""A fixture that makes check_plugin quick."""

from types import SimpleNamespace

import pytest

from rxadk.testing._check_plugin import check, scenarios

FEW = ("that succeeds", "that streams", "that is cancelled in a model call")
OVERLAPS = ("that overlaps another", "among others that start one by one")  # They cost more than the few.


@pytest.fixture
def few_scenarios(monkeypatch):
    """Has check_plugin play a few scenarios, to save time. Call it to add more by name, or "probes"."""
    play_probes = check.Check._play_probes

    def add(*names):
        groups = {
            group: getattr(scenarios, group) for group in ("SMOOTH", "SHAPES", "MISHAPS", "REPEATS", "RACES")
        }
        chosen = {
            key: [each for each in group if each.name in (*FEW, *names)] for key, group in groups.items()
        }
        assert {*names} - {"probes"} <= {each.name for group in chosen.values() for each in group}
        monkeypatch.setattr(check, "scenarios", SimpleNamespace(**vars(scenarios) | chosen))
        monkeypatch.setattr(
            check.Check, "_play_probes", play_probes if "probes" in names else lambda *_: None
        )

    add()
    return add
