"""`replay`, and what it gives."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from rxadk.hooks import Plugin, PluginManager
from rxadk.testing.harness import quiet_runs
from rxadk.testing.marbles._notation import Failure, Values
from rxadk.testing.marbles._result import MarbleRun
from rxadk.testing.replay._comparing import Divergence, first_divergence, steps_in_both
from rxadk.testing.replay._errors import Errors
from rxadk.testing.replay._player import PlayedRun, ReplayPlayer
from rxadk.testing.replay._reading import Recording, read_recording
from rxadk.testing.replay._report import Difference, difference, unrecorded_call
from rxadk.testing.replay._sameness import Sameness, ignored_paths
from rxadk.testing.replay._stand_ins import has_refusal
from rxadk.testing.replay._turns import branch_of
from rxadk.tracing import Trace
from rxadk.tracing.internal import PastTrace, inert

# More plays of a run that differs. The first two show whether anything in it varies.
_FEWEST_PLAYS, _MOST_PLAYS = 2, 10
_CLOCK_STEP = 3.17  # Seconds. Each play's clock is this much further off, so that no two read alike.
_DRIFT = (1.37, 0, 0.71)  # Seconds that the plays' clocks gain at each call, so that durations differ too.


class Replay(MarbleRun):
    """A recording that has been played again. It is a marble run of all its runs, one after another."""

    def __init__(self, recording: Recording, app: object, errors: Errors, ignore: list[str]) -> None:
        self._file, self._ignored = str(recording.path), ignored_paths(ignore)
        self._new_player = partial(ReplayPlayer, app, errors)
        player = self._new_player(recording.runs, late_by=0, drift=0)
        self._played = [player.play_run(run) for run in recording.runs]
        self._sameness = [Sameness(run.recorded, run.lines) for run in self._played]
        super().__init__(player)
        self.run_count = len(self._played)
        self.damaged_lines = [each.line for each in recording.damage]
        notes = [*_plugin_notes(player.plugins, recording), *_recording_notes(recording, errors)]
        if any(run.has_broken_stream for run in self._played):
            notes.append("Chunks and progress are not compared in a run in which a stream broke off.")
        if any(run.has_failed_both_times and any(map(branch_of, run.lines)) for run in self._played):
            notes.append(
                "In a failed run, it is not compared whether the caller got each branch's last event."
            )
        if short := [number for number, run in enumerate(self._played, 1) if run.reach < len(run.lines)]:
            point = "a sign-in, whose credentials are not recorded."
            if self._played[short[0] - 1].is_format_1:
                point = "a refused or failed step or call, which rxadk 0.1 went past. Record them again."
            notes.append(f"Runs {short} of {recording.path} are compared only up to {point}")
        if ignore:
            notes.append(f"Ignored: {', '.join(ignore)}.")
        self.notes = list(map(inert, notes))  # What the replay did not look at.

    @property
    def differences(self) -> list[Difference]:
        """The first difference in each run that has one."""
        return list(self._differences([]))

    @property
    def trace(self) -> Trace:
        """A picture of the replay, for `to_text` or `to_svg`."""
        return PastTrace(self.records, [member.name for member in self._player.host.members()])

    def expect_same(self, ignore: Iterable[str] = ()) -> None:
        """Assert that every request, tool call, event and state write is as recorded, apart from `ignore`."""
        __tracebackhide__ = True
        if first := next(self._differences(ignore), None):
            raise AssertionError(str(first))

    def expect(
        self, diagram: str, values: Values = None, error: Failure = None, *, times: bool = True
    ) -> None:
        """As a marble run's. It also fails if the app made a call that the recording cannot answer."""
        __tracebackhide__ = True
        for number, run in enumerate(self._played, 1):
            if run.unanswered:
                raise AssertionError(str(unrecorded_call(self._file, number, run.unanswered)))
        super().expect(diagram, values, error, times=times)

    def _differences(self, ignore: Iterable[str]) -> Iterator[Difference]:
        ignored = self._ignored + ignored_paths(ignore)
        for number, (run, sameness) in enumerate(zip(self._played, self._sameness, strict=True), 1):
            sameness.ignored = ignored
            if divergence := self._divergence(run, sameness):
                yield difference(self._file, number, run, sameness, divergence)
            elif run.unanswered:
                yield unrecorded_call(self._file, number, run.unanswered)

    def _divergence(self, run: PlayedRun, sameness: Sameness) -> Divergence | None:
        """A value that differs may be a time or a random id. Playing the run again, earlier and later, shows that."""
        while (found := first_divergence(run, sameness)) and not run.is_stuck:
            if (plays := len(sameness.plays)) >= (_MOST_PLAYS if sameness.has_varied else _FEWEST_PLAYS):
                break
            off_by = run.recorded.lines[-1]["seconds"] + _CLOCK_STEP * (plays + 2)
            player = self._new_player([run.recorded], -off_by if plays % 2 else off_by, _DRIFT[plays % 3])
            player.draws = False
            with quiet_runs():
                again = player.play_run(run.recorded)
            sameness.learn(again.lines, steps_in_both(run, again))
        return found


def replay(
    file: str | os.PathLike[str],
    app: object,
    *,
    ignore: Iterable[str] = (),
    errors: Iterable[type[Exception]] = (),
) -> Replay:
    """Play a `RecordingPlugin`'s file through an app, a runner or an agent. No model and no tool is called.

    `ignore` names fields whose values may differ, such as `"state.elapsed"`. `errors` are exception classes of
    your own, for recorded errors of the same names to be rebuilt as.
    """
    if not isinstance(file, str | os.PathLike):
        raise TypeError(
            f"replay takes the recording's path first: replay(file, app), not a {type(file).__name__}."
        )
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    return Replay(read_recording(Path(file)), app, Errors(errors), ignore)


def _plugin_notes(outermost: list[Plugin], recording: Recording) -> Iterator[str]:
    plugins = list(PluginManager(outermost).walk())
    lines = (line for run in recording.runs for line in run.lines if line["type"] == "answer")
    answers = Counter(line["plugin"] for line in lines if "answer" in line or "error" in line)
    for name in (plugin.get_name() for plugin in plugins if plugin.in_replay == "recorded"):
        count = answers[name]
        given = f"Its recorded answers were given: {count}." if count else "It had no recorded answer."
        yield f"Plugin {name!r} was not run, since it depends on other sessions or the clock. {given}"
    if skipped := [plugin.get_name() for plugin in plugins if plugin.in_replay == "skipped"]:
        yield f"Not run, since they only export: {', '.join(skipped)}."


def _recording_notes(recording: Recording, errors: Errors) -> Iterator[str]:
    ends = [run.lines[-1] for run in recording.runs]
    if any(end.get("redacted") for end in ends):
        yield "The recording is redacted, so it cannot show that redaction has weakened."
    if any(map(has_refusal, recording.runs)):
        yield "Refused text is not recorded, so the replay cannot show that a rule has weakened."
    if left_out := sorted({key for end in ends for key in end.get("left_out", ())}):
        yield f"Not recorded: the values of {', '.join(left_out)}."
    if any(end["outcome"] == "cancelled" for end in ends):
        yield "A cancelled run is compared only as far as it got."
    for name in sorted(
        {line["lost_in"] for run in recording.runs for line in run.lines if "lost_in" in line}
    ):
        yield f"Where a failure cancelled the after_tool of {name!r}, what that hook does is not compared."
    for name, base in errors.unknown.items():
        yield f"{name} was rebuilt as a subclass of {base}. For the real class, pass errors=[{name}]."
    if any(run.has_gaps for run in recording.runs):
        yield f"Some runs of {recording.path} are compared without the messages up to a damaged or missing run."
    for line, reason in recording.damage:
        yield f"Line {line} of {recording.path} is damaged, so its run is left out: {reason}."
    yield "Not compared: ids, clock readings, the length of waits, and where one chunk ends and the next begins."
