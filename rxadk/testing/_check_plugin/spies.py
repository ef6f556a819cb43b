"""Spies: values that stand in for those that a plugin keeps, behave as they do, and tell of each use."""

import copy
import functools
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any

_KINDS = (int, float, str, datetime, tuple, list, set, deque, dict, defaultdict, Counter, OrderedDict)

# The methods of each kind of use. A test for equality is none: it is how a run finds that it was superseded.
_USES = {
    "sum": "__add__ __radd__ __sub__ __rsub__",
    "compare": "__lt__ __le__ __gt__ __ge__",
    "copy": "__iter__ __format__ __str__ __repr__ __deepcopy__ copy items values",
    "look": "__bool__ __len__ __contains__ __getitem__ __mul__ __rmul__ __truediv__ __mod__ __round__ get",
    "add": "__setitem__ __iadd__ append appendleft add extend insert update setdefault",
    "clear": "clear",
    "remove": "pop __delitem__",  # It is told of the value that leaves a dict.
}

on_use: ContextVar[Callable[[Any, str], None] | None] = ContextVar("rxadk_check_on_use", default=None)


def can_spy_on(value: object) -> bool:
    return _plain_kind(value) in _KINDS


def spy_for(value: Any) -> Any:
    return _copy_as(_spy_kind(_plain_kind(value)), value)


def unmasked(value: Any) -> Any:
    """A plain copy of a spy, or else the value itself."""
    return value if (kind := _plain_kind(value)) is type(value) else _copy_as(kind, value)


def _plain_kind(value: object) -> type:
    return getattr(type(value), "spies_on", type(value))


def _copy_as(kind: Any, value: Any) -> Any:
    if isinstance(value, datetime):
        return kind.combine(value.date(), value.timetz())
    if isinstance(value, defaultdict):
        return kind(value.default_factory, value)
    return kind(value, value.maxlen) if isinstance(value, deque) else kind(value)


def _as_told(spy: Any, use: str, arguments: tuple[Any, ...]) -> tuple[Any, str]:
    if use == "look" and any(type(each) is slice for each in arguments):
        return spy, "copy"
    if use == "remove" and isinstance(spy, dict) and arguments:
        return dict.get(spy, arguments[0]), use
    if use == "remove" and isinstance(spy, list | deque) and arguments in ((), (-1,)):
        return spy, "pop"
    return spy, use


@functools.cache
def _spy_kind(kind: type) -> type:
    def telling(method: Callable[..., Any], use: str) -> Callable[..., Any]:
        def call(self: Any, *arguments: Any, **named: Any) -> Any:
            if tell := on_use.get():
                tell(*_as_told(self, use, arguments))
            return method(self, *arguments, **named)

        return call

    def deep_copy(self: Any, copies: dict[int, Any]) -> Any:
        return copy.deepcopy(_copy_as(kind, self), copies)

    methods = {
        name: telling(getattr(kind, name, deep_copy), use)
        for use, names in _USES.items()
        for name in names.split()
        if hasattr(kind, name) or name == "__deepcopy__"
    }
    return type(kind.__name__, (kind,), methods | {"spies_on": kind, "__module__": kind.__module__})
