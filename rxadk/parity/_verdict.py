"""Gathers what the scenarios showed, and lists what they leave unproven."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from rxadk.hooks.internal import POINTS
from rxadk.parity._departures.compare import Comparison
from rxadk.parity._judge import Playthrough
from rxadk.parity._pair import UNEXPLAINED, Pair
from rxadk.parity._port.port import Port
from rxadk.parity._port.probes import Outcome
from rxadk.parity._port.source import SourceLine, file_of
from rxadk.parity._report import ParityReport, Tally, counted
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._search.mutation import MutationTest
from rxadk.parity._search.shrink import shrunk
from rxadk.parity._unreached import Sources, accepted_in

_EFFECTS = ("answer", "fail", "call", "log", "artifact", "tool")


class Evidence:
    def __init__(self, pair: Pair, java_sources: Sequence[Path]) -> None:
        self._pair = pair
        self._scenarios = 0
        self.tally = Tally()
        self._java_probes: set[str] = set()
        self._outcomes: set[Outcome] = set()
        self._acted: set[str] = set()  # The hooks in which the Java plugin was seen to do something.
        self.first_difference: Playthrough | None = None
        python_sources = [Path(file_of(module)) for module in pair.port.modules] if pair.port else []
        self._sources = Sources([*java_sources, *python_sources])
        self._accepted_file = python_sources[0].with_suffix(".parity.toml") if python_sources else Path()
        self._accepted = accepted_in(self._accepted_file)

    def add(self, played: Playthrough, *, searched: bool) -> None:
        tally, result = self.tally, played.comparison
        tally.searched += searched
        self._scenarios += 1
        tally.lines += len(result.agreed)
        tally.departures.update(result.departures)
        tally.hook_by_hook += result.hook_by_hook
        if result.difference:
            tally.differing.append(result.scenario.name)
            self.first_difference = self.first_difference or played
        elif result.cut_short_by and not result.hook_by_hook:
            tally.cut_short += 1  # What it reached after that was not compared, so none of it counts.
        else:
            self._java_probes |= played.java_probes
            self._outcomes |= played.reach.outcomes
            self._count_outcomes(played)

    def _count_outcomes(self, played: Playthrough) -> None:
        hook, kept = None, dict[str, object]()
        for line in played.java:
            hook = line["hook"] if line.get("by") == SUBJECT else hook
            changes = [kept.get(name, now) != now for name, now in line.get("kept", {}).items()]
            kept |= line.get("kept", {})
            if hook and (line["at"] in _EFFECTS or line.get("edits") or any(changes) or _keeps_data(line)):
                self._acted.add(hook)
            if hook and "edits" in line:
                self.tally.outcomes[hook, line["at"]] += 1
                self.tally.outcomes[hook, "edit"] += bool(line["edits"])
                hook = None

    def report(self, first: Comparison | None, mutation: MutationTest | None) -> ParityReport:
        tally, port = self.tally, self._pair.port
        report = ParityReport(first, scenarios=self._scenarios, _tally=tally)
        if port is None:
            return report
        report.warnings += self._pair.jvm.warnings
        if first:
            return report
        if "clashing_writes_fail" in tally.departures:
            report.warnings.append(
                "Where calls overlap, the port reads a state key and then writes it. Java loses an update there, "
                "and rxadk fails the run. Use state.modify."
            )
        for reason, playthroughs in self._pair.set_aside.items():
            note = f"Set aside: {counted(len(playthroughs), 'scenario')} in which {reason}."
            (report.gaps if reason == UNEXPLAINED else report.warnings).append(note)
        if unexplained := self._pair.set_aside.get(UNEXPLAINED):
            shortest = min(unexplained, key=lambda played: played.size)
            tally.unexplained = shrunk(self._pair, shortest).comparison
        java, python = (
            _by_line(self._pair.java_lines(self._java_probes)),
            _by_line(port.lines(self._outcomes)),
        )
        tally.reached = {"Java": java, "Python": python}
        report.gaps += self._gaps(port, java, python)
        self._list_unreached(report, [line for line in (*java, *python) if line.missed])
        tally.not_compared += self._not_compared()
        if mutation:
            mutation.run()
            survivors = [port.probes.all[number] for number in sorted(mutation.surviving)]
            tally.mutants = len(mutation.caught) + len(survivors)
            tally.survivors = [f"{Path(each.file).name}:{each.line}: {each.change}" for each in survivors]
        return report

    def _gaps(self, port: Port, java: list[SourceLine], python: list[SourceLine]) -> Iterator[str]:
        java_hooks = self._pair.java_hooks
        if java_hooks and not java:
            yield "The Java plugin's code could not be measured."
        if port.hooks and not python:
            yield "The port's source could not be found, so nothing shows which of its branches were reached."
        for getter in self._pair.lacking_getters:
            yield f"The port has no {getter}, which is a getter in Java. Add it, or pass --ignore {getter}."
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
            yield "The plugin did nothing that a trace shows. Compare its logs with --logs, or give it a stand-in."

    def _list_unreached(self, report: ParityReport, unreached: list[SourceLine]) -> None:
        """Each is a gap, or is accepted."""
        entries, unused = [], dict(self._accepted)
        for line in unreached:
            label = self._sources.label(line)
            if entry := self._sources.entry_for(line, self._accepted):
                self.tally.accepted[f"{label}  ({line.missed})"] = self._accepted[entry]
                unused.pop(entry, None)
            else:
                key = json.dumps(label, ensure_ascii=False) if "'" in label else f"'{label}'"
                entries.append(f'  {key} = ""  # {line.missed}')
        if entries:
            report.gaps.append(
                f"Not reached: {counted(len(entries), 'line')}. Write a scenario for each. If nothing can reach it, "
                f"copy it to {self._accepted_file.name}, beside the port, and give the reason."
            )
            report.gaps += entries
        report.warnings += [
            f"{self._accepted_file.name} accepts no unreached line with: {entry}" for entry in unused
        ]

    def _not_compared(self) -> Iterator[str]:
        settings, survey = self._pair.settings, self._pair.survey
        if not settings.logs:
            yield "logs"
        if survey["reads_clock"] and not settings.scripted_clock:
            yield "what depends on the system's clock"
        yield from (f"the field {name}" for name in settings.ignore)
        yield from ("calls to anything but stand-ins", "races", "other arguments than those given")


def _by_line(places: list[SourceLine]) -> list[SourceLine]:
    """A line can hold several conditions and lambdas."""
    missed: dict[tuple[str, int], dict[str, None]] = {}
    for place in places:
        missed.setdefault(place[:2], {})[place.missed] = None
    return [SourceLine(*line, "; ".join(filter(None, missed[line]))) for line in sorted(missed)]


def _keeps_data(line: dict[str, dict[str, object]]) -> bool:
    return bool(line.get("kept", {}).get("callback_context_data"))


def _methods(hooks: list[str]) -> str:
    return ", ".join(point.method for name, point in POINTS.items() if name in hooks)
