"""Makes a scenario as small as it can be while it still shows a difference."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._traces.normalise import dump

_MOST_TRIES = 400
_NAMES = ("name", "kind", "do", "user", "session")


def shrink(scenario: Scenario, differs: Callable[[Scenario], bool]) -> Scenario:
    """The last scenario for which `differs` was true. Lists and objects are cut first, and then texts."""
    data, tried, tries = {"scenario": scenario.as_data()}, {dump(scenario.as_data()): True}, 0
    may_call = set(scenario.undeclared_tools())

    def holds() -> bool:
        nonlocal tries
        try:
            smaller = Scenario.model_validate(data["scenario"])
        except ValidationError:
            return False
        key = dump(smaller.as_data())
        if key not in tried and tries < _MOST_TRIES and may_call.issuperset(smaller.undeclared_tools()):
            tries += 1
            tried[key] = differs(smaller)
        return tried.get(key, False)

    _hoist(data["scenario"], holds)
    for texts in (False, True):
        before = None
        while before != (before := dump(data)):
            _reduce(data, "scenario", holds, texts)
    return Scenario.model_validate(data["scenario"])


def _hoist(scenario: dict[str, Any], holds: Callable[[], bool]) -> None:
    """Put a sub-agent in the root's place, if that one is enough."""
    root = scenario["agent"]
    for scenario["agent"] in root.get("sub_agents", ()):
        if holds():
            return _hoist(scenario, holds)
    scenario["agent"] = root
    return None


def _reduce(holder: Any, field: Any, holds: Callable[[], bool], texts: bool) -> None:
    value = holder[field]
    if isinstance(value, dict):
        _cut(holder, field, list(value.items()), dict, holds)
        # Messages come first, since each one that goes makes every later try cheaper.
        for key in sorted(holder[field], key=lambda key: key != "messages"):
            _reduce(holder[field], key, holds, texts)
    elif isinstance(value, list):
        _cut(holder, field, value, list, holds)
        for index in range(len(holder[field])):
            _reduce(holder[field], index, holds, texts)
    elif texts and isinstance(value, str) and field not in _NAMES:
        _cut(holder, field, list(value), "".join, holds, least=len(value) // 32 + 1)


def _cut(
    holder: Any,
    field: Any,
    items: list[Any],
    join: Callable[[Any], Any],
    holds: Callable[[], bool],
    least: int = 1,
) -> None:
    """Take out runs of items, from the end, in ever shorter runs down to `least`."""
    run = len(items)
    while run >= least:
        for end in range(len(items), 0, -run):
            rest = items[: max(0, end - run)] + items[end:]
            holder[field] = join(rest)
            items = rest if holds() else items
        run //= 2
    holder[field] = join(items)
