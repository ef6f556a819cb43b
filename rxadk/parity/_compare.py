"""Compares two traces line by line. Only a named departure may explain a difference."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass

from rxadk.hooks import Plugin, PluginManager
from rxadk.parity._error import ParityError
from rxadk.parity._forks import FORKS
from rxadk.parity._java import ADK_JAVA_VERSION, JavaPlugin, play_java
from rxadk.parity._play import play_python
from rxadk.parity._point import Point
from rxadk.parity._rewrites import REWRITES
from rxadk.parity._scenario import Scenario
from rxadk.parity._trace import Line, Trace, dump, same

DEPARTURES = tuple(recogniser.__name__ for recogniser in (*REWRITES, *FORKS))
_OVER: Line = {"at": "end of trace"}


@dataclass(frozen=True)
class Comparison:
    """The result for one scenario."""

    scenario: Scenario
    agreed: Trace
    """The lines that are equal, once the departures are allowed for."""
    departures: frozenset[str] = frozenset()
    cut_short_by: str | None = None
    """The departure after which the runs cannot be compared."""
    difference: tuple[Line, Line] | None = None
    """Java's line and Python's, where they first differ for no known reason."""


def compare(
    scenarios: Sequence[Scenario],
    java: JavaPlugin | None = None,
    python: Callable[[], Plugin] | None = None,
    *,
    adk_version: str = ADK_JAVA_VERSION,
) -> Iterator[Comparison]:
    """Play each scenario on ADK Java and on rxadk. A plugin and its port are made anew for each."""
    if (java is None) != (python is None):
        raise ParityError(
            "Give both the Java plugin and its Python port, or neither to compare the runtimes."
        )
    if python:
        _made(python)  # A mistake here should not wait for Maven.
    with closing(play_java(scenarios, java, adk_version)) as traces:
        for scenario in scenarios:
            if (trace := next(traces, None)) is None:
                raise ParityError(f"Java exited during scenario {scenario.name!r}.")
            yield compare_traces(scenario, trace, play_python(scenario, python and _made(python)))


def _made(factory: Callable[[], Plugin]) -> Plugin:
    try:
        PluginManager([plugin := factory()])  # Registration checks its hooks.
    except Exception as error:
        raise ParityError(f"Cannot make the Python plugin: {type(error).__name__}: {error}") from error
    return plugin


def compare_traces(scenario: Scenario, java: Trace, python: Trace) -> Comparison:
    point = Point(scenario, [*java, dict(_OVER)], [*python, dict(_OVER)])
    met: set[str] = set()
    while not (point.java == point.python == _OVER):
        rewrites = [] if same(point.java, point.python) else _rewrite(point)
        if rewrites is None:
            agreed = point.python_trace[: point.index]
            if fork := next((fork.__name__ for fork in FORKS if fork(point)), None):
                return Comparison(scenario, agreed, frozenset({*met, fork}), cut_short_by=fork)
            return Comparison(scenario, agreed, frozenset(met), difference=(point.java, point.python))
        met.update(rewrites)
        point.index += 1
    return Comparison(scenario, python, frozenset(met))


def _rewrite(point: Point) -> list[str] | None:
    """The departures that make Java's line equal to ours, or None if it still differs."""
    point.java_trace[point.index] = deepcopy(point.java)  # It is edited in place, and it is the caller's.
    applied = [rewrite.__name__ for rewrite in REWRITES if _changes(rewrite, point)]
    return applied if same(point.java, point.python) else None


def _changes(rewrite: Callable[[Point], None], point: Point) -> bool:
    before = dump(point.java)
    rewrite(point)
    return dump(point.java) != before
