"""`Maybe`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, overload

from reactivex.abc import ObservableBase, SchedulerBase

from rxadk import rx
from rxadk.rx._arguments import check_time, function_or, otherwise, side_effect
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.type_vars import R, T, T_co
from rxadk.rx._one_shot import NOTHING, OneShot, Result, Value, as_one_shot, present
from rxadk.rx._with_value import WithValue


class Maybe(WithValue[T_co]):
    """(value | empty | error). `await` gives the value or None."""

    if TYPE_CHECKING:  # Inherited, where `Self` cannot name the value's type.

        def __await__(self) -> Generator[Any, None, T_co | None]: ...
        @classmethod
        def error(cls, error: Exception | Callable[[], Exception]) -> Maybe[Any]: ...
        @classmethod
        def from_callable(cls, function: Callable[[], T | None]) -> Maybe[T]: ...
        @classmethod
        def from_blocking(cls, function: Callable[[], T | None]) -> Maybe[T]: ...
        @classmethod
        def from_async(cls, function: Callable[[], Awaitable[T | None]]) -> Maybe[T]: ...
        @classmethod
        def from_observable(cls, source: ObservableBase[T]) -> Maybe[T]: ...

    @staticmethod
    def empty() -> Maybe[Any]:
        """No value. From a hook, it means "carry on"."""
        return EMPTY

    @staticmethod
    def just(value: T) -> Maybe[T]:
        """This value, which may not be None."""
        return Maybe._of(present(value, "Maybe.just got")._value)

    @staticmethod
    def from_optional(value: T | None) -> Maybe[T]:
        """This value, or empty for None."""
        return EMPTY if value is None else Maybe._of(value)

    @staticmethod
    def from_action(action: Callable[[], object]) -> Maybe[Any]:
        """Run `action` for each subscription, and finish empty whatever it returns."""
        return rx.Completable.from_action(action).to_maybe()

    from_runnable = from_action

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> Maybe[int]:
        """A 0 after `duration`, on `scheduler`'s clock or else the subscription's."""
        check_time(duration, scheduler)
        return Maybe.just(0).delay(duration, scheduler)

    def zip(self: Any, *others: Any) -> Maybe[Any]:
        """Run all at once, for a tuple of their values or what a trailing function makes of them.

        The first error or empty source disposes the rest.
        """
        return rx.Flowable.zip(self, *others).first_element()

    zip_with = zip

    def map(self, mapper: Callable[[T_co], R]) -> Maybe[R]:
        """`mapper(value)`, which may not be None."""
        return self.flat_map(lambda value: present(mapper(value), "The function given to map returned"))

    @overload
    def flat_map(self, mapper: Callable[[T_co], Result[R]]) -> Maybe[R]: ...  # type: ignore[overload-overlap]
    @overload
    def flat_map(self, mapper: Callable[[T_co], Value | None]) -> Maybe[Value]: ...
    @otherwise(
        "For a combiner, write flat_map(lambda a: function(a).map(lambda b: ...)). "
        "For the empty and error cases, add switch_if_empty and on_error_resume_next."
    )
    def flat_map(self, mapper: Callable[[T_co], Any]) -> Maybe[Any]:
        """Follow what `mapper(value)` returns: an observable, an awaitable, a plain value or None."""
        return self._then(Maybe, lambda value: NOTHING if value is None else as_one_shot(mapper(value)))

    concat_map = flat_map_single = flat_map  # type: ignore[assignment]

    @overload
    def switch_if_empty(self: Maybe[T], other: rx.Single[T]) -> rx.Single[T]: ...
    @overload
    def switch_if_empty(self: Maybe[T], other: Maybe[T]) -> Maybe[T]: ...
    @overload
    def switch_if_empty(self, other: Any) -> Maybe[Any]: ...
    def switch_if_empty(self, other: Any) -> Any:
        """Follow `other` if there is no value. If that is a `Single`, so is the result."""
        if other is EMPTY:
            return self
        kind: Any = rx.Single if type(other) is rx.Single else Maybe
        return self._then(kind, lambda value: as_one_shot(other) if value is None else OneShot._of(value))

    def default_if_empty(self: Maybe[T], default: T) -> rx.Single[T]:
        """The value, or else `default`."""
        return self.switch_if_empty(rx.Single.just(default))

    def on_error_return(self: Maybe[T], supplier: Callable[[Exception], T]) -> Maybe[T]:
        """`supplier(error)` in place of an error."""
        function_or(supplier, "For a fixed value, use on_error_return_item.")
        return self.on_error_resume_next(lambda error: Maybe.just(supplier(error)))

    def on_error_return_item(self: Maybe[T], item: T) -> Maybe[T]:
        """`item` in place of an error."""
        return self.on_error_resume_next(Maybe.just(item))

    def do_on_complete(self, action: Callable[[], object]) -> Maybe[T_co]:
        """Run `action` if the source finishes empty."""
        side_effect(action)
        return self._tapping(lambda value: value is None and action())

    def is_empty(self) -> rx.Single[bool]:
        """Whether it finished with no value."""
        return self._then(rx.Single, lambda value: OneShot._of(value is None))

    @otherwise("For a default, use default_if_empty.")
    def to_single(self) -> rx.Single[T_co]:
        """The value, or a `LookupError`."""
        return rx.Single._checked(self)

    def blocking_get(self, default: Any = None) -> T_co | None:
        """Block for the value, and give `default` if there is none."""
        value: T_co | None = self._blocking_result()
        return default if value is None else value


EMPTY: Maybe[Any] = Maybe()
