"""Each operator on one checklist: value, empty, error, disposal and a second subscription."""

import pytest
import reactivex
from reactivex import operators as ops
from reactivex.subject import Subject
from reactivex.testing import TestScheduler

from rxadk import Completable, Flowable, Maybe, Single

BOOM = ValueError("boom")
FAILS = object()


def noop(*_):
    return None


# What each gives for the sources just(1), empty() and error(BOOM).
MAYBE = {
    "map": (lambda m: m.map(lambda n: n + 1), [2], [], FAILS),
    "map_optional": (lambda m: m.map_optional(noop), [], [], FAILS),
    "filter": (lambda m: m.filter(lambda n: n > 1), [], [], FAILS),
    "flat_map": (lambda m: m.flat_map(lambda n: Maybe.just(-n)), [-1], [], FAILS),
    "flat_map_completable": (
        lambda m: m.flat_map_completable(lambda _: Completable.complete()),
        [],
        [],
        FAILS,
    ),
    "flat_map_publisher": (lambda m: m.flat_map_publisher(lambda n: Flowable.just(n, n)), [1, 1], [], FAILS),
    "switch_if_empty": (lambda m: m.switch_if_empty(Maybe.just(9)), [1], [9], FAILS),
    "default_if_empty": (lambda m: m.default_if_empty(9), [1], [9], FAILS),
    "is_empty": (lambda m: m.is_empty(), [False], [True], FAILS),
    "ignore_element": (lambda m: m.ignore_element(), [], [], FAILS),
    "and_then": (lambda m: m.ignore_element().and_then(Single.just(9)), [9], [9], FAILS),
    "and_then_stream": (lambda m: m.ignore_element().and_then(reactivex.of(8, 9)), [8, 9], [8, 9], FAILS),
    "to_single_default": (lambda m: m.ignore_element().to_single_default(9), [9], [9], FAILS),
    "completable_concat": (lambda m: m.ignore_element().concat_with(Completable.complete()), [], [], FAILS),
    "completable_merge": (lambda m: m.ignore_element().merge_with(Completable.timer(1)), [], [], FAILS),
    "single_map": (lambda m: m.default_if_empty(0).map(str), ["1"], ["0"], FAILS),
    "single_filter": (lambda m: m.default_if_empty(0).filter(bool), [1], [], FAILS),
    "single_flat_map": (lambda m: m.default_if_empty(0).flat_map(Maybe.just), [1], [0], FAILS),
    "single_zip": (lambda m: m.default_if_empty(0).delay(1).zip_with(Single.just(5), max), [5], [5], FAILS),
    "single_return": (lambda m: m.default_if_empty(0).on_error_return_item(9), [1], [0], [9]),
    "do_on_success": (lambda m: m.do_on_success(noop), [1], [], FAILS),
    "do_on_event": (lambda m: m.do_on_event(noop), [1], [], FAILS),
    "uncancellable": (lambda m: m.uncancellable(), [1], [], FAILS),
}
FLOWABLE = {
    "map": (lambda f: f.map(str), ["1"], [], FAILS),
    "filter": (lambda f: f.filter(noop), [], [], FAILS),
    "take": (lambda f: f.take(1), [1], [], FAILS),
    "take_until": (lambda f: f.take_until(bool), [1], [], FAILS),
    "take_until_stream": (lambda f: f.take_until(reactivex.never()), [1], [], FAILS),
    "take_while": (lambda f: f.take_while(noop), [], [], FAILS),
    "concat_with": (lambda f: f.concat_with(reactivex.of(9)), [1, 9], [9], FAILS),
    "repeat": (lambda f: f.repeat(3), [1, 1, 1], [], FAILS),
    "merge_with": (lambda f: f.merge_with(Flowable.timer(1)), [1, 0], [0], FAILS),
    "zip_with": (lambda f: f.zip_with(Flowable.range(5, 3), max), [5], [], FAILS),
    "concat_map": (lambda f: f.concat_map(lambda n: [n, n]), [1, 1], [], FAILS),
    "flat_map": (lambda f: f.flat_map(lambda n: Flowable.just(n, n)), [1, 1], [], FAILS),
    "flat_map_maybe": (lambda f: f.flat_map_maybe(Maybe.just), [1], [], FAILS),
    "concat_map_maybe": (lambda f: f.concat_map_maybe(Maybe.just), [1], [], FAILS),
    "concat_map_completable": (lambda f: f.concat_map_completable(Maybe.just), [], [], FAILS),
    "delay_error": (lambda f: f.concat_map_completable_delay_error(noop), [], [], FAILS),
    "switch_if_empty": (lambda f: f.switch_if_empty(Flowable.just(8, 9)), [1], [8, 9], FAILS),
    "first_element": (lambda f: f.first_element(), [1], [], FAILS),
    "last_element": (lambda f: f.last_element(), [1], [], FAILS),
    "to_list": (lambda f: f.to_list(), [[1]], [[]], FAILS),
    "do_on_next": (lambda f: f.do_on_next(noop), [1], [], FAILS),
}
SHARED = {
    "on_error_resume_next": (lambda s: s.on_error_resume_next(lambda _: Maybe.just(9)), [1], [], [9]),
    "on_error_return": (lambda s: s.on_error_return(str), [1], [], ["boom"]),
    "on_error_complete": (lambda s: s.on_error_complete(), [1], [], []),
    "on_error_complete_if": (lambda s: s.on_error_complete(noop), [1], [], FAILS),
    "retry": (lambda s: s.retry(2), [1], [], FAILS),
    "retry_when": (lambda s: s.retry_when(lambda errors: errors.take(2)), [1], [], []),
    "timeout": (lambda s: s.timeout(500), [1], [], FAILS),
    "delay": (lambda s: s.delay(1), [1], [], FAILS),
    "delay_subscription": (lambda s: s.delay_subscription(1), [1], [], FAILS),
    "amb_with": (lambda s: s.amb_with(Maybe.never()), [1], [], FAILS),
    "subscribe_on": (lambda s: s.subscribe_on(reactivex.scheduler.NewThreadScheduler()), [1], [], FAILS),
    "do_finally": (lambda s: s.do_finally(noop), [1], [], FAILS),
    "do_on_subscribe": (lambda s: s.do_on_subscribe(noop), [1], [], FAILS),
    "do_on_complete": (lambda s: s.do_on_complete(noop), [1], [], FAILS),
    "stock": (lambda s: Flowable.from_observable(s.pipe(ops.map(str))), ["1"], [], FAILS),
}
CASES = {f"Maybe.{name}": (Maybe.from_observable, *case) for name, case in (MAYBE | SHARED).items()} | {
    f"Flowable.{name}": (Flowable.from_observable, *case) for name, case in (FLOWABLE | SHARED).items()
}


def finished(source):
    observer = source.test(clock := TestScheduler())
    clock.advance_by(100)
    return observer


@pytest.mark.parametrize("name", CASES)
def test_value_empty_and_error_on_each_subscription(name):
    kind, operator, *expectations = CASES[name]
    for source, expected in zip((Maybe.just(1), Maybe.empty(), Maybe.error(BOOM)), expectations, strict=True):
        composed = operator(kind(source))
        for observer in (finished(composed), finished(composed)):
            observer.assert_failure(BOOM) if expected is FAILS else observer.assert_result(*expected)


@pytest.mark.parametrize("name", [name for name in CASES if "uncancellable" not in name])
def test_nothing_runs_before_subscription_and_disposal_reaches_the_source(name):
    kind, operator, *_ = CASES[name]
    subject, clock = Subject(), TestScheduler()
    composed = operator(kind(subject))
    assert not subject.observers
    observer = composed.test(clock)
    clock.advance_by(5)
    assert len(subject.observers) == 1
    seen = list(observer.values)
    observer.dispose()
    clock.advance_by(5)
    assert not subject.observers
    observer.assert_values(*seen).assert_not_complete().assert_no_errors()


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (Maybe.empty().default_if_empty(1), Single),
        (Maybe.empty().switch_if_empty(Single.just(1)), Single),
        (Maybe.just(1).timeout(1).retry(1).do_on_error(noop), Maybe),
        (Single.just(1).filter(bool), Maybe),
        (Single.just(1).on_error_complete(), Maybe),
        (Completable.complete().and_then(Maybe.empty()), Maybe),
        (Completable.complete().delay(1).do_finally(noop), Completable),
        (Flowable.just(1).first_element(), Maybe),
        (Flowable.just(1).to_list(), Single),
        (Flowable.just(1).concat_map_completable(noop), Completable),
    ],
)
def test_methods_return_the_type_that_rxjava_returns(source, kind):
    assert type(source) is kind
    assert isinstance(source, reactivex.Observable)


def test_falsy_values_are_values():
    for value in (0, "", {}, False):
        Maybe.just(value).switch_if_empty(Maybe.just("other")).test().assert_result(value)
        Flowable.just(1, 2).concat_map_maybe(
            lambda _, v=value: Maybe.just(v)
        ).first_element().test().assert_result(value)


def test_none_is_not_a_value():
    with pytest.raises(TypeError, match="from_optional"):
        Maybe.just(None)
    Maybe.just(1).map(noop).test().assert_failure(TypeError)
    Maybe.from_callable(noop).test().assert_result()
    Single.from_callable(noop).test().assert_failure(LookupError)


def test_from_action_ignores_what_the_action_returns():
    Maybe.from_action(lambda: "ignored").test().assert_result()


def test_an_async_function_given_as_a_plain_one_is_refused():
    async def work():
        pass

    assert "from_async" in str(Completable.from_action(work).test().error)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (Maybe.just(1), ["success", "terminate", "finally"]),
        (Maybe.empty(), ["complete", "terminate", "finally"]),
        (Maybe.error(BOOM), ["error", "terminate", "finally"]),
        (Maybe.never(), ["dispose", "finally"]),
    ],
)
def test_side_effects_fire_once_for_their_own_ending(source, expected):
    log = []
    for name in ("success", "complete", "error", "dispose", "terminate"):
        source = getattr(source, f"do_on_{name}")(lambda *_, name=name: log.append(name))
    source.do_finally(lambda: log.append("finally")).test().dispose()
    assert log == expected


def test_delay_error_runs_all_and_raises_one_error_as_itself():
    ran = []

    def step(error):
        ran.append(error)
        if error:
            raise error

    Flowable.just(BOOM, None).concat_map_completable_delay_error(step).test().assert_failure(BOOM)
    assert ran == [BOOM, None]
    other = KeyError()
    group = Flowable.just(BOOM, other).concat_map_completable_delay_error(step).test().error
    assert group.exceptions == (BOOM, other)


def test_retry_counts_retries_as_rxjava_does():
    attempts = []
    Maybe.error(BOOM).do_on_subscribe(lambda: attempts.append(1)).retry(2).test().assert_failure(BOOM)
    assert len(attempts) == 3


def test_retry_when_backs_off_with_the_usual_zip():
    clock, attempts = TestScheduler(), []
    source = Single.error(BOOM).do_on_subscribe(lambda: attempts.append(clock.clock))

    def back_off(errors):
        numbered = errors.zip_with(Flowable.range(1, 4), lambda error, n: (error, n))
        return numbered.flat_map(
            lambda pair: Flowable.timer(2 ** pair[1]) if pair[1] < 4 else Flowable.error(pair[0])
        )

    observer = source.retry_when(back_off).test(clock)
    clock.advance_by(100)
    observer.assert_failure(BOOM)
    assert attempts == [0, 2, 6, 14]


def test_zip_gives_its_last_row_although_a_source_has_ended():
    finished(Flowable.just(1).zip(Flowable.timer(3).concat_with(Flowable.never()))).assert_result((1, 0))
    finished(Flowable.from_observable(reactivex.of(1, 2)).zip(Flowable.range(5, 9))).assert_result(
        (1, 5), (2, 6)
    )


def test_timeout_disposes_its_source_and_can_fall_back():
    disposed = []
    slow = Maybe.timer(9).do_on_dispose(lambda: disposed.append(True))
    finished(slow.timeout(1)).assert_failure(TimeoutError)
    finished(slow.timeout(1, Maybe.just("other"))).assert_result("other")
    assert disposed == [True, True]


def test_a_slow_reader_is_not_a_timeout():
    clock = TestScheduler()
    observer = Flowable.just(1, 2).timeout(1).test(clock, request=1)
    clock.advance_by(50)
    observer.request().assert_result(1, 2)


def test_flat_map_keeps_to_its_concurrency():
    clock, started = TestScheduler(), []

    def job(number):
        started.append(clock.clock)
        return Maybe.just(number).delay(10)

    observer = Flowable.range(0, 5).flat_map(job, max_concurrency=2).test(clock)
    clock.advance_by(100)
    observer.assert_result(0, 1, 2, 3, 4)
    assert started == [0, 0, 10, 10, 20]


def test_a_one_shot_refuses_a_stock_source_with_several_items():
    Maybe.from_observable(reactivex.of(1, 2)).test().assert_failure(ValueError)


def test_a_failed_assertion_prints_the_whole_state():
    with pytest.raises(AssertionError, match=r"values=\[1\], error=None, completed=False.*still running"):
        Flowable.just(1).concat_with(Flowable.never()).test().assert_complete()


@pytest.mark.parametrize(
    "check",
    [
        lambda o: o.assert_values(2),
        lambda o: o.assert_value(lambda value: value > 1),
        lambda o: o.assert_value_count(2),
        lambda o: o.assert_no_values(),
        lambda o: o.assert_not_complete(),
        lambda o: o.assert_error(ValueError),
        lambda o: o.assert_empty(),
        lambda o: o.assert_result(),
    ],
)
def test_each_assertion_can_fail(check):
    with pytest.raises(AssertionError):
        check(Maybe.just(1).test())


def test_assert_empty_means_nothing_yet():
    Maybe.never().test().assert_empty().dispose()
    with pytest.raises(AssertionError):
        Maybe.empty().test().assert_empty()


ONE, TWO = Single.just(1), Single.just(2)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (Flowable.concat([ONE, TWO]), [1, 2]),
        (Flowable.merge([ONE, TWO]), [1, 2]),
        (Maybe.concat(Maybe.empty(), TWO).first_element(), [2]),
        (Maybe.amb([Maybe.never(), Maybe.just(2)]), [2]),
        (Single.zip(ONE, TWO, max), [2]),
        (Single.zip([ONE, TWO]), [(1, 2)]),
        (Flowable.zip(ONE, TWO, max), [2]),
        (Maybe.never().timeout(1, TestScheduler()).timeout(2, Maybe.just("outer")), ["outer"]),
        (Completable.concat([Completable.complete(), Completable.error(BOOM)]), FAILS),
        (Completable.merge([Completable.never(), Completable.error(BOOM)]), FAILS),
        (Maybe.error(BOOM).retry(lambda error: error is not BOOM), FAILS),
        (
            ONE.flat_map_completable(
                lambda _: Flowable.just(1).concat_with(Maybe.error(BOOM).delay_subscription(1))
            ),
            FAILS,
        ),
    ],
)
def test_rxjavas_call_shapes(source, expected):
    finished(source).assert_failure(BOOM) if expected is FAILS else finished(source).assert_result(*expected)


def test_rxjavas_ways_to_subscribe_and_wait():
    log = []
    Completable.complete().subscribe(lambda: log.append("complete"))
    Maybe.just(1).do_on_subscribe(lambda subscription: subscription.dispose()).subscribe(log.append)
    assert (log, Completable.never().blocking_await(0.001), Completable.complete().blocking_await(9)) == (
        ["complete"],
        False,
        True,
    )


async def never_awaited(*_):
    pass


@pytest.mark.parametrize(
    "build",
    [
        lambda m: m.retry(-1),
        lambda m: m.timeout(1, "value"),
        lambda m: m.do_on_success(never_awaited),
        lambda m: m.do_finally(never_awaited),
    ],
)
def test_a_call_that_would_misfire_is_refused(build):
    with pytest.raises((TypeError, ValueError)):
        build(Maybe.just(1))
