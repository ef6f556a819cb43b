"""Time and scheduling for a subscription: its scheduler if it has one, else its event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reactivex.abc import DisposableBase, ScheduledAction, SchedulerBase
from reactivex.disposable import CompositeDisposable, Disposable
from reactivex.scheduler import (
    ImmediateScheduler,
    TimeoutScheduler,
    TrampolineScheduler,
    VirtualTimeScheduler,
)
from reactivex.scheduler.eventloop import AsyncIOScheduler
from reactivex.scheduler.periodicscheduler import PeriodicScheduler

from rxadk.rx._engine.fiber import (
    ExecutionContext,
    Signal,
    current_execution,
    enter_own_loop,
    stepping,
    subscription_scheduler,
)
from rxadk.rx._engine.loops import call_on, running_loop
from rxadk.rx._engine.virtual import VirtualLoop

if TYPE_CHECKING:
    from rxadk.rx._engine.pace import Pace

Duration = float | timedelta

# Set on a worker thread, so that coroutines started there go back to the loop that sent the work.
sending_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("rxadk_loop", default=None)


def now() -> float:
    """Seconds since the epoch, on the clock of the current subscription: virtual in a virtual-time test."""
    scheduler = subscription_scheduler.get()
    return time.time() if scheduler is None else scheduler.to_seconds(scheduler.now)


def is_virtual() -> bool:
    scheduler = subscription_scheduler.get()
    return scheduler is not None and isinstance(scheduler, VirtualTimeScheduler)


def execution_for(scheduler: SchedulerBase | None) -> ExecutionContext:
    """Where a new subscription runs."""
    if type(scheduler) is ExecutionScheduler:
        outer = scheduler.execution
        return ExecutionContext(outer.context.copy(), outer.loop, shares_thread=True, caller=outer.caller)
    context = copy_context()
    if scheduler is None:
        scheduler = subscription_scheduler.get()
    else:
        context.run(subscription_scheduler.set, scheduler)
    if scheduler is not None:
        if isinstance(scheduler, VirtualTimeScheduler):
            return ExecutionContext(context, VirtualLoop.of(scheduler))
        if isinstance(scheduler, AsyncIOScheduler):
            return ExecutionContext(context, scheduler._loop)
    if fiber := stepping():
        return ExecutionContext(context, fiber.execution.loop)
    loop = running_loop() or sending_loop.get()
    return ExecutionContext(context, loop if loop and loop.is_running() else None)


class ExecutionScheduler(PeriodicScheduler):
    """What we hand to stock RxPY, so that its callbacks keep our context variables, loop and clock."""

    def __init__(self, execution: ExecutionContext, pace: Pace | None = None) -> None:
        self.execution = execution
        self.pace = pace  # RxPY hands its scheduler to every source, and this is how ours learn of demand.
        self.enqueued = 0
        self._given = execution.context.get(subscription_scheduler)

    @cached_property
    def trampoline(self) -> TrampolineScheduler:
        # Our own: the thread's may be busy with an outer subscription that is waiting for this one.
        return TrampolineScheduler()

    def enqueue(self, action: ScheduledAction[Any], state: Any = None) -> DisposableBase:
        """Run `action` now, or after the action that is running."""
        self.enqueued += 1
        return self.trampoline.schedule(action, state)

    async def catch_up(self) -> None:
        """Wait until what is enqueued has run."""
        reached = Signal()
        self.trampoline.schedule(lambda *_: reached.set())
        await reached

    @property
    def now(self) -> datetime:
        return super().now if self._given is None else self._given.now

    def schedule(self, action: ScheduledAction[Any], state: Any = None) -> DisposableBase:
        # RxPY moves a virtual clock after 100 items in one instant, so immediate work stays off it.
        if self._given is None or isinstance(self._given, VirtualTimeScheduler):
            return self.enqueue(self._in_context(action), state)
        return self._given.schedule(self._in_context(action), state)

    def schedule_relative(
        self, duetime: Duration, action: ScheduledAction[Any], state: Any = None
    ) -> DisposableBase:
        if self.pace is not None:
            self.pace.has_timer = True
        seconds, action = max(0.0, self.to_seconds(duetime)), self._in_context(action)
        if self._given is not None and not isinstance(self._given, ImmediateScheduler | TrampolineScheduler):
            return self._given.schedule_relative(seconds, action, state)
        if self.execution.loop is None:
            return TimeoutScheduler.singleton().schedule_relative(seconds, action, state)
        return _call_later(self.execution.loop, seconds, lambda: self.invoke_action(action, state))

    def schedule_absolute(
        self, duetime: datetime | float, action: ScheduledAction[Any], state: Any = None
    ) -> DisposableBase:
        return self.schedule_relative(self.to_datetime(duetime) - self.now, action, state)

    def _in_context(self, action: ScheduledAction[Any]) -> ScheduledAction[Any]:
        return lambda _, state: self.execution.context.copy().run(action, self, state)


def _call_later(
    loop: asyncio.AbstractEventLoop, seconds: float, action: Callable[[], DisposableBase]
) -> DisposableBase:
    # RxPY's thread-safe asyncio scheduler blocks in dispose, which can deadlock two loops.
    pending = CompositeDisposable()

    def fire() -> None:
        if not pending.is_disposed:
            pending.add(action())

    def arm() -> None:
        handle = loop.call_later(seconds, fire)
        pending.add(Disposable(lambda: call_on(loop, handle.cancel)))

    call_on(loop, arm)
    return pending


def start_timer(
    duration: Duration, action: Callable[[], None], scheduler: SchedulerBase | None = None
) -> DisposableBase:
    clock = scheduler or ExecutionScheduler(current_execution())
    return clock.schedule_relative(clock.to_seconds(duration), lambda *_: action())


async def sleep(duration: Duration, scheduler: SchedulerBase | None = None) -> None:
    due = Signal()
    timer = start_timer(duration, due.set, scheduler)
    try:
        await enter_own_loop()
        await due
    finally:
        timer.dispose()
