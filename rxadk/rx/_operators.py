"""Operators that read one source at a time."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from reactivex.abc import SchedulerBase

from rxadk.rx._concurrency import Inbox, Kind, Message
from rxadk.rx._engine.clock import Duration, sleep
from rxadk.rx._engine.fiber import take_turns

if TYPE_CHECKING:
    from rxadk.rx._stream import Stream

T = TypeVar("T")
R = TypeVar("R")


async def mapped(source: Stream[T], mapper: Callable[[T], R]) -> AsyncGenerator[R, None]:
    async with source.open() as items:
        async for item in items:
            yield mapper(item)


async def filtered(source: Stream[T], predicate: Callable[[T], object]) -> AsyncGenerator[T, None]:
    async with source.open() as items:
        async for item in items:
            if predicate(item):
                yield item


async def taken_until(source: Stream[T], is_last: Callable[[T], object]) -> AsyncGenerator[T, None]:
    async with source.open() as items:
        async for item in items:
            if is_last(item):
                break
            yield item
        else:
            return
    yield item  # After the source is disposed: a reader that never asks again must not keep it open.


async def taken_while(source: Stream[T], predicate: Callable[[T], object]) -> AsyncGenerator[T, None]:
    async with source.open() as items:
        async for item in items:
            if not predicate(item):
                return
            yield item


async def concat_mapped(source: Stream[T], mapper: Callable[[T], Stream[R]]) -> AsyncGenerator[R, None]:
    async with source.open() as items:
        async for item in items:
            async with mapper(item).open() as results:
                async for result in results:
                    yield result


async def or_else(source: Stream[T], other: Stream[T]) -> AsyncGenerator[T, None]:
    for candidate in (source, other):
        empty = True
        async with candidate.open() as items:
            async for item in items:
                empty = False
                yield item
        if not empty:
            return


async def recovered(
    source: Stream[T], next_source: Callable[[Exception, int], Awaitable[Stream[T] | None]]
) -> AsyncGenerator[T, None]:
    """After each error, follow `next_source(error, earlier_errors)`, which may also raise, or end with None."""
    following: Stream[T] | None = source
    for failures in count():
        if following is None:
            return
        async with following.open() as items:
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
    source: Stream[T], on_end: Callable[[BaseException | None], object]
) -> AsyncGenerator[T, None]:
    """Tell `on_end` how the source ended: None, its error, or a non-Exception if it was disposed."""
    try:
        async with source.open() as items:
            async for item in items:
                yield item
    except BaseException as ending:
        on_end(ending)
        raise
    on_end(None)


async def delayed(
    source: Stream[T], duration: Duration, scheduler: SchedulerBase | None
) -> AsyncGenerator[T, None]:
    """For a source of at most one item: its item, or its completion, comes late."""
    async with source.open() as items:
        held = [item async for item in items]
    await sleep(duration, scheduler)
    for item in held:
        yield item


async def retried_when(
    source: Stream[T], handler: Callable[[Callable[[], AsyncGenerator[Exception, None]]], Stream[Any]]
) -> AsyncGenerator[T, None]:
    errors = Inbox()

    async def each_error() -> AsyncGenerator[Exception, None]:
        while True:
            yield (await errors.get()).value

    # The handler is asked only after a failure, so `errors.take(3)` allows three whole retries.
    async with handler(each_error).open() as go_aheads:

        async def again(error: Exception, _: int) -> Stream[T] | None:
            errors.put(Message(Kind.ITEM, error))
            return None if await anext(go_aheads, errors) is errors else source

        async with aclosing(recovered(source, again)) as items:
            async for item in items:
                yield item
