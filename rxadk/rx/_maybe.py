"""`Maybe`."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar, overload

from reactivex.abc import SchedulerBase

from rxadk import rx
from rxadk.rx._arguments import side_effect
from rxadk.rx._engine.clock import Duration
from rxadk.rx._one_shot import NOTHING, OneShot, as_one_shot, present

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


class Maybe(OneShot[T_co]):
    """(value | empty | error). `await` gives the value or None."""

    if TYPE_CHECKING:

        def __await__(self) -> Generator[Any, None, T_co | None]: ...

    @staticmethod
    def empty() -> Maybe[Any]:
        return EMPTY

    @staticmethod
    def just(value: T) -> Maybe[T]:
        return Maybe._of(present(value, "Maybe.just got")._value)

    @staticmethod
    def from_optional(value: T | None) -> Maybe[T]:
        return EMPTY if value is None else Maybe._of(value)

    @staticmethod
    def from_action(action: Callable[[], object]) -> Maybe[Any]:
        """Run `action` for each subscription, and finish empty whatever it returns."""
        return rx.Completable.from_action(action).to_maybe()

    from_runnable = from_action

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> Maybe[int]:
        return Maybe.just(0).delay(duration, scheduler)

    def map(self, mapper: Callable[[T_co], R]) -> Maybe[R]:
        return self.flat_map(lambda value: present(mapper(value), "The function given to map returned"))

    def map_optional(self, mapper: Callable[[T_co], R | None]) -> Maybe[R]:
        return self.flat_map(lambda value: Maybe.from_optional(mapper(value)))

    def filter(self, predicate: Callable[[T_co], object]) -> Maybe[T_co]:
        return self.map_optional(lambda value: value if predicate(value) else None)

    def flat_map(self, mapper: Callable[[T_co], Any]) -> Maybe[Any]:
        return self._then(Maybe, lambda value: NOTHING if value is None else as_one_shot(mapper(value)))

    concat_map = flat_map_single = flat_map  # type: ignore[assignment]

    def flat_map_completable(self, mapper: Callable[[T_co], Any]) -> rx.Completable:
        return self.flat_map(lambda value: rx.Completable.defer(lambda: mapper(value))).ignore_element()

    def flat_map_publisher(self, mapper: Callable[[T_co], Any]) -> rx.Flowable[Any]:
        return self.to_flowable().concat_map(mapper)

    @overload
    def switch_if_empty(self: Maybe[T], other: rx.Single[T]) -> rx.Single[T]: ...
    @overload
    def switch_if_empty(self: Maybe[T], other: Maybe[T]) -> Maybe[T]: ...
    @overload
    def switch_if_empty(self, other: Any) -> Maybe[Any]: ...
    def switch_if_empty(self, other: Any) -> Any:
        if other is EMPTY:
            return self
        kind: Any = rx.Single if type(other) is rx.Single else Maybe
        return self._then(kind, lambda value: as_one_shot(other) if value is None else OneShot._of(value))

    def default_if_empty(self: Maybe[T], default: T) -> rx.Single[T]:
        return self.switch_if_empty(rx.Single.just(default))

    def on_error_complete(self, predicate: Callable[[Exception], object] | None = None) -> Maybe[T_co]:
        return self._swallowing(Maybe, predicate)

    def on_error_return(self: Maybe[T], supplier: Callable[[Exception], T]) -> Maybe[T]:
        return self.on_error_resume_next(lambda error: Maybe.just(supplier(error)))

    def on_error_return_item(self: Maybe[T], item: T) -> Maybe[T]:
        return self.on_error_resume_next(Maybe.just(item))

    def do_on_success(self, action: Callable[[T_co], object]) -> Maybe[T_co]:
        side_effect(action)
        return self._tapping(lambda value: value is None or action(value))

    def do_on_complete(self, action: Callable[[], object]) -> Maybe[T_co]:
        """Run `action` if the source finishes empty."""
        side_effect(action)
        return self._tapping(lambda value: value is None and action())

    def do_on_event(self, action: Callable[[T_co | None, Exception | None], object]) -> Maybe[T_co]:
        side_effect(action)
        return self._tapping(lambda value: action(value, None), lambda error: action(None, error))

    def is_empty(self) -> rx.Single[bool]:
        return self._then(rx.Single, lambda value: OneShot._of(value is None))

    def to_single(self) -> rx.Single[T_co]:
        return rx.Single._checked(self)

    def ignore_element(self) -> rx.Completable:
        return rx.Completable._checked(self)

    def blocking_get(self, default: Any = None) -> T_co | None:
        value: T_co | None = self._blocking_result()
        return default if value is None else value


EMPTY: Maybe[Any] = Maybe()
