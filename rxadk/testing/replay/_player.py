"""Playing a recording's runs, one after another, in virtual time."""

import time
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property

from google.genai.types import Content

from rxadk.app import App
from rxadk.context.internal import outside
from rxadk.data import Event, RunConfig, RunOutcome
from rxadk.data.internal import clone
from rxadk.plugins.internal import Capture, Json
from rxadk.records import EventRecord, MomentRecord, Record, detailed
from rxadk.runner import InMemoryRunner
from rxadk.rx import Completable
from rxadk.testing.harness import Caller, Clock, Player, RxadkHost, StillBusyError
from rxadk.testing.replay._errors import Errors
from rxadk.testing.replay._reading import RecordedRun, Recording
from rxadk.testing.replay._sameness import Sameness, wall_time
from rxadk.testing.replay._script import Script
from rxadk.testing.replay._stand_ins import EventOrder, ReplayStore, for_replay


@dataclass
class PlayedRun:
    recorded: RecordedRun
    script: Script
    sameness: Sameness
    lines: list[Json]  # What happened this time, written down as a recording would have it.
    is_stuck: bool

    @cached_property
    def has_broken_stream(self) -> bool:
        """Whether a stream broke off at a point that the recording cannot place, so that chunks are not compared.

        Redaction holds some text back, and how much it had let out by then depends on the length of the secrets.
        """
        lines, last = self.recorded.lines, self.recorded.lines[-1]
        streams = [line for line in lines if line.get("responses") or line.get("progress")]
        was_stopped = last["outcome"] == "cancelled" or any("cancelled" in line for line in streams)
        return was_stopped or ("redacted" in last and any("error" in line for line in streams))


class ReplayPlayer(Player):
    """The clock reads what it read in the recording. A diagram leaves out the pauses between runs."""

    def __init__(self, recording: Recording, app: App, errors: Errors) -> None:
        self._recording, self._errors, self._store = recording, errors, ReplayStore()
        self._store.before_append = self._store_failure
        clock = Clock()
        clock.move_to(_micros(recording.runs[0].lines[0]["time"]))
        replayed = for_replay(app, [line for run in recording.runs for line in run.lines])
        name = recording.header["app"]
        super().__init__(
            RxadkHost(
                clock.call(lambda: InMemoryRunner(app=replayed, app_name=name, session_service=self._store))
            ),
            clock,
        )
        self._events: dict[int, Event] = {}  # Runs share their histories' lines, so each is validated once.
        self._script: Script
        self._failure: Exception | None = None

    def play_run(self, run: RecordedRun, sameness: Sameness) -> PlayedRun:
        first, header = run.lines[0], self._recording.header
        self._wait_until(_micros(first["time"]))
        key = {"app_name": header["app"], "user_id": header["user"], "session_id": header["session"]}
        self.wait_for(self._store.reset(key, first["state"], self._history(run)))
        message, config = (
            Content.model_validate(clone(first["message"])),
            RunConfig.model_validate(first["config"]),
        )
        caller = Caller("", header["user"], header["session"], [message], clone(first["state_delta"]), config)
        script = self._script = Script(run.lines, self._errors, sameness, self._stop_soon)
        context, is_busy = copy_context(), False
        context.run(outside.set, script)
        with detailed(self.runner.dispatch_records).subscribe(self._on_detail):
            try:
                context.run(self.play, [caller])
            except StillBusyError:  # Such as a plugin's ticking timer, beside a call that was never answered.
                is_busy = True
                self._abandon([caller])
        if self._failure is not None:
            raise self._failure
        lines = script.capture.lines if script.capture else []
        return PlayedRun(run, script, sameness, lines, is_busy or not caller.is_over)

    def _wait_until(self, micros: int) -> None:
        if (pause := micros - self.clock.micros) > 0:
            self._zero = None if self._zero is None else self._zero + pause
            try:
                self.wait_for(Completable.timer(pause / 1e6))
            except StillBusyError:  # A plugin's timer ticks through a long pause. It misses the rest.
                self.clock.move_to(micros)

    def _history(self, run: RecordedRun) -> list[Event]:
        """Each event is as old as it was, since an approval can expire."""
        shift = time.time() - wall_time(run.lines)
        for line in run.history:
            if id(line) not in self._events:
                self._events[id(line)] = Event.model_validate(clone(line))
            self._events[id(line)].timestamp = line.get("timestamp", 0) + shift
        return [self._events[id(line)] for line in run.history]

    async def _converse(self, caller: Caller) -> None:
        run = self.runner.run_async(
            user_id=caller.user_id,
            session_id=caller.session_id,
            new_message=caller.messages[0],
            run_config=caller.run_config,
            state_delta=caller.state_delta,
        )
        self._has_left = False
        try:
            async with run.open() as events:
                async for event in events:
                    self._on_event(caller, event)
                    if self._has_left:
                        self._end_turn(caller, RunOutcome.CANCELLED)
                        return
        except Exception as error:
            self._end_turn(caller, RunOutcome.FAILED, error)
        else:
            self._end_turn(caller, RunOutcome.COMPLETED)

    def _stop_soon(self) -> None:
        """The caller leaves at its next event, or at the end of this instant if none comes."""
        self._has_left = True
        self.clock.at(self.clock.micros, lambda: self.clock.at(self.clock.micros, lambda: self._cancel("")))

    def _on_record(self, record: Record) -> None:
        if record.name != EventOrder.name:
            super()._on_record(record)

    def _on_detail(self, record: Record) -> None:
        script = self._script
        try:
            if script.capture is None:
                if isinstance(record, MomentRecord) and record.name == "message":
                    first = script.lines[0]
                    script.capture = Capture(
                        record,
                        first.get("temp_keys", ()),
                        is_replay=True,
                        is_masked=first.get("masked", False),
                    )
                return
            sent = script.capture.sent
            script.capture.add(record)
            if (isinstance(record, EventRecord) or script.capture.sent > sent) and script.count_step():
                self._stop_soon()
        except Exception as error:  # The dispatch record would only log it, and the replay would look whole.
            self._failure = self._failure or error

    def _store_failure(self, event: Event) -> Exception | None:
        if event.author != "user" and event.id.endswith(
            "-used"
        ):  # The runtime's own mark, which has no line.
            return None
        recorded = self._script.turns.next_stored(event.branch).get("error")
        return self._errors.rebuilt(recorded) if recorded else None


def _micros(seconds: float) -> int:
    return round(seconds * 1000) * 1000
