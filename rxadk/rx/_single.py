"""`Single`."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from reactivex.abc import SchedulerBase

from rxadk import rx
from rxadk.rx._arguments import side_effect, sources_of, zipper_of
from rxadk.rx._concurrency import interleaved
from rxadk.rx._engine.clock import Duration
from rxadk.rx._one_shot import OneShot, as_one_shot, present

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


class Single(OneShot[T_co]):
    """(value | error). `await` gives the value."""

    if TYPE_CHECKING:

        def __await__(self) -> Generator[Any, None, T_co]: ...

    @classmethod
    def _checked(cls, source: OneShot[Any]) -> Self:
        return source._then(cls, _required)

    @staticmethod
    def just(value: T) -> Single[T]:
        return Single._of(present(value, "Single.just got")._value)

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> Single[int]:
        return Single.just(0).delay(duration, scheduler)

    def zip(self, *others: Any) -> Single[Any]:
        """Run all at once, for a tuple of their values or what a trailing function makes of them.

        The first error disposes the rest.
        """
        sources = sources_of(self, others)
        zipper = zipper_of(sources)
        arrivals = rx.Flowable(lambda: interleaved(sources)).to_list()
        return arrivals.map(lambda pairs: zipper(*(value for _, value in sorted(pairs))))

    zip_with = zip

    def map(self, mapper: Callable[[T_co], R]) -> Single[R]:
        return self._then(Single, lambda value: present(mapper(value), "The function given to map returned"))

    def filter(self, predicate: Callable[[T_co], object]) -> rx.Maybe[T_co]:
        return self.to_maybe().filter(predicate)

    def flat_map(self, mapper: Callable[[T_co], Any]) -> Single[Any]:
        def follow(value: Any) -> OneShot[Any]:
            result = mapper(value)
            # Left bare when it needs no check, so that recursion does not pile up links.
            return result if type(result) is Single else Single._checked(as_one_shot(result))

        return self._then(Single, follow)

    concat_map = flat_map  # type: ignore[assignment]

    def flat_map_maybe(self, mapper: Callable[[T_co], Any]) -> rx.Maybe[Any]:
        return self.to_maybe().flat_map(mapper)

    def flat_map_completable(self, mapper: Callable[[T_co], Any]) -> rx.Completable:
        return self.to_maybe().flat_map_completable(mapper)

    def flat_map_publisher(self, mapper: Callable[[T_co], Any]) -> rx.Flowable[Any]:
        return self.to_flowable().concat_map(mapper)

    def on_error_complete(self, predicate: Callable[[Exception], object] | None = None) -> rx.Maybe[T_co]:
        return self._swallowing(rx.Maybe, predicate)

    def on_error_return(self: Single[T], supplier: Callable[[Exception], T]) -> Single[T]:
        return self.on_error_resume_next(lambda error: Single.just(supplier(error)))

    def on_error_return_item(self: Single[T], item: T) -> Single[T]:
        return self.on_error_resume_next(Single.just(item))

    def do_on_success(self, action: Callable[[T_co], object]) -> Single[T_co]:
        side_effect(action)
        return self._tapping(action)

    def do_on_event(self, action: Callable[[T_co | None, Exception | None], object]) -> Single[T_co]:
        side_effect(action)
        return self._tapping(lambda value: action(value, None), lambda error: action(None, error))

    def to_maybe(self) -> rx.Maybe[T_co]:
        return rx.Maybe._checked(self)

    def ignore_element(self) -> rx.Completable:
        return rx.Completable._checked(self)

    def blocking_get(self) -> T_co:
        value: T_co = self._blocking_result()
        return value


def _required(value: object) -> OneShot[Any]:
    if value is None:
        raise LookupError(
            "A Single needs a value, and its source had none. Use a Maybe, or default_if_empty(...)."
        )
    return OneShot._of(value)
