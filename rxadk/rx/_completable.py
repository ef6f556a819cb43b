"""`Completable`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Never, Self, TypeVar, overload

from reactivex import Observable
from reactivex.abc import ObservableBase, SchedulerBase
from reactivex.disposable import Disposable

from rxadk import rx
from rxadk.rx._arguments import check_time, is_source_of_sources, side_effect, sources_of, takes
from rxadk.rx._engine.clock import Duration, sleep
from rxadk.rx._engine.type_vars import T
from rxadk.rx._one_shot import NOTHING, OneShot, as_one_shot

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
        """The end, at once."""
        return COMPLETE

    @classmethod
    def defer(cls, factory: Callable[[], Any]) -> Completable:
        """Call `factory` for each subscription, and wait for what it returns."""
        return NOTHING._then(Completable, lambda _: as_completable(factory()))

    @staticmethod
    def from_action(action: Callable[[], object]) -> Completable:
        """Run `action` inline for each subscription."""
        return Completable.from_callable(action)

    from_runnable = from_action

    @staticmethod
    def timer(duration: Duration, scheduler: SchedulerBase | None = None) -> Completable:
        """The end after `duration`, on `scheduler`'s clock or else the subscription's."""
        check_time(duration, scheduler)
        return Completable(lambda: sleep(duration, scheduler))

    @classmethod
    def from_observable(cls, source: Any) -> Completable:
        """Wait for the end of `source`, ignoring its items."""
        return rx.Flowable.from_observable(source).ignore_elements()

    from_maybe = from_single = from_observable

    @overload
    def and_then(self, following: S) -> S: ...  # type: ignore[overload-overlap]
    @overload
    def and_then(self, following: Observable[T]) -> rx.Flowable[T]: ...
    def and_then(self, following: Observable[Any]) -> Observable[Any]:
        """Follow `following` after the end. The result has its type, or is a `Flowable`."""
        if isinstance(following, OneShot):
            return self._then(type(following), lambda _: as_one_shot(following))
        return self.to_flowable().concat_with(following)

    def start_with(self, source: Observable[Any]) -> Any:
        """Run `source` first. If that is a `Completable` so is the result, which otherwise is a `Flowable`."""
        return (
            source.and_then(self)
            if isinstance(source, Completable)
            else self.to_flowable().start_with(source)
        )

    def repeat(self, times: int | None = None) -> Completable:
        """Run it `times` times in all, or until it fails or is disposed."""
        return self.to_flowable().repeat(times).ignore_elements()

    def concat(self: Any, *others: Any) -> Completable:
        """Each in turn. They come as arguments, or as one list, generator or `Flowable` of sources."""
        if is_source_of_sources(self, others):
            return rx.Flowable._listing(self).concat_map_completable(as_completable)
        return functools.reduce(Completable.and_then, map(as_completable, sources_of(self, others)), COMPLETE)

    def merge(self: Any, *others: Any, max_concurrency: int | None = None) -> Completable:
        """All at once, given as to `concat`. The first error disposes the rest."""
        return as_completable(rx.Flowable.merge(self, *others, max_concurrency=max_concurrency))

    def merge_delay_error(self: Any, *others: Any) -> Completable:
        """Like `merge`, but each runs to its end. Several errors come as an `ExceptionGroup`."""
        return as_completable(rx.Flowable.merge_delay_error(self, *others))

    concat_with = concat  # type: ignore[assignment]
    merge_with = merge  # type: ignore[assignment]

    def subscribe(
        self, on_next: Any = None, on_error: Any = None, on_completed: Any = None, **options: Any
    ) -> Disposable:
        """As in RxJava, a first callback that takes no argument is told of completion."""
        if on_completed is None and callable(on_next) and not takes(on_next, 1):
            on_next, on_completed = None, on_next
        return super().subscribe(on_next, on_error, on_completed, **options)

    def on_error_complete(self, predicate: Callable[[Exception], object] | None = None) -> Completable:
        """End in place of any error, or of one that satisfies `predicate`."""
        return self._swallowing(Completable, predicate)

    def do_on_complete(self, action: Callable[[], object]) -> Completable:
        """Run `action` just before the end is passed on."""
        side_effect(action)
        return self._tapping(lambda _: action())

    def do_on_event(self, action: Callable[[Exception | None], object]) -> Completable:
        """Run `action` with the error, or with None at the end."""
        return self._tapping(side_effect(action), action)

    def to_maybe(self) -> rx.Maybe[Any]:
        """The same signals, as an empty `Maybe`."""
        return rx.Maybe._checked(self)

    def to_single_default(self, value: T) -> rx.Single[T]:
        """`value`, after the end."""
        return self.and_then(rx.Single.just(value))

    def blocking_await(self, timeout: Duration | None = None) -> bool:
        """False if `timeout` passed first, in which case the work is disposed."""
        done = self.to_single_default(True)
        return (done if timeout is None else done.timeout(timeout, rx.Single.just(False))).blocking_get()


COMPLETE = Completable()


def as_completable(result: object) -> Completable:
    """Wait for the end of whatever a user's function returned."""
    if type(result) is Completable:
        return result
    if isinstance(result, ObservableBase) and not isinstance(result, OneShot):
        return Completable.from_observable(result)
    return Completable._checked(as_one_shot(result))
