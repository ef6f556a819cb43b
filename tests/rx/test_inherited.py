"""RxPY's methods on our types, and RxJava's meaning for each name that both have."""

import asyncio
import operator
import threading
from datetime import timedelta

import pytest
import reactivex
from reactivex import Observable
from reactivex.internal import SequenceContainsNoElementsError
from reactivex.scheduler import EventLoopScheduler
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from rxadk.rx import Completable, Flowable, Maybe, Single

NUMBERS = Flowable.just(3, 1, 1, 2)
FAILED = Flowable.error(KeyError)

# Each gives the same on one of our types as on a stock observable.
RXPY_CHAINS = {
    "scan": lambda s: s.scan(operator.add),
    "first_or_default": lambda s: s.first_or_default(lambda n: n > 9),
    "to_iterable": lambda s: s.skip(1).to_iterable(),
    "group_by": lambda s: s.group_by(lambda n: n % 2).flat_map(
        lambda g: g.to_list().map(lambda v: (g.key, v))
    ),
    "window": lambda s: s.window_with_count(2).flat_map(lambda window: window.sum()),
    "partition": lambda s: s.partition(lambda n: n > 1)[1],
    "replay": lambda s: s.replay(2).ref_count(),
    "catch": lambda s: s.map(lambda n: 1 / (n - 1)).catch(reactivex.of(0)),
    "plus": lambda s: (s + s)[2:5],
    "alias": lambda s: s.throttle_with_timeout(1).do(lambda _: None),
}


def finished(source):
    observer = source.test(clock := TestScheduler())
    clock.advance_by(100)
    return observer


@pytest.mark.parametrize("name", RXPY_CHAINS)
def test_a_method_that_rxpy_carries_out_gives_what_rxpy_gives(name):
    ours, stock = RXPY_CHAINS[name](NUMBERS), RXPY_CHAINS[name](reactivex.of(3, 1, 1, 2))
    assert isinstance(ours, Flowable)
    finished(ours).assert_result(*finished(Flowable.from_observable(stock)).assert_complete().values)


async def test_await_gives_the_last_item():
    assert [await NUMBERS.scan(operator.add), await NUMBERS.count(), await Maybe.just(1).skip(0)] == [7, 4, 1]
    assert await NUMBERS.skip(1).ignore_elements() is None
    with pytest.raises(SequenceContainsNoElementsError):
        await NUMBERS.element_at_or_default(9, 0).skip(1)


# What each gives for the items [1], and its type.
ONE_MEANING = {
    "resume": (lambda s: s.on_error_resume_next(Flowable.just(9)), [1], Flowable),
    "to_list": (lambda s: s.to_list(), [[1]], Single),
    "ignore_elements": (lambda s: s.ignore_elements(), [], Completable),
    "count": (lambda s: s.count(), [1], Single),
    "all": (lambda s: s.all(bool), [True], Single),
    "contains": (lambda s: s.contains(2), [False], Single),
    "sequence_equal": (lambda s: s.sequence_equal(Flowable.just(1)), [True], Single),
    "first": (lambda s: s.first(), [1], Single),
    "element_at": (lambda s: s.element_at(1), [], Maybe),
    "reduce": (lambda s: s.reduce(operator.add), [1], Maybe),
    "scan": (lambda s: s.scan(5, operator.add), [5, 6], Flowable),
    "start_with": (lambda s: s.start_with(Flowable.just(0)), [0, 1], Flowable),
    "skip_until": (lambda s: s.skip_until(Flowable.empty()), [1], Flowable),
    "share": (lambda s: s.share().repeat(2), [1, 1], Flowable),
    "ref_count": (lambda s: s.replay(1).ref_count().repeat(2), [1, 1], Flowable),
    "sample": (lambda s: s.sample(1), [], Flowable),
}


@pytest.mark.parametrize("name", ONE_MEANING)
def test_a_method_has_one_meaning_and_one_type_wherever_it_stands(name):
    call, expected, kind = ONE_MEANING[name]
    one = Flowable.just(1)
    sources = [one, one.skip(0), one.switch_map(Flowable.just), one.share(), Single.just(1).skip(0)]
    if name != "resume":  # There a Maybe stays a Maybe, as in RxJava.
        sources.append(Maybe.just(1))
    for source in sources:
        result = call(source)
        assert isinstance(result, kind)
        finished(result).assert_result(*expected)


def test_a_connectable_starts_its_source_once_for_all():
    runs = []
    source = NUMBERS.do_on_subscribe(lambda: runs.append(1))
    published, automatic = source.publish(), source.publish().auto_connect(2)
    observers = [published.test(), published.test(), automatic.test()]
    assert runs == []
    published.connect()
    for observer in [*observers, automatic.test()]:
        observer.assert_result(3, 1, 1, 2)
    assert runs == [1, 1]


def test_pipe_stays_rxpys():
    assert type(NUMBERS.pipe(reactivex.operators.skip(1))) is Observable


def test_retry_counts_retries_after_an_rxpy_method_too():
    attempts = []
    FAILED.do_on_subscribe(lambda: attempts.append(1)).skip(0).retry(2).test().assert_failure(KeyError)
    assert len(attempts) == 3


async def test_timers_stay_on_the_subscribers_loop():
    source = Flowable.just(1).concat_with(Flowable.never())
    for timed in (source.debounce(0.001), source.buffer_with_time(0.001), source.sample(0.001)):
        thread = asyncio.get_running_loop().create_future()
        timed.take(1).subscribe(lambda _, thread=thread: thread.set_result(threading.current_thread()))
        assert await thread is threading.current_thread()


async def test_a_timer_fires_although_its_source_never_waits():
    assert await Flowable.just(1).repeat().sample(0.001).take(2).to_list() == [1, 1]


async def test_a_slow_async_for_gets_the_latest_item():
    subject, seen = Subject(), []
    asyncio.get_running_loop().call_soon(subject.on_next, 0)
    async for item in Flowable.from_observable(subject).on_backpressure_latest().take(2):
        seen.append(item)
        for number in (1, 2, 3):
            subject.on_next(number)
        await asyncio.sleep(0.002)
    assert seen == [0, 3]


async def test_what_follows_observe_on_runs_there_however_it_is_read():
    def where(_):
        return threading.current_thread()

    other = EventLoopScheduler()
    moved = NUMBERS.observe_on(other)
    threads = {
        *await moved.map(where).to_list(),
        *[thread async for thread in moved.skip(1).map(where)],
        await Maybe.just(1).observe_on(other).map(where),
        await asyncio.to_thread(moved.map(where).blocking_last),
    }
    assert await Completable.complete().observe_on(other) is None
    other.dispose()
    assert len(threads) == 1
    assert threading.current_thread() not in threads


def test_a_window_that_no_one_reads_does_not_keep_the_source():
    subject = Subject()
    Flowable.from_observable(subject).window(2).map(lambda _: 0).take(1).test()
    subject.on_next(1)
    assert not subject.observers


@pytest.mark.parametrize("combine", [Completable.merge, Completable.concat, Completable.merge_delay_error])
@pytest.mark.parametrize("given", [list, iter, set, Flowable.from_iterable, reactivex.from_iterable])
def test_sources_run_however_they_are_listed(combine, given):
    ran = []
    combine(given([Completable.from_action(lambda: ran.append(1))])).test().assert_result()
    assert ran == [1]


async def test_a_merge_read_slowly_subscribes_to_all_and_keeps_rxjavas_order():
    subject, seen = Subject(), []
    async for item in Flowable.merge(Flowable.just(1, 2), Flowable.just(3), subject):
        seen.append(item)
        assert subject.observers or item != 1
        subject.on_completed()
    assert seen == [1, 2, 3]


@pytest.mark.parametrize(
    ("call", "spelling"),
    [
        (lambda: NUMBERS.flat_map(Flowable.just, True, 2), "delay_errors=True"),
        (lambda: NUMBERS.concat_map(Flowable.just, 2), "function alone"),
        (lambda: NUMBERS.scan(operator.add, 0), r"scan\(seed, function\)"),
        (lambda: NUMBERS.reduce(operator.add, seed=0), r"reduce\(seed, function\)"),
        (lambda: NUMBERS.first(bool), r"filter\(predicate\).first\(\)"),
        (lambda: NUMBERS.count(bool), r"filter\(predicate\).count\(\)"),
        (lambda: NUMBERS.start_with(0), "start_with_item"),
        (lambda: NUMBERS.take(timedelta(seconds=1)), "take_with_time"),
        (lambda: NUMBERS.skip(timedelta(seconds=1)), "skip_with_time"),
        (lambda: NUMBERS.debounce(Flowable.just), "throttle_with_mapper"),
        (lambda: NUMBERS.delay(Flowable.just), "delay_with_mapper"),
        (lambda: NUMBERS.delay(1, "SECONDS"), "timedelta"),
        (lambda: NUMBERS.buffer(timedelta(seconds=1), 5), "buffer_with_time_or_count"),
        (lambda: NUMBERS.window(2, 1), "window_with_count"),
        (lambda: NUMBERS.group_by(str, True), r"group_by\(key\)"),
        (lambda: NUMBERS.on_error_return(0), "on_error_return_item"),
        (lambda: NUMBERS.zip_with(NUMBERS, max, True), r"zip\(first, second, function\)"),
        (lambda: NUMBERS.test(True), r"test\(request=0\)"),
        (lambda: Maybe.just(1).flat_map(Maybe.just, max), "combiner"),
        (lambda: Single.just(1).timeout(Maybe.just), "timeout_with_mapper"),
    ],
)
def test_an_overload_that_we_lack_gives_the_python_spelling(call, spelling):
    with pytest.raises(TypeError, match=spelling):
        call()


def test_every_subscription_counts_from_the_start():
    letters = Flowable.just("a", "b", "c")
    letters.map_indexed(lambda _, index: index).repeat(2).test().assert_result(0, 1, 2, 0, 1, 2)
    windows = letters.window(2).flat_map_single(lambda window: window.to_list()).map("".join)
    windows.repeat(2).test().assert_result("ab", "c", "ab", "c")
