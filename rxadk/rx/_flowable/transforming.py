"""A `Flowable`'s operators that change, drop or add items."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from reactivex import Observable

from rxadk import rx
from rxadk.rx._arguments import function_or, is_source, otherwise, side_effect, sources_of, zipper_of
from rxadk.rx._engine.source import Read
from rxadk.rx._engine.type_vars import R, T_co
from rxadk.rx._flowable.creating import Creating
from rxadk.rx._operators import concurrency, sequential
from rxadk.rx._operators.upstream import Upstream
from rxadk.rx._stream import Stream


class Transforming(Creating[T_co]):
    def _like(self, read: Read, upstream: Upstream | None = None) -> rx.Flowable[Any]:
        return rx.Flowable._reading(read, upstream or self._upstream)

    def _through(self, read: Read, upstream: Upstream | None = None) -> rx.Flowable[Any]:
        return rx.Flowable._reading(read, upstream or self._upstream, is_passive=self._is_passive)

    if TYPE_CHECKING:

        def _around(self, read: Read) -> rx.Flowable[Any]: ...
        def _on_end(
            self, action: Callable[..., object], on_end: Callable[[Any], object]
        ) -> rx.Flowable[Any]: ...

    def _stream_of(self, source: Any) -> Stream[Any]:
        return rx.Flowable._from(source)

    def map(self, mapper: Callable[[T_co], R]) -> rx.Flowable[R]:
        """`mapper(item)` for each item."""
        return self._through(lambda demand: sequential.mapped(self, mapper, demand))

    def map_optional(self, mapper: Callable[[T_co], R | None]) -> rx.Flowable[R]:
        """Like `map`, but a None is left out."""
        return self.map(mapper).filter(lambda item: item is not None)  # type: ignore[return-value]

    def filter(self, predicate: Callable[[T_co], object]) -> rx.Flowable[T_co]:
        """The items that satisfy `predicate`."""
        return self._through(lambda demand: sequential.filtered(self, predicate, demand))

    @otherwise("For a time, use take_with_time.")
    def take(self, count: int) -> rx.Flowable[T_co]:
        """The first `count` items; no more are asked for. With 0, the source is never subscribed."""
        if not isinstance(count, int) and not (isinstance(count, float) and not count % 1 > 0):
            raise TypeError(f"take needs a count, not {count!r}. For a time, use take_with_time.")
        if count <= 0:
            return rx.Flowable.empty()
        return self._through(lambda demand: sequential.taken(self, count, demand))

    def take_until(self, stop: Callable[[T_co], object] | Observable[Any]) -> rx.Flowable[T_co]:
        """End after the first item that satisfies `stop`, or when the observable `stop` emits or ends."""
        if callable(stop):
            return self._through(lambda demand: sequential.taken_until(self, stop, demand))
        signal = rx.Flowable._from(stop)
        return self._around(lambda demand: concurrency.cut_short(self, signal, demand))

    def take_while(self, predicate: Callable[[T_co], object]) -> rx.Flowable[T_co]:
        """End at the first item that does not satisfy `predicate`, without it."""
        return self._through(lambda demand: sequential.taken_while(self, predicate, demand))

    def skip_until(self, other: Observable[Any]) -> rx.Flowable[T_co]:
        """Drop items until `other` emits or ends."""

        def skipping() -> Any:
            opened: list[bool] = []
            opening = rx.Completable.from_observable(rx.Flowable._from(other).take(1))
            failure = opening.do_on_complete(lambda: opened.append(True)).and_then(rx.Flowable.never())
            return self.filter(lambda _: opened).take_until(failure)

        return rx.Flowable.defer(skipping)

    def repeat(self, times: int | None = None) -> rx.Flowable[T_co]:
        """Run the source `times` times in all, or without end."""
        return rx.Flowable._sequence(
            lambda: itertools.repeat(self) if times is None else itertools.repeat(self, times)
        )

    def repeat_until(self, is_done: Callable[[], object]) -> rx.Flowable[T_co]:
        """Run the source again after each end, until `is_done()`."""

        def runs() -> Iterator[Stream[T_co]]:
            yield self
            while not is_done():
                yield self

        return rx.Flowable._sequence(runs)

    @otherwise("For items, use start_with_item or start_with_iterable.")
    def start_with(self, source: Observable[R]) -> rx.Flowable[T_co | R]:
        """The items of `source`, then these."""
        if not is_source(source):
            raise TypeError(f"start_with takes a source, not {source!r}. For an item, use start_with_item.")
        return rx.Flowable.concat([source, self])

    start_with_source = start_with

    def start_with_item(self, item: R) -> rx.Flowable[T_co | R]:
        """`item`, then these items."""
        return self.start_with_iterable([item])

    def start_with_iterable(self, items: Iterable[R]) -> rx.Flowable[T_co | R]:
        """`items`, then these items."""
        return self.start_with(rx.Flowable.from_iterable(items))

    def zip(self: Any, *others: Any) -> rx.Flowable[Any]:
        """Rows of one item from each source: tuples, or what a trailing function makes of them.

        Each source is asked for one item for each row. An error, or an end with no item waiting, ends it at once.
        """
        if (
            is_source(self)
            and others
            and isinstance(others[0], list | tuple)
            and not any(map(is_source, others[0]))
        ):
            # RxJava's zipWith(iterable, function). The iterable goes first, so that its end is seen in time.
            pair = zipper_of(list(others[1:]))
            return rx.Flowable.from_iterable(others[0]).zip(self, lambda other, item: pair(item, other))
        given = sources_of(self, others)
        zipper = zipper_of(given)
        if any(isinstance(each, int) for each in given):
            raise TypeError("zip has no delayError or buffer size: write zip(first, second, function).")
        sources = [rx.Flowable._from(each) for each in given]
        rows = rx.Flowable._reading(lambda demand: concurrency.zipped(sources, demand))
        return rows.map(lambda row: zipper(*row))

    zip_with = zip

    def switch_if_empty(self, other: Observable[R]) -> rx.Flowable[T_co | R]:
        """Follow `other` if the source ends with no item."""
        return self._around(lambda demand: sequential.or_else(self, rx.Flowable._from(other), demand))

    def default_if_empty(self, default: R) -> rx.Flowable[T_co | R]:
        """Emit `default` if the source ends with no item."""
        return self.switch_if_empty(rx.Flowable.just(default))

    def on_error_resume_next(self, fallback: Any) -> rx.Flowable[Any]:
        """After an error, follow `fallback`: a source, or a function from the error to one."""
        choose = fallback if callable(fallback) else lambda _: fallback

        async def once(error: Exception, earlier_errors: int) -> rx.Flowable[Any]:
            if earlier_errors:
                raise error
            return rx.Flowable._from(choose(error))

        return self._around(lambda demand: sequential.recovered(self, once, demand))

    on_error_resume_with = on_error_resume_next

    def on_error_return(self, supplier: Callable[[Exception], R]) -> rx.Flowable[T_co | R]:
        """After an error, emit `supplier(error)` and end."""
        function_or(supplier, "For a fixed item, use on_error_return_item.")
        return self._mended(lambda error: rx.Flowable.just(supplier(error)))

    def on_error_return_item(self, item: R) -> rx.Flowable[T_co | R]:
        """After an error, emit `item` and end."""
        return self._mended(lambda _: rx.Flowable.just(item))

    def on_error_complete(self, predicate: Callable[[Exception], object] | None = None) -> rx.Flowable[T_co]:
        """End in place of any error, or of one that satisfies `predicate`."""
        return self._mended(lambda error: rx.Maybe.error(error).on_error_complete(predicate))

    def _mended(self, choose: Callable[[Exception], Stream[Any]]) -> rx.Flowable[Any]:
        return self._like(self.on_error_resume_with(choose)._read)

    def do_on_next(self, action: Callable[[T_co], object]) -> rx.Flowable[T_co]:
        """Run `action` with each item, before it is passed on."""
        side_effect(action)

        def tap(item: Any) -> Any:
            action(item)
            return item

        return self.map(tap)

    def do_on_complete(self, action: Callable[[], object]) -> rx.Flowable[T_co]:
        """Run `action` just before the end is passed on."""
        return self._on_end(action, lambda ending: ending is None and action())
