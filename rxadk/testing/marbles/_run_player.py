"""Playing one run in virtual time."""

from collections.abc import Callable
from typing import Any

from reactivex.disposable import SingleAssignmentDisposable

from rxadk.data import Event
from rxadk.data.internal import clone
from rxadk.records import Record
from rxadk.runner import Runner
from rxadk.rx import Completable, Flowable
from rxadk.testing.marbles._clock import Clock
from rxadk.testing.marbles._lanes import Mark, letter_for, marks_of

_ADVICE = 'If it is meant to go on, cancel it: marbles.run(..., cancel="1m !").'


class Player:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.marks: list[Mark] = []
        self.records: list[Record] = []
        self.events: list[Event] = []
        self.error: Exception | None = None
        self.is_stuck = False
        # Kept on the runner, since its plugins remember times and have timers pending between runs.
        self._clock: Clock = vars(runner).setdefault("_marble_clock", Clock())
        self._order = runner.plugin_manager._recorder.order
        self._is_over = self._caller_left = False

    def play(self, events: Flowable[Event], cancel_at: int | None, close: bool) -> None:
        subscription, start = SingleAssignmentDisposable(), self._clock.micros

        def subscribe() -> None:
            subscription.disposable = events.do_finally(self._end).subscribe(
                self._on_event, lambda error: self._leave("#", error), lambda: self._leave("|")
            )

        def cancel() -> None:
            self._leave("!")
            subscription.dispose()

        with self.runner.dispatch_records.subscribe(self._on_record), subscription:
            self._clock.at(start, subscribe)
            if cancel_at is not None:
                self._clock.at(start + cancel_at, cancel)
            self._clock.play(_ADVICE, lambda: self._is_over)
            if not self._is_over:
                self._abandon(subscription.dispose)
            elif close:
                self.wait_for(self.runner.close().on_error_resume_next(self._close_failed))
        self._caller_left = True
        self.marks = [
            mark._replace(time=mark.time - start) for mark in sorted(self.marks, key=lambda m: m.order)
        ]

    def wait_for(self, source: Any) -> Any:
        """The source's value, once virtual time has brought it."""
        observer = source.test(self._clock)
        self._clock.play(_ADVICE, lambda: observer.completed or observer.error is not None)
        if observer.error is not None:
            raise observer.error
        return next(iter(observer.values), None)

    def _abandon(self, dispose: Callable[[], None]) -> None:
        """Work is recorded when it ends, so cancel what waits for ever, and then forget the cancelling."""
        self.is_stuck, last = True, next(self._order)
        self._clock.at(self._clock.micros, dispose)
        self._clock.play(_ADVICE, lambda: self._is_over)
        self.marks = [mark for mark in self.marks if mark.order < last]

    def _close_failed(self, error: Exception) -> Completable:
        self.error = self.error or error
        return Completable.complete()

    def _end(self) -> None:
        self._is_over = True

    def _on_record(self, record: Record) -> None:
        self.records.append(record)
        self.marks += marks_of(record)

    def _on_event(self, event: Event) -> None:
        self.events.append(event)
        self._mark(letter_for(event), event.author, clone(event))

    def _leave(self, symbol: str, error: Exception | None = None) -> None:
        if not self._caller_left:
            self._caller_left, self.error = True, error
            self._mark(symbol)

    def _mark(self, symbol: str, agent: str = "", value: Event | None = None) -> None:
        self.marks.append(Mark(next(self._order), self._clock.micros, "events", agent, symbol, value))
