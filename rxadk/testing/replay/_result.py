"""`replay`, and what it gives."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.hooks import PluginManager
from rxadk.plugins.internal import plugins_in
from rxadk.runner import Runner
from rxadk.testing.marbles._notation import Failure, Values
from rxadk.testing.marbles._result import MarbleRun
from rxadk.testing.replay._comparing import first_divergence
from rxadk.testing.replay._errors import Errors
from rxadk.testing.replay._player import PlayedRun, ReplayPlayer
from rxadk.testing.replay._reading import Recording, read_recording
from rxadk.testing.replay._report import Difference, difference, unrecorded_call
from rxadk.testing.replay._sameness import Sameness, ignored_paths
from rxadk.testing.replay._stand_ins import app_of
from rxadk.tracing import Trace
from rxadk.tracing.internal import inert

_NOT_COMPARED = (
    "Not compared: ids, clock readings, the length of waits, and where one chunk ends and the next begins."
)
_CHUNKS_NOT_COMPARED = "Chunks and progress are not compared in a run in which a stream broke off."


class Replay(MarbleRun):
    """A recording that has been played again. It is a marble run of all its runs, one after another."""

    def __init__(
        self, player: ReplayPlayer, recording: Recording, runs: list[PlayedRun], notes: list[str]
    ) -> None:
        super().__init__(player)
        self.run_count = len(runs)
        self.notes = notes  # What the replay did not look at.
        self._recording, self._played = recording, runs
        self._ignored = runs[0].sameness.ignored

    @property
    def differences(self) -> list[Difference]:
        """The first difference in each run that has one."""
        return list(self._differences([]))

    @property
    def trace(self) -> Trace:
        """A picture of the replay, for `to_text` or `to_svg`."""
        trace = Trace(self.runner)
        for record in self.records:
            trace._keep(record)
        return trace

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
            if run.script.unanswered:
                raise AssertionError(
                    str(unrecorded_call(str(self._recording.path), number, run.script.unanswered[0]))
                )
        super().expect(diagram, values, error, times=times)

    def _differences(self, ignore: Iterable[str]) -> Iterator[Difference]:
        file, ignored = str(self._recording.path), self._ignored + ignored_paths(ignore)
        for number, run in enumerate(self._played, 1):
            run.sameness.ignored = ignored
            if divergence := first_divergence(run):
                yield difference(file, number, run, divergence)
            elif run.script.unanswered:
                yield unrecorded_call(file, number, run.script.unanswered[0])


def replay(
    file: str | os.PathLike[str],
    app: App | Runner | BaseAgent,
    *,
    ignore: Iterable[str] = (),
    errors: Iterable[type[Exception]] = (),
) -> Replay:
    """Play a `RecordingPlugin`'s file through `app` in virtual time. No model and no tool is called.

    `ignore` names fields whose values may differ, such as `"state.elapsed"`. `errors` are exception classes of
    your own, for recorded errors of the same names to be rebuilt as.
    """
    if not isinstance(file, str | os.PathLike):
        raise TypeError(
            f"replay takes the recording's path first: replay(file, app), not a {type(file).__name__}."
        )
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    ignored, rebuilder, recording = ignored_paths(ignore), Errors(errors), read_recording(file)
    app = app_of(app, recording.header["app"])
    player = ReplayPlayer(recording, app, rebuilder)
    runs = [player.play_run(run, Sameness(run.lines, run.history, ignored)) for run in recording.runs]
    notes = [*_plugin_notes(app, recording), *_recording_notes(recording, rebuilder), _NOT_COMPARED]
    notes += [_CHUNKS_NOT_COMPARED] * any(run.has_broken_stream for run in runs)
    notes += [f"Ignored: {', '.join(ignore)}."] * bool(ignore)
    return Replay(player, recording, runs, [inert(note) for note in notes])


def _plugin_notes(app: App, recording: Recording) -> Iterator[str]:
    plugins = list(plugins_in(PluginManager(app.plugins)))
    lines = (line for run in recording.runs for line in run.lines if line["type"] == "answer")
    answers = Counter(line["plugin"] for line in lines if "answer" in line or "error" in line)
    for name in (plugin.get_name() for plugin in plugins if plugin.in_replay == "recorded"):
        given = (
            f"Its recorded answers were given: {answers[name]}."
            if answers[name]
            else "It had no recorded answer."
        )
        yield f"Plugin {name!r} was not run, since it depends on other sessions or the clock. {given}"
    if skipped := [plugin.get_name() for plugin in plugins if plugin.in_replay == "skipped"]:
        yield f"Not run, since they only export: {', '.join(skipped)}."


def _recording_notes(recording: Recording, errors: Errors) -> Iterator[str]:
    ends = [run.lines[-1] for run in recording.runs]
    if any(end.get("redacted") for end in ends):
        yield "The recording is redacted, so it cannot show that redaction has weakened."
    if left_out := sorted({key for end in ends for key in end.get("left_out", ())}):
        yield f"Not recorded: the values of {', '.join(left_out)}."
    if any(end["outcome"] == "cancelled" for end in ends):
        yield "A cancelled run is compared only as far as it got."
    for name, base in errors.unknown.items():
        yield f"{name} was rebuilt as a subclass of {base}. For the real class, pass errors=[{name}]."
    for line in recording.cut_at:
        yield f"The run at line {line} was cut short, and is left out."
