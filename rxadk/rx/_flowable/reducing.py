"""From a `Flowable` to one result, or to a caller that blocks. Each of these asks for every item."""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, overload

from rxadk import rx
from rxadk.rx._arguments import otherwise, seed_and_function
from rxadk.rx._engine.blocking import blocking_items
from rxadk.rx._engine.demand import ALL
from rxadk.rx._engine.type_vars import R, T_co
from rxadk.rx._flowable.transforming import Transforming


class Reducing(Transforming[T_co]):
    def first_element(self) -> rx.Maybe[T_co]:
        """The first item, or empty. The source is disposed as soon as it arrives."""

        async def first() -> T_co | None:
            async with self._open(ALL) as items:
                return await anext(items, None)

        return rx.Maybe._after(self, first)

    def first_or_error(self) -> rx.Single[T_co]:
        """The first item, or a `LookupError`."""
        return self.first_element().to_single()

    def last_element(self) -> rx.Maybe[T_co]:
        """The last item, or empty."""

        async def last() -> T_co | None:
            item = None
            async with self._open(ALL) as items:
                async for item in items:  # noqa: B007
                    pass
            return item

        return rx.Maybe._after(self, last)

    def last_or_error(self) -> rx.Single[T_co]:
        """The last item, or a `LookupError`."""
        return self.last_element().to_single()

    def single_element(self) -> rx.Maybe[T_co]:
        """The only item, or empty. A second item is a `ValueError`."""

        async def only() -> T_co | None:
            async with self._open(ALL) as items:
                item = await anext(items, None)
                async for _ in items:
                    raise ValueError(
                        "Expected at most one item, and got more. For the first, use first_element."
                    )
            return item

        return rx.Maybe._after(self, only)

    def single_or_error(self) -> rx.Single[T_co]:
        """The only item. None is a `LookupError`, and a second a `ValueError`."""
        return self.single_element().to_single()

    def first(self, default: Any = None) -> rx.Single[T_co]:
        """The first item, or else `default`. With neither, a `LookupError`."""
        return _item_or_default("first", self.first_element(), default)

    def last(self, default: Any = None) -> rx.Single[T_co]:
        """The last item, or else `default`. With neither, a `LookupError`."""
        return _item_or_default("last", self.last_element(), default)

    def single(self, default: Any = None) -> rx.Single[T_co]:
        """The only item, or else `default`. With neither, a `LookupError`; a second item is a `ValueError`."""
        return _item_or_default("single", self.single_element(), default)

    @overload
    def element_at(self, index: int) -> rx.Maybe[T_co]: ...
    @overload
    def element_at(self, index: int, default: R) -> rx.Single[T_co | R]: ...
    def element_at(self, index: int, default: Any = None) -> Any:
        """The item at `index`, or empty. With a `default` it is a `Single`."""
        item = self.to_flowable().skip(index).first_element()
        return item if default is None else item.default_if_empty(default)

    element_at_or_empty = element_at

    def any(self, predicate: Callable[[T_co], object]) -> rx.Single[bool]:
        """Whether an item satisfies `predicate`. The source is disposed at the first that does."""
        return self.filter(predicate).map(lambda _: True).first(False)

    def all(self, predicate: Callable[[T_co], object]) -> rx.Single[bool]:
        """Whether every item satisfies `predicate`. The source is disposed at the first that does not."""
        return self.any(lambda item: not predicate(item)).map(operator.not_)

    def contains(self, item: object) -> rx.Single[bool]:
        """Whether an item equals `item`."""
        return self.any(lambda each: each == item)

    def is_empty(self) -> rx.Single[bool]:
        """Whether it ends with no item."""
        return self.all(lambda _: False)

    @otherwise("To count some, write filter(predicate).count().")
    def count(self) -> rx.Single[int]:
        """How many items there are."""
        return self.reduce(0, lambda total, _: total + 1)

    def sequence_equal(
        self, other: Any, comparer: Callable[[Any, Any], bool] | None = None
    ) -> rx.Single[bool]:
        """Whether both have equal items in the same order."""
        return rx.Flowable._from(self)._through_rxpy("sequence_equal", other, comparer).single()

    @overload
    def reduce(self, accumulator: Callable[[T_co, T_co], T_co], /) -> rx.Maybe[T_co]: ...
    @overload
    def reduce(self, seed: R, accumulator: Callable[[R, T_co], R], /) -> rx.Single[R]: ...
    def reduce(self, *given: Any, **options: Any) -> Any:
        """The last running total. `reduce(function)` is empty with no item; `reduce(seed, function)` is a `Single`."""
        seeds, accumulator = seed_and_function("reduce", given, options)

        async def reduced() -> Any:
            async with self._open(ALL) as items:
                total = seeds[0] if seeds else await anext(items, None)
                async for item in items:
                    total = accumulator(total, item)
            return total

        result: rx.Maybe[Any] = rx.Maybe._after(self, reduced)
        return result.to_single() if seeds else result

    def ignore_elements(self) -> rx.Completable:
        """Only the end or the error."""
        return self.last_element().ignore_element()

    def collect(self, new: Callable[[], R], add: Callable[[R, T_co], object]) -> rx.Single[R]:
        """For each subscription, call `add(container, item)` for every item, on a container from `new()`."""

        async def collected() -> R:
            container = new()
            async with self._open(ALL) as items:
                async for item in items:
                    add(container, item)
            return container

        return rx.Single._after(self, collected)

    def collect_into(self, container: R, add: Callable[[R, T_co], object]) -> rx.Single[R]:
        """Like `collect`, with one container for all subscriptions."""
        return self.collect(lambda: container, add)

    @otherwise("For another container, write collect(set, set.add).")
    def to_list(self) -> rx.Single[list[T_co]]:
        """Every item, in one list."""
        return self.collect(list, list.append)

    @otherwise("It reads one item at a time: write blocking_iterable().")
    def blocking_iterable(self) -> Generator[T_co, None, None]:
        """Pull one item at a time on this thread. Leaving the loop disposes the source."""
        return blocking_items(self)

    @otherwise("It reads one item at a time: give the function alone.")
    def blocking_for_each(self, action: Callable[[T_co], object]) -> None:
        """Call `action` on this thread with each item. An exception from it disposes the source."""
        with closing(self.blocking_iterable()) as items:
            for item in items:
                action(item)

    def blocking_first(self, default: Any = None) -> T_co:
        """Block for the first item. With none, give `default`, or else raise `LookupError`."""
        return self.first(default).blocking_get()

    def blocking_last(self, default: Any = None) -> T_co:
        """Block for the last item. With none, give `default`, or else raise `LookupError`."""
        return self.last(default).blocking_get()


def _item_or_default(name: str, item: rx.Maybe[R], default: Any) -> rx.Single[R]:
    if callable(default):  # It would be meant as RxPY's predicate.
        raise TypeError(f"{name} takes a default, not a function. Write filter(predicate).{name}().")
    return item.to_single() if default is None else item.default_if_empty(default)
