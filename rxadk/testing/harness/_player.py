"""Playing runs in virtual time."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from reactivex.disposable import SingleAssignmentDisposable

from rxadk.context.internal import Outside
from rxadk.data import Event, RunConfig, RunOutcome, Session
from rxadk.data.internal import clone
from rxadk.records import Record
from rxadk.runner import Message
from rxadk.rx import Completable
from rxadk.rx.internal import subscription_scheduler
from rxadk.testing.harness._clock import Clock, current_run
from rxadk.testing.harness._director import Director
from rxadk.testing.harness._host import RxadkHost
from rxadk.testing.harness._marks import Mark, letter_for, marks_of
from rxadk.testing.harness._schedule import Schedule

_ADVICE = 'If it is meant to go on, cancel it: marbles.run(..., cancel="1m !").'
_SYMBOLS = {RunOutcome.COMPLETED: "|", RunOutcome.FAILED: "#", RunOutcome.CANCELLED: "!"}


@dataclass(eq=False)
class Caller:
    """Someone who sends messages to one session, each when the last has been answered. Times are microseconds."""

    name: str  # Empty if it is the only one.
    user_id: str
    session_id: str
    messages: Sequence[Message]
    state_delta: Mapping[str, Any] | None = None
    run_config: RunConfig | None = None
    starts_at: int = 0
    pause: int = 0  # Between turns.
    cancels_at: int | None = None
    state: Mapping[str, Any] | None = None  # If given, the session starts afresh with this.

    events: list[Event] = field(default_factory=list)
    error: Exception | None = None  # The first.
    outcome: RunOutcome | None = None  # Of the last turn; None if that never ended.
    session: Session | None = None
    records: list[Record] = field(default_factory=list)
    subscription: SingleAssignmentDisposable = field(default_factory=SingleAssignmentDisposable)
    is_over: bool = False  # Also the hooks that follow a cancellation have ended.


class Player:
    """Plays callers on one runner and its clock, and keeps what a diagram needs."""

    def __init__(self, host: RxadkHost, clock: Clock | None = None) -> None:
        self.host = host
        self.runner: Any = host.runner
        # Kept on the runner, since its plugins remember times and have timers pending between runs.
        self.clock: Clock = vars(self.runner).setdefault("_marble_clock", clock or Clock())
        self.callers: dict[str, Caller] = {}
        self.marks: list[Mark] = []
        self.records: list[Record] = []
        self.events: list[Event] = []
        self.error: Exception | None = None
        self.director: Director | None = None
        self.world: Outside | None = None  # What stands in for the app's models and tools.
        self.draws = True  # Without marks and records, a play costs less.
        self._order = host.order
        self._runs: dict[str, str] = {}  # By invocation id.
        self._zero: int | None = None

    def play(self, callers: Sequence[Caller], schedule: Schedule | None = None, close: bool = False) -> None:
        for caller in callers:
            self.callers[caller.name] = caller
            self.wait_for(self.host.session(caller.user_id, caller.session_id, caller.state))
        self._zero = self.clock.micros if self._zero is None else self._zero
        self.director = None if schedule is None else Director(schedule, self.clock, self._cancel)
        with ExitStack() as playing:
            playing.enter_context(self.host.records.subscribe(self._on_record))
            if self.world:
                playing.enter_context(self.host.standing_in(self.world))
            if self.director:
                playing.enter_context(self.host.directed(self.director))
                self.clock.gives_way = self.director.gives_way
                playing.callback(setattr, self.clock, "gives_way", None)
            for caller in callers:
                self._arrange(caller, playing)
            if not self._play_out(callers):
                self._abandon(callers)
            elif close:
                self.wait_for(self.host.close().on_error_resume_next(self._close_failed))
        self.host.raise_if_refused()
        self.marks.sort(key=lambda mark: mark.order)
        for caller in callers:
            caller.session = self.wait_for(self.host.session(caller.user_id, caller.session_id))

    def wait_for(self, source: Any) -> Any:
        """The source's value, once virtual time has brought it."""
        observer = source.test(self.clock)
        self.clock.play(_ADVICE, lambda: observer.completed or observer.error is not None)
        if observer.error is not None:
            raise observer.error
        return next(iter(observer.values), None)

    def _arrange(self, caller: Caller, playing: ExitStack) -> None:
        def subscribe() -> None:
            current_run.set(caller.name)
            turns = Completable(partial(self._converse, caller))
            caller.subscription.disposable = turns.do_finally(end).subscribe()

        def end() -> None:
            caller.is_over = True

        now, delay = self.clock.micros, self.director.reach("start", caller.name).wait if self.director else 0
        playing.enter_context(caller.subscription)
        start = now + caller.starts_at + delay
        playing.enter_context(self.clock.at(start, subscribe))
        if caller.cancels_at is not None:
            cancel = partial(self._cancel, caller.name)
            playing.enter_context(self.clock.at(start + caller.cancels_at, cancel))

    async def _converse(self, caller: Caller) -> None:
        for turn, message in enumerate(caller.messages):
            caller.outcome = None if turn else caller.outcome
            if turn and caller.pause:
                await Completable.timer(caller.pause / 1e6)
            self._begin_turn(caller, turn)
            delta = None if turn else caller.state_delta
            run = self.host.send(caller.user_id, caller.session_id, message, caller.run_config, delta)
            try:
                async with run.open() as events:
                    async for event in events:
                        self._on_event(caller, event)
                        if self._is_leaving(caller):
                            self._end_turn(caller, RunOutcome.CANCELLED)
                            return
            except Exception as error:
                self._end_turn(caller, RunOutcome.FAILED, error)
            else:
                self._end_turn(caller, RunOutcome.COMPLETED)
            if caller.outcome is RunOutcome.CANCELLED:
                return

    def _begin_turn(self, caller: Caller, number: int) -> None:
        """For a subclass to note."""

    def _is_leaving(self, caller: Caller) -> bool:
        """Asked after each event that the caller gets."""
        return bool(self.director and self.director.reach("event", caller.name).act)

    def _cancel(self, name: str) -> None:
        if (caller := self.callers.get(name)) and not caller.is_over:
            self._end_turn(caller, RunOutcome.CANCELLED)
            caller.subscription.dispose()

    def _play_out(self, callers: Sequence[Caller]) -> bool:
        def all_are_over() -> bool:
            return all(caller.is_over for caller in callers)

        self.clock.play(_ADVICE, all_are_over)
        return all_are_over()

    def _abandon(self, callers: Sequence[Caller]) -> None:
        """Work is recorded when it ends, so cancel what waits for ever, and then forget the cancelling."""
        last, stuck = next(self._order), [caller for caller in callers if not caller.is_over]
        for caller in stuck:
            self.clock.at(self.clock.micros, caller.subscription.dispose)
        self._play_out(stuck)
        for caller in stuck:
            caller.is_over = False
        self.marks = [mark for mark in self.marks if mark.order < last]

    def _close_failed(self, error: Exception) -> Completable:
        self.error = self.error or error
        return Completable.complete()

    def _on_record(self, record: Record) -> None:
        if not self.draws:
            return
        run = self._runs.setdefault(record.invocation_id, current_run.get() or "")
        self.records.append(record)
        if caller := self.callers.get(run):
            caller.records.append(record)
        self.marks += marks_of(record, run, self._zero or 0)

    def _on_event(self, caller: Caller, event: Event) -> None:
        self.events.append(event)
        caller.events.append(event)
        self._mark(caller, letter_for(event), event)

    def _end_turn(self, caller: Caller, outcome: RunOutcome, error: Exception | None = None) -> None:
        if caller.outcome is None:
            caller.outcome, caller.error, self.error = outcome, caller.error or error, self.error or error
            self._mark(caller, _SYMBOLS[outcome])

    def _mark(self, caller: Caller, symbol: str, event: Event | None = None) -> None:
        if not self.draws:
            return
        time, agent = self.clock.micros - (self._zero or 0), event.author if event else ""
        tool = event.progress.tool_name if event and event.progress else ""
        mark = Mark(
            next(self._order), time, "events", agent, symbol, clone(event), run=caller.name, tool=tool
        )
        self.marks.append(mark)


def new_player(build: Callable[[], RxadkHost], clock: Clock | None = None) -> Player:
    """The runner is built under the clock, since plugins start timers in `observe_dispatch`."""
    clock = clock or Clock()
    return Player(clock.call(build), clock)


@contextmanager
def quiet_runs(on_record: Callable[[logging.LogRecord], object] = id) -> Iterator[None]:
    """Runs fail here on purpose, and the log of that would bury the report. `on_record` gets it instead."""

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        if not isinstance(subscription_scheduler.get(), Clock):
            return True
        on_record(record)
        return False

    with ExitStack() as stack:
        adks = logging.getLogger("google_adk")  # A filter would not reach the loggers under it.
        stack.callback(adks.setLevel, adks.level)
        adks.setLevel(logging.CRITICAL)
        for logger in map(logging.getLogger, ("rxadk", "asyncio")):
            logger.addFilter(is_from_elsewhere)
            stack.callback(logger.removeFilter, is_from_elsewhere)
        yield
