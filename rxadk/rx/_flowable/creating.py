"""The ways to make a `Flowable`."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, Literal, TypeAlias

from reactivex.abc import ObservableBase, SchedulerBase

from rxadk import rx
from rxadk.rx._arguments import check_time, is_source, otherwise
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.fiber import Signal
from rxadk.rx._engine.type_vars import R, T, T_co
from rxadk.rx._operators import foreign, timing
from rxadk.rx._operators.emitter import Emitter, created
from rxadk.rx._operators.upstream import Upstream
from rxadk.rx._reactive_streams import Publisher, Subscriber
from rxadk.rx._rxpy.backlog import UNBOUNDED, Overflow
from rxadk.rx._stream import Stream

Items: TypeAlias = (
    ObservableBase[T]
    | AsyncIterable[T]
    | Iterable[T]
    | Publisher[T]
    | Coroutine[Any, Any, ObservableBase[T] | T | None]
)
"""What a function may return where a stream is wanted."""

_OVERFLOWS = {
    "buffer": UNBOUNDED,
    "drop": Overflow(0, "drop_latest"),
    "latest": Overflow(1, "drop_oldest"),
    "error": Overflow(0, "error"),
}


class Creating(Stream[T_co]):
    _items: Iterable[Any] | None = None  # Set by from_iterable, for fusion.
    _is_passive = True  # Between items nothing happens until the next is read, so no one need listen.

    @staticmethod
    def from_iterable(items: Iterable[T]) -> rx.Flowable[T]:
        """The items of `items`, each read when it is asked for. A generator serves one subscription only."""
        flowable = rx.Flowable._reading(partial(foreign.iterated, items), is_passive=True)
        flowable._items = items
        return flowable

    from_stream = from_iterable

    @staticmethod
    def just(*items: T) -> rx.Flowable[T]:
        """These items, then the end."""
        return rx.Flowable.from_iterable(items)

    @staticmethod
    def empty() -> rx.Flowable[Any]:
        """The end, at once."""
        return rx.Flowable.just()

    @staticmethod
    def range(start: int, count: int) -> rx.Flowable[int]:
        """`count` integers from `start`. The second argument is not a stop, as it is in Python's `range`."""
        return rx.Flowable.from_iterable(range(start, start + count))

    @staticmethod
    def error(error: Exception | Callable[[], Exception]) -> rx.Flowable[Any]:
        """Fail at once, with `error` or with what it returns for each subscription."""
        return rx.Maybe.error(error).to_flowable()

    @staticmethod
    def never() -> rx.Flowable[Any]:
        """No signal, ever."""

        async def wait() -> None:
            await Signal()

        return rx.Maybe(wait).to_flowable()

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> rx.Flowable[int]:
        """A 0 after `duration`, on `scheduler`'s clock or else the subscription's."""
        return rx.Single.timer(duration, scheduler).to_flowable()

    @staticmethod
    def interval(
        first: Duration,
        period: Duration | SchedulerBase | None = None,
        scheduler: SchedulerBase | None = None,
    ) -> rx.Flowable[int]:
        """0, 1, 2 and so on: after `first`, then every `period`, which is `first` unless given.

        A tick that is not yet wanted waits for demand, and the later ones then catch up.
        """
        if isinstance(period, SchedulerBase):
            return rx.Flowable.interval(first, None, period)
        every = first if period is None else period
        check_time(first, scheduler)
        check_time(every, scheduler)
        return rx.Flowable._reading(partial(timing.ticks, first, every, scheduler), is_passive=True)

    @staticmethod
    def from_callable(function: Callable[[], T]) -> rx.Flowable[T]:
        """One item: what `function` returns, called on each subscription."""
        return rx.Single.from_callable(function).to_flowable()

    @staticmethod
    @otherwise("For a time limit, write from_future(future).timeout(seconds).")
    def from_future(future: concurrent.futures.Future[T] | asyncio.Future[T]) -> rx.Flowable[T]:
        """The result of a thread's or asyncio's future, unless it is None. Disposal cancels it."""
        return rx.Maybe.from_future(future).to_flowable()

    @staticmethod
    def from_async_iterable(items: AsyncIterable[T]) -> rx.Flowable[T]:
        """Read `items` once. To call an async generator function for each subscription, use `defer`."""
        return rx.Flowable(partial(foreign.pulled, items))

    @staticmethod
    def from_observable(source: ObservableBase[T]) -> rx.Flowable[T]:
        """A stock observable has no demand: what it emits ahead of the reader is buffered."""
        return rx.Flowable._from(source)

    @staticmethod
    def from_publisher(publisher: Publisher[T]) -> rx.Flowable[T]:
        """Read any object with Reactive Streams' `subscribe`, requesting each item when it is wanted."""
        if is_source(publisher):
            return rx.Flowable._from(publisher)
        if not hasattr(publisher, "subscribe"):
            raise TypeError(f"A publisher has a method subscribe(subscriber), and {publisher!r} has none.")
        return rx.Flowable._reading(partial(foreign.published, publisher.subscribe))

    @staticmethod
    def create(
        function: Callable[[Emitter[T]], object],
        strategy: Literal["buffer", "drop", "latest", "error"] = "buffer",
    ) -> rx.Flowable[T]:
        """Call `function` with an `Emitter` on each subscription. `strategy` is for items sent unasked."""
        if (overflow := _OVERFLOWS.get(strategy)) is None:
            raise ValueError(f"The strategy is one of {', '.join(map(repr, _OVERFLOWS))}, not {strategy!r}.")
        return rx.Flowable._reading(partial(created, function, overflow), Upstream(needs_fiber=True))

    @staticmethod
    def defer(factory: Callable[[], Items[T]]) -> rx.Flowable[T]:
        """Call `factory` for each subscription, and follow the observable or generator that it returns."""
        deferred: Any = rx.Flowable._sequence(lambda: (factory(),))
        deferred._factory = factory
        return deferred  # type: ignore[no-any-return]

    @staticmethod
    @otherwise("The resource is always released before the ending is passed on: leave out `eager`.")
    def using(
        acquire: Callable[[], R], use: Callable[[R], Items[T]], release: Callable[[R], object]
    ) -> rx.Flowable[T]:
        """For each subscription, follow `use(acquire())`, and `release` the resource however that ends."""

        def using_one() -> rx.Flowable[T]:
            resource = acquire()
            return rx.Flowable.defer(lambda: use(resource)).do_finally(lambda: release(resource))

        return rx.Flowable.defer(using_one)

    def lift(self, operator: Callable[[Subscriber[R]], Subscriber[T_co]]) -> rx.Flowable[R]:
        """A custom operator: given the downstream `Subscriber`, it returns the one that this source signals."""

        def subscribe(reader: foreign.PublisherReader) -> None:
            self._through(partial(reader.in_step, self)).subscribe(operator(reader))

        return rx.Flowable._reading(partial(foreign.published, subscribe))
