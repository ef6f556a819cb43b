"""Plays one scenario after another on both sides, and judges each."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from rxadk.hooks import Plugin
from rxadk.parity._departures.compare import Comparison, compare_traces
from rxadk.parity._error import ParityError
from rxadk.parity._jvm.build import JavaPlugin
from rxadk.parity._jvm.process import Jvm, start_jvm
from rxadk.parity._player.play import play_python
from rxadk.parity._port.arguments import PythonPlugin
from rxadk.parity._port.hook_by_hook import hook_by_hook
from rxadk.parity._port.port import Port
from rxadk.parity._port.source import Arc, SourceLine
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._traces.masks import Masks
from rxadk.parity._traces.normalise import Trace, dump, normalise, same
from rxadk.parity._traces.writer import TraceWriter

PortFactory = Callable[[], Plugin] | PythonPlugin


@dataclass(frozen=True)
class Settings:
    """How the two sides are traced. A recording keeps these."""

    start: int  # Of the scripted clock, in seconds since the epoch.
    hooks: tuple[str, ...] = ()  # Those that the plugin or its port has.
    scripted_clock: bool = False
    logs: bool = False
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class Playthrough:
    """One scenario's result, Java's raw trace, and what was reached on each side."""

    comparison: Comparison
    java: Trace
    arcs: frozenset[Arc]
    probes: frozenset[int] = frozenset()
    operands: list[list[str]] = field(default_factory=list)  # The pairs of texts that Java's plugin compared.
    accident: str | None = None  # How Java's plugin failed where they differ: see java/TracedPlugin.java.


def play_port(scenario: Scenario, port: Port | None, settings: Settings) -> Trace:
    writer = TraceWriter()
    return play_python(scenario, writer, port.watched(writer, settings.hooks) if port else None)


def judge(
    scenario: Scenario, java: Trace, python: Trace, port: Port | None, settings: Settings
) -> Playthrough:
    """Compare two raw traces. If a departure parts the runs, go on hook by hook."""
    masks = Masks(settings.start, settings.ignore)
    result, seen_by_subject = compare_traces(
        scenario, *(normalise(raw, scenario, masks) for raw in (java, python))
    )
    theirs, ours, arcs = java, python, port.take_arcs() if port else set()
    departure = result.cut_short_by or (seen_by_subject if result.difference else None)
    # Java never asked the hooks that it lacks, so its calls do not show what a port with such hooks does.
    if port and departure and not port.extra_hooks:
        theirs, ours = hook_by_hook(scenario, java, port, settings.hooks)
        result = _line_by_line(
            result, departure, *(normalise(raw, scenario, masks) for raw in (theirs, ours))
        )
        arcs = port.take_arcs()  # The rest of the port's own run was not compared, so it does not count.
    if port:
        port.check_not_stuck(dump(scenario.as_data()))
    if not result.difference:
        return Playthrough(result, java, frozenset(arcs))
    at_java, at_python = (
        raw[len(result.agreed)] if len(result.agreed) < len(raw) else {} for raw in (theirs, ours)
    )
    result = replace(result, traceback=at_python.get("traceback"))
    return Playthrough(result, java, frozenset(arcs), accident=at_java.get("accident"))


def _line_by_line(result: Comparison, departure: str, java: Trace, python: Trace) -> Comparison:
    for index, (theirs, ours) in enumerate(zip_longest(java, python)):
        if not same(theirs, ours):
            return replace(
                result, agreed=python[:index], cut_short_by=None, difference=(theirs, ours), hook_by_hook=True
            )
    return replace(result, cut_short_by=departure, difference=None, hook_by_hook=True)


@dataclass
class Pair:
    """A running JVM and, if a plugin is under test, its port."""

    jvm: Jvm
    port: Port | None
    settings: Settings
    java_hooks: list[str]
    survey: dict[str, Any] | None  # Of the Java plugin's code. None without JaCoCo.

    def play(self, scenario: Scenario, *, with_plugin: bool = True) -> Playthrough:
        settings = self.settings if with_plugin else replace(self.settings, hooks=())
        port = self.port if with_plugin else None
        self.jvm.send(vars(settings) | {"play": scenario.model_dump()})
        python = play_port(scenario, port, settings)
        reply = self.jvm.receive(f"scenario {scenario.name!r}")
        played = judge(scenario, reply["lines"], python, port, settings)
        return replace(played, probes=frozenset(reply["probes"]), operands=reply["operands"])

    def runtimes_differ(self, played: Playthrough) -> bool:
        """Whether the scenario differs even with no plugin."""
        return self.play(played.comparison.scenario, with_plugin=False).comparison.difference is not None

    def every_call_agrees(self, played: Playthrough) -> bool:
        """Whether the port does as Java's plugin did at each of its calls, though the runs differ."""
        if self.port is None or self.port.extra_hooks or played.comparison.hook_by_hook:
            return False
        scenario, masks = played.comparison.scenario, Masks(self.settings.start, self.settings.ignore)
        sides = hook_by_hook(scenario, played.java, self.port, self.settings.hooks)
        self.port.take_arcs()
        return same(*(normalise(raw, scenario, masks) for raw in sides))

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
    settings = Settings(int(time.time()), logs=logs, ignore=ignored)
    port = Port(python, settings.start) if python else None  # A mistake here should not wait for Maven.
    with ExitStack() as stack:
        jvm = stack.enter_context(start_jvm(java, adk_version, logs=logs))
        jvm.send(vars(settings))
        hello = jvm.receive("its start")
        if hello["version"] != adk_version:
            raise ParityError(f"Asked Maven for ADK Java {adk_version}, but the jar says {hello['version']}.")
        survey = hello.get("survey")
        if port:
            stack.enter_context(port.running(measured=measured, logs=logs))
            # A clock that is scripted on one side alone would make a faithful port differ.
            scripted = bool(survey and survey["reads_clock"]) and not real_clock and port.script_clock()
            settings = replace(
                settings, hooks=tuple(sorted({*hello["hooks"], *port.hooks})), scripted_clock=scripted
            )
        yield Pair(jvm, port, settings, hello["hooks"], survey)
