"""Makes a scenario as small as it can be while it still shows a difference."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from rxadk.parity._error import UnplayableError
from rxadk.parity._judge import Playthrough
from rxadk.parity._pair import Pair
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.testing.internal import shrink


def shrunk(pair: Pair, played: Playthrough) -> Playthrough:
    """The smallest playthrough found that still differs, and not for a reason of another kind."""
    smallest, reason = [played], pair.reason_to_set_aside(played)

    def differs(scenario: Scenario) -> bool:
        try:
            smaller = pair.play(scenario)
        except UnplayableError:
            return False
        if not smaller.comparison.difference or pair.reason_to_set_aside(smaller) not in (None, reason):
            return False
        smallest.append(smaller)
        return True

    smallest_scenario(played.comparison.scenario, differs)
    return smallest[-1]


def smallest_scenario(scenario: Scenario, differs: Callable[[Scenario], bool]) -> Scenario:
    may_call = set(scenario.undeclared_tools())

    def holds(data: dict[str, Any]) -> bool:
        try:
            smaller = Scenario.model_validate(data)
        except ValidationError:
            return False
        return may_call.issuperset(smaller.undeclared_tools()) and differs(smaller)

    def sub_agents(value: object) -> list[Any]:
        return list(value.get("sub_agents", ())) if isinstance(value, dict) else []

    # Messages come first, since each one that goes makes every later try cheaper.
    data = dict(sorted(scenario.as_data().items(), key=lambda item: item[0] != "messages"))
    names = ("name", "kind", "do", "role", "user", "session")
    return Scenario.model_validate(shrink(data, holds, simpler=sub_agents, keep=names, tries=600))
