"""The virtual clock of one marble test."""

from collections.abc import Callable
from contextvars import copy_context

from reactivex.abc import DisposableBase, SchedulerBase
from reactivex.testing import TestScheduler

from rxadk.rx.internal import subscription_scheduler
from rxadk.testing.marbles._notation import duration_text, micros

MAX_STEPS = 100_000


class Clock(TestScheduler):
    """Plays until told to stop. The stock `start` ends at a fixed time, and skews a busy instant."""

    @property
    def micros(self) -> int:
        return time_on(self)

    def at(self, time: int, action: Callable[[], object]) -> None:
        schedule_at(self, time, action)

    def play(self, advice: str, is_over: Callable[[], bool] = lambda: False) -> None:
        """Run until nothing is scheduled, or to the end of the instant in which `is_over()` comes true."""
        context = copy_context()
        # Reaches sources under the stock operators that drop their scheduler.
        context.run(subscription_scheduler.set, self)
        for _ in range(MAX_STEPS):
            if not self._queue or (is_over() and self._queue.peek().duetime > self.now):
                return
            if not (item := self._queue.dequeue()).is_cancelled():
                if item.duetime > self.now:
                    self._advance_clock_to(item.duetime)
                context.run(item.invoke)
        raise AssertionError(
            f"Still busy after {MAX_STEPS:,} steps and {duration_text(self.micros)} of virtual time. {advice}"
        )


def time_on(scheduler: SchedulerBase) -> int:
    return micros(scheduler.to_seconds(scheduler.now))


def schedule_at(scheduler: SchedulerBase, time: int, action: Callable[[], object]) -> DisposableBase:
    def invoke(*_: object) -> None:
        action()

    return scheduler.schedule_absolute(time / 1e6, invoke)
