"""Reading what users hand us: coroutines, futures, iterables and publishers."""

import asyncio
import concurrent.futures
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Sized
from contextlib import AbstractContextManager, closing, nullcontext
from types import CoroutineType, GeneratorType
from typing import Any

from reactivex.disposable import Disposable, SingleAssignmentDisposable

from rxadk.rx._engine.children import Inbox, Kind, Message
from rxadk.rx._engine.demand import Demand, until
from rxadk.rx._engine.fiber import Signal, checkpoint, enter_loop, stepping, unless_stray, would_deadlock
from rxadk.rx._engine.source import Source
from rxadk.rx._engine.type_vars import T
from rxadk.rx._reactive_streams import Subscription


async def enter_loop_for(awaitable: object) -> None:
    try:
        await enter_loop()
    except BaseException:
        if type(awaitable) is CoroutineType:
            awaitable.close()  # Or Python would warn that it was never awaited.
        raise


async def awaited(awaitable: Awaitable[T]) -> T:
    if stepping():
        await enter_loop_for(awaitable)
    try:
        return await awaitable
    except asyncio.CancelledError as error:
        raise unless_stray(error)  # noqa: B904 - it sets the cause


async def future_result(future: concurrent.futures.Future[T] | asyncio.Future[T]) -> T:
    if isinstance(future, asyncio.Future) and not future.done():
        return await awaited(future)
    try:
        return await shared_future_result(future)
    finally:
        future.cancel()


async def shared_future_result(future: concurrent.futures.Future[T] | asyncio.Future[T]) -> T:
    """Like `future_result`, but a disposal leaves the future to its other readers."""
    if not future.done() and isinstance(future, asyncio.Future):
        await enter_loop()
        return await awaited(asyncio.shield(future))
    if not future.done():
        finished = Signal()
        future.add_done_callback(lambda _: finished.set())
        await finished
    try:
        return future.result()
    except asyncio.CancelledError as error:
        raise unless_stray(error)  # noqa: B904 - it sets the cause


async def pulled(source: AsyncIterable[T]) -> AsyncGenerator[T, None]:
    await enter_loop()
    items = aiter(source)
    try:
        async for item in items:
            yield item
    except asyncio.CancelledError as error:
        raise unless_stray(error)  # noqa: B904 - it sets the cause
    finally:
        if hasattr(items, "aclose") and not getattr(items, "ag_running", False):
            await items.aclose()


async def iterated(source: Iterable[T], demand: Demand) -> AsyncGenerator[T, None]:
    """A collection's end is seen unasked. Any other iterable is the user's code, and waits for demand."""
    is_lazy = not demand.is_constant and not isinstance(source, Sized)
    if is_lazy:
        await demand
    items = iter(source)
    scope: AbstractContextManager[Any] = closing(items) if type(items) is GeneratorType else nullcontext()
    with scope:
        for item in items:
            if not demand.is_constant:
                await demand
            yield item
            checkpoint()
            if is_lazy:
                await demand


class _Lifted(Demand):
    """A reader requests one item at a time, which must not hide from `delay` how many it will take."""

    def __init__(self, requested: Demand, of_reader: Demand) -> None:
        super().__init__(requested)
        self._of_reader = of_reader

    def limit(self) -> float:
        return max(super().limit(), self._of_reader.limit())


class PublisherReader(Inbox):
    """The `Subscriber` that reads someone else's publisher."""

    def __init__(self, demand: Demand) -> None:
        super().__init__()
        self._demand = demand
        self.subscription: Subscription | None = None
        self.link = SingleAssignmentDisposable()  # Cancels even a subscription that comes after we left.
        self.has_ended = False
        self.has_caught_up = False

    async def in_step(self, source: Source[T], demand: Demand) -> AsyncGenerator[T, None]:
        """`source`, held until this reader has made its next request. Else an error could overtake items."""
        await until(lambda: self.has_caught_up, lambda: [self])
        async with source._open(_Lifted(demand, self._demand)) as items:
            async for item in items:
                yield item
                await until(lambda: self.has_caught_up, lambda: [self])

    def let_source_run(self) -> None:
        if not self.messages:
            self.has_caught_up = True
            self.notify()

    def on_subscribe(self, subscription: Subscription) -> None:
        if self.subscription is not None:
            subscription.cancel()  # Rule 2.5.
            return
        self.subscription = subscription
        self.link.disposable = Disposable(lambda: None if self.has_ended else subscription.cancel())
        self.notify()

    def on_next(self, item: object) -> None:
        self.has_caught_up = False
        self.put(Message(Kind.ITEM, item))

    def on_error(self, error: Exception) -> None:
        self.has_ended = True
        self.put(Message(Kind.ERROR, error))

    def on_complete(self) -> None:
        self.has_ended = True
        self.put(Message(Kind.END))


async def published(
    subscribe: Callable[[PublisherReader], object], demand: Demand
) -> AsyncGenerator[Any, None]:
    """Requests one item at a time, when it is wanted."""
    reader = PublisherReader(demand)
    with reader.link:
        subscribe(reader)
        if reader.subscription is None:
            reader.let_source_run()
            await until(lambda: reader.subscription is not None or reader.messages, lambda: [reader])
        while True:
            if not demand.is_open():
                reader.let_source_run()
                await reader.wait_for_message_or(demand)
            if not reader.messages and reader.subscription is not None:
                reader.subscription.request(1)
            reader.let_source_run()
            if not reader.messages and (fiber := stepping()) and fiber.blocks_loop:
                raise would_deadlock()
            if not (message := await reader.get()).is_item_or_raise():
                return
            yield message.value
            checkpoint()
