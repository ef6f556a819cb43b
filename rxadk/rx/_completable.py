"""`Completable`."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Never, Self, TypeVar, overload

from reactivex import Observable
from reactivex.abc import SchedulerBase

from rxadk import rx
from rxadk.rx._clock import Duration, sleep
from rxadk.rx._one_shot import NOTHING, OneShot, as_one_shot

T = TypeVar("T")
S = TypeVar("S", bound=OneShot[Any])


class Completable(OneShot[Never]):
    """(complete | error). `await` waits for it."""

    if TYPE_CHECKING:

        def __await__(self) -> Generator[Any, None, None]: ...

    @classmethod
    def _checked(cls, source: OneShot[Any]) -> Self:
        return source._then(cls, lambda _: NOTHING)

    @staticmethod
    def complete() -> Completable:
        return COMPLETE

    @staticmethod
    def from_action(action: Callable[[], object]) -> Completable:
        return Completable.from_callable(action)

    from_runnable = from_action

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> Completable:
        return Completable(lambda: sleep(duration, scheduler))

    @classmethod
    def from_observable(cls, source: Any) -> Completable:
        """Wait for the end of `source`, ignoring its items."""
        return rx.Flowable.from_observable(source).ignore_elements()

    @overload
    def and_then(self, following: S) -> S: ...  # type: ignore[overload-overlap]
    @overload
    def and_then(self, following: Observable[T]) -> rx.Flowable[T]: ...
    def and_then(self, following: Observable[Any]) -> Observable[Any]:
        if isinstance(following, OneShot):
            return self._then(type(following), lambda _: as_one_shot(following))
        return self.to_flowable().concat_with(following)

    def concat(self, *others: Completable) -> Completable:
        return rx.Flowable.just(self, *others).concat_map_completable(lambda source: source)

    concat_with = concat

    def merge(self, *others: Completable) -> Completable:
        return self.to_flowable().merge(*others).ignore_elements()

    merge_with = merge

    def on_error_complete(self, predicate: Callable[[Exception], object] | None = None) -> Completable:
        return self._swallowing(Completable, predicate)

    def do_on_complete(self, action: Callable[[], object]) -> Completable:
        return self._tapping(lambda _: action())

    def do_on_event(self, action: Callable[[Exception | None], object]) -> Completable:
        return self._tapping(action, action)

    def to_maybe(self) -> rx.Maybe[Any]:
        return rx.Maybe._checked(self)

    def to_single_default(self, value: T) -> rx.Single[T]:
        return self.and_then(rx.Single.just(value))

    def blocking_await(self) -> None:
        self._blocking_result()


COMPLETE = Completable()
