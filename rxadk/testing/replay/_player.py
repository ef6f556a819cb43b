"""Playing a recording's runs, one after another, in virtual time."""

from dataclasses import dataclass
from functools import cached_property, partial

from google.genai.types import Content

from rxadk.agents.internal import FINGERPRINT, RESENT
from rxadk.data import Event, RunConfig
from rxadk.data.internal import clone, replace
from rxadk.hooks import Plugin
from rxadk.plugins.internal import NOT_RECORDED, Json
from rxadk.records import MomentRecord, Record, detailed
from rxadk.rx import Completable
from rxadk.testing.harness import Caller, Player, StillBusyError, host_for
from rxadk.testing.replay._clock import RecordedClock
from rxadk.testing.replay._errors import Errors
from rxadk.testing.replay._format_1 import comparable_lines
from rxadk.testing.replay._script import Script
from rxadk.testing.replay._stand_ins import Helper, for_replay
from rxadk.testing.replay._transcript import RecordedRun


@dataclass
class PlayedRun:
    recorded: RecordedRun
    script: Script
    lines: list[Json]  # What happened this time, written down as a recording would have it.
    is_stuck: bool

    @property
    def is_format_1(self) -> bool:
        return bool(self.recorded.header["version"] == 1)

    @cached_property
    def reach(self) -> int:
        """How many of `lines` are compared."""
        if self.is_format_1:
            return comparable_lines(self.lines, self.recorded.lines)
        # What a sign-in needs is secret, so the recording does not have it.
        sign_ins = (at for at, line in enumerate(self.recorded.lines) if _is_a_sign_in(line))
        return min(next(sign_ins, len(self.lines)), len(self.lines))

    @property
    def has_failed_both_times(self) -> bool:
        return all(lines[-1]["outcome"] == "failed" for lines in (self.recorded.lines, self.lines))

    @property
    def unanswered(self) -> str | None:
        """The first call that the recording cannot answer."""
        return next(iter(self.script.unanswered), None) if self.reach == len(self.lines) else None

    @cached_property
    def has_broken_stream(self) -> bool:
        """Whether a stream broke off at a point that the recording cannot place, so that chunks are not compared.

        Redaction holds some text back, and how much it had let out by then depends on the length of the secrets.
        """
        lines, last = self.recorded.lines, self.recorded.lines[-1]
        streams = [line for line in lines if line.get("responses") or line.get("progress")]
        if last["outcome"] == "cancelled" or any("cancelled" in line for line in streams):
            return True
        return ("redacted" in last or self.is_format_1) and any("error" in line for line in streams)


def _is_a_sign_in(line: Json) -> bool:
    parts = (line.get("event", {}).get("content") or {}).get("parts", ())
    calls = (part.get("function_call") or part.get("function_response") or {} for part in parts)
    return any(call.get("name") == "adk_request_credential" for call in calls)


def _without_seals(history: list[Event], lines: list[Json]) -> list[Event]:
    """Only a message's secrets told whether it repeated an earlier one, so a replay takes the recording's word."""
    message: Json = next((line["event"] for line in lines if line["type"] == "stored"), {})
    was_resent = RESENT in (message.get("custom_metadata") or ())

    def unsealed(event: Event) -> Event:
        notes = event.custom_metadata or {}
        if FINGERPRINT not in notes:
            return event
        words_hash = str(notes[FINGERPRINT]).partition(" ")[0]
        return replace(
            event, custom_metadata=notes | {FINGERPRINT: words_hash if was_resent else NOT_RECORDED}
        )

    return list(map(unsealed, history))


class ReplayPlayer(Player):
    """The clocks read `late_by` seconds more than in the recording, and gain `drift` at each call."""

    clock: RecordedClock
    plugins: list[Plugin]  # The app's own.
    _script: Script

    def __init__(self, app: object, errors: Errors, runs: list[RecordedRun], late_by: float, drift: float):
        self._errors, self._late_by, self._drift = errors, late_by, drift
        self._events: dict[int, Event] = {}  # Runs share their histories' lines, so each is validated once.
        clock = RecordedClock()
        clock.move_to(self._start_of(runs[0]))

        def swap(plugins: list[Plugin]) -> list[Plugin]:
            self.plugins = plugins
            return for_replay(plugins, runs, lambda: self._script)

        super().__init__(clock.call(partial(host_for, app, app_name=runs[0].header["app"], swap=swap)), clock)

    def play_run(self, run: RecordedRun) -> PlayedRun:
        first, user, session = run.lines[0], run.header["user"], run.header["session"]
        self._wait_until(self._start_of(run))
        new = (each for each in run.history if id(each) not in self._events)
        self._events.update({id(each): Event.model_validate(clone(each)) for each in new})
        history = [self._events[id(each)] for each in run.history]
        if "redacted" in run.lines[-1]:
            history = _without_seals(history, run.lines)
        self.wait_for(self.host.restore(user, session, first["state"], history))
        message = Content.model_validate(clone(first["message"]))
        config = RunConfig.model_validate(first["config"])
        caller = Caller("", user, session, [message], clone(first["state_delta"]), config)
        script = self._script = Script(run.lines, self._errors, self._cancel_soon)
        start, seconds = run.wall_time + self._late_by, run.lines[-1]["seconds"]
        wall = self.clock.on_the_wall(start, seconds, first.get("zone"))
        with wall, self.host.standing_in(script), detailed(self.host.records).subscribe(self._follow):
            try:
                self.play([caller])
                is_stuck = not caller.is_over
            except StillBusyError:  # Such as a plugin's ticking timer, beside a call that was never answered.
                self._abandon([caller])
                is_stuck = True
        if script.capture and script.capture.written.error:  # The replay would look whole.
            raise script.capture.written.error
        return PlayedRun(run, script, script.capture.written.lines if script.capture else [], is_stuck)

    def _follow(self, record: Record) -> None:
        self._script.follow(record)
        if type(record) is MomentRecord and record.attempt_order is not None:
            self.clock.skip(self._drift)

    def _start_of(self, run: RecordedRun) -> int:
        return round((float(run.lines[0]["time"]) + self._late_by) * 1000) * 1000

    def _wait_until(self, time: int) -> None:
        """A diagram has no pauses between runs."""
        if (pause := time - self.clock.micros) > 0:
            self._zero = None if self._zero is None else self._zero + pause
            try:
                self.wait_for(Completable.timer(pause / 1e6))
            except StillBusyError:  # A plugin's timer ticks through a long pause. It misses the rest.
                self.clock.move_to(time)

    def _is_leaving(self, caller: Caller) -> bool:
        return self._script.is_leaving

    def _cancel_soon(self) -> None:
        """At the end of this instant, unless the caller has left at an event by then."""
        self.clock.at(self.clock.micros, lambda: self.clock.at(self.clock.micros, lambda: self._cancel("")))

    def _on_record(self, record: Record) -> None:
        if not record.name.startswith(Helper.PREFIX):
            super()._on_record(record)
