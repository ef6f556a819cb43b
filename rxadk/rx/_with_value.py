"""What `Maybe` and `Single` share: the operators on their value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

from rxadk import rx
from rxadk.rx._arguments import side_effect
from rxadk.rx._engine.demand import ALL
from rxadk.rx._engine.type_vars import R, T_co
from rxadk.rx._one_shot import OneShot

if TYPE_CHECKING:
    from rxadk.rx._flowable.creating import Items


class WithValue(OneShot[T_co]):
    def map_optional(self, mapper: Callable[[T_co], R | None]) -> rx.Maybe[R]:
        """`mapper(value)`, or empty if that is None."""
        return self._then(rx.Maybe, lambda value: OneShot._of(None if value is None else mapper(value)))

    def filter(self, predicate: Callable[[T_co], object]) -> rx.Maybe[T_co]:
        """The value if it satisfies `predicate`, and otherwise empty."""
        return self.map_optional(lambda value: value if predicate(value) else None)

    def flat_map_completable(self, mapper: Callable[[T_co], object]) -> rx.Completable:
        """If there is a value, wait for what `mapper(value)` returns."""

        def follow(value: Any) -> rx.Completable:
            return rx.Completable.complete() if value is None else rx.Completable.defer(lambda: mapper(value))

        return self._then(rx.Completable, follow)

    def flat_map_publisher(self, mapper: Callable[[T_co], Items[R]]) -> rx.Flowable[R]:
        """If there is a value, the items of what `mapper(value)` returns."""
        # The value is read whatever the demand, which is for the items that follow it.
        value = rx.Flowable._reading(lambda _: self._read(ALL), self._upstream, is_passive=True)
        return value.concat_map(mapper)

    def flatten_as_flowable(self, mapper: Callable[[T_co], Iterable[R]]) -> rx.Flowable[R]:
        """If there is a value, the items of the iterable `mapper(value)`."""
        return self.flat_map_publisher(lambda value: rx.Flowable.from_iterable(mapper(value)))

    def on_error_complete(self, predicate: Callable[[Exception], object] | None = None) -> rx.Maybe[T_co]:
        """Finish empty in place of any error, or of one that satisfies `predicate`."""
        return self._swallowing(rx.Maybe, predicate)

    def do_on_success(self, action: Callable[[T_co], object]) -> Self:
        """Run `action` with the value, if there is one."""
        side_effect(action)
        return self._tapping(lambda value: value is None or action(value))

    def do_on_event(self, action: Callable[[T_co | None, Exception | None], object]) -> Self:
        """Run `action(value, error)`, with None for whichever is absent."""
        side_effect(action)
        return self._tapping(lambda value: action(value, None), lambda error: action(None, error))

    def ignore_element(self) -> rx.Completable:
        """Only the end or the error."""
        return rx.Completable._checked(self)
