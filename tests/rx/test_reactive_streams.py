"""Subscribers, publishers and demand. These include the TCK's rules that a pipe to the JVM would hide."""

import gc
import itertools
import math
import threading
import weakref
from concurrent.futures import Future

import pytest
from reactivex.scheduler import ImmediateScheduler
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from rxadk.rx import Completable, Flowable, Maybe, Publisher, Single, Subscriber, Subscription

FAILING = Flowable.just(2).concat_with(Flowable.error(KeyError))


class Recorder:
    def __init__(self, first=0, each=0):
        self.signals, self._first, self._each = [], first, each
        self.depth = self.deepest = 0

    def on_subscribe(self, subscription):
        self.subscription = subscription
        if self._first:
            subscription.request(self._first)

    def on_next(self, item):
        self.depth += 1
        self.deepest = max(self.deepest, self.depth)
        self.signals.append(item)
        if self._each:
            self.subscription.request(self._each)
        self.depth -= 1

    def on_error(self, error):
        self.signals.append(type(error))

    def on_complete(self):
        self.signals.append("end")


def test_the_three_interfaces():
    reader = Flowable.just(1).subscribe_with(Recorder())
    assert isinstance(Flowable.empty(), Publisher)
    assert isinstance(reader, Subscriber)
    assert isinstance(reader.subscription, Subscription)


def test_a_request_inside_on_next_does_not_recurse():
    reader = Flowable.range(0, 3000).subscribe_with(Recorder(first=1, each=1))
    assert (len(reader.signals), reader.deepest) == (3001, 1)


def test_requests_from_many_threads_give_each_item_once_and_in_turn():
    reader = Flowable.range(0, 800).subscribe_with(Recorder())
    threads = [
        threading.Thread(target=lambda: [reader.subscription.request(1) for _ in range(200)])
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (reader.signals, reader.deepest) == ([*range(800), "end"], 1)


def test_a_cancelled_subscription_lets_go_of_its_subscriber():
    reader = Flowable.never().subscribe_with(Recorder(first=1))
    subscription, reference = reader.subscription, weakref.ref(reader)
    subscription.cancel()
    del reader
    assert reference() is None


@pytest.mark.parametrize("count", [0, -1, math.nan])
def test_a_request_for_nothing_fails_and_disposes_the_source(count):
    subject = Subject()
    reader = Flowable.from_observable(subject).subscribe_with(Recorder())
    reader.subscription.request(count)
    assert (reader.signals, subject.observers) == ([ValueError], [])


def test_an_ending_needs_no_demand():
    Flowable.error(KeyError).map(str).skip(1).test(request=0).assert_failure(KeyError)
    Flowable.just(1).test(1).assert_result(1)
    FAILING.concat_map(lambda _: Flowable.never()).test().assert_failure(KeyError)
    Flowable.never().zip_with(FAILING).test().assert_failure(KeyError)


def test_any_publisher_is_asked_only_for_what_is_wanted():
    calls = []

    class Counter:
        def subscribe(self, subscriber):
            self.subscriber = subscriber
            subscriber.on_subscribe(self)

        def request(self, count):
            calls.append(count)
            self.subscriber.on_next(len(calls))

        def cancel(self):
            calls.append("cancel")

    Flowable.from_publisher(Counter()).test(2).assert_values(1, 2).dispose()
    assert calls == [1, 1, "cancel"]


KEEP_DEMAND = {
    "take_until": lambda f: f.take_until(Flowable.never()),
    "delay": lambda f: f.delay(1),
    "flat_map": lambda f: f.flat_map(Flowable.just),
    "merge": lambda f: f.merge_with(Flowable.never()),
    "observe_on": lambda f: f.observe_on(ImmediateScheduler()),
    "skip": lambda f: f.skip(1),
    "scan": lambda f: f.scan(max),
    "buffer": lambda f: f.buffer(2),
    "distinct_until_changed": lambda f: f.distinct_until_changed(),
    "pairwise": lambda f: f.pairwise(),
    "start_with": lambda f: f.start_with_item(0),
    "share": lambda f: f.share(),
    "ref_count": lambda f: f.publish().ref_count(),
    "with_latest_from": lambda f: f.with_latest_from(Flowable.just(0)),
    "window": lambda f: f.window(2).concat_map(lambda window: window.to_list()),
    "group_by": lambda f: f.group_by(lambda n: n % 2).flat_map(lambda group: group),
    "slice": lambda f: f[1:],
}
READ_FREELY = {
    "flat_map": lambda f: f.flat_map(lambda _: Flowable.timer(1)),
    "flat_map_indexed": lambda f: f.flat_map_indexed(lambda *_: Flowable.timer(1)),
    "switch_map": lambda f: f.switch_map(Flowable.just),
    "concat_map_eager": lambda f: f.concat_map_eager(Flowable.just),
    "on_backpressure_buffer": lambda f: f.on_backpressure_buffer(),
    "on_backpressure_drop": lambda f: f.on_backpressure_drop(),
    "buffer_with_time_or_count": lambda f: f.buffer_with_time_or_count(9, 2),
}


def at_most(limit, made):
    """A source that would be endless, but fails the test rather than hang it."""
    for number in itertools.count():
        assert number < limit
        made.append(number)
        yield number


@pytest.mark.parametrize("name", KEEP_DEMAND)
def test_an_operator_reads_no_more_than_it_needs(name):
    made, clock = [], TestScheduler()
    observer = KEEP_DEMAND[name](Flowable.from_iterable(at_most(9, made))).test(clock, request=1)
    clock.advance_by(5)
    observer.assert_value_count(1).assert_no_errors().dispose()
    assert len(made) <= 2


@pytest.mark.parametrize(
    "operator", [*KEEP_DEMAND.values(), *READ_FREELY.values()], ids=[*KEEP_DEMAND, *READ_FREELY]
)
def test_an_operator_works_on_an_endless_source(operator):
    clock = TestScheduler()
    observer = operator(Flowable.from_iterable(at_most(2000, []))).take(3).test(clock)
    clock.advance_by(5)
    observer.assert_value_count(3).assert_complete()


@pytest.mark.parametrize("name", [name for name in KEEP_DEMAND if name != "delay"])
async def test_async_for_holds_the_source_back_and_has_closed_it_afterwards(name):
    made = []

    async def numbers():
        try:
            for number in at_most(20, made):
                yield number
        finally:
            made.append("closed")

    async with KEEP_DEMAND[name](Flowable.defer(numbers)).open() as items:
        await anext(items)
        await anext(items)
        await Completable.timer(0.002)
    assert made[-1] == "closed"
    assert len(made) <= 7


def test_an_emitter_learns_of_cancellation_inside_its_loop():
    def count(emitter):
        for number in at_most(9, []):
            if emitter.is_cancelled:
                return
            emitter.on_next(number)
            sent.append(number)

    sent = []
    assert Flowable.create(count).take(3).to_list().blocking_get() == sent == [0, 1, 2]


def test_flat_map_runs_all_of_a_collection_or_of_a_source_that_waits():
    for source in (Flowable.range(0, 1100), Flowable.interval(0.001).take(1100)):
        observer = source.flat_map(lambda _: Flowable.timer(10)).test(clock := TestScheduler())
        clock.advance_by(12)
        observer.assert_value_count(1100)


def test_from_completion_stage_leaves_the_future_running():
    shared, owned = Future(), Future()
    Single.from_completion_stage(shared).subscribe().dispose()
    Single.from_future(owned).subscribe().dispose()
    assert (shared.cancelled(), owned.cancelled()) == (False, True)


@pytest.mark.filterwarnings("error")
def test_the_garbage_collector_does_not_end_a_subscription():
    log = []
    Flowable.never().do_on_dispose(log.clear).merge_with(Flowable.never()).do_finally(log.clear).subscribe()
    log.append("kept")
    gc.collect()
    assert log == ["kept"]


def test_a_subscription_that_has_ended_is_disposed():
    assert Maybe.just(1).subscribe().is_disposed
    assert not Maybe.never().subscribe().is_disposed


def test_do_on_subscribe_runs_upstream_first_on_every_subscription():
    log = []
    first = Flowable.from_callable(lambda: log.append("work") or 1).do_on_subscribe(lambda: log.append(1))
    chain = first.map(str).first_element().do_on_subscribe(lambda: log.append(2)).repeat(2)
    chain.test().assert_result("1", "1")
    assert log == [1, 2, "work"] * 2


def test_an_error_does_not_overtake_the_items_before_it_in_lift():
    source = Flowable.merge([Flowable.just(1, 2), Flowable.error(KeyError)])
    source.lift(lambda reader: reader).test().assert_values(1, 2).assert_error(KeyError)


def test_a_source_behind_a_seed_finds_the_readers_demand():
    source = Flowable.range(1, 3).on_backpressure_drop()
    source.scan(0, lambda total, n: total + n).test().assert_result(0, 1, 3, 6)
    source.start_with_item(0).test().assert_result(0, 1, 2, 3)


def test_delay_shifts_all_items_alike_behind_lift():
    clock = TestScheduler()
    observer = Flowable.range(1, 3).delay(5).lift(lambda reader: reader).test(clock)
    clock.advance_by(5)
    observer.assert_result(1, 2, 3)
