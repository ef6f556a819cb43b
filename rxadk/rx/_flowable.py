"""`Flowable`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Self, TypeVar

from reactivex import Observable, operators
from reactivex.abc import ObservableBase, SchedulerBase

from rxadk.rx import _bridges, _concurrency, _operators
from rxadk.rx._arguments import side_effect, sources_of, zipper_of
from rxadk.rx._blocking import blocking_items
from rxadk.rx._completable import Completable, as_completable
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.fiber import Signal, stepping, take_turns
from rxadk.rx._in_turn import first_value
from rxadk.rx._maybe import Maybe
from rxadk.rx._one_shot import as_one_shot
from rxadk.rx._single import Single
from rxadk.rx._stream import Opened, Stream

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")

_new = object.__new__  # Every hook dispatch builds two sources, and __init__ would double their cost.


class Flowable(Stream[T_co]):
    """item* (complete | error)?, with demand: the source runs only when its reader asks for an item."""

    _items: Iterable[Any] | None = None  # Set by from_iterable, for fusion.

    def __init__(self, iterate: Callable[[], AsyncGenerator[T_co, None]]) -> None:
        """Internal: build one with `just`, `defer`, `from_iterable` and the other static methods."""
        self._iterate = iterate  # type: ignore[method-assign]

    def _like(self, iterate: Callable[[], AsyncGenerator[Any, None]]) -> Self:
        return Flowable(iterate)  # type: ignore[return-value]

    def _stream_of(self, source: Any) -> Stream[Any]:
        return as_flowable(source)

    @staticmethod
    def from_iterable(items: Iterable[T]) -> Flowable[T]:
        flowable = Flowable(partial(_bridges.iterated, items))
        flowable._items = items
        return flowable

    @staticmethod
    def just(*items: T) -> Flowable[T]:
        return Flowable.from_iterable(items)

    @staticmethod
    def empty() -> Flowable[Any]:
        return Flowable.just()

    @staticmethod
    def range(start: int, count: int) -> Flowable[int]:
        return Flowable.from_iterable(range(start, start + count))

    @staticmethod
    def error(error: Exception | Callable[[], Exception]) -> Flowable[Any]:
        return Maybe.error(error).to_flowable()

    @staticmethod
    def never() -> Flowable[Any]:
        async def wait() -> None:
            await Signal()

        return Maybe(wait).to_flowable()

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> Flowable[int]:
        return Single.timer(duration, scheduler).to_flowable()

    @staticmethod
    def from_callable(function: Callable[[], T]) -> Flowable[T]:
        return Single.from_callable(function).to_flowable()

    @staticmethod
    def from_async_iterable(items: AsyncIterable[T]) -> Flowable[T]:
        """Read `items` once. To call an async generator function for each subscription, use `defer`."""
        return Flowable(partial(_bridges.pulled, items))

    @staticmethod
    def from_observable(source: ObservableBase[T]) -> Flowable[T]:
        """A stock observable has no demand: what it emits ahead of the reader is buffered."""
        return as_flowable(source)

    @staticmethod
    def defer(factory: Callable[[], Any]) -> Flowable[Any]:
        """Call `factory` for each subscription, and follow the observable or generator that it returns."""
        return _Sequence(lambda: (factory(),))

    @staticmethod
    def _in_turn(sources: list[Any]) -> Flowable[Any]:
        return _Sequence(lambda: sources)

    def repeat(self, times: int | None = None) -> Flowable[T_co]:
        return _Sequence(lambda: itertools.repeat(self) if times is None else itertools.repeat(self, times))

    def zip(self, *others: Any) -> Flowable[Any]:
        """Rows of one item from each source: tuples, or what a trailing function makes of them."""
        given = sources_of(self, others)
        zipper, sources = zipper_of(given), tuple(map(as_flowable, given))
        return Flowable(lambda: _concurrency.zipped(sources)).map(lambda row: zipper(*row))

    zip_with = zip

    def map(self, mapper: Callable[[T_co], R]) -> Flowable[R]:
        return Flowable(lambda: _operators.mapped(self, mapper))

    def filter(self, predicate: Callable[[T_co], object]) -> Flowable[T_co]:
        return Flowable(lambda: _operators.filtered(self, predicate))

    def take(self, count: int) -> Flowable[T_co]:
        def counted() -> Flowable[T_co]:
            taken = itertools.count(1)
            return self.take_until(lambda _: next(taken) == count)

        return Flowable.defer(counted) if count > 0 else Flowable.empty()

    def take_until(self, stop: Callable[[T_co], object] | Observable[Any]) -> Flowable[T_co]:
        """End after the first item that satisfies `stop`, or when the observable `stop` emits."""
        if callable(stop):
            return Flowable(lambda: _operators.taken_until(self, stop))
        return as_flowable(self.pipe(operators.take_until(stop)))

    def take_while(self, predicate: Callable[[T_co], object]) -> Flowable[T_co]:
        return Flowable(lambda: _operators.taken_while(self, predicate))

    def delay(self, duration: Duration, scheduler: SchedulerBase | None = None) -> Flowable[T_co]:
        """Shift every item later. That reads ahead of demand, as any time shift must."""
        return as_flowable(self.pipe(operators.delay(duration, scheduler)))

    def concat_map(self, mapper: Callable[[T_co], Any]) -> Flowable[Any]:
        """`mapper` is not even called for an item until the last item's source has finished."""
        return Flowable(lambda: _operators.concat_mapped(self, lambda item: as_flowable(mapper(item))))

    def flat_map(self, mapper: Callable[[T_co], Any], max_concurrency: int | None = None) -> Flowable[Any]:
        return Flowable(
            lambda: _concurrency.merged(self, lambda item: as_flowable(mapper(item)), max_concurrency)
        )

    def flat_map_maybe(
        self, mapper: Callable[[T_co], Any], max_concurrency: int | None = None
    ) -> Flowable[Any]:
        return self.flat_map(lambda item: as_one_shot(mapper(item)), max_concurrency)

    flat_map_single = flat_map_maybe

    def flat_map_completable(self, mapper: Callable[[T_co], Any]) -> Completable:
        return self.flat_map_maybe(lambda item: as_completable(mapper(item))).ignore_elements()

    def concat_map_maybe(self, mapper: Callable[[T_co], Any]) -> Flowable[Any]:
        """`concat_map` for sources of at most one value: a Maybe, an awaitable, a plain value or None."""
        each = _new(_MaybeEach)
        each._source, each._mapper = self, mapper
        return each

    concat_map_single = concat_map_maybe

    def concat_map_completable(self, mapper: Callable[[T_co], Any]) -> Completable:
        return (
            self.concat_map_maybe(lambda item: as_completable(mapper(item))).first_element().ignore_element()
        )

    def concat_map_completable_delay_error(self, mapper: Callable[[T_co], Any]) -> Completable:
        """Run every source in turn. One error is then raised as itself, several as an `ExceptionGroup`."""

        async def run_all() -> None:
            errors: list[Exception] = []

            def held_back(source: Completable) -> Completable:
                return source.do_on_error(errors.append).on_error_complete()

            await held_back(
                self.concat_map_completable(lambda item: held_back(Completable.defer(lambda: mapper(item))))
            )
            if errors:
                raise (
                    errors[0] if len(errors) == 1 else ExceptionGroup(f"{len(errors)} sources failed", errors)
                )

        return Completable(run_all)

    def switch_if_empty(self, other: Observable[Any]) -> Flowable[Any]:
        return Flowable(lambda: _operators.or_else(self, as_flowable(other)))

    def default_if_empty(self: Flowable[T], default: T) -> Flowable[T]:
        return self.switch_if_empty(Flowable.just(default))

    def on_error_resume_next(self, fallback: Any) -> Flowable[Any]:
        """After an error, follow `fallback`: a source, or a function from the error to one."""
        choose = fallback if callable(fallback) else lambda _: fallback

        async def once(error: Exception, earlier_errors: int) -> Flowable[Any]:
            if earlier_errors:
                raise error
            return as_flowable(choose(error))

        return Flowable(lambda: _operators.recovered(self, once))

    on_error_resume_with = on_error_resume_next

    def on_error_return(self: Flowable[T], supplier: Callable[[Exception], T]) -> Flowable[T]:
        return self.on_error_resume_next(lambda error: Flowable.just(supplier(error)))

    def on_error_return_item(self: Flowable[T], item: T) -> Flowable[T]:
        return self.on_error_resume_next(Flowable.just(item))

    def on_error_complete(self, predicate: Callable[[Exception], object] | None = None) -> Flowable[T_co]:
        return self.on_error_resume_next(lambda error: Maybe.error(error).on_error_complete(predicate))

    def do_on_next(self, action: Callable[[T_co], object]) -> Flowable[T_co]:
        side_effect(action)

        def tap(item: Any) -> Any:
            action(item)
            return item

        return self.map(tap)

    def do_on_complete(self, action: Callable[[], object]) -> Flowable[T_co]:
        return self._on_end(action, lambda ending: ending is None and action())

    def to_flowable(self) -> Flowable[T_co]:
        return self

    def first_element(self) -> Maybe[T_co]:
        """The first item, or empty. The source is disposed as soon as it arrives."""

        async def first() -> T_co | None:
            async with self.open() as items:
                return await anext(items, None)

        return Maybe(first)

    def first_or_error(self) -> Single[T_co]:
        return self.first_element().to_single()

    def last_element(self) -> Maybe[T_co]:
        async def last() -> T_co | None:
            item = None
            async with self.open() as items:
                async for item in items:  # noqa: B007
                    pass
            return item

        return Maybe(last)

    def ignore_elements(self) -> Completable:
        return self.last_element().ignore_element()

    def to_list(self) -> Single[list[T_co]]:
        async def collect() -> list[T_co]:
            async with self.open() as items:
                return [item async for item in items]

        return Single(collect)

    def blocking_iterable(self) -> Generator[T_co, None, None]:
        """Pull one item at a time on this thread. Leaving the loop disposes the source."""
        return blocking_items(self)

    def blocking_first(self) -> T_co:
        return self.first_or_error().blocking_get()

    def blocking_last(self) -> T_co:
        return self.last_element().to_single().blocking_get()


class _Sequence(Flowable[Any]):
    """Sources in turn. Nested sequences are unrolled here, so recursion needs no stack."""

    def __init__(self, parts: Callable[[], Iterable[Any]]) -> None:
        self._parts = parts

    async def _iterate(self) -> AsyncGenerator[Any, None]:
        pending: list[Iterator[Any]] = [iter((self,))]
        for steps in itertools.count():
            if not pending:
                return
            if (part := next(pending[-1], pending)) is pending:
                pending.pop()
            elif type(part) is _Sequence:
                if not operator.length_hint(pending[-1], 1):
                    pending.pop()  # A tail call: endless recursion must not grow the list either.
                pending.append(iter(part._parts()))
            else:
                async with opened(part) as items:
                    async for item in items:
                        yield item
            if steps > 2:  # Fewer are one deferred source, which cannot spin.
                await take_turns(steps)


class _MaybeEach(Flowable[Any]):
    """`concat_map_maybe`. Straight after `from_iterable`, reading its first value is one loop."""

    _source: Flowable[Any]
    _mapper: Callable[[Any], Any]

    async def _iterate(self) -> AsyncGenerator[Any, None]:
        async with self._source.open() as items:
            async for item in items:
                if (value := await first_value((item,), self._mapper)) is not None:
                    yield value

    def first_element(self) -> Maybe[Any]:
        if (items := self._source._items) is None:
            return super().first_element()
        mapper, first = self._mapper, _new(Maybe)
        first._work = lambda: first_value(items, mapper)
        return first


def as_flowable(source: object) -> Flowable[Any]:
    """Any observable, generator or list as a Flowable. An awaitable gives one of those, one item, or None."""
    if type(source) is Flowable:
        return source
    if isinstance(source, Stream):
        return source.to_flowable()
    if isinstance(source, AsyncIterable):
        return Flowable.from_async_iterable(source)
    if isinstance(source, ObservableBase):
        return Flowable(partial(_bridges.observed, source))
    if isinstance(source, GeneratorType | list | tuple):
        return Flowable.from_iterable(source)
    if isinstance(source, Awaitable):
        return Maybe(partial(_bridges.awaited, source)).flat_map_publisher(_awaited_items)
    raise TypeError(
        f"Expected an observable or a generator, not {type(source).__name__}. "
        "For one item write Flowable.just(item), and for none Flowable.empty()."
    )


def opened(source: Any) -> Opened[Any]:
    """`as_flowable(source).open()`, without a layer where none is needed."""
    if type(source) is AsyncGeneratorType and stepping() is None:
        return Opened(source)
    return Opened(as_flowable(source)._iterate())


def _awaited_items(result: object) -> object:
    return result if isinstance(result, ObservableBase | AsyncIterable) else (result,)
