"""Gathers what the scenarios showed, and lists what they leave unproven."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from rich.console import RenderableType

from rxadk.hooks.internal import POINTS
from rxadk.parity._departures.compare import Comparison
from rxadk.parity._judge import Playthrough
from rxadk.parity._pair import UNEXPLAINED, Pair
from rxadk.parity._port.port import Port
from rxadk.parity._port.probes import Outcome
from rxadk.parity._port.source import SourceLine, file_of
from rxadk.parity._report import ParityReport, Unbroken, at_most, counted, difference, plain, table
from rxadk.parity._scenarios.script import HOOKS, SUBJECT
from rxadk.parity._search.mutation import MutationTest
from rxadk.parity._search.shrink import shrunk
from rxadk.parity._search.stand_ins import nullable_results
from rxadk.parity._unreached import Unreached, by_line
from rxadk.tracing.internal import inert

_EFFECTS = ("answer", "fail", "call", "log", "artifact", "service", "tool")
_MOST_GAPS = 60


class Evidence:
    def __init__(self, pair: Pair, java_sources: Sequence[Path], adk_version: str) -> None:
        self._pair, self._adk_version = pair, adk_version
        self._counts = Counter[str]()
        self._departures = Counter[str]()
        self._users_departures = Counter[str]()  # The built-in scenarios meet most, whatever the plugin.
        self._endings = Counter[tuple[str, str]]()  # Of the Java plugin's calls, by hook.
        self._java_probes: set[str] = set()
        self._outcomes: set[Outcome] = set()
        self._acted: set[str] = set()  # The hooks in which the Java plugin was seen to do something.
        self._was_null: dict[tuple[str, str], bool] = {}  # For each stand-in's method whose result may be.
        self.differing: list[Playthrough] = []
        python_sources = [Path(file_of(module)) for module in pair.port.modules] if pair.port else []
        accepted = python_sources[0].with_suffix(".parity.toml") if python_sources else Path()
        self._unreached = Unreached([*java_sources, *python_sources], accepted)

    def add(self, played: Playthrough, *, is_users: bool) -> None:
        result = played.comparison
        self._counts.update(scenarios=1, lines=len(result.agreed), by_hook=result.hook_by_hook)
        self._departures.update(result.departures)
        if is_users:
            self._users_departures.update(result.departures)
        if result.difference:
            self.differing.append(played)
        elif result.cut_short_by and not result.hook_by_hook:
            # What it reached after that was not compared, so none of it counts.
            self._counts["cut_short"] += 1
        else:
            self._java_probes |= played.java_probes
            self._outcomes |= played.reach.outcomes
            self._count_endings(played)
            self._note_nulls(played)

    def misses_a_line(self) -> bool:
        assert self._pair.port
        lines = (*self._pair.java_lines(self._java_probes), *self._pair.port.lines(self._outcomes))
        return any(line.missed and not self._unreached.look_up(line)[1] for line in lines)

    def _note_nulls(self, played: Playthrough) -> None:
        for method, was_null in nullable_results(played, self._pair.settings).items():
            self._was_null[method] = was_null or self._was_null.get(method, False)

    def _count_endings(self, played: Playthrough) -> None:
        hook, kept = None, dict[str, object]()
        for line in played.java:
            hook, now_kept = line["hook"] if line.get("by") == SUBJECT else hook, line.get("kept", {})
            is_changed = any(kept.get(name, now) != now for name, now in now_kept.items())
            keeps = is_changed or now_kept.get("callback_context_data")
            kept |= now_kept
            if hook and (line["at"] in _EFFECTS or line.get("edits") or keeps):
                self._acted.add(hook)
            if hook and "edits" in line:
                self._endings.update({(hook, line["at"]): 1, (hook, "edit"): int(bool(line["edits"]))})
                hook = None

    def report(self, first: Comparison | None, mutation: MutationTest | None) -> ParityReport:
        body: list[RenderableType] = []
        report = ParityReport(first, [], list(self._pair.jvm.warnings), self._counts["scenarios"], _body=body)
        against = f"{counted(report.scenarios, 'scenario')} on ADK Java {self._adk_version}"
        agreed = f"No difference in {against} ({self._counts['lines']:,} trace lines)."
        if first:
            names = ", ".join(at_most(5, [each.comparison.scenario.name for each in self.differing]))
            body += [
                difference(first),
                plain(f"Differences in {len(self.differing):,} of {against}: {names}", "bold red"),
            ]
        elif self._pair.port and mutation:
            body += [*self._tallies(), *self._measured(report, self._pair.port, mutation), plain(agreed)]
            body += self._verdict(report)
        else:
            body += [*self._tallies(), plain(agreed, "bold green")]
        return report

    def _tallies(self) -> Iterator[RenderableType]:
        if self._departures and not self._pair.port:
            yield table(["Known departure", "Scenarios"], sorted(self._departures.items()))
        elif names := [name for name, _ in self._users_departures.most_common()]:
            yield plain(f"Known departures in your scenarios: {', '.join(at_most(6, names))}.")
        rows = [
            (hook, *(self._endings[hook, end] for end in ("pass", "answer", "fail", "edit")))
            for hook in HOOKS
        ]
        if rows := [row for row in rows if any(row[1:])]:
            yield table(["Your plugin's hook", "Passed", "Answered", "Failed", "Edited"], rows)
        if count := self._counts["by_hook"]:
            yield plain(f"Compared hook by hook: {count:,}.")
        if count := self._counts["cut_short"]:
            yield plain(f"Compared only up to a known departure: {count:,}.")

    def _measured(self, report: ParityReport, port: Port, mutation: MutationTest) -> Iterator[RenderableType]:
        """What the proof covers. What it lacks goes into the report's gaps."""
        places = self._pair.java_lines(self._java_probes)
        java, python = by_line(places), by_line(port.lines(self._outcomes))
        report.gaps += [*self._gaps(port, java, python), *self._unreached.gaps([*java, *python])]
        whole = [f"{sum(not line.missed for line in lines)} of {len(lines)}" for lines in (java, python)]
        yield plain(f"Lines reached with all their branches: {whole[0]} in Java, {whole[1]} in Python.")
        if dead := by_line([each for each in places if each.has_dead_code]):
            names = ", ".join(at_most(12, [f"{line.file}:{line.number}" for line in dead]))
            yield plain(f"Left out: the code behind a log level, or a null that ADK never gives, at {names}.")
        mutation.run()
        left = [port.probes.all[number] for number in sorted(mutation.surviving)]
        if total := len(mutation.caught) + len(left):
            rest = " The proof does not cover these:" if left else ""
            yield plain(
                f"The scenarios catch {len(mutation.caught)} of {total} small changes to the port.{rest}"
            )
            changes = [f"{Path(each.file).name}:{each.line}: {each.change}" for each in left]
            yield from (plain(f"  {each}") for each in at_most(12, changes))
        yield plain(f"Not looked at: {'; '.join(self._not_compared())}.")

    def _verdict(self, report: ParityReport) -> Iterator[RenderableType]:
        report.warnings += self._unreached.warnings()
        if "clashing_writes_fail" in self._departures:
            report.warnings.append(
                "Where calls overlap, the port reads a state key and then writes it. Java loses an update there, "
                "and rxadk fails the run. Use state.modify."
            )
        for reason, playthroughs in self._pair.set_aside.items():
            note = f"Set aside: {counted(len(playthroughs), 'scenario')} in which {reason}."
            (report.gaps if reason == UNEXPLAINED else report.warnings).insert(0, note)
            if reason == UNEXPLAINED:
                yield difference(shrunk(self._pair, min(playthroughs, key=lambda each: each.size)).comparison)
        accepted = self._unreached.accepted
        if report.gaps:
            report.warnings += self._unmade_errors()
            yield plain("Not proven.", "bold yellow")
            yield from (Unbroken(inert(f"  {gap}")) for gap in at_most(_MOST_GAPS, report.gaps))
        else:
            but = f" but {counted(len(accepted), 'accepted line')}" if accepted else ""
            yield plain(f"The same, with every branch reached{but}.", "bold green")
        yield from (plain(f"  Accepted {line}\n    because: {reason}") for line, reason in accepted.items())

    def _unmade_errors(self) -> list[str]:
        port, settings = self._pair.port, self._pair.settings
        return [
            f"No scenario could raise {name}. Give the port's class the arguments of a Java constructor, in order."
            for name in self._pair.survey["errors"]
            if port and port.values.own_error(name) and name not in {*settings.errors, *settings.constructors}
        ]

    def _gaps(self, port: Port, java: list[SourceLine], python: list[SourceLine]) -> Iterator[str]:
        java_hooks = self._pair.java_hooks
        if java_hooks and not java:
            yield "The Java plugin's code could not be measured."
        if port.hooks and not python:
            yield "The port's source could not be found, so nothing shows which of its branches were reached."
        for getter in self._pair.lacking_getters:
            yield f"The port has no {getter}, which is a getter in Java. Add it, or pass --ignore {getter}."
        for played in chain(*self._pair.set_aside.values()):  # Java may crash on a null.
            self._note_nulls(played)
        for (name, method), was_null in self._was_null.items():
            if not was_null:
                script = json.dumps({name: {"returns": {method: None}}})
                yield f'{name}.{method} never returned null. Write a scenario with "stand_ins": {script}.'
        if port.extra_hooks:
            yield (
                f"Java lacks {_methods(port.extra_hooks)}. The port's ran, and what it did to the rest of the trace "
                "was compared, but its calls were not."
            )
        if lacking := [hook for hook in java_hooks if hook not in port.hooks and hook not in self._acted]:
            yield (
                f"The port lacks {_methods(lacking)}. Java's did nothing that a trace shows: it may log, "
                "or call a collaborator. Compare those with --logs or a stand-in."
            )
        elif not self._acted:
            yield (
                "The plugin did nothing that a trace shows. If it logs, pass --logs. If it calls a collaborator, "
                "that needs a stand-in. Otherwise, write a scenario in which it acts."
            )

    def _not_compared(self) -> Iterator[str]:
        settings, survey = self._pair.settings, self._pair.survey
        if not settings.logs:
            yield "logs"
        if survey["reads_clock"] and not settings.scripted_clock:
            yield "what depends on the system's clock"
        yield from (f"the field {name}" for name in settings.ignore)
        yield from ("calls to anything but stand-ins", "races", "other arguments than those given")


def _methods(hooks: list[str]) -> str:
    return ", ".join(point.method for name, point in POINTS.items() if name in hooks)
