"""Judges a scenario that Java has played: by each call of its plugin, and by the whole run."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest

from rxadk.parity._departures.compare import ORDERS, Comparison, compare_traces
from rxadk.parity._error import UnplayableError
from rxadk.parity._player.play import play_python
from rxadk.parity._port.hook_by_hook import hook_by_hook
from rxadk.parity._port.port import Port
from rxadk.parity._port.probes import Reach
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._traces.masks import Masks
from rxadk.parity._traces.normalise import Trace, normalise, same
from rxadk.parity._traces.writer import TraceWriter


@dataclass(frozen=True)
class Playthrough:
    """One scenario's result, Java's raw trace, and what was reached on each side."""

    comparison: Comparison
    java: Trace
    reach: Reach = field(default_factory=Reach)
    java_probes: frozenset[str] = frozenset()
    operands: list[list[str]] = field(default_factory=list)  # The pairs of texts that Java's plugin compared.
    size: int = 0  # Of Java's trace, in bytes.
    calls_agree: bool = False  # Given each call that Java's plugin got, the port did as that one did.
    is_whole: bool = False  # The scenario was played on rxadk too.
    accident: str | None = None  # How Java's plugin failed where they differ: see TracedPlugin.java.


def judge(played: Playthrough, port: Port | None, masks: Masks, *, whole: bool = True) -> Playthrough:
    """Unless `whole`, the scenario is played on rxadk only if a call differs."""
    scenario = played.comparison.scenario
    # Java never asked the hooks that it lacks, so its calls do not show what a port with such hooks does.
    if port is None or port.extra_hooks:
        if scenario.is_raw():
            raise UnplayableError(
                f'Scenario {scenario.name} has values such as "raw", which are compared only at the hooks. '
                "That needs a Java plugin, and a port with no hook that Java lacks."
            )
        return _judge_run(played, port, masks)[0]
    by_call = played if played.calls_agree else judge_calls(played, port, masks)
    if scenario.is_raw() or (by_call.calls_agree and not whole):
        return by_call
    by_run, departure = _judge_run(by_call, port, masks)
    run = by_run.comparison
    if not departure and (by_call.calls_agree or is_in_a_call(run)):
        return by_run
    met = run.departures.union(filter(None, [departure]))
    parted = replace(by_call.comparison, departures=met, cut_short_by=departure)
    return replace(by_call, comparison=parted, is_whole=True)


def judge_calls(played: Playthrough, port: Port, masks: Masks) -> Playthrough:
    scenario = played.comparison.scenario
    raw = hook_by_hook(scenario, played.java, port)
    java, python = (normalise(side, scenario, masks) for side in raw)
    result = Comparison(scenario, python, hook_by_hook=True)
    if not same(java, python):
        at, lines = next(each for each in enumerate(zip_longest(java, python)) if not same(*each[1]))
        result = replace(result, agreed=python[:at], difference=lines)
    return replace(_with_result(played, result, port, *raw), calls_agree=not result.difference)


def _judge_run(played: Playthrough, port: Port | None, masks: Masks) -> tuple[Playthrough, str | None]:
    """The result, and the departure that parted the runs or changed what the plugins were asked."""
    scenario, java, writer = played.comparison.scenario, played.java, TraceWriter()
    python = play_python(scenario, writer, port.traced(writer) if port else None)
    result, seen_by_subject = compare_traces(
        scenario, *(normalise(raw, scenario, masks) for raw in (java, python))
    )
    departure = result.cut_short_by
    if result.difference:
        departure = seen_by_subject or next((order.__name__ for order in ORDERS if order(java, python)), None)
    return replace(_with_result(played, result, port, java, python), is_whole=True), departure


def _with_result(
    played: Playthrough, result: Comparison, port: Port | None, java: Trace, python: Trace
) -> Playthrough:
    at = len(result.agreed)
    theirs, ours = (raw[at] if result.difference and at < len(raw) else {} for raw in (java, python))
    return replace(
        played,
        comparison=replace(result, traceback=ours.get("traceback")),
        reach=port.take_reach(result.scenario) if port else Reach(),
        accident=theirs.get("accident"),
    )


def is_in_a_call(result: Comparison) -> bool:
    """Whether the two plugins were asked the same, and did not do the same."""
    lines = result.difference or ()
    return bool(lines) and all(line.get("by") == SUBJECT and line["at"] != "ask" for line in lines)
