"""Calling RxPY's own methods on our streams."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from reactivex import Observable, defer
from reactivex.abc import SchedulerBase

from rxadk.rx._engine.type_vars import T_co

_NOT_OPERATORS = {"as_observable", "pipe", "run", "subscribe", "to_future"}
RXPY_OPERATORS = frozenset(name for name in dir(Observable) if name[0] != "_") - _NOT_OPERATORS

_FUNCTIONS = ("accumulator", "comparer", "condition", "mapper", "predicate")
_SPELLINGS = {
    "debounce": "For a pause that depends on the item, use throttle_with_mapper.",
    "group_by": "Write group_by(key) or group_by(key, value).",
    "publish": "It has no buffer to size: write publish().",
    "replay": "Write replay(count), replay(window=seconds) or replay(mapper=function).",
    "skip": "For a time, use skip_with_time.",
    "skip_last": "For a time, use skip_last_with_time.",
    "take_last": "For a time, use take_last_with_time.",
    "throttle_with_timeout": "Write throttle_with_timeout(seconds).",
}


class Inherited(Observable[T_co]):
    """Has a method for each of `RXPY_OPERATORS`. The four types replace those that they write themselves."""


def call_rxpy(source: Any, name: str, *args: Any, **options: Any) -> Any:
    """`Observable.<name>(source, ...)`, with its arguments checked."""
    operator = getattr(Observable, name)
    try:
        for parameter, value in _signature(operator).bind(source, *args, **options).arguments.items():
            if not _fits(parameter, value):
                raise TypeError(f"{value!r} cannot be its {parameter}")
    except TypeError as error:
        parameters = ", ".join(list(_signature(operator).parameters)[1:])
        raise TypeError(f"{name}({parameters}): {error}. {_SPELLINGS.get(name, '')}".strip()) from None
    if name.endswith(("map_indexed", "while_indexed")):  # RxPY's count goes on from the last subscription's.
        return defer(lambda _: operator(source, *args, **options))
    return operator(source, *args, **options)


_signature = functools.cache(inspect.signature)


def _fits(parameter: str, value: object) -> bool:
    """RxPY checks no argument, so RxJava's overloads would fail late or be misread."""
    if value is None:
        return True
    if parameter == "scheduler":
        return isinstance(value, SchedulerBase)
    if parameter in ("count", "index", "skip", "buffer_size"):
        return isinstance(value, int)
    if parameter in ("duetime", "duration", "timespan", "window_duration"):
        return not callable(value)
    return callable(value) or isinstance(value, Observable) or not parameter.endswith(_FUNCTIONS)


def _delegating(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(Observable, name))
    def operator(self: Any, *args: Any, **options: Any) -> Any:
        flowable = self.to_flowable()
        if flowable is not self:  # So that a name means on every type what it means on a Flowable.
            return getattr(flowable, name)(*args, **options)
        return flowable._through_rxpy(name, *args, **options)

    return operator


for _name in (*RXPY_OPERATORS, "__add__", "__iadd__", "__getitem__"):
    setattr(Inherited, _name, _delegating(_name))
