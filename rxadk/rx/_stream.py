"""The operators that all four types share."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from reactivex import Observable
from reactivex.abc import SchedulerBase
from reactivex.scheduler import ImmediateScheduler

from rxadk import rx
from rxadk.rx._arguments import (
    check_time,
    is_count,
    is_source,
    is_source_of_sources,
    otherwise,
    side_effect,
    sources_of,
    takes,
)
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.source import Read
from rxadk.rx._engine.type_vars import R, T_co
from rxadk.rx._operators import concurrency, sequential, threads, timing
from rxadk.rx._operators.cache import Cache
from rxadk.rx._operators.upstream import PLAIN, OnSubscribe, Upstream
from rxadk.rx._subscribing import Subscribable

S = TypeVar("S", bound="Stream[Any]")


class Stream(Subscribable[T_co]):
    """Unless its docstring says otherwise, an operator passes on errors, the end, disposal and demand."""

    _with_input: Callable[[Any], Stream[Any]] | None = None  # The same call, for a copy of its request.

    if TYPE_CHECKING:

        def _like(self, read: Read, upstream: Upstream | None = None) -> Self:
            """The same type of stream with other items, and with this one's `Upstream` unless another is given."""

        def _through(self, read: Read, upstream: Upstream | None = None) -> Self:
            """`_like`, for an operator that acts only when it is given an item."""

        def _stream_of(self, source: Any) -> Stream[Any]:
            """Whatever a user's function returned, as a stream of this type's kind."""

    def _around(self, read: Read) -> Self:
        """`_like`, for an operator that counts as subscribed before its source is."""
        return self._like(
            read, self._upstream._replace(on_subscribe=()) if self._upstream.on_subscribe else None
        )

    def to_flowable(self) -> rx.Flowable[T_co]:
        """The same signals as a `Flowable`. The work starts on subscription, and a value waits for demand."""
        return rx.Flowable._reading(self._read, self._upstream, is_passive=True)

    to_observable = to_flowable

    def compose(self, transformer: Callable[[Self], R]) -> R:
        """`transformer(self)`, called now: a way to keep a reusable group of operators in the chain."""
        return transformer(self)

    def cache(self) -> Self:
        """Run the source once, to its end and whatever the demand, and replay it to every subscriber."""
        return self._like(Cache(self).items, PLAIN)

    def do_on_subscribe(self, action: Callable[..., object]) -> Self:
        """Run `action` before the source's work. It takes nothing or, as in RxJava, the disposable."""
        mine = OnSubscribe(side_effect(action))
        upstream = self._upstream._replace(on_subscribe=(*self._upstream.on_subscribe, mine))
        return self._through(lambda demand: mine.before(self, self._upstream.on_subscribe, demand), upstream)

    def _on_end(
        self, action: Callable[..., object], on_end: Callable[[BaseException | None], object]
    ) -> Self:
        side_effect(action)
        return self._like(lambda demand: sequential.watched(self, on_end, demand))

    def do_on_error(self, action: Callable[[Exception], object]) -> Self:
        """Run `action` with the error, before it is passed on. An exception from `action` replaces it."""
        return self._on_end(action, lambda ending: isinstance(ending, Exception) and action(ending))

    def do_on_terminate(self, action: Callable[[], object]) -> Self:
        """Run `action` just before the end or the error is passed on, but not on disposal."""
        return self._on_end(action, lambda ending: isinstance(ending, Exception | None) and action())

    def do_on_dispose(self, action: Callable[[], object]) -> Self:
        """Run `action` if the source is disposed before it ends, once the source has cleaned up."""
        return self._on_end(action, lambda ending: isinstance(ending, Exception | None) or action())

    do_on_cancel = do_on_dispose

    def do_finally(self, action: Callable[[], object]) -> Self:
        """Run `action` once, however the source ends, just before that is passed on."""
        return self._on_end(action, lambda _: action())

    def retry(
        self,
        times: int | Callable[..., object] | None = None,
        predicate: Callable[..., object] = lambda _: True,
    ) -> Self:
        """Subscribe again up to `times` more times, while `predicate(error)` or `predicate(attempts, error)`."""
        if callable(times):
            return self.retry(None, times)
        if times is not None and times < 0:
            raise ValueError(f"retry needs a count of 0 or more, not {times}. For no limit, give none.")
        is_counting = not takes(predicate, 1)

        async def again(error: Exception, retries: int) -> Self:
            if times is not None and retries >= times:
                raise error
            if not (predicate(retries + 1, error) if is_counting else predicate(error)):
                raise error
            return self

        return self._around(lambda demand: sequential.recovered(self, again, demand))

    def retry_when(self, handler: Callable[[rx.Flowable[Exception]], Observable[Any]]) -> Self:
        """After an error, subscribe again when `handler(errors)` emits; end as it ends."""

        def go_aheads(errors: Callable[[], AsyncGenerator[Exception, None]]) -> Stream[Any]:
            return rx.Flowable.from_observable(handler(rx.Flowable(errors)))

        return self._around(lambda demand: sequential.retried_when(self, go_aheads, demand))

    def timeout(self, limit: Duration, other: Any = None, scheduler: SchedulerBase | None = None) -> Self:
        """Dispose a source that is silent for `limit`, and raise `TimeoutError` or go on with `other`.

        The clock runs only while an item is wanted. It is `scheduler`'s, or else the subscription's.
        """
        if isinstance(other, SchedulerBase):  # RxJava's order.
            return self.timeout(limit, scheduler, other)
        check_time(limit, scheduler, "For a limit that depends on the item, use timeout_with_mapper.")
        if other is not None and not isinstance(other, Observable):
            raise TypeError(f"After a timeout comes an observable, not {other!r}. Write Maybe.just(value).")
        fallback = None if other is None else self._stream_of(other)
        return self._around(lambda demand: timing.timed(self, limit, fallback, scheduler, demand))

    def delay(
        self, duration: Duration, scheduler: SchedulerBase | bool | None = None, delay_error: bool = False
    ) -> Self:
        """Pass on each item and the end `duration` later. An error goes at once, unless `delay_error`.

        It reads ahead, by at most what the subscriber has requested. The clock is as for `timeout`.
        """
        if isinstance(scheduler, bool):  # RxJava's delay(time, unit, delayError).
            return self.delay(duration, None, scheduler)
        check_time(duration, scheduler, "For a delay that depends on the item, use delay_with_mapper.")
        shift = timing.shifted if isinstance(self, rx.Flowable) else timing.delayed
        return self._like(lambda demand: shift(self, duration, scheduler, delay_error, demand))

    def delay_subscription(self, duration: Duration, scheduler: SchedulerBase | None = None) -> Self:
        """Subscribe `duration` late, or when an observable given in its place first signals."""
        start: Any = duration if is_source(duration) else rx.Completable.timer(duration, scheduler)
        waited = rx.Flowable.from_observable(start).first_element().ignore_element()
        return self._around(rx.Flowable.concat([waited, self])._read)

    @otherwise("Requests always go to the scheduler: write subscribe_on(scheduler).")
    def subscribe_on(self, scheduler: SchedulerBase) -> Self:
        """Run the source on `scheduler`, with this subscription's context variables and clock."""
        if isinstance(scheduler, ImmediateScheduler):
            return self
        return self._like(lambda demand: threads.subscribed_on(self, scheduler, demand), PLAIN)

    @otherwise("Nothing is buffered, and an error keeps its turn: write observe_on(scheduler).")
    def observe_on(self, scheduler: SchedulerBase) -> Self:
        """Run the operators and callbacks that follow on `scheduler`. `await` still returns on its own loop."""
        upstream = self._upstream._replace(needs_fiber=True, observes_on=scheduler)
        is_one_shot = not isinstance(self, rx.Flowable)
        return self._like(lambda demand: threads.observed_on(self, scheduler, is_one_shot, demand), upstream)

    @overload
    def amb(self, *others: Any) -> Self: ...
    @overload
    def amb(self: Sequence[S]) -> S: ...  # type: ignore[misc]
    def amb(self: Any, *others: Any) -> Any:
        """Follow whichever source signals first, and dispose the rest."""
        first, *rest = sources_of(self, others) or [rx.Flowable.empty()]
        sources = [first, *map(first._stream_of, rest)]
        return first._like(lambda demand: concurrency.raced(sources, demand), PLAIN)

    def concat(self: Any, *others: Any) -> rx.Flowable[Any]:
        """Each source in turn. They come as arguments, or as one list, generator or `Flowable` of sources."""
        if is_source_of_sources(self, others):
            return rx.Flowable._listing(self).concat_map(lambda source: source)
        return rx.Flowable._in_turn(sources_of(self, others))

    def merge(self: Any, *others: Any, max_concurrency: int | None = None) -> rx.Flowable[Any]:
        """All sources at once, given as to `concat`. The first error disposes the rest."""
        if others and is_count(others[-1]):  # RxJava's merge(sources, maxConcurrency).
            return Stream.merge(self, *others[:-1], max_concurrency=others[-1])
        if max_concurrency is not None or is_source_of_sources(self, others):
            return Stream._merge_listed(self, others, max_concurrency, delay_errors=False)
        sources = [rx.Flowable.from_observable(source) for source in sources_of(self, others)]
        arrivals = rx.Flowable._reading(lambda demand: concurrency.interleaved(sources, demand))
        return arrivals.map(lambda pair: pair[1])

    def merge_delay_error(self: Any, *others: Any) -> rx.Flowable[Any]:
        """Like `merge`, but every source runs to its end. Several errors come as an `ExceptionGroup`."""
        limit = others[-1] if others and is_count(others[-1]) else None
        return Stream._merge_listed(self, others if limit is None else others[:-1], limit, delay_errors=True)

    def _merge_listed(
        self, others: tuple[Any, ...], limit: int | None, delay_errors: bool
    ) -> rx.Flowable[Any]:
        is_fixed = not is_source_of_sources(self, others)
        sources = rx.Flowable._listing(self, *others)
        return sources._merging(lambda source: source, limit, delay_errors, starts_unasked=is_fixed)

    amb_with = amb
    concat_with = concat
    merge_with = merge
