"""Operators that watch the clock."""

import itertools
from collections import deque
from collections.abc import AsyncGenerator
from functools import partial
from time import monotonic

from reactivex.abc import DisposableBase, SchedulerBase
from reactivex.scheduler import TimeoutScheduler

from rxadk.rx._engine.children import Children, Kind, Message
from rxadk.rx._engine.clock import Duration, sleep, start_timer
from rxadk.rx._engine.demand import Demand
from rxadk.rx._engine.fiber import subscription_scheduler
from rxadk.rx._engine.source import Source
from rxadk.rx._engine.type_vars import T
from rxadk.rx._operators.concurrency import BURST

seconds = TimeoutScheduler.to_seconds


def _time_on(scheduler: SchedulerBase | None) -> float:
    clock = scheduler or subscription_scheduler.get()
    return monotonic() if clock is None else seconds(clock.now)


async def ticks(
    first: Duration, period: Duration, scheduler: SchedulerBase | None, demand: Demand
) -> AsyncGenerator[int, None]:
    start = _time_on(scheduler) + seconds(first)
    for count in itertools.count():
        await sleep(max(0.0, start + count * seconds(period) - _time_on(scheduler)), scheduler)
        await demand
        yield count


async def timed(
    source: Source[T],
    limit: Duration,
    fallback: Source[T] | None,
    scheduler: SchedulerBase | None,
    demand: Demand,
) -> AsyncGenerator[T, None]:
    alarm, allowed = Message(Kind.ITEM, None, object()), seconds(limit)
    timer: DisposableBase | None = None  # It outlasts an item, and is set again if it then rings too soon.
    deadline: float | None = None
    is_final = False  # The timer was set for this deadline.
    async with Children() as children:
        children.start(source, None, demand)
        try:
            while True:
                if not children.messages:
                    if deadline is None and not demand.is_open():  # A slow reader is not a timeout.
                        await children.wait_for_message_or(demand)
                        continue
                    time = _time_on(scheduler)
                    wait = allowed if deadline is None else max(0.0, deadline - time)
                    deadline = time + wait
                    if timer is None:
                        timer, is_final = start_timer(wait, partial(children.put, alarm), scheduler), True
                if (message := await children.get()) is alarm:
                    timer = None
                    if is_final:
                        break
                elif not message.is_item_or_raise():
                    return
                else:
                    deadline, is_final = None, False
                    yield message.value
                    message.acknowledge()
        finally:
            if timer is not None:
                timer.dispose()
        children.abandon(None)
    if fallback is None:
        raise TimeoutError(f"No item or end within {allowed:g} s.")
    async with fallback._open(demand) as items:
        async for item in items:
            yield item


class _UnderWay(Demand):
    """A time shift reads ahead of its reader, by as many items as the subscriber has asked for."""

    def __init__(self, parent: Demand, held: deque[tuple[float, Message]]) -> None:
        super().__init__(parent)
        self._held = held
        self.ceiling = BURST

    def is_open(self) -> bool:
        return len(self._held) < self.ceiling and self.limit() > 0

    def limit(self) -> float:
        return super().limit() - len(self._held)


async def shifted(
    source: Source[T], duration: Duration, scheduler: SchedulerBase | None, delay_error: bool, demand: Demand
) -> AsyncGenerator[T, None]:
    """Every item and the end come `duration` late. One timer serves, so that items keep their order."""
    held: deque[tuple[float, Message]] = deque()  # Each with the time at which it is due.
    room, alarm = _UnderWay(demand, held), Message(Kind.ITEM, None, object())
    timer: DisposableBase | None = None
    reached = -1.0  # The latest time for which the timer has fired.
    async with Children() as children:
        children.start(source, None, room)
        try:
            while True:
                is_due = bool(held) and held[0][0] <= reached
                if is_due and held[0][1].kind is not Kind.ITEM:
                    break
                if is_due and demand.is_open():
                    yield held[0][1].value
                    held.popleft()
                    room.notify()
                    continue
                if held and not is_due and timer is None:
                    wait = max(0.0, held[0][0] - _time_on(scheduler))
                    timer = start_timer(wait, partial(children.put, alarm), scheduler)
                if (message := await children.get_unless(demand if is_due else None)) is alarm:
                    timer, reached = None, max(held[0][0], _time_on(scheduler))
                elif message is not None:
                    if message.kind is Kind.ERROR and not delay_error:
                        raise message.value
                    if children.had_to_wait:
                        room.ceiling = len(held) + BURST
                    held.append((_time_on(scheduler) + seconds(duration), message))
                    children.later(message.acknowledge)
        finally:
            if timer is not None:
                timer.dispose()
    held[0][1].is_item_or_raise()


async def delayed(
    source: Source[T], duration: Duration, scheduler: SchedulerBase | None, delay_error: bool, demand: Demand
) -> AsyncGenerator[T, None]:
    """`shifted` for a source of at most one item, which needs no fiber of its own."""
    try:
        async with source._open(demand) as items:
            held = [item async for item in items]
    except Exception:
        if delay_error:
            await sleep(duration, scheduler)
        raise
    await sleep(duration, scheduler)
    for item in held:
        yield item
