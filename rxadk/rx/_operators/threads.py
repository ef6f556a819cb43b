"""Moving a stream's work to another thread or fiber."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from typing import Any

from reactivex.abc import SchedulerBase
from reactivex.scheduler import ImmediateScheduler, TrampolineScheduler, VirtualTimeScheduler

from rxadk.rx._engine.children import Children, Inbox, Kind, Message
from rxadk.rx._engine.clock import execution_for, is_virtual
from rxadk.rx._engine.demand import Demand
from rxadk.rx._engine.fiber import Fiber, Handoff, Signal, current, current_execution, stepping
from rxadk.rx._engine.source import Source
from rxadk.rx._engine.type_vars import T
from rxadk.rx._engine.virtual import VirtualLoop


async def subscribed_on(
    source: Source[T], scheduler: SchedulerBase, demand: Demand
) -> AsyncGenerator[T, None]:
    if isinstance(scheduler, VirtualTimeScheduler):
        execution = execution_for(scheduler)
    elif is_virtual():  # Under virtual time no thread starts.
        execution = current_execution()
    else:
        # Every step is posted, not only the first, since a slow reader resumes the source from its thread.
        execution = current_execution()._replace(post=partial(_schedule, scheduler), shares_thread=False)
    async with Children() as children:
        children.start(source, None, demand, Fiber(execution, current()), go := Signal())
        go.set(inline=False)
        try:
            while (message := await children.get()).is_item_or_raise():
                yield message.value
                message.acknowledge()
        finally:
            children.abandon(None)  # It may be inside a blocking call, which nothing can interrupt.


async def observed_on(
    source: Source[T], scheduler: SchedulerBase, is_one_shot: bool, demand: Demand
) -> AsyncGenerator[T, None]:
    """The source is a child, so that its asyncio code does not tie the reader's fiber to a loop."""
    async with Children() as children:
        children.start(source, None, demand)
        while True:
            message = await children.get()
            if is_last := message.kind is Kind.ITEM and is_one_shot:
                message.acknowledge()
                await children.get()  # Its end, so that a result takes one step of the scheduler.
            await _move_to(scheduler)
            if not message.is_item_or_raise():
                return
            yield message.value
            if is_last:
                return
            message.acknowledge()


async def _move_to(scheduler: SchedulerBase) -> None:
    if isinstance(scheduler, VirtualTimeScheduler):
        VirtualLoop.of(scheduler).call_soon((moved := Signal()).set)
        await moved
    elif (
        stepping()
        and not is_virtual()
        and not isinstance(scheduler, ImmediateScheduler | TrampolineScheduler)
    ):
        await Handoff(partial(_schedule, scheduler))


def _schedule(scheduler: SchedulerBase, step: Callable[[], None]) -> None:
    scheduler.schedule(lambda *_: step())


async def in_own_fiber(source: Source[T], demand: Demand) -> AsyncGenerator[T, None]:
    """A fiber can leave the thread of the task that reads it. This one never steps on top of another's stack."""
    async with Children() as children:
        children.start(source, None, demand, Fiber(current_execution(), current(), has_own_stack=True))
        while (message := await children.get()).is_item_or_raise():
            yield message.value
            message.acknowledge()


async def shielded(work: Coroutine[Any, Any, T]) -> T:
    """Finish `work` even if the caller is cancelled meanwhile; the cancellation is raised afterwards."""
    inbox = Inbox()

    async def report() -> None:
        try:
            message = Message(Kind.ITEM, await work)
        except GeneratorExit:
            raise
        except BaseException as error:
            message = Message(Kind.ERROR, error)
        inbox.put(message)

    Fiber(current_execution()).start(report())
    cancellation = None
    while True:
        try:
            message = await inbox.get()
            break
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None or message.kind is Kind.ERROR:
        raise cancellation or message.value
    result: T = message.value
    return result
