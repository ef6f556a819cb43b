"""The virtual clock of one marble test. It knows which run each step works for, so a schedule can reorder them."""

import asyncio
import heapq
import itertools
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from reactivex.abc import DisposableBase, ScheduledAction, SchedulerBase
from reactivex.disposable import SingleAssignmentDisposable
from reactivex.scheduler import TimeoutScheduler
from reactivex.testing import TestScheduler

from rxadk.rx.internal import VirtualLoop, subscription_scheduler
from rxadk.testing.harness._time import duration_text, micros

MAX_STEPS = 100_000

# The name of the run that this code works for. Tasks and timers inherit it.
current_run: ContextVar[str | None] = ContextVar("rxadk_marble_run", default=None)


class StillBusyError(AssertionError):
    """A test has used up its steps."""


class Timer(NamedTuple):
    """One scheduled action. Timers sort by time, and then in the order in which they were set."""

    time: int
    number: int
    run: str | None
    action: Callable[[], DisposableBase]
    disposable: SingleAssignmentDisposable


class ClockLoop(VirtualLoop):
    """The event loop of a `Clock`."""

    _scheduler: "Clock"

    def _next_ready(self) -> asyncio.Handle:
        gives_way = self._scheduler.gives_way
        if gives_way and (run := _run_of(self._ready[0])) is not None and gives_way(run):
            # A run's own steps keep their order, which asyncio promises and code may rely on.
            ready = [self._ready.popleft() for _ in range(len(self._ready))]
            self._ready.extend(sorted(ready, key=lambda each: _run_of(each) == run))
        return self._ready.popleft()


def _run_of(handle: Any) -> str | None:
    context = handle._context  # noqa: SLF001 - asyncio has get_context only from Python 3.12
    run: str | None = None if handle.cancelled() else context.get(current_run)
    return run


class Clock(TestScheduler):
    """Plays until told to stop. The stock `start` ends at a fixed time, and skews a busy instant."""

    def __init__(self, loop: Callable[["Clock"], ClockLoop] = ClockLoop) -> None:
        super().__init__()
        self.micros = 0
        # Asked before each step of a run. If true, the steps of other runs that are ready go first.
        self.gives_way: Callable[[str], bool] | None = None
        self._timers: list[Timer] = []
        self._numbers = itertools.count()
        self.loop = loop(self)
        TimeoutScheduler.singleton().__class__ = _DefaultScheduler

    def at(self, time: int, action: Callable[[], object]) -> DisposableBase:
        return schedule_at(self, time, action)

    def schedule_absolute(
        self, duetime: datetime | float, action: ScheduledAction[Any], state: Any = None
    ) -> DisposableBase:
        timer = Timer(
            micros(self.to_seconds(duetime)),
            next(self._numbers),
            current_run.get(),
            lambda: self.invoke_action(action, state),
            SingleAssignmentDisposable(),
        )
        heapq.heappush(self._timers, timer)
        return timer.disposable

    def call(self, function: Callable[[], Any]) -> Any:
        """Call `function` now, such that the timers which it starts are on this clock."""
        context = copy_context()
        # Reaches sources under the stock operators that drop their scheduler.
        context.run(subscription_scheduler.set, self)
        return context.run(function)

    def play(self, advice: str, is_over: Callable[[], bool] = lambda: False) -> None:
        """Run until nothing is scheduled, or to the end of the instant in which `is_over()` comes true."""
        if not self.call(lambda: self._play(is_over)):
            raise StillBusyError(
                f"Still busy after {MAX_STEPS:,} steps and {duration_text(self.micros)} of virtual time. {advice}"
            )

    def _play(self, is_over: Callable[[], bool]) -> bool:
        for _ in range(MAX_STEPS):
            if (due := self._next_time()) is None or (due > self.micros and is_over()):
                return True
            self.move_to(due)
            self._step()
        return False

    def _next_time(self) -> int | None:
        while self._timers and self._timers[0].disposable.is_disposed:
            heapq.heappop(self._timers)
        return self._timers[0].time if self._timers else None

    def move_to(self, time: int) -> None:
        if time > self.micros:
            self.micros, self._clock = time, time / 1e6

    def _step(self) -> None:
        if self.gives_way and (run := self._timers[0].run) is not None and self.gives_way(run):
            self._timers = sorted(
                each._replace(number=next(self._numbers))
                if each.run == run and each.time <= self.micros
                else each
                for each in sorted(self._timers)
            )
        if not (timer := heapq.heappop(self._timers)).disposable.is_disposed:
            current_run.set(timer.run)
            timer.disposable.disposable = timer.action()


class _DefaultScheduler(TimeoutScheduler):
    """What RxPY gives a subscription that names no scheduler. Under a `Clock` it uses that, and no thread."""

    @property
    def now(self) -> datetime:
        return clock.now if isinstance(clock := subscription_scheduler.get(), Clock) else super().now

    def schedule(self, action: ScheduledAction[Any], state: Any = None) -> DisposableBase:
        clock = subscription_scheduler.get()
        schedule = clock.schedule if isinstance(clock, Clock) else super().schedule
        return schedule(action, state)

    def schedule_relative(
        self, duetime: timedelta | float, action: ScheduledAction[Any], state: Any = None
    ) -> DisposableBase:
        clock = subscription_scheduler.get()
        schedule = clock.schedule_relative if isinstance(clock, Clock) else super().schedule_relative
        return schedule(duetime, action, state)


def time_on(scheduler: SchedulerBase) -> int:
    return micros(scheduler.to_seconds(scheduler.now))


def schedule_at(scheduler: SchedulerBase, time: int, action: Callable[[], object]) -> DisposableBase:
    def invoke(*_: object) -> None:
        action()

    return scheduler.schedule_absolute(time / 1e6, invoke)
