import pytest

from rxadk.testing._check_plugin import check, scenarios

FEW = ("that succeeds", "that streams", "that is cancelled in a model call")


@pytest.fixture
def few_scenarios(monkeypatch):
    """Has check_plugin play three scenarios, to save time. Call it to add more by name."""

    def add(*names):
        chosen = {scenarios.Case.parse(f"1 | {name}").scenario for name in (*FEW, *names)}
        monkeypatch.setattr(check, "SCENARIOS", [each for each in scenarios.SCENARIOS if each in chosen])

    add()
    return add
