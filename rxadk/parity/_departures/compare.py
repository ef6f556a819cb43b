"""Compares two traces line by line. Only a named departure may explain a difference."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from inspect import isfunction
from types import ModuleType
from typing import Any

from rxadk.parity._departures import forks, orders, rewrites, step_forks, tool_forks
from rxadk.parity._departures.divergence import Divergence, has
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._traces.normalise import Trace, TraceLine, dump, same


def _recognisers(*modules: ModuleType) -> list[Callable[..., Any]]:
    """Each public function of these modules recognises the departure of its name. They are tried in order."""
    return [
        function
        for module in modules
        for name, function in vars(module).items()
        if isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
    ]


REWRITES, FORKS, ORDERS = (
    _recognisers(rewrites),
    _recognisers(tool_forks, forks, step_forks),
    _recognisers(orders),
)
DEPARTURES = tuple(recogniser.__name__ for recogniser in (*REWRITES, *FORKS, *ORDERS))
_OVER: TraceLine = {"at": "end of trace"}


@dataclass(frozen=True)
class Comparison:
    """The result for one scenario."""

    scenario: Scenario
    agreed: Trace
    """The lines that are equal, once the departures are allowed for."""
    departures: frozenset[str] = frozenset()
    cut_short_by: str | None = None
    """The departure after which the two runs do different things."""
    difference: tuple[TraceLine, TraceLine] | None = None
    """Java's line and Python's, where they first differ for no known reason."""
    hook_by_hook: bool = False
    """Whether the result is from giving the port each hook call of Java's run, and not from a run of its own."""
    traceback: str | None = None
    """Of the port's exception, if that is where they differ."""


def compare_traces(scenario: Scenario, java: Trace, python: Trace) -> tuple[Comparison, str | None]:
    """The result, and the first departure that changed what the plugin under test was asked."""
    here = Divergence(scenario, [*java, dict(_OVER)], [*python, dict(_OVER)])
    met: set[str] = set()
    seen_by_subject = None
    while not (here.java == here.python == _OVER):
        applied = [] if same(here.java, here.python) else _rewrite(here)
        if applied is None:
            result = Comparison(scenario, here.python_trace[: here.index], frozenset(met))
            if fork := next((fork.__name__ for fork in FORKS if fork(here)), None):
                return replace(
                    result, departures=result.departures | {fork}, cut_short_by=fork
                ), seen_by_subject
            # Java's plugin is asked about a whole new turn, so the two can then differ in any way.
            if here.resent_runs():
                seen_by_subject = seen_by_subject or step_forks.resent_turn_goes_on.__name__
            return replace(result, difference=(here.java, here.python)), seen_by_subject
        if applied and has(here.java, at="ask", by=SUBJECT):
            seen_by_subject = seen_by_subject or applied[0]
        met.update(applied)
        here.index += 1
    return Comparison(scenario, python, frozenset(met)), seen_by_subject


def _rewrite(here: Divergence) -> list[str] | None:
    """The departures that make Java's line equal to ours, or None if it still differs."""
    here.java_trace[here.index] = deepcopy(here.java)  # It is edited in place, and it is the caller's.
    applied, text = [], dump(here.java)
    for rewrite in REWRITES:
        rewrite(here)
        before, text = text, dump(here.java)
        if text != before:
            applied.append(rewrite.__name__)
    return applied if same(here.java, here.python) else None
