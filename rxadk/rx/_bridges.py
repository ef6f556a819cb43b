"""Reading what users hand us: stock observables, coroutines, futures and async generators."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from types import CoroutineType, GeneratorType
from typing import Any, TypeVar

from reactivex.abc import ObservableBase
from reactivex.disposable import SingleAssignmentDisposable

from rxadk.rx._concurrency import Inbox, Kind, Message
from rxadk.rx._engine.clock import ExecutionScheduler
from rxadk.rx._engine.fiber import Signal, checkpoint, current_execution, enter_loop, would_deadlock

T = TypeVar("T")


class _Subscription(Inbox):
    """A stock observable has no demand, so what it sends ahead of the reader waits here."""

    def __init__(self, source: ObservableBase[Any]) -> None:
        super().__init__()
        self._scheduler = scheduler = ExecutionScheduler(current_execution())
        self._disposable = SingleAssignmentDisposable()

        def subscribe(*_: object) -> None:
            self._disposable.disposable = source.subscribe(
                lambda item: self.put(Message(Kind.ITEM, item)),
                lambda error: self.put(Message(Kind.ERROR, error)),
                lambda: self.put(Message(Kind.END)),
                scheduler=scheduler,
            )

        # On the trampoline, so that a source holds its disposable before it starts to emit.
        scheduler.trampoline.schedule(subscribe)

    async def get(self) -> Message:
        if not self.messages and self._scheduler.execution.blocks_loop:
            raise would_deadlock()
        message = await super().get()
        if message.kind is Kind.ERROR:
            raise message.value
        return message

    def close(self) -> None:
        self._disposable.dispose()


async def observed(source: ObservableBase[T]) -> AsyncGenerator[T, None]:
    with closing(_Subscription(source)) as subscription:
        while (message := await subscription.get()).kind is Kind.ITEM:
            yield message.value


async def only_item(source: ObservableBase[T]) -> T | None:
    with closing(_Subscription(source)) as subscription:
        first = await subscription.get()
        if subscription.messages and subscription.messages[0].kind is Kind.ITEM:
            raise ValueError("Expected at most one item, and got more. Add .pipe(ops.take(1)) to the source.")
        item: T | None = first.value
        return item


async def enter_loop_for(awaitable: object) -> None:
    try:
        await enter_loop()
    except BaseException:
        if type(awaitable) is CoroutineType:
            awaitable.close()  # Or Python would warn that it was never awaited.
        raise


async def awaited(awaitable: Awaitable[T]) -> T:
    await enter_loop_for(awaitable)
    return await awaitable


async def future_result(future: concurrent.futures.Future[T] | asyncio.Future[T]) -> T:
    if future.done():
        return future.result()
    if isinstance(future, asyncio.Future):
        return await awaited(future)
    finished = Signal()
    future.add_done_callback(lambda _: finished.set())
    try:
        await finished
    finally:
        future.cancel()
    return future.result()


async def pulled(source: AsyncIterable[T]) -> AsyncGenerator[T, None]:
    await enter_loop()
    items = aiter(source)
    try:
        async for item in items:
            yield item
    finally:
        if hasattr(items, "aclose") and not getattr(items, "ag_running", False):
            await items.aclose()


async def iterated(source: Iterable[T]) -> AsyncGenerator[T, None]:
    items = iter(source)
    scope: AbstractContextManager[Any] = closing(items) if type(items) is GeneratorType else nullcontext()
    with scope:
        for item in items:
            yield item
            checkpoint()
