"""The ways to start a stream: `subscribe`, `async for`, `open` and `test`."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reactivex.abc import SchedulerBase
from reactivex.disposable import Disposable
from reactivex.internal import default_error, noop
from reactivex.scheduler import CurrentThreadScheduler

from rxadk import rx
from rxadk.rx._arguments import is_count
from rxadk.rx._engine.demand import ON_READ, Demand
from rxadk.rx._engine.fiber import ExecutionContext, stepping
from rxadk.rx._engine.source import Opened
from rxadk.rx._engine.type_vars import T, T_co
from rxadk.rx._operators.threads import in_own_fiber
from rxadk.rx._operators.upstream import PLAIN
from rxadk.rx._rxpy.delivery import Delivery
from rxadk.rx._rxpy.methods import Inherited
from rxadk.rx._rxpy.scheduler import ExecutionScheduler

_NOT_GIVEN: Any = object()


class Subscribable(Inherited[T_co]):
    """A cold observable whose every subscription is a fresh async generator."""

    # Where to run when a stock operator loses the scheduler, as subscribe_on does.
    _home: ExecutionContext | None = None
    _upstream = PLAIN

    if TYPE_CHECKING:

        def _read(self, demand: Demand) -> AsyncGenerator[T_co, None]: ...

    @cached_property
    def lock(self) -> threading.RLock:
        """Some stock operators borrow their source's lock. Made late, since few do."""
        return threading.RLock()

    def subscribe(
        self: Any,
        on_next: Any = None,
        on_error: Callable[[Exception], object] | None = None,
        on_completed: Callable[[], object] | None = None,
        *,
        scheduler: SchedulerBase | None = _NOT_GIVEN,
    ) -> Disposable:
        """Start the work. Callbacks or an RxPY observer ask for every item; a `Subscriber` requests its own."""
        given = None if scheduler is _NOT_GIVEN else scheduler
        if self._home is not None and type(given) is not ExecutionScheduler:
            given = ExecutionScheduler(self._home)
        if hasattr(on_next, "on_subscribe") and not hasattr(on_next, "on_completed"):
            return _delivery_to(on_next, given).start(self)
        if hasattr(on_next, "on_next"):
            on_next, on_error, on_completed = on_next.on_next, on_next.on_error, on_next.on_completed
        delivery = Delivery(given, on_next or noop, on_error or default_error, on_completed or noop)
        if scheduler is _NOT_GIVEN:
            return delivery.start(self)

        def start(*_: object) -> None:
            delivery.start(self)

        # A stock operator always passes `scheduler`. It can stop a synchronous source, as `take` must,
        # only if it gets the disposable first, which is what RxPY's trampoline is for.
        if type(scheduler) is ExecutionScheduler:
            scheduler.enqueue(start)
        else:
            CurrentThreadScheduler.singleton().schedule(start)
        return delivery

    def subscribe_with(self, observer: T) -> T:
        """`subscribe(observer)`, giving back the observer."""
        self.subscribe(observer)
        return observer

    def _open(self, demand: Demand) -> Opened[T_co]:
        if self._upstream.needs_fiber and not stepping():
            return Opened(in_own_fiber(self, demand))
        return Opened(self._read(demand))

    def open(self) -> Opened[T_co]:
        """`async with source.open() as items:` iterates, and has disposed the source when the block ends."""
        return self._open(ON_READ)

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        return self._open(ON_READ)._items  # type: ignore[no-any-return]

    __iter__ = None  # Else `for` would fall back on RxPY's slicing and never end. See blocking_iterable.

    def test(
        self: Any,
        scheduler: SchedulerBase | int | None = None,
        *,
        request: int | None = None,
    ) -> rx.TestObserver[T_co]:
        """Subscribe a `TestObserver`, which asks for `request` items, or for all. `test(2)` asks for two."""
        if isinstance(scheduler, int):
            if not is_count(scheduler):
                raise TypeError("For RxJava's test(true), write test(request=0).dispose().")
            return rx.TestObserver(self, None, scheduler)
        return rx.TestObserver(self, scheduler, request)


def _delivery_to(observer: Any, scheduler: SchedulerBase | None) -> Delivery:
    """For a `Subscriber`, or for RxJava's observer of one result, which has no `on_next` and no demand."""
    if hasattr(observer, "on_next") and not hasattr(observer, "on_success"):
        return Delivery(
            scheduler, observer.on_next, observer.on_error, observer.on_complete, observer.on_subscribe
        )
    values: list[object] = []

    def start(subscription: Delivery) -> None:
        observer.on_subscribe(subscription)
        subscription.request(1)

    def end() -> None:
        observer.on_success(*values) if values else observer.on_complete()

    return Delivery(scheduler, values.append, observer.on_error, end, start)
