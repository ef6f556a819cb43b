"""Plays one scenario after another on both sides, and judges each."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from rxadk.hooks import Plugin
from rxadk.parity._departures.compare import Comparison, compare_traces
from rxadk.parity._departures.orders import ORDERS
from rxadk.parity._error import ParityError
from rxadk.parity._jvm.build import JavaPlugin
from rxadk.parity._jvm.process import Jvm, start_jvm
from rxadk.parity._player.play import play_python
from rxadk.parity._port.arguments import PythonPlugin
from rxadk.parity._port.getters import counterpart
from rxadk.parity._port.hook_by_hook import hook_by_hook
from rxadk.parity._port.port import Port, Reach
from rxadk.parity._port.settings import Settings
from rxadk.parity._port.source import SourceLine
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._traces.masks import Masks
from rxadk.parity._traces.normalise import Trace, dump, normalise, same
from rxadk.parity._traces.writer import TraceWriter

PortFactory = Callable[[], Plugin] | PythonPlugin


UNEXPLAINED = "the runs differ, though the port did as Java's plugin at each of its calls"
# The scripted clock starts far from the present, so that its readings are compared and real ones are hidden.
_START = 1_600_000_000


@dataclass(frozen=True)
class Playthrough:
    """One scenario's result, Java's raw trace, and what was reached on each side."""

    comparison: Comparison
    java: Trace
    reach: Reach
    probes: frozenset[int] = frozenset()
    operands: list[list[str]] = field(default_factory=list)  # The pairs of texts that Java's plugin compared.
    accident: str | None = None  # How Java's plugin failed where they differ: see TracedPlugin.java.
    size: int = 0  # Of Java's trace, in bytes.


def play_port(scenario: Scenario, port: Port | None, *, idle: bool = False) -> Trace:
    writer = TraceWriter()
    return play_python(scenario, writer, port.traced(writer, idle=idle) if port else None)


def judge(scenario: Scenario, java: Trace, python: Trace, port: Port | None, masks: Masks) -> Playthrough:
    """Compare two raw traces. If a departure parts the runs, go on hook by hook."""
    result, seen_by_subject = compare_traces(
        scenario, *(normalise(raw, scenario, masks) for raw in (java, python))
    )
    theirs, ours, reach = java, python, port.take_reach() if port else Reach()
    departure = result.cut_short_by
    if result.difference:
        departure = seen_by_subject or next((order.__name__ for order in ORDERS if order(java, python)), None)
    # Java never asked the hooks that it lacks, so its calls do not show what a port with such hooks does.
    if port and not port.extra_hooks and (departure or (result.difference and not _is_in_a_call(result))):
        calls = hook_by_hook(scenario, java, port)
        by_call = _line_by_line(result, departure, *(normalise(raw, scenario, masks) for raw in calls))
        reach = port.take_reach()  # The rest of the port's own run was not compared, so it does not count.
        if departure or by_call.difference:
            result, (theirs, ours) = by_call, calls
    if port:
        port.check_not_stuck(dump(scenario.as_data()))
    if not result.difference:
        return Playthrough(result, java, reach)
    at_java, at_python = (
        raw[len(result.agreed)] if len(result.agreed) < len(raw) else {} for raw in (theirs, ours)
    )
    result = replace(result, traceback=at_python.get("traceback"))
    return Playthrough(result, java, reach, accident=at_java.get("accident"))


def _is_in_a_call(result: Comparison) -> bool:
    """Whether the two plugins were asked the same, and did not do the same."""
    lines = result.difference or ()
    return bool(lines) and all(line.get("by") == SUBJECT and line["at"] != "ask" for line in lines)


def _line_by_line(result: Comparison, departure: str | None, java: Trace, python: Trace) -> Comparison:
    for index, (theirs, ours) in enumerate(zip_longest(java, python)):
        if not same(theirs, ours):
            return replace(
                result, agreed=python[:index], cut_short_by=None, difference=(theirs, ours), hook_by_hook=True
            )
    met = result.departures.union(filter(None, [departure]))
    return replace(result, departures=met, cut_short_by=departure, difference=None, hook_by_hook=True)


@dataclass
class Pair:
    """A running JVM and, if a plugin is under test, its port."""

    jvm: Jvm
    port: Port | None
    settings: Settings
    java_hooks: list[str]
    survey: dict[str, Any] | None  # Of the Java plugin's code. None without JaCoCo.
    lacking_getters: list[str]
    set_aside: dict[str, list[Playthrough]] = field(default_factory=dict)

    def play(self, scenario: Scenario, *, idle: bool = False) -> Playthrough:
        """If `idle`, a plugin that passes at every hook takes the place of each side's."""
        settings = replace(self.settings, getters={}) if idle else self.settings
        self.jvm.send(vars(settings) | {"play": scenario.model_dump(), "idle": idle})
        python = play_port(scenario, self.port, idle=idle)
        reply = self.jvm.receive(f"scenario {scenario.name!r}")
        played = judge(scenario, reply["lines"], python, None if idle else self.port, settings.masks)
        return replace(
            played, probes=frozenset(reply["probes"]), operands=reply["operands"], size=reply["size"]
        )

    def sets_aside(self, played: Playthrough) -> bool:
        if reason := self.reason_to_set_aside(played):
            self.set_aside.setdefault(reason, []).append(played)
        return reason is not None

    def reason_to_set_aside(self, played: Playthrough) -> str | None:
        """Nobody wrote the plugin for an invented scenario. On one, these differences show no mistake in the port."""
        if not (lines := played.comparison.difference):
            return None
        if played.accident == "crash":
            return "the Java plugin crashed on its input"
        if played.accident == "library" and all(line["at"] == "fail" for line in lines):
            return "both plugins failed, with the messages of their own libraries"
        if played.comparison.hook_by_hook or _is_in_a_call(played.comparison):
            return None
        if self.play(played.comparison.scenario, idle=True).comparison.difference:
            return "the two runtimes differ even with an idle plugin"
        return UNEXPLAINED if self.port and not self.port.extra_hooks else None

    def every_call_agrees(self, played: Playthrough) -> bool:
        """Whether the port, given each call that Java's plugin got, does as that one did."""
        assert self.port
        scenario = played.comparison.scenario
        sides = hook_by_hook(scenario, played.java, self.port)
        self.port.take_reach()
        self.port.check_not_stuck(dump(scenario.as_data()))
        return same(*(normalise(raw, scenario, self.settings.masks) for raw in sides))

    def mutant_agrees(self, played: Playthrough) -> bool:
        assert self.port
        try:
            return self.every_call_agrees(played)
        except ParityError:
            self.port.check_not_stuck(
                f"{dump(played.comparison.scenario.as_data())}\nwith a small change made to it."
            )
            return False  # The change keeps the port from being made.

    def java_lines(self, probes: set[int]) -> list[SourceLine] | None:
        self.jvm.send({"reach": sorted(probes)})
        lines = self.jvm.receive("its report").get("lines")
        return None if lines is None else [SourceLine(**line) for line in lines]


@contextmanager
def open_pair(
    java: JavaPlugin | None,
    python: PortFactory | None,
    adk_version: str,
    *,
    measured: bool = False,
    logs: bool = False,
    ignore: Sequence[str] = (),
    real_clock: bool = False,
) -> Iterator[Pair]:
    if (java is None) != (python is None):
        raise ParityError(
            "Give both the Java plugin and its Python port, or neither to compare the runtimes."
        )
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    now = int(time.time())
    settings = Settings(now if real_clock else _START, logs=logs, ignore=ignored, played_at=now)
    port = Port(python, settings) if python else None  # A mistake here should not wait for Maven.
    with ExitStack() as stack:
        jvm = stack.enter_context(start_jvm(java, adk_version, logs=logs))
        jvm.send(vars(settings))
        hello = jvm.receive("its start")
        if hello["version"] != adk_version:
            raise ParityError(f"Asked Maven for ADK Java {adk_version}, but the jar says {hello['version']}.")
        survey = hello.get("survey")
        getters = {name: takes_id for name, takes_id in hello["getters"].items() if name not in ignored}
        lacking = [name for name in getters if port and not counterpart(port.sample, name)]
        if port:
            stack.enter_context(port.running(measured=measured))
            # A clock that is scripted on one side alone would make a faithful port differ.
            scripted = bool(survey and survey["reads_clock"]) and not real_clock and port.script_clock()
            settings = port.settings = replace(
                settings,
                hooks=tuple(sorted({*hello["hooks"], *port.hooks})),
                scripted_clock=scripted,
                run_data=bool(survey and survey["uses_run_data"]),
                getters={name: getters[name] for name in getters if name not in lacking},
                shapes=hello["shapes"],
            )
        yield Pair(jvm, port, settings, hello["hooks"], survey, lacking)
