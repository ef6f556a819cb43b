"""A `Flowable`'s operators that map each item to a source."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sized
from typing import TYPE_CHECKING, Any

from rxadk import rx
from rxadk.rx._arguments import is_count, otherwise
from rxadk.rx._completable import as_completable
from rxadk.rx._engine.demand import ALL, Demand
from rxadk.rx._engine.type_vars import R, T_co
from rxadk.rx._flowable.creating import Items
from rxadk.rx._flowable.transforming import Transforming
from rxadk.rx._one_shot import Result, as_one_shot
from rxadk.rx._operators import concurrency, sequential
from rxadk.rx._operators.concurrency import PREFETCH, as_one_error
from rxadk.rx._stream import Stream

_NO_PREFETCH = "Nothing is read ahead, so there is no prefetch or buffer size: give the function alone."


class Flattening(Transforming[T_co]):
    @otherwise(_NO_PREFETCH)
    def concat_map(self, mapper: Callable[[T_co], Items[R]]) -> rx.Flowable[R]:
        """Each item's source in turn. `mapper` is not even called until the last source has finished.

        An error of the outer source does not wait for the inner one.
        """

        def inner(item: Any) -> Stream[Any]:
            return rx.Flowable._from(mapper(item))

        if self._is_passive:  # Then both can share the reader's task and context variables.
            return self._like(lambda demand: sequential.concat_mapped(self, inner, demand))
        return self._like(lambda demand: concurrency.merged(self, inner, 1, demand, demand))

    if TYPE_CHECKING:

        def concat_map_maybe(self, mapper: Callable[[T_co], Result[R]]) -> rx.Flowable[R]: ...

    @otherwise(_NO_PREFETCH)
    def concat_map_completable(self, mapper: Callable[[T_co], object]) -> rx.Completable:
        """Wait for each item's source in turn. The first error stops the rest."""
        waits: rx.Flowable[Any] = self.concat_map_maybe(lambda item: as_completable(mapper(item)))
        return waits.first_element().ignore_element()

    @otherwise("Errors always wait for the end, and nothing is read ahead: give the function alone.")
    def concat_map_completable_delay_error(self, mapper: Callable[[T_co], object]) -> rx.Completable:
        """Run every source in turn. One error is then raised as itself, several as an `ExceptionGroup`."""
        sources = self.flat_map(lambda item: rx.Completable.defer(lambda: mapper(item)), 1, delay_errors=True)
        return sources.ignore_elements()

    def concat_map_eager(
        self, mapper: Callable[[T_co], Items[R]], max_concurrency: int = PREFETCH
    ) -> rx.Flowable[R]:
        """Run the sources at once, each up to 128 items ahead, and pass their items on in `concat_map`'s order."""
        _check_concurrency(max_concurrency)
        return self._like(
            lambda demand: concurrency.concatenated_eagerly(
                self, lambda item: rx.Flowable._from(mapper(item)), max_concurrency, demand
            )
        )

    @otherwise("Write flat_map(function, max_concurrency=n, delay_errors=True), with either or both.")
    def flat_map(
        self, mapper: Callable[[T_co], Items[R]], max_concurrency: Any = None, *, delay_errors: bool = False
    ) -> rx.Flowable[R]:
        """Run each item's source at once, up to `max_concurrency`, and pass on their items as they come.

        The first error disposes the rest, unless `delay_errors`. With no `max_concurrency`, a source that may
        be endless is read 1,024 items at a stretch, or 128 if the subscriber has requested a number of items.
        """
        if isinstance(max_concurrency, bool):  # RxJava's flatMap(function, delayErrors).
            return self.flat_map(mapper, delay_errors=max_concurrency)
        if callable(combine := max_concurrency):  # RxJava's flatMap(function, combiner).
            return self.flat_map(lambda a: rx.Flowable._from(mapper(a)).map(lambda b: combine(a, b)))
        return self._merging(mapper, max_concurrency, delay_errors)

    def _merging(
        self, mapper: Any, max_concurrency: Any, delay_errors: bool, *, starts_unasked: bool = False
    ) -> rx.Flowable[Any]:
        _check_concurrency(max_concurrency)

        def limit(demand: Demand) -> float | None:
            if max_concurrency is not None or isinstance(self._items, Sized):
                return max_concurrency or math.inf
            return PREFETCH if demand.limit() < math.inf else None

        def merged(outer: Any, inner: Callable[[Any], Stream[Any]]) -> rx.Flowable[Any]:
            return self._like(
                lambda demand: concurrency.merged(
                    outer, inner, limit(demand), demand, ALL if starts_unasked else demand
                )
            )

        def with_errors_last() -> Any:
            errors: list[Exception] = []

            def held_back(source: Any) -> rx.Flowable[Any]:
                return rx.Flowable._from(source).do_on_error(errors.append).on_error_complete()

            def end() -> None:
                if errors:
                    raise as_one_error(errors)

            results = merged(held_back(self.map(mapper)), held_back)
            return results.concat_with(rx.Completable.from_action(end))

        if delay_errors:
            return rx.Flowable.defer(with_errors_last)
        return merged(self, lambda item: rx.Flowable._from(mapper(item)))

    @otherwise("Write flat_map_maybe(function, max_concurrency=n, delay_errors=True), with either or both.")
    def flat_map_maybe(
        self,
        mapper: Callable[[T_co], Result[R]],
        max_concurrency: int | None = None,
        *,
        delay_errors: bool = False,
    ) -> rx.Flowable[R]:
        """`flat_map` for sources of at most one value: a Maybe, an awaitable, a plain value or None."""
        return self.flat_map(
            lambda item: as_one_shot(mapper(item)), max_concurrency, delay_errors=delay_errors
        )

    flat_map_single = flat_map_maybe

    @otherwise(
        "Write flat_map_completable(function, max_concurrency=n, delay_errors=True), with either or both."
    )
    def flat_map_completable(
        self,
        mapper: Callable[[T_co], object],
        max_concurrency: int | None = None,
        *,
        delay_errors: bool = False,
    ) -> rx.Completable:
        """`flat_map` for sources that are only waited for."""
        sources = self.flat_map(
            lambda item: as_completable(mapper(item)), max_concurrency, delay_errors=delay_errors
        )
        return sources.ignore_elements()

    @otherwise("For a combiner, write flat_map(function, combiner).")
    def flat_map_iterable(self, mapper: Callable[[T_co], Iterable[R]]) -> rx.Flowable[R]:
        """The items of `mapper(item)` for each item in turn."""
        return self.concat_map(lambda item: rx.Flowable.from_iterable(mapper(item)))

    concat_map_iterable = flat_map_iterable

    @otherwise(_NO_PREFETCH)
    def switch_map(self, mapper: Callable[[T_co], Items[R]]) -> rx.Flowable[R]:
        """Follow the latest item's source, and dispose the one before. The outer source is read freely."""
        return self._like(
            lambda demand: concurrency.switched(self, lambda item: rx.Flowable._from(mapper(item)), demand)
        )

    def concat_all(self: Flattening[Any]) -> rx.Flowable[Any]:
        """For a stream of sources: each in turn, asked for when the last has finished."""
        return self.concat_map(lambda source: source)


def _check_concurrency(limit: object) -> None:
    if limit is not None and limit != math.inf and not (is_count(limit) and limit > 0):  # type: ignore[operator]
        raise ValueError(f"max_concurrency must be a count of at least 1, not {limit!r}.")
