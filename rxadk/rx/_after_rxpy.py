"""The `Flowable` that an RxPY method gives. What worked on RxPY's own result still works on it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from reactivex import ConnectableObservable, Observable
from reactivex.abc import DisposableBase, SchedulerBase

from rxadk.rx._arguments import accepts
from rxadk.rx._completable import Completable
from rxadk.rx._engine.clock import ExecutionScheduler, execution_for
from rxadk.rx._engine.demand import Demand
from rxadk.rx._engine.pace import Pace
from rxadk.rx._flowable import Flowable
from rxadk.rx._inherited import RXPY_OPERATORS, through_rxpy
from rxadk.rx._maybe import Maybe
from rxadk.rx._observables import Overflow
from rxadk.rx._paced import PacedBacklog, Windows, holds, paced
from rxadk.rx._single import Single
from rxadk.rx._stream import Stream

T_co = TypeVar("T_co", covariant=True)

_SHARES_ITS_SOURCE = (
    "share",
    "publish",
    "publish_value",
    "replay",
    "multicast",
    "partition",
    "partition_indexed",
)


class AfterRxPY(Flowable[T_co]):
    """RxJava's `count` is a Single, and RxPY's an observable. So this is a Flowable with a Single's methods too."""

    _is_completion = False  # After `ignore_elements`, where `await` must not insist on an item.

    def __await__(self) -> Generator[Any, None, Any]:
        return self.last_element().__await__() if self._is_completion else super().__await__()

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            views = [(Maybe, self.single_element), (Single, self.single_or_error)]
            views.insert(
                0 if self._is_completion else 2, (Completable, lambda: Flowable.ignore_elements(self))
            )
            for kind, view in views:
                if name[0] != "_" and hasattr(kind, name):
                    return getattr(view(), name)
            raise AttributeError(f"'Flowable' object has no attribute {name!r}")


class Connectable(AfterRxPY[T_co]):
    """What `publish` and `replay` give: its subscribers share one run of the source, which `connect` starts."""

    _connectable: ConnectableObservable[Any]
    _pace: Pace

    def connect(self, scheduler: SchedulerBase | None = None) -> DisposableBase | None:
        """Subscribe to the source now, whatever the demand."""
        return self._connectable.connect(ExecutionScheduler(execution_for(scheduler)))

    def ref_count(self) -> Flowable[T_co]:
        """Connect for the first subscriber, and disconnect when the last has left."""
        return _reading(self._connectable.ref_count(), lambda: PacedBacklog(self._pace))

    def auto_connect(self, subscriber_count: int = 1) -> Flowable[T_co]:
        """Connect once there are `subscriber_count` subscribers."""
        return _reading(self._connectable.auto_connect(subscriber_count), lambda: PacedBacklog(self._pace))


def adopted(result: Any, source: Stream[Any], name: str, shared: Pace | None = None) -> Any:
    """What the RxPY operator `name` made of `source`, as our type."""
    if shared is None and name in _SHARES_ITS_SOURCE:
        shared = Pace(holds(name, source))
    if isinstance(result, list):
        return [adopted(each, source, name, shared) for each in result]
    if isinstance(result, Flowable):
        return result._after_rxpy()  # RxPY wrote this method as a call of another.
    backlog = Windows if name.startswith(("window", "group_by")) else PacedBacklog
    # A seed that is not yet wanted must not hold up an error.
    overflow = Overflow(delays_error=name != "scan")
    kind = Connectable if isinstance(result, ConnectableObservable) else AfterRxPY
    flowable: Any = _reading(result, lambda: backlog(shared or Pace(holds(name, source)), overflow), kind)
    if kind is Connectable:
        flowable._connectable, flowable._pace = result, shared
    elif source._traits.observes_on is not None:
        flowable = flowable.observe_on(source._traits.observes_on)
    flowable._is_completion = name == "ignore_elements"
    return flowable


def _reading(
    result: Observable[Any], backlog: Callable[[], PacedBacklog], kind: type[Flowable[Any]] = AfterRxPY
) -> Flowable[Any]:
    def read(demand: Demand) -> AsyncGenerator[Any, None]:
        return paced(result, backlog(), demand)

    return kind._reading(read)


def _has_rxpys_meaning(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    if name in ("to_list", "ignore_elements"):  # As a Single or a Completable, less could follow.
        return True
    values = (*args, *options.values())
    if name in ("flat_map", "on_error_resume_next") and len(values) == 1 and not callable(values[0]):
        return True
    if any(isinstance(value, datetime) for value in values) and name in (
        "delay",
        "delay_subscription",
        "timeout",
    ):
        return True
    return not accepts(getattr(Flowable, name), None, *args, **options) and accepts(
        getattr(Observable, name), None, *args, **options
    )


def _staying_after_rxpy(name: str) -> Callable[..., Any]:
    ours = getattr(Flowable, name)

    @functools.wraps(ours)
    def method(self: AfterRxPY[Any], *args: Any, **options: Any) -> Any:
        if name == "retry" and "retry_count" in options:
            options["times"] = options.pop("retry_count")
        if name in RXPY_OPERATORS and _has_rxpys_meaning(name, args, options):
            return through_rxpy(self, name, *args, **options)
        result = ours(self, *args, **options)
        if isinstance(result, Flowable) and not isinstance(result, AfterRxPY):
            following: Any = result._after_rxpy()
            following._is_completion = self._is_completion
            return following
        return result

    return method


for _name in dir(Flowable):
    if _name[0] != "_" and inspect.isfunction(inspect.getattr_static(Flowable, _name)):
        setattr(AfterRxPY, _name, _staying_after_rxpy(_name))
