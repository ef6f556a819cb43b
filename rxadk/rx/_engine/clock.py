"""Time and scheduling for a subscription: its scheduler if it has one, else its event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from datetime import timedelta

from reactivex.abc import DisposableBase, SchedulerBase
from reactivex.disposable import CompositeDisposable, Disposable
from reactivex.scheduler import (
    ImmediateScheduler,
    TimeoutScheduler,
    TrampolineScheduler,
    VirtualTimeScheduler,
)
from reactivex.scheduler.eventloop import AsyncIOScheduler

from rxadk.rx._engine.fiber import (
    ExecutionContext,
    Signal,
    enter_own_loop,
    stepping,
    subscription_scheduler,
)
from rxadk.rx._engine.loops import call_on, running_loop
from rxadk.rx._engine.virtual import VirtualLoop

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


def call_later(
    loop: asyncio.AbstractEventLoop | None,
    scheduler: SchedulerBase | None,
    seconds: float,
    action: Callable[[], DisposableBase | None],
) -> DisposableBase:
    """On the subscription's `scheduler` if that keeps time, else on its `loop`, else on a timer thread."""
    if scheduler is not None and not isinstance(scheduler, ImmediateScheduler | TrampolineScheduler):
        return scheduler.schedule_relative(seconds, lambda *_: action())
    if loop is None:
        return TimeoutScheduler.singleton().schedule_relative(seconds, lambda *_: action())
    # RxPY's thread-safe asyncio scheduler blocks in dispose, which can deadlock two loops.
    pending = CompositeDisposable()

    def fire() -> None:
        if not pending.is_disposed and isinstance(started := action(), DisposableBase):
            pending.add(started)

    def arm() -> None:
        handle = loop.call_later(seconds, fire)
        pending.add(Disposable(lambda: call_on(loop, handle.cancel)))

    call_on(loop, arm)
    return pending


def start_timer(
    duration: Duration, action: Callable[[], None], scheduler: SchedulerBase | None = None
) -> DisposableBase:
    seconds = TimeoutScheduler.to_seconds(duration)
    if scheduler is not None:
        return scheduler.schedule_relative(seconds, lambda *_: action())
    loop = fiber.execution.loop if (fiber := stepping()) else running_loop()
    return call_later(loop, subscription_scheduler.get(), max(0.0, seconds), action)


async def sleep(duration: Duration, scheduler: SchedulerBase | None = None) -> None:
    due = Signal()
    timer = start_timer(duration, due.set, scheduler)
    try:
        await enter_own_loop()
        await due
    finally:
        timer.dispose()
