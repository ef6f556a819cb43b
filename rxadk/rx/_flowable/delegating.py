"""The everyday operators that RxPY carries out, in RxJava's call shapes as well as its own."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Callable
from datetime import timedelta
from operator import itemgetter
from typing import TYPE_CHECKING, Any, get_args, overload

from reactivex import ConnectableObservable, Observable
from reactivex.abc import SchedulerBase

from rxadk import rx
from rxadk.rx._arguments import (
    is_count,
    is_source,
    otherwise,
    seed_and_function,
    sources_of,
    takes,
)
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.demand import Demand
from rxadk.rx._engine.type_vars import R, T_co
from rxadk.rx._flowable.transforming import Transforming
from rxadk.rx._rxpy.backlog import Overflow, Strategy
from rxadk.rx._rxpy.demand import BridgeDemand
from rxadk.rx._rxpy.methods import call_rxpy
from rxadk.rx._rxpy.reading import BridgeBacklog, Windows, holds
from rxadk.rx._stream import Stream


class Delegating(Transforming[T_co]):
    if TYPE_CHECKING:  # Inherited as they are. RxPY's annotations would lose the type.

        def skip(self, count: int) -> rx.Flowable[T_co]: ...
        def skip_while(self, predicate: Callable[[T_co], bool]) -> rx.Flowable[T_co]: ...
        def skip_last(self, count: int) -> rx.Flowable[T_co]: ...
        def take_last(self, count: int) -> rx.Flowable[T_co]: ...
        def distinct(self, key_mapper: Callable[[T_co], object] | None = None) -> rx.Flowable[T_co]: ...
        def debounce(self, duetime: Duration, scheduler: Any = None) -> rx.Flowable[T_co]: ...
        def throttle_first(self, window_duration: Duration, scheduler: Any = None) -> rx.Flowable[T_co]: ...
        def buffer_with_time(
            self, timespan: Duration, *args: Any, **options: Any
        ) -> rx.Flowable[list[T_co]]: ...
        def group_by(self, key_mapper: Callable[[T_co], object], *args: Any) -> rx.Flowable[Any]: ...

        def _connectable(self, hub: Any, rebuild: Callable[[Any], Any]) -> rx.Flowable[Any]: ...

    def _through_rxpy(self, name: str, /, *args: Any, **options: Any) -> rx.Flowable[Any]:
        """RxPY's method `name`, with our demand, loop and clock."""
        result: Any = call_rxpy(self, name, *args, **options)
        if isinstance(result, ConnectableObservable):
            return self._connectable(result, lambda source: call_rxpy(source, name, *args, **options))
        # These may run the source once for several readers, and it must then wait for any of them.
        is_shared = name.startswith(("publish", "replay", "multicast", "partition"))
        shared = BridgeDemand(holds(name, self)) if is_shared else None
        if isinstance(result, list):
            return [self._adopted(name, each, shared) for each in result]  # type: ignore[return-value]
        return self._adopted(name, result, shared)

    def _adopted(
        self, name: str, result: Observable[Any], shared: BridgeDemand | None = None
    ) -> rx.Flowable[Any]:
        """What RxPY made of this stream, read as its operator `name` must be."""

        def backlog() -> BridgeBacklog:
            bridge = shared or BridgeDemand(holds(name, self))
            if name.startswith(("window", "group_by")):
                return Windows(bridge, rx.Flowable._reading)
            # A seed that is not yet wanted must not hold up an error.
            return BridgeBacklog(bridge, Overflow(delays_error=name != "scan"))

        return rx.Flowable._reading(lambda demand: backlog().items(demand, result))._observed_like(self)

    def _observed_like(self: Any, source: Stream[Any]) -> rx.Flowable[Any]:
        scheduler = source._upstream.observes_on
        return self if scheduler is None else self.observe_on(scheduler)  # type: ignore[no-any-return]

    def share(self: Any) -> rx.Flowable[T_co]:
        """One run of the source for all who are subscribed at once. It goes at the pace of the fastest.

        Once it has ended, a later subscriber starts a new run.
        """
        return self.publish().ref_count()  # type: ignore[no-any-return]

    @overload
    def scan(self, accumulator: Callable[[T_co, T_co], T_co], /) -> rx.Flowable[T_co]: ...
    @overload
    def scan(self, seed: R, accumulator: Callable[[R, T_co], R], /) -> rx.Flowable[R]: ...
    def scan(self, *given: Any, **options: Any) -> Any:
        """Each running total of `scan(function)`. `scan(seed, function)` emits the seed first."""
        seeds, accumulator = seed_and_function("scan", given, options)
        totals = call_rxpy(self, "scan", accumulator, *seeds)
        return self._adopted("scan", totals.start_with(*seeds) if seeds else totals)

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
            numbered = call_rxpy(self, "scan", lambda last, item: (last[0] + 1, item), (-1, None))
            windows = numbered.group_by_until(
                lambda pair: pair[0] // size, itemgetter(1), lambda window: window.skip(size - 1)
            )
            return self._adopted("window_with_count", windows)
        if is_count(size):
            raise TypeError("For windows that overlap or skip items, use window_with_count(count, skip).")
        return self._batches("window", boundaries, skip)

    def _batches(self, name: str, size: object, skip: object) -> rx.Flowable[Any]:
        if is_count(size) and (skip is None or is_count(skip)):
            return self._through_rxpy(f"{name}_with_count", size, skip)
        if isinstance(size, timedelta | float) and skip is None:
            return self._through_rxpy(f"{name}_with_time", size)
        if skip is None:
            return self._through_rxpy(name, size)
        raise TypeError(
            f"{name} takes a count and a skip, a timedelta, or an observable. For the other overloads use "
            f"{name}_with_time(seconds, shift, scheduler), {name}_with_time_or_count or {name}_toggle."
        )

    def distinct_until_changed(self, function: Callable[..., object] | None = None) -> rx.Flowable[T_co]:
        """Drop an item that equals the one before: itself, by a key, or by a function of the two."""
        if callable(function) and not takes(function, 1):
            return self._through_rxpy("distinct_until_changed", None, function)
        return self._through_rxpy("distinct_until_changed", function)

    def combine_latest(self: Any, *sources: Any) -> rx.Flowable[Any]:
        """The latest item of every source, whenever one emits: a tuple, or what a trailing function makes of it.

        It ends as soon as a source turns out empty, since no row can then come.
        """
        no_rows = LookupError()
        required = [
            each if callable(each) else rx.Flowable._from(each).switch_if_empty(rx.Flowable.error(no_rows))
            for each in sources_of(self, sources)
        ]
        return _combined("combine_latest", required).on_error_complete(lambda error: error is no_rows)

    def with_latest_from(self, *sources: Any) -> rx.Flowable[Any]:
        """Each item with the latest of the other sources, which are read freely. Rows are as in `combine_latest`."""
        return _combined("with_latest_from", sources_of(self, sources))

    @otherwise("To end with the last item, write pipe(ops.sample(seconds)).")
    def sample(
        self: Any, period: Duration | Observable[Any], scheduler: SchedulerBase | None = None
    ) -> rx.Flowable[T_co]:
        """The latest item of each `period`, or at each item of an observable, until either ends. It reads freely."""
        no_ticks = LookupError()
        ticks: Any = period if is_source(period) else rx.Flowable.interval(period, None, scheduler)  # type: ignore[arg-type]
        ticks = rx.Flowable.concat([ticks, rx.Flowable.error(no_ticks)])

        def sampled(shared: Observable[Any]) -> Observable[Any]:  # RxPY's would wait for one more tick.
            return shared.sample(ticks).take_until(shared.ignore_elements().default_if_empty())

        def read(demand: Demand) -> AsyncGenerator[Any, None]:
            backlog = BridgeBacklog(BridgeDemand(lambda _: False, has_timer=True))
            return backlog.items(demand, Observable.publish(self, sampled))

        samples = rx.Flowable._reading(read).on_error_complete(lambda error: error is no_ticks)
        return samples._observed_like(self)

    throttle_last = sample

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
            lambda demand: BridgeBacklog(BridgeDemand(lambda _: False), overflow).items(demand, self)
        )


def _combined(name: str, sources: list[Any]) -> rx.Flowable[Any]:
    combine = sources.pop() if sources and callable(sources[-1]) else None
    if not sources:
        return rx.Flowable.empty()
    rows = rx.Flowable._from(sources[0])._through_rxpy(name, *sources[1:])
    return rows if combine is None else rows.map(lambda row: combine(*row))
