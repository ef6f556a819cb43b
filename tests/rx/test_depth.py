"""Streams nested far deeper than Python's stack, and cancellations that nobody asked for."""

import asyncio
import contextvars

import pytest
from reactivex import operators as ops
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from rxadk.rx import Flowable, Maybe
from rxadk.rx.internal import on_own_stack, opened, settled

LEVELS = 100
tenant = contextvars.ContextVar("tenant", default=None)

OPERATORS = {
    "map": lambda source: source.map(int).map(int).map(int).map(int).map(int).map(int).retry(1),
    "take": lambda source: source.take(9).take(9).take(9).take(9).take(9).take(9),
    "merge": lambda source: source.merge_with(Flowable.empty()),
    "rxpy": lambda source: source.skip(0).timeout(3600).share(),
    "pipe": lambda source: Flowable.from_observable(source.pipe(ops.map(int), ops.retry(2))),
}

# These subscribe anew, and may leave the last of their clean-up to run after the reader has gone.
SUBSCRIBING = {
    "lift": lambda source: source.lift(lambda subscriber: subscriber),
    "cache": lambda source: source.cache(),
    "create": lambda source: Flowable.create(
        lambda to: source.subscribe(to.on_next, to.on_error, to.on_complete)
    ),
}


def nested(source, operator, log, every=4, level=LEVELS):
    if level == 0:
        return source
    inner = Flowable.defer(lambda: nested(source, operator, log, every, level - 1))
    outer = operator(inner).do_finally(lambda: log.append(level))
    return on_own_stack(outer) if level % every == 0 else outer


def subscribed(source):
    return source.test().await_done(60).assert_complete().values


def blocking(source):
    return list(source.blocking_iterable())


def awaited(source):
    async def main():
        return await source.to_list()

    return asyncio.run(main())


def in_virtual_time(source):
    observer = source.test(clock := TestScheduler())
    clock.advance_by(1)
    return observer.assert_complete().values


@pytest.mark.parametrize("read", [subscribed, blocking, awaited, in_virtual_time])
@pytest.mark.parametrize("name", OPERATORS)
def test_items_and_disposal_pass_any_depth(name, read):
    log = []
    assert read(nested(Flowable.range(0, 9), OPERATORS[name], log).take(2)) == [0, 1]
    assert sorted(log) == list(range(1, LEVELS + 1))


@pytest.mark.parametrize("read", [subscribed, awaited, in_virtual_time])
@pytest.mark.parametrize("name", SUBSCRIBING)
def test_items_pass_any_depth_of_subscriptions(name, read):
    assert read(nested(Flowable.range(0, 2), SUBSCRIBING[name], [])) == [0, 1]


def test_operators_with_fibers_of_their_own_need_no_help():
    source = nested(Flowable.just(1, 2), OPERATORS["merge"], [], every=9999, level=400)
    source.test().assert_result(1, 2)


async def test_own_stack_reads_nothing_ahead_and_waits_for_clean_up():
    log = []

    async def numbers():
        try:
            while True:
                log.append(tenant.get())
                yield 1
        finally:
            await asyncio.sleep(0)
            log.append("closed")

    tenant.set("acme")
    async with on_own_stack(on_own_stack(Flowable.defer(numbers))).open() as items:
        await anext(items)
        for _ in range(10):
            await asyncio.sleep(0)
        assert log == ["acme"]
    assert log == ["acme", "closed"]


def test_other_subscriptions_stay_synchronous_at_any_depth():
    subject = Subject()
    listener = Flowable.from_observable(subject).merge_with(Flowable.never()).test()

    def look():
        subject.on_next(1)
        inner = Flowable.just(2).timeout(3600).merge_with(Flowable.empty())
        return [*listener.values, *inner.test().values, inner.blocking_first()]

    for level in range(14, 40):
        source = nested(Flowable.from_callable(look), OPERATORS["merge"], [], every=9999, level=level)
        source.test().assert_result([1] * (level - 13) + [2, 2])


def cancelled_future():
    future = asyncio.get_running_loop().create_future()
    future.get_loop().call_soon(future.cancel)
    return future


async def waits():
    await cancelled_future()


async def streams():
    yield await cancelled_future()


async def read_opened():
    async with opened(streams()) as items:
        await anext(items)


def raises():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "start",
    [
        lambda: Maybe.from_async(waits),
        lambda: Maybe.defer(waits),
        lambda: Maybe.from_future(cancelled_future()),
        lambda: Maybe.from_completion_stage(cancelled_future()),
        lambda: Maybe.from_blocking(raises),
        lambda: Flowable.just(1).concat_map_maybe(lambda _: waits()).first_element(),
        lambda: Flowable.just(1).concat_map_maybe(lambda _: raises()).first_element(),
        lambda: Flowable.defer(streams).to_list(),
        lambda: Maybe.from_async(waits).timeout(60),
        lambda: settled(waits()),
        read_opened,
    ],
)
async def test_a_cancellation_that_nobody_asked_for_is_an_error(start):
    with pytest.raises(RuntimeError, match="nobody cancelled it"):
        await start()


async def test_a_cancellation_that_was_asked_for_stays_one():
    async def wait():
        await Maybe.from_async(asyncio.Event().wait).on_error_complete()

    task = asyncio.create_task(wait())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
