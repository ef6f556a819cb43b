"""Gathers what the playthroughs showed, and lists what they leave unproven."""

from collections.abc import Iterator, Mapping

from rxadk.hooks.internal import POINTS
from rxadk.parity._departures.compare import Comparison
from rxadk.parity._pair import Pair, Playthrough
from rxadk.parity._port.source import Arc, SourceLine
from rxadk.parity._report import ParityReport, Tally, counted
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._search.loop import UNEXPLAINED, shrunk

_EFFECTS = ("answer", "fail", "call", "log", "artifact", "tool")


class Evidence:
    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._scenarios = 0
        self.tally = Tally()
        self._probes: set[int] = set()
        self._arcs: set[Arc] = set()
        self._acted: set[str] = set()  # The hooks in which the Java plugin was seen to do something.
        self.first_difference: Playthrough | None = None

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
            tally.cut_short += (
                1  # What it reached after the departure was not compared, so none of it counts.
            )
        else:
            self._probes |= played.probes
            self._arcs |= played.arcs
            self._count_outcomes(played)

    def _count_outcomes(self, played: Playthrough) -> None:
        hook = None
        for line in played.java:
            hook = line["hook"] if line.get("by") == SUBJECT else hook
            if hook and (line["at"] in _EFFECTS or line.get("edits")):
                self._acted.add(hook)
            if hook and "edits" in line:
                self.tally.outcomes[hook, line["at"]] += 1
                self.tally.outcomes[hook, "edit"] += bool(line["edits"])
                hook = None

    def report(
        self,
        adk_version: str,
        seed: int,
        first: Comparison | None,
        set_aside: Mapping[str, list[Playthrough]],
    ) -> ParityReport:
        tally, port = self.tally, self._pair.port
        tally.adk_version, tally.seed = adk_version, seed
        report = ParityReport(first, scenarios=self._scenarios, _tally=tally)
        if port and port.meter:
            report.warnings += self._pair.jvm.warnings
        for reason, playthroughs in set_aside.items():
            note = f"The search set aside {counted(len(playthroughs), 'scenario')} in which {reason}."
            if reason == UNEXPLAINED and not first:
                report.gaps.append(note)
                shortest = min(playthroughs, key=lambda played: len(played.java))
                tally.unexplained = shrunk(self._pair, shortest).comparison.scenario
            else:
                report.warnings.append(note)
        if port and port.meter and not first:
            java, python = self._pair.java_lines(self._probes), port.meter.lines(self._arcs)
            tally.reached = {"Java": java or [], "Python": python}
            report.gaps += self._gaps(java, python)
            tally.not_compared += self._not_compared()
        return report

    def _gaps(self, java: list[SourceLine] | None, python: list[SourceLine]) -> Iterator[str]:
        port, java_hooks = self._pair.port, self._pair.java_hooks
        assert port
        if java is None:
            yield "JaCoCo could not be had, so nothing shows which Java branches were reached."
        elif java_hooks and not java:
            yield "The Java plugin's code could not be measured."
        if port.hooks and not python:
            yield "The port's source could not be found, so nothing shows which of its branches were reached."
        for side, lines in (("Java", java or []), ("Python", python)):
            if never := [line for line in lines if not line.ran]:
                yield f"{side} lines never reached: {_listed(never)}"
            if partly := [line for line in lines if line.ran and not line.whole]:
                yield f"{side} lines with a branch never taken: {_listed(partly)}"
        if port.extra_hooks:
            yield (
                f"Java lacks {_methods(port.extra_hooks)}. The port's ran, and what it did to the rest of the trace "
                "was compared, but its calls were not, and its branches were not measured."
            )
        if lacking := [hook for hook in java_hooks if hook not in port.hooks and hook not in self._acted]:
            yield (
                f"The port lacks {_methods(lacking)}. Java's did nothing that a trace shows: it may log, "
                "or call a collaborator. Compare those with --logs or a stand-in."
            )
        elif not self._acted:
            yield "The plugin did nothing that a trace shows. Compare its logs with --logs, or give it a stand-in."

    def _not_compared(self) -> Iterator[str]:
        settings, survey = self._pair.settings, self._pair.survey
        yield from ["logs"] * (not settings.logs)
        yield from ["what depends on the system's clock"] * bool(
            survey and survey["reads_clock"] and not settings.scripted_clock
        )
        yield from (f"the field {name}" for name in settings.ignore)
        yield from ("calls to anything but stand-ins", "races", "other arguments than those given")


def _methods(hooks: list[str]) -> str:
    return ", ".join(point.method for name, point in POINTS.items() if name in hooks)


def _listed(lines: list[SourceLine]) -> str:
    """Such as `Guard.java:12, 30-32`."""
    spans: dict[str, list[list[int]]] = {}
    for file, number in sorted({line[:2] for line in lines}):
        found = spans.setdefault(file, [])
        if found and found[-1][-1] == number - 1:
            found[-1][1:] = [number]
        else:
            found.append([number])
    return "; ".join(
        f"{file}:{', '.join('-'.join(map(str, span)) for span in found)}" for file, found in spans.items()
    )
