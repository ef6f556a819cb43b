"""The everyday operators that RxPY carries out, in RxJava's call shapes as well as its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from datetime import timedelta
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar, get_args, overload

from reactivex import Observable, operators
from reactivex.abc import SchedulerBase
from reactivex.internal.utils import NotSet

from rxadk import rx
from rxadk.rx._arguments import check_time, is_count, otherwise, sources_of, takes
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.pace import Pace
from rxadk.rx._flowable.base import FlowableBase
from rxadk.rx._inherited import adopt, through_rxpy
from rxadk.rx._observables import Overflow, Strategy
from rxadk.rx._paced import PacedBacklog, paced

T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


class Delegating(FlowableBase[T_co]):
    if TYPE_CHECKING:  # Inherited as they are. RxPY's annotations would lose the type.

        def skip(self, count: int) -> rx.Flowable[T_co]: ...
        def skip_while(self, predicate: Callable[[T_co], bool]) -> rx.Flowable[T_co]: ...
        def skip_last(self, count: int) -> rx.Flowable[T_co]: ...
        def take_last(self, count: int) -> rx.Flowable[T_co]: ...
        def distinct(self, key_mapper: Callable[[T_co], object] | None = None) -> rx.Flowable[T_co]: ...
        def start_with(self, *args: R) -> rx.Flowable[T_co | R]: ...
        def count(self, predicate: Callable[[T_co], bool] | None = None) -> rx.Flowable[int]: ...
        def debounce(self, duetime: Duration, scheduler: Any = None) -> rx.Flowable[T_co]: ...
        def sample(self, sampler: Any, scheduler: Any = None) -> rx.Flowable[T_co]: ...
        def throttle_first(self, window_duration: Duration, scheduler: Any = None) -> rx.Flowable[T_co]: ...
        def buffer_with_time(
            self, timespan: Duration, *args: Any, **options: Any
        ) -> rx.Flowable[list[T_co]]: ...
        def group_by(self, key_mapper: Callable[[T_co], object], *args: Any) -> rx.Flowable[Any]: ...

    def _piped(self, name: str, *steps: Callable[[Any], Any]) -> rx.Flowable[Any]:
        """RxPY's `steps`, read as its operator `name` would be."""
        return adopt(self.pipe(*steps), self, name)

    def share(self: Any, *, restart: bool = False) -> rx.Flowable[T_co]:
        """One run of the source for all who are subscribed at once. It goes at the pace of the fastest.

        Once it has ended, a later subscriber gets only the ending, as in RxPY; with `restart`, a new run.
        """
        if not restart:
            return through_rxpy(self, "share")
        runs: dict[None, Any] = {}

        def current_run() -> Any:
            return runs.setdefault(None, self.do_on_terminate(runs.clear).share())

        return rx.Flowable.defer(current_run)

    @overload
    def scan(self, accumulator: Callable[[R, T_co], R], seed: R = ...) -> rx.Flowable[R]: ...
    @overload
    def scan(self, seed: R, accumulator: Callable[[R, T_co], R], /) -> rx.Flowable[R]: ...
    def scan(self, accumulator: Any, seed: Any = NotSet) -> Any:
        """Each running total. `scan(seed, function)` emits the seed first, and `scan(function, seed)` does not."""
        if callable(accumulator):
            return through_rxpy(self, "scan", accumulator, seed)
        return self._piped("scan", operators.scan(seed, accumulator), operators.start_with(accumulator))

    @overload
    def reduce(self, accumulator: Callable[[R, T_co], R], seed: R = ...) -> rx.Flowable[R]: ...  # type: ignore[overload-overlap]
    @overload
    def reduce(self, seed: R, accumulator: Callable[[R, T_co], R], /) -> rx.Single[R]: ...
    def reduce(self, accumulator: Any, seed: Any = NotSet) -> Any:
        """The last running total. `reduce(seed, function)` is a `Single`. With no seed, no item is an error."""
        if callable(accumulator):
            return through_rxpy(self, "reduce", accumulator, seed)
        return through_rxpy(self, "reduce", seed, accumulator).last_or_error()

    def first(self: Any, predicate: Any = None) -> Any:
        """The first item that satisfies a function, as in RxPY. Given a default instead, a `Single`."""
        return self._one("first", self.first_element, predicate)

    def last(self: Any, predicate: Any = None) -> Any:
        """The last item that satisfies a function, as in RxPY. Given a default instead, a `Single`."""
        return self._one("last", self.last_element, predicate)

    def single(self: Any, predicate: Any = None) -> Any:
        """The only item that satisfies a function, as in RxPY. Given a default instead, a `Single`."""
        return self._one("single", self.single_element, predicate)

    def _one(self, name: str, element: Callable[[], rx.Maybe[Any]], given: Any) -> Any:
        if given is None or callable(given):
            return through_rxpy(self, name, given)
        return element().default_if_empty(given)

    @otherwise("For a time and a count, use buffer_with_time_or_count.")
    def buffer(
        self, boundaries: int | timedelta | Observable[Any], skip: Any = None
    ) -> rx.Flowable[list[T_co]]:
        """Lists of items: of a count, with a new one begun every `skip`; of a timedelta; or between signals.

        With a count it keeps demand. Otherwise it reads the source freely, on the subscription's clock.
        """
        return self._batches("buffer", boundaries, skip)

    @otherwise("For a time and a count, use window_with_time_or_count.")
    def window(
        self, boundaries: int | timedelta | Observable[Any], skip: Any = None
    ) -> rx.Flowable[rx.Flowable[T_co]]:
        """Like `buffer`, with a `Flowable` in place of each list. For a `skip`, use `window_with_count`."""
        if isinstance(size := boundaries, int) and size > 0 and skip is None:
            # RxPY's window_with_count opens a window before it has an item, so the last may be empty.
            return self._piped(
                "window_with_count",
                operators.scan(lambda last, item: (last[0] + 1, item), (-1, None)),
                operators.group_by_until(
                    lambda pair: pair[0] // size, itemgetter(1), operators.skip(size - 1)
                ),
            )
        if is_count(size):
            raise TypeError("For windows that overlap or skip items, use window_with_count(count, skip).")
        return self._batches("window", boundaries, skip)

    def _batches(self, name: str, size: object, skip: object) -> rx.Flowable[Any]:
        if is_count(size) and (skip is None or is_count(skip)):
            return through_rxpy(self, f"{name}_with_count", size, skip)
        if isinstance(size, timedelta | float) and skip is None:
            return through_rxpy(self, f"{name}_with_time", size)
        if skip is None:
            return through_rxpy(self, name, size)
        raise TypeError(
            f"{name} takes a count and a skip, a timedelta, or an observable. For the other overloads use "
            f"{name}_with_time(seconds, shift, scheduler), {name}_with_time_or_count or {name}_toggle."
        )

    def distinct_until_changed(
        self,
        key_mapper: Callable[..., object] | None = None,
        comparer: Callable[[Any, Any], bool] | None = None,
    ) -> rx.Flowable[T_co]:
        """Drop an item that equals the one before: itself, by a key, or by a function of the two."""
        if callable(key_mapper) and comparer is None and not takes(key_mapper, 1):
            return through_rxpy(self, "distinct_until_changed", None, key_mapper)
        return through_rxpy(self, "distinct_until_changed", key_mapper, comparer)

    def combine_latest(self: Any, *sources: Any) -> rx.Flowable[Any]:
        """The latest item of every source, whenever one emits: a tuple, or what a trailing function makes of it."""
        given = sources_of(self, sources)
        if not (given and callable(given[-1])):
            return _combined("combine_latest", given)
        # In RxJava's shape it ends as soon as a source turns out empty, since no row can then come.
        no_rows = LookupError()
        required = [
            rx.Flowable._from(each).switch_if_empty(rx.Flowable.error(no_rows)) for each in given[:-1]
        ]
        return _combined("combine_latest", [*required, given[-1]]).on_error_complete(
            lambda error: error is no_rows
        )

    def with_latest_from(self, *sources: Any) -> rx.Flowable[Any]:
        """Each item with the latest of the other sources, which are read freely. Rows are as in `combine_latest`."""
        return _combined("with_latest_from", sources_of(self, sources))

    def throttle_last(
        self: Any, period: Duration, scheduler: SchedulerBase | None = None
    ) -> rx.Flowable[T_co]:
        """The latest item of each `period`: RxJava's `sample`, which ends when its source ends.

        RxPY's `sample` waits for one more tick, and emits the last item. Both read the source freely.
        """
        check_time(period, scheduler)
        ticks = rx.Flowable.interval(period, scheduler)

        def sampled(shared: Observable[Any]) -> Observable[Any]:
            return shared.sample(ticks).take_until(shared.ignore_elements().default_if_empty())

        def backlog() -> PacedBacklog:
            return PacedBacklog(Pace(lambda _: False, has_timer=True))

        return rx.Flowable._reading(
            lambda demand: paced(Observable.publish(self, sampled), backlog(), demand)
        )

    def on_backpressure_buffer(
        self,
        capacity: float = math.inf,
        on_overflow: Callable[[], object] | None = None,
        strategy: Strategy = "error",
        *,
        delay_error: bool = False,
    ) -> rx.Flowable[T_co]:
        """Read the source freely, and keep up to `capacity` items that are not yet wanted.

        One more calls `on_overflow`, and then fails with `BufferError` or drops an item: `strategy` is "error",
        "drop_latest" or "drop_oldest". An error discards the kept items, unless `delay_error`.
        """
        if isinstance(capacity, bool) or isinstance(on_overflow, bool):
            raise TypeError("Write on_backpressure_buffer(capacity, delay_error=True), with either or both.")
        if capacity < 1:
            raise ValueError(
                f"The capacity must be at least 1, not {capacity}. For none, use on_backpressure_drop."
            )
        if strategy not in get_args(Strategy):
            raise ValueError(f"The strategy is one of {get_args(Strategy)}, not {strategy!r}.")
        return self._overflowing(
            Overflow(capacity, strategy, on_overflow and (lambda _: on_overflow()), delay_error)
        )

    def on_backpressure_drop(self, on_drop: Callable[[T_co], object] | None = None) -> rx.Flowable[T_co]:
        """Read the source freely, and drop each item that is not wanted when it comes."""
        return self._overflowing(Overflow(0, "drop_latest", on_drop))

    def on_backpressure_latest(self, on_drop: Callable[[T_co], object] | None = None) -> rx.Flowable[T_co]:
        """Read the source freely, and keep only the latest item that is not yet wanted."""
        return self._overflowing(Overflow(1, "drop_oldest", on_drop, delays_error=False))

    def _overflowing(self, overflow: Overflow) -> rx.Flowable[T_co]:
        return rx.Flowable._reading(
            lambda demand: paced(self, PacedBacklog(Pace(lambda _: False), overflow), demand)
        )


def _combined(name: str, sources: list[Any]) -> rx.Flowable[Any]:
    combine = sources.pop() if sources and callable(sources[-1]) else None
    if not sources:
        return rx.Flowable.empty()
    rows = through_rxpy(rx.Flowable._from(sources[0]), name, *sources[1:])
    return rows if combine is None else rows.map(lambda row: combine(*row))
