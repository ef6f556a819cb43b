"""Plays one scenario after another on both sides, and judges each."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from rxadk.hooks import Plugin
from rxadk.parity._departures.compare import Comparison
from rxadk.parity._error import ParityError, UnplayableError
from rxadk.parity._judge import Playthrough, is_in_a_call, judge, judge_calls
from rxadk.parity._jvm.build import JavaPlugin
from rxadk.parity._jvm.process import Jvm, start_jvm
from rxadk.parity._port.arguments import PythonPlugin
from rxadk.parity._port.getters import counterpart
from rxadk.parity._port.port import Port
from rxadk.parity._port.settings import Settings
from rxadk.parity._port.source import SourceLine
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import PluginScript

PortFactory = Callable[[], Plugin] | PythonPlugin

UNEXPLAINED = "the runs differ, though the port did as Java's plugin at each of its calls"
# The scripted clock starts far from the present, so that its readings are compared and real ones are hidden.
_START = 1_600_000_000


@dataclass
class Pair:
    """A running JVM and, if a plugin is under test, its port."""

    jvm: Jvm
    port: Port | None
    settings: Settings
    java_hooks: list[str]
    survey: dict[str, Any]  # Of the Java plugin's code.
    lacking_getters: list[str]
    set_aside: dict[str, list[Playthrough]] = field(default_factory=dict)

    def play(self, scenario: Scenario, *, whole: bool = True) -> Playthrough:
        return self.judge(self.play_java(scenario), whole=whole)

    def judge(self, played: Playthrough, *, whole: bool = True) -> Playthrough:
        played = judge(played, self.port, self.settings.masks, whole=whole)
        lines, raised = played.comparison.difference, played.comparison.traceback
        if self.port and lines and raised and not played.accident and (advice := self.port.advice_on(raised)):
            raise ParityError(f"The port failed on a value that it was given:\n{raised}{advice}")
        return played

    def play_java(self, scenario: Scenario, *, alone: bool = False) -> Playthrough:
        self.jvm.send(vars(self.settings) | {"play": scenario.model_dump(by_alias=True), "alone": alone})
        reply = self.jvm.receive(f"scenario {scenario.name!r}")
        if reply["refusal"]:
            raise UnplayableError(f"Scenario {scenario.name} cannot be played. {reply['refusal']}.")
        measured = {"java_probes": frozenset(reply["probes"]), "operands": reply["operands"]}
        return Playthrough(Comparison(scenario, []), reply["lines"], size=reply["size"], **measured)

    def sets_aside(self, played: Playthrough) -> bool:
        if reason := self.reason_to_set_aside(played):
            self.set_aside.setdefault(reason, []).append(played)
        return reason is not None

    def reason_to_set_aside(self, played: Playthrough) -> str | None:
        """Nobody wrote the plugin for an invented scenario. On one, these differences show no mistake in the port."""
        result = played.comparison
        if not (lines := result.difference):
            return None
        if played.accident == "crash":
            return "the Java plugin crashed on its input"
        if played.accident == "library" and all(line["at"] == "fail" for line in lines):
            return "both plugins failed, with the messages of their own libraries"
        has_empty_user = any(not message.user for message in result.scenario.messages)
        if has_empty_user and any(line["at"] == "artifact" for line in played.java):
            return "Java saves an artifact for an empty user id, which rxadk refuses"
        if result.hook_by_hook or is_in_a_call(result):
            return None
        idle = PluginScript.model_validate(
            {"name": "idle", "hooks": dict.fromkeys(self.settings.hooks, "pass")}
        )
        scenario = result.scenario.model_copy(update={"plugins": [idle, *result.scenario.plugins]})
        if judge(self.play_java(scenario, alone=True), None, self.settings.masks).comparison.difference:
            return "the two runtimes differ even with an idle plugin"
        return UNEXPLAINED if played.calls_agree else None

    def agrees_with_change(self, played: Playthrough, probe: int) -> bool:
        """Whether the port does as Java's plugin did at each call, with that probe's change made to it."""
        assert self.port
        try:
            with self.port.probes.changing(probe):
                return judge_calls(played, self.port, self.settings.masks).calls_agree
        except ParityError as error:
            if self.port.stuck_in:
                raise ParityError(f"{error}\nwith a small change made to it.") from None
            return False  # The change keeps the port from being made.

    def java_lines(self, probes: set[str]) -> list[SourceLine]:
        self.jvm.send({"reach": sorted(probes)})
        return [SourceLine(**line) for line in self.jvm.receive("its report")["lines"]]


@contextmanager
def open_pair(
    java: JavaPlugin | None,
    python: PortFactory | None,
    adk_version: str,
    *,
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
    start = now if real_clock else _START
    settings = Settings(start, logs=logs, ignore=ignored, played_at=now, waits=True, real_waits=real_clock)
    # A mistake here should not wait for Maven, but only Java knows the types of its arguments.
    port = Port(python, settings) if python and java and not (java.args or java.fields) else None
    with ExitStack() as stack:
        jvm = stack.enter_context(start_jvm(java, adk_version, logs=logs))
        jvm.send(vars(settings))
        hello = jvm.receive("its start")
        if hello["version"] != adk_version:
            raise ParityError(f"Asked Maven for ADK Java {adk_version}, but the jar says {hello['version']}.")
        survey, settings = hello["survey"], replace(settings, arguments=tuple(map(tuple, hello["arguments"])))
        if python and not port:
            port = Port(python, settings)
        getters = {name: takes_id for name, takes_id in hello["getters"].items() if name not in ignored}
        lacking = [name for name in getters if port and not counterpart(port.sample, name)]
        if port:
            stack.enter_context(port.running(measured=True))
            # A clock that is scripted on one side alone would make a faithful port differ.
            scripted = survey["reads_clock"] and not real_clock and port.script_clock()
            errors = survey["errors"]
            by_message = port.values.errors(name for name in errors if errors[name]["takes_a_message"])
            settings = port.settings = replace(
                settings,
                hooks=tuple(sorted({*hello["hooks"], *port.hooks})),
                scripted_clock=scripted,
                run_data=survey["uses_run_data"],
                getters={name: getters[name] for name in getters if name not in lacking},
                shapes=hello["shapes"],
                errors={name: errors[name]["unchecked"] for name in by_message},
                constructors=port.values.shared_constructors(errors),
                objects={name: shape for name, shape in survey["objects"].items() if port.values.has(name)},
            )
        yield Pair(jvm, port, settings, hello["hooks"], survey, lacking)
