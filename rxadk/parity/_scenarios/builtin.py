"""The built-in scenarios: every hook with every outcome, then the JSON files beside this one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rxadk.parity._scenarios.load import load_scenarios
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import EDITABLE, HOOKS, NOTIFICATIONS, Hook

_TOOL_ROUND = {"tools": ["lookup"], "turns": [{"calls": [{"name": "lookup", "args": {"q": "x"}}]}, "found"]}
_AGENT_THAT_REACHES: dict[str, dict[str, Any]] = {
    "on_run_error": {"turns": [{"error": "model down"}]},
    "on_model_error": {"turns": [{"error": "model down"}]},
    "before_tool": _TOOL_ROUND,
    "after_tool": _TOOL_ROUND,
    "on_tool_error": _TOOL_ROUND | {"tools": [{"name": "lookup", "error": "tool down"}]},
}
# The second plugin listens to these too, so that the trace shows what an outcome skips.
_AFFECTED: dict[str, list[Hook]] = {
    "on_user_message": ["before_run"],
    "before_run": ["before_agent", "on_event", "after_run"],
    "before_agent": ["after_agent"],
    "before_model": ["after_model", "on_model_error"],
    "after_model": ["on_model_error"],
    "on_model_error": ["after_model"],
    "before_tool": ["after_tool", "on_tool_error"],
    "after_tool": ["on_tool_error"],
    "on_tool_error": ["after_tool"],
}


def builtin_scenarios() -> list[Scenario]:
    """The named scenarios that ship with rxadk."""
    files = sorted(Path(__file__).parent.glob("*.json"))
    return [*_every_outcome(), *(scenario for file in files for scenario in load_scenarios(file))]


def _every_outcome() -> Iterator[Scenario]:
    for hook in HOOKS:
        yield _scenario(hook, "pass_late", {"delay": 5})
        yield _scenario(hook, "fail", "fail")
        if hook not in NOTIFICATIONS:
            yield _scenario(hook, "answer", "answer")
        if hook in EDITABLE:
            yield _scenario(hook, "edit", "edit")


def _scenario(hook: Hook, outcome: str, step: object) -> Scenario:
    heard = dict.fromkeys([hook, *_AFFECTED.get(hook, []), "on_run_error"], "pass")
    return Scenario.model_validate(
        {
            "name": f"{hook}_{outcome}",
            "agent": {"name": "a"} | _AGENT_THAT_REACHES.get(hook, {"turns": ["hello"]}),
            "plugins": [{"name": "p", "hooks": {hook: step}}, {"name": "q", "hooks": heard}],
        }
    )
