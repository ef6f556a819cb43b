"""Operators that read one source at a time. Each hands its reader's demand upstream."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from itertools import count
from typing import Any

from rxadk.rx._engine.children import Inbox, Kind, Message
from rxadk.rx._engine.demand import ON_READ, Counted, Demand
from rxadk.rx._engine.fiber import stepping, take_turns
from rxadk.rx._engine.source import Opened, Source
from rxadk.rx._engine.type_vars import R, T


async def on_demand(
    iterate: Callable[[], AsyncGenerator[T, None]], demand: Demand
) -> AsyncGenerator[T, None]:
    """For a generator that knows nothing of demand: it is stepped only when an item is wanted."""
    await demand
    async with Opened(iterate()) as items:
        async for item in items:
            yield item
            await demand


async def mapped(source: Source[T], mapper: Callable[[T], R], demand: Demand) -> AsyncGenerator[R, None]:
    async with source._open(demand) as items:
        async for item in items:
            yield mapper(item)


async def filtered(
    source: Source[T], predicate: Callable[[T], object], demand: Demand
) -> AsyncGenerator[T, None]:
    async with source._open(demand) as items:
        async for item in items:
            if predicate(item):
                yield item


def taken(source: Source[T], total: int, demand: Demand) -> AsyncGenerator[T, None]:
    wanted = Counted(total, demand)

    def is_last(_: T) -> bool:
        nonlocal total
        total -= 1
        wanted.add(-1)
        return total <= 0

    return taken_until(source, is_last, wanted)


async def taken_until(
    source: Source[T], is_last: Callable[[T], object], demand: Demand
) -> AsyncGenerator[T, None]:
    failure = None
    async with source._open(demand) as items:
        async for item in items:
            try:
                if is_last(item):
                    break
            except Exception as error:
                failure = error  # RxJava passes the item on before it asks.
                break
            yield item
        else:
            return
    yield item  # After the source is disposed: a reader that never asks again must not keep it open.
    if failure is not None:
        raise failure


async def taken_while(
    source: Source[T], predicate: Callable[[T], object], demand: Demand
) -> AsyncGenerator[T, None]:
    async with source._open(demand) as items:
        async for item in items:
            if not predicate(item):
                return
            yield item


async def concat_mapped(
    source: Source[T], mapper: Callable[[T], Source[R]], demand: Demand
) -> AsyncGenerator[R, None]:
    async with source._open(demand) as items:
        async for item in items:
            async with mapper(item)._open(demand) as results:
                async for result in results:
                    yield result


async def or_else(source: Source[T], other: Source[T], demand: Demand) -> AsyncGenerator[T, None]:
    for candidate in (source, other):
        empty = True
        async with candidate._open(demand) as items:
            async for item in items:
                empty = False
                yield item
        if not empty:
            return


async def recovered(
    source: Source[T], next_source: Callable[[Exception, int], Awaitable[Source[T] | None]], demand: Demand
) -> AsyncGenerator[T, None]:
    """After each error, follow `next_source(error, earlier_errors)`, which may also raise, or end with None."""
    following: Source[T] | None = source
    for failures in count():
        if following is None:
            return
        async with following._open(demand) as items:
            while True:
                try:  # Around the read alone: an error in cleaning up after a disposal is not one to mend.
                    item = await anext(items)
                except StopAsyncIteration:
                    return
                except Exception as error:
                    following = await next_source(error, failures)
                    break
                yield item
        await take_turns(failures)


async def watched(
    source: Source[T], on_end: Callable[[BaseException | None], object], demand: Demand
) -> AsyncGenerator[T, None]:
    """Tell `on_end` how the source ended: None, its error, or a non-Exception if it was disposed."""
    fiber = stepping()
    try:
        async with source._open(demand) as items:
            async for item in items:
                yield item
    except BaseException as ending:
        if fiber is None or not fiber.is_collected:
            on_end(ending)
        raise
    on_end(None)


async def retried_when(
    source: Source[T],
    handler: Callable[[Callable[[], AsyncGenerator[Exception, None]]], Source[Any]],
    demand: Demand,
) -> AsyncGenerator[T, None]:
    errors = Inbox()

    async def each_error() -> AsyncGenerator[Exception, None]:
        while True:
            yield (await errors.get()).value

    # The handler is asked only after a failure, so `errors.take(3)` allows three whole retries.
    async with handler(each_error)._open(ON_READ) as go_aheads:

        async def again(error: Exception, _: int) -> Source[T] | None:
            errors.put(Message(Kind.ITEM, error))
            return None if await anext(go_aheads, errors) is errors else source

        async with Opened(recovered(source, again, demand)) as items:
            async for item in items:
                yield item
