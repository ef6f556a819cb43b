"""Laziness, demand, stack depth, threads, loops and virtual time."""

import asyncio
import contextvars
import itertools
import subprocess
import sys
import threading
from concurrent.futures import Future

import pytest
import reactivex
from reactivex import operators as ops
from reactivex.scheduler import CurrentThreadScheduler, ImmediateScheduler, NewThreadScheduler
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from rxadk.rx import Completable, Flowable, Limiter, Maybe, Single, now

DEPTH = 2000
tenant = contextvars.ContextVar("tenant", default=None)


async def yielding(value):
    await asyncio.sleep(0)
    return value


@pytest.mark.parametrize(
    "scheduler", [None, ImmediateScheduler(), CurrentThreadScheduler(), NewThreadScheduler()]
)
@pytest.mark.parametrize(
    "source", [Flowable.just(0, 1, 2, 3), Flowable.from_observable(reactivex.of(0, 1, 2, 3))]
)
def test_the_first_answer_stops_later_calls_under_every_scheduler(scheduler, source):
    called = []

    def ask(number):
        called.append(number)
        return reactivex.of("answer") if number == 1 else reactivex.empty()

    source.concat_map_maybe(ask).first_element().test(scheduler).await_done().assert_result("answer")
    assert called == [0, 1]


def test_a_source_runs_only_as_far_as_it_is_asked():
    made = []
    source = Flowable.defer(lambda: (made.append(n) or n for n in itertools.count())).map(str)
    observer = source.test(request=0)
    assert made == []
    observer.request(2).assert_values("0", "1").dispose()
    assert made == [0, 1]


def test_blocking_iteration_pulls_one_at_a_time_and_cleans_up_on_break():
    log = []

    async def numbers():
        try:
            for number in itertools.count():
                log.append(number)
                yield number
        finally:
            await asyncio.sleep(0)
            log.append("closed")

    for number in Flowable.defer(numbers).blocking_iterable():
        assert log[-1] == number
        if number == 2:
            break
    assert log == [0, 1, 2, "closed"]


async def test_async_for_pulls_one_at_a_time_through_a_merge():
    made = []
    source = Flowable.range(0, 100).do_on_next(made.append).merge_with(Flowable.never())
    async with source.open() as items:
        assert [await anext(items), await anext(items)] == made == [0, 1]


@pytest.mark.slow
def test_an_iterator_abandoned_at_exit_does_not_hang():
    program = """
from rxadk.rx import Flowable
async def numbers():
    yield 1
items = Flowable.defer(numbers).blocking_iterable()
print(next(items))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_a_stock_take_stops_an_endless_synchronous_source():
    seen = []
    Flowable.from_iterable(itertools.count()).pipe(ops.take(3)).subscribe(seen.append)
    assert seen == [0, 1, 2]
    Flowable.from_observable(
        Flowable.from_iterable(itertools.count()).pipe(ops.take(2))
    ).test().assert_result(0, 1)


def test_a_subject_is_passed_on_synchronously():
    subject = Subject()
    observer = Flowable.from_observable(subject).map(str).test()
    subject.on_next(1)
    observer.assert_values("1")
    subject.on_completed()
    observer.assert_complete()


def test_recursion_needs_no_stack():
    def stream(n):
        return (
            Flowable.just(n).concat_with(Flowable.defer(lambda: stream(n + 1)))
            if n < DEPTH
            else Flowable.empty()
        )

    def maybe(n):
        return Maybe.just(n).flat_map(lambda _: maybe(n + 1)) if n < DEPTH else Maybe.just(n)

    def completable(n):
        return (
            Completable.complete().and_then(Completable.defer(lambda: completable(n + 1)))
            if n < DEPTH
            else None
        )

    def concatenated(n):
        return (
            Completable.complete().concat_with(Completable.defer(lambda: concatenated(n + 1)))
            if n < DEPTH
            else None
        )

    concatenated(0).test().assert_result()
    stream(0).test().assert_value_count(DEPTH).assert_complete()
    maybe(0).test().assert_result(DEPTH)
    completable(0).test().assert_result()


def test_long_chains_and_loops_need_no_stack():
    single, stream = Single.just(0), Flowable.empty()
    for _ in range(DEPTH):
        single, stream = single.map(lambda n: n + 1), stream.concat_with(Flowable.just(1))
    single.test().assert_result(DEPTH)
    stream.test().assert_value_count(DEPTH)
    Flowable.range(0, DEPTH).concat_map(reactivex.of).test().assert_value_count(DEPTH)
    Flowable.range(0, DEPTH).flat_map(Flowable.just).test().assert_value_count(DEPTH)
    Maybe.error(KeyError).retry(DEPTH).test().assert_failure(KeyError)


def test_blocking_get_works_inside_a_stock_subscription():
    seen = []
    inner = Maybe.from_observable(reactivex.of(1).pipe(ops.map(str)))
    reactivex.of(0).subscribe(lambda _: seen.append(inner.blocking_get()))
    assert seen == ["1"]


async def test_blocking_on_a_loop_works_unless_it_needs_the_loop():
    assert Maybe.just(1).delay(0.001).blocking_get() == 1
    assert Single.from_blocking(lambda: 2).subscribe_on(NewThreadScheduler()).blocking_get() == 2
    future = asyncio.get_running_loop().create_future()
    for needs_loop in (
        Maybe.from_async(lambda: yielding(1)),
        Maybe.from_observable(Subject()),
        Maybe.from_future(future),
    ):
        with pytest.raises(RuntimeError, match=r"would deadlock.*await"):
            needs_loop.blocking_get()


def test_blocking_under_virtual_time_fails_at_once():
    clock = TestScheduler()
    Maybe.from_callable(Maybe.timer(1).blocking_get).test(clock).assert_failure(RuntimeError)


async def test_await_gives_the_value_or_none():
    assert [await Maybe.just(1), await Maybe.empty(), await Completable.timer(0)] == [1, None, None]
    with pytest.raises(KeyError):
        await Single.error(KeyError())


async def test_coroutines_run_on_the_subscribers_loop():
    async def which():
        return asyncio.get_running_loop()

    observer = Single.from_async(which).test()
    await observer.done()
    observer.assert_result(asyncio.get_running_loop())


def test_with_no_loop_coroutines_share_one_library_loop():
    async def which():
        return asyncio.get_running_loop()

    assert Single.from_async(which).blocking_get() is Single.from_async(which).blocking_get()


def test_virtual_time_covers_asyncio_and_starts_no_thread():
    async def slow():
        async with asyncio.timeout(7200):
            await asyncio.gather(
                asyncio.sleep(3600), asyncio.to_thread(threads.append, threading.current_thread())
            )
        return await Single.from_blocking(now).subscribe_on(NewThreadScheduler()).do_on_success(note_thread)

    def note_thread(_):
        threads.append(threading.current_thread())

    threads, clock = [], TestScheduler()
    observer = Single.from_async(slow).test(clock)
    clock.advance_to(3599)
    observer.assert_empty()
    clock.advance_to(3600)
    observer.assert_result(3600)
    assert threads == [threading.current_thread()] * 2


async def test_virtual_time_works_inside_an_async_test():
    observer = Single.from_async(lambda: asyncio.sleep(60, "late")).test(clock := TestScheduler())
    clock.advance_by(60)
    observer.assert_result("late")
    assert await yielding("the real loop still runs")


def test_many_steps_in_one_instant_do_not_move_the_clock():
    clock = TestScheduler()
    steps = Flowable.range(0, 500).concat_map_maybe(lambda n: yielding(None) if n % 2 else reactivex.empty())
    result = clock.start(lambda: steps.default_if_empty("end"))
    assert [message.time for message in result.messages] == [200, 200]


def test_context_variables_cross_threads_and_stock_timers():
    seen = Single.from_callable(lambda: (tenant.get(), threading.current_thread()))
    stock = Single.from_observable(reactivex.timer(0.001).pipe(ops.map(lambda _: tenant.get())))
    context = contextvars.copy_context()
    context.run(tenant.set, "acme")
    value, thread = context.run(seen.subscribe_on(NewThreadScheduler()).blocking_get)
    assert (value, context.run(stock.blocking_get)) == ("acme", "acme")
    assert thread is not threading.current_thread()


async def test_disposal_from_another_thread_cancels_the_coroutine():
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def forever():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    observer = Completable.from_async(forever).test()
    await started.wait()
    await asyncio.to_thread(observer.dispose)
    await cancelled.wait()
    observer.assert_empty()


def test_disposal_races_with_a_result_from_another_thread():
    for _ in range(300):
        future, endings = Future(), []
        future.set_running_or_notify_cancel()
        observer = Single.from_future(future).do_finally(lambda log=endings: log.append("end")).test()
        other = threading.Thread(target=future.set_result, args=(1,))
        other.start()
        observer.dispose()
        other.join()
        assert endings == ["end"]


def test_work_cancelled_from_outside_ends_the_subscription():
    async def cancelled():
        raise asyncio.CancelledError

    assert "cancelled from outside" in str(Maybe.from_async(cancelled).test().await_done().error)


def test_uncancellable_work_finishes_before_disposal_takes_effect():
    clock, log = TestScheduler(), []
    write = Completable.timer(5).do_on_complete(lambda: log.append("written")).uncancellable()
    write.do_finally(lambda: log.append(clock.clock)).test(clock).dispose()
    clock.advance_by(10)
    assert log == ["written", 5]


def test_an_error_with_no_handler_is_raised():
    with pytest.raises(KeyError):
        Maybe.error(KeyError()).subscribe()


def test_a_limiter_serves_in_order_and_survives_cancelled_waiters():
    clock, limiter, started = TestScheduler(), Limiter(2), {}

    def job(name):
        return (
            Maybe.timer(10)
            .do_on_subscribe(lambda: started.update({name: clock.clock}))
            .pipe(limiter)
            .test(clock)
        )

    jobs = {name: job(name) for name in "abcde"}
    jobs["c"].dispose()
    clock.advance_by(3)
    jobs["a"].dispose()
    clock.advance_by(100)
    assert started == {"a": 0, "b": 0, "d": 3, "e": 10}


def test_a_long_queue_needs_no_stack():
    limiter, gate = Limiter(1), Subject()
    gate.pipe(limiter).subscribe()
    observers = [Flowable.just(1).pipe(limiter).test() for _ in range(1500)]
    gate.on_completed()
    observers[-1].await_done(30).assert_result(1)


def test_one_subscriptions_sys_exit_does_not_end_the_library_loop():
    async def exits():
        sys.exit(2)

    assert "sys.exit(2)" in str(Maybe.from_async(exits).test().await_done().error)
    assert Maybe.from_async(lambda: yielding(1)).blocking_get() == 1
