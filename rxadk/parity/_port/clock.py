"""Points the port's readings of the system's clock at the scripted one, as `java/measure/ClockCalls.java` does."""

import datetime
import inspect
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from types import ModuleType
from typing import Any
from unittest.mock import patch

from rxadk import rx


def reading(seconds: float) -> float:
    """Java counts whole milliseconds. As a float, 0.1 s after the start would be 0.0999999 s."""
    seconds = round(float(seconds), 3)
    return seconds if seconds.is_integer() else _Exact(seconds)


def _in_decimals(operation: Callable[[Decimal, Decimal], Decimal]) -> Any:
    def method(self: float, other: object) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return _Exact(operation(Decimal(repr(self)), Decimal(repr(float(other)))))

    return method


class _Exact(float):
    __add__ = __radd__ = _in_decimals(operator.add)
    __mul__ = __rmul__ = _in_decimals(operator.mul)
    __sub__ = _in_decimals(operator.sub)
    __rsub__ = _in_decimals(lambda this, other: other - this)


@contextmanager
def scripted_clock(modules: Iterable[ModuleType], now: Callable[[], float]) -> Iterator[bool]:
    """Replace the clocks that these modules name or have as default arguments. Gives whether there were any."""
    twins, found = _twins(now), False
    with ExitStack() as undo:
        for module in modules:
            for name, value in list(vars(module).items()):
                if id(value) in twins:
                    undo.enter_context(patch.object(module, name, twins[id(value)]))
                    found = True
            for function in _functions(module):
                if any(id(value) in twins for value in function.__defaults__ or ()):
                    undo.callback(setattr, function, "__defaults__", function.__defaults__)
                    function.__defaults__ = tuple(
                        twins.get(id(value), value) for value in function.__defaults__
                    )
                if keywords := function.__kwdefaults__:
                    replaced = {
                        name: twins[id(value)] for name, value in keywords.items() if id(value) in twins
                    }
                    undo.enter_context(patch.dict(keywords, replaced))
        yield found


def _functions(module: ModuleType) -> list[Any]:
    own = [value for value in vars(module).values() if getattr(value, "__module__", None) == module.__name__]
    members = [member for value in own if isinstance(value, type) for member in vars(value).values()]
    return [value for value in (*own, *members) if inspect.isfunction(value)]


def _twins(now: Callable[[], float]) -> dict[int, Any]:
    """For the id of each clock, or module that holds one, what takes its place."""
    clocks: dict[str, Any] = {}
    for name in ("time", "monotonic", "perf_counter"):
        clocks |= {name: now, f"{name}_ns": lambda: round(float(now()) * 1000) * 10**6}

    class Twin(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, cls.__bases__[0])

    class Date(datetime.date, metaclass=Twin):
        @classmethod
        def today(cls) -> Any:
            return datetime.date.fromtimestamp(now())

    class Datetime(datetime.datetime, metaclass=Twin):
        @classmethod
        def today(cls) -> Any:
            return cls.now()

        @classmethod
        def now(cls, tz: datetime.tzinfo | None = None) -> Any:
            return datetime.datetime.fromtimestamp(now(), tz)

        @classmethod
        def utcnow(cls) -> Any:
            return cls.now(datetime.UTC).replace(tzinfo=None)

    return {id(getattr(time, name)): twin for name, twin in clocks.items()} | {
        id(rx.now): now,
        id(time): _module_with(time, clocks),
        id(datetime.datetime): Datetime,
        id(datetime.date): Date,
        id(datetime): _module_with(datetime, {"datetime": Datetime, "date": Date}),
    }


def _module_with(module: ModuleType, replaced: dict[str, Any]) -> ModuleType:
    twin = ModuleType(module.__name__)
    vars(twin).update(vars(module) | replaced)
    return twin
