"""`Single`."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, Never, Self, overload

from reactivex.abc import ObservableBase, SchedulerBase

from rxadk import rx
from rxadk.rx._arguments import check_time, function_or, otherwise
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.type_vars import R, T, T_co
from rxadk.rx._one_shot import OneShot, Result, Value, as_one_shot, present
from rxadk.rx._with_value import WithValue


class Single(WithValue[T_co]):
    """(value | error). `await` gives the value."""

    if TYPE_CHECKING:  # Inherited, where `Self` cannot name the value's type.

        def __await__(self) -> Generator[Any, None, T_co]: ...
        @classmethod
        def error(cls, error: Exception | Callable[[], Exception]) -> Single[Never]: ...
        @classmethod
        def from_callable(cls, function: Callable[[], T]) -> Single[T]: ...
        @classmethod
        def from_blocking(cls, function: Callable[[], T]) -> Single[T]: ...
        @classmethod
        def from_async(cls, function: Callable[[], Awaitable[T]]) -> Single[T]: ...
        @classmethod
        def from_observable(cls, source: ObservableBase[T]) -> Single[T]: ...

    @classmethod
    def _checked(cls, source: OneShot[Any]) -> Self:
        return source._then(cls, _required)

    @staticmethod
    def just(value: T) -> Single[T]:
        """This value, which may not be None."""
        return Single._of(present(value, "Single.just got")._value)

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> Single[int]:
        """A 0 after `duration`, on `scheduler`'s clock or else the subscription's."""
        check_time(duration, scheduler)
        return Single.just(0).delay(duration, scheduler)

    def zip(self: Any, *others: Any) -> Single[Any]:
        """Run all at once, for a tuple of their values or what a trailing function makes of them.

        The first error disposes the rest.
        """
        return rx.Flowable.zip(self, *others).first()

    zip_with = zip

    def map(self, mapper: Callable[[T_co], R]) -> Single[R]:
        """`mapper(value)`, which may not be None."""
        return self._then(Single, lambda value: present(mapper(value), "The function given to map returned"))

    @overload
    def flat_map(self, mapper: Callable[[T_co], Result[R]]) -> Single[R]: ...
    @overload
    def flat_map(self, mapper: Callable[[T_co], Value]) -> Single[Value]: ...
    @otherwise(
        "For a combiner, write flat_map(lambda a: function(a).map(lambda b: ...)). "
        "For the error case, add on_error_resume_next."
    )
    def flat_map(self, mapper: Callable[[T_co], Any]) -> Single[Any]:
        """Follow what `mapper(value)` returns: an observable, an awaitable or a plain value."""

        def follow(value: Any) -> OneShot[Any]:
            result = mapper(value)
            # Left bare when it needs no check, so that recursion does not pile up links.
            return result if type(result) is Single else Single._checked(as_one_shot(result))

        return self._then(Single, follow)

    concat_map = flat_map  # type: ignore[assignment]

    @overload
    def flat_map_maybe(self, mapper: Callable[[T_co], Result[R]]) -> rx.Maybe[R]: ...  # type: ignore[overload-overlap]
    @overload
    def flat_map_maybe(self, mapper: Callable[[T_co], Value | None]) -> rx.Maybe[Value]: ...
    def flat_map_maybe(self, mapper: Callable[[T_co], Any]) -> rx.Maybe[Any]:
        """Like `flat_map`, for a function whose result may be empty."""
        return self.to_maybe().flat_map(mapper)

    def take_until(self, other: Any) -> Single[T_co]:
        """Dispose the source and fail with `concurrent.futures.CancelledError` when `other` emits or ends."""
        too_late: Single[T_co] = Single.error(
            lambda: concurrent.futures.CancelledError("take_until came before the value.")
        )
        return self.to_maybe().take_until(other).switch_if_empty(too_late)

    def on_error_return(self, supplier: Callable[[Exception], R]) -> Single[T_co | R]:
        """`supplier(error)` in place of an error."""
        function_or(supplier, "For a fixed value, use on_error_return_item.")
        return self.on_error_resume_next(lambda error: Single.just(supplier(error)))

    def on_error_return_item(self, item: R) -> Single[T_co | R]:
        """`item` in place of an error."""
        return self.on_error_resume_next(Single.just(item))

    def to_maybe(self) -> rx.Maybe[T_co]:
        """The same signals as a `Maybe`."""
        return rx.Maybe._checked(self)

    def blocking_get(self) -> T_co:
        """Block for the value."""
        value: T_co = self._blocking_result()
        return value


def _required(value: object) -> OneShot[Any]:
    if value is None:
        raise LookupError(
            "A Single needs a value, and its source had none. Use a Maybe, or default_if_empty(...)."
        )
    return OneShot._of(value)
