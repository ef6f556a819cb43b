"""What a plugin keeps: its attributes, its class, and its methods' closures and globals."""

import asyncio
import contextvars
import functools
import gc
import logging
import queue
import re
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor, Future
from types import CellType, CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any, NamedTuple, TypeVar

from rxadk.context import InvocationContext, ReadonlyContext
from rxadk.testing._check_plugin.levels import LOCKS, TABLES, WEEKS, Levels, aged, levels_of
from rxadk.testing._check_plugin.plugin_code import PluginCode

LARGE = 1000  # A table with more entries, such as a block list, is counted and not read.
ITEM = "[]"  # In a route, any item of a list.
_WORKERS = (threading.Thread, Executor, queue.Queue, queue.SimpleQueue, asyncio.Queue, asyncio.Task)
_THREADS = (threading.Thread, Executor, Future, queue.Queue, queue.SimpleQueue)
_CLOSED = (
    *(str, bytes, int, float, re.Pattern, *LOCKS, ModuleType, FrameType, TracebackType, CodeType),
    *(threading.Thread, logging.Logger, logging.Handler, asyncio.AbstractEventLoop, contextvars.Context),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet, weakref.ref, BaseException),
)
_DATA = ("rxadk.data", "rxadk.records", "google.adk.events")
# Python's own types that hold what they are given. The insides of a file, a socket or a pool are their own.
_HOLDERS = ("builtins", "collections", "types", "functools", "itertools", "queue", "asyncio", "thread")

T = TypeVar("T")


def _once_per_type(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return functools.lru_cache(maxsize=1024)(function)


class Spot(NamedTuple):
    """One value, and where it is."""

    value: Any
    path: str  # Names stop at the first container, so that all its entries count as one place.
    route: tuple[Hashable, ...] = ()  # Every name and key that leads to it.
    owner: Any = None  # What holds it under `key`, if it can be replaced there.
    key: Any = None
    inside: bool = False
    is_key: bool = False
    is_shared: bool = False  # By all instances.

    def put(self, value: Any) -> None:
        if isinstance(self.owner, dict):
            dict.__setitem__(self.owner, self.key, value)
        elif isinstance(self.owner, list | deque):
            self.owner[self.key] = value
        else:
            (setattr if isinstance(self.owner, type) else object.__setattr__)(self.owner, self.key, value)


class Heap:
    def __init__(self, plugins: Iterable[object], factory: object, code: PluginCode) -> None:
        self.roots = [Spot(each, type(each).__name__, (type(each).__name__,)) for each in plugins]
        self._code = code
        given = _variables(factory) if isinstance(factory, FunctionType) else ()
        self._given = {id(spot.value) for spot in given if isinstance(spot.value, TABLES)}
        self.has_threads = False

    def spots(self) -> list[Spot]:
        return list(self.reach(self.roots))

    def levels(self, spots: list[Spot] | None = None) -> Levels:
        spots = spots or self.spots()
        self.has_threads |= any(isinstance(spot.value, _THREADS) for spot in spots)
        return levels_of((spot.path, spot.value) for spot in spots if not spot.is_key)

    def sizes(self, spots: list[Spot] | None = None) -> Counter[str]:
        """By place. A table that it was given, and a list that is shared or that its worker fills, are output."""
        spots, sizes = spots or self.spots(), Counter[str]()
        has_worker = any(isinstance(spot.value, _WORKERS) and not spot.is_shared for spot in spots)
        given = {spot.path for spot in spots if id(spot.value) in self._given}
        for spot in spots:
            if type(value := spot.value) is str and len(value) < 32 and spot.inside:
                continue
            is_row = ITEM in spot.route or isinstance(value, list | deque)
            if _is_context(type(value)):
                sizes[spot.path] += spot.inside
            elif spot.path in given or (is_row and (has_worker or spot.is_shared)) or _is_bounded(value):
                continue
            elif isinstance(value, (*TABLES, str)):
                sizes[spot.path] += len(value) // 32 if isinstance(value, str) else len(value)
            elif len(str(spot.key)) > 32 and not spot.inside:  # A name made with `setattr`, from an id.
                sizes[f"{spot.path.rpartition('.')[0]}.__dict__"] += 1
        return sizes

    def texts(self) -> list[Spot]:
        return [spot for spot in self.spots() if isinstance(spot.value, str)]

    def age(self, seconds: float = WEEKS) -> None:
        """Put back each reading of a clock that it keeps, as if that long had passed."""
        for spot in self.spots():
            if spot.owner is not None and (older := aged(spot.value, seconds)) is not spot.value:
                spot.put(older)

    def mixed(self, clues: Callable[[str], Iterable[tuple[str, str, set[str]]]]) -> str | None:
        """The place of an entry that names one user, in its key or in a field, and holds another's data."""

        def users_in(values: Iterable[Any]) -> list[set[str]]:
            spots = self.reach([Spot(each, "") for each in values], follows_code=False)
            texts = (spot.value for spot in spots if isinstance(spot.value, str))
            return [users for _, _, users in clues("\n".join(texts))]

        for spot in [each for each in self.spots() if self._is_open(each.value)][-LARGE:]:
            value = spot.value
            fields = dict(value) if isinstance(value, dict) else _attributes(value) if spot.inside else {}
            entries = [([key], each) for key, each in fields.items()] if isinstance(value, dict) else []
            if spot.inside and all(re.fullmatch("[a-z_]+", str(key)) for key in fields):
                names = [each for each in fields.values() if isinstance(each, str)]
                entries += [] if users_in(fields) else [(names, value)]
            for names, entry in entries[-100:]:
                if (named := users_in(names)) and any(map(named[0].isdisjoint, users_in([entry]))):
                    return spot.path
        return None

    def reach(
        self, roots: list[Spot], follows_code: bool = True, swap: Callable[[Spot], Spot] | None = None
    ) -> Iterator[Spot]:
        """`swap` may replace each value, before what is inside it is reached."""
        waiting, seen = deque(roots), dict[int, object]()
        while waiting:
            spot = swap(waiting.popleft()) if swap else waiting.popleft()
            if (value := spot.value) is None:
                continue
            yield spot
            if id(value) not in seen and self._is_open(value) and (follows_code or not callable(value)):
                seen[id(value)] = value
                waiting.extend(_children(spot))

    def _is_open(self, value: Any) -> bool:
        if _is_closed(kind := type(value)) or _is_bounded(value):
            return False
        if isinstance(value, (*TABLES, tuple, frozenset)):
            return len(value) <= LARGE
        if not isinstance(value, type | FunctionType):
            # What another library's objects keep, as a tracer or a TTL cache does, is that library's business.
            module = str(kind.__module__)
            is_data = module.partition(".")[0].lstrip("_") in _HOLDERS or module.startswith(_DATA)
            return is_data or self._code.owns(module)
        is_ours = str(value.__module__).startswith("rxadk.")  # Our own code keeps nothing in globals.
        has_closure = bool(getattr(value, "__closure__", None))
        return self._code.owns(str(value.__module__)) and (has_closure or not is_ours)


@_once_per_type
def _is_closed(kind: Any) -> bool:
    return issubclass(kind, _CLOSED) or _is_context(kind)


@_once_per_type
def _is_context(kind: Any) -> bool:
    """One of ours, or one of those that ADK's plugins are given."""
    is_adks = kind.__module__.startswith(("google.adk", "rxadk.interop"))
    is_ours = issubclass(kind, InvocationContext | ReadonlyContext)
    return is_ours or (is_adks and kind.__name__.endswith("Context"))


def _is_bounded(value: Any) -> bool:
    if isinstance(value, (queue.Queue, asyncio.Queue)):
        return value.maxsize > 0
    if isinstance(value, type(_names)):
        return value.cache_info().maxsize is not None
    return isinstance(value, deque) and value.maxlen is not None


def _children(spot: Spot) -> Iterator[Spot]:
    value, path, route, _, _, inside, is_key, is_shared = spot

    def named(name: str, child: object, is_shared: bool = is_shared) -> Spot:
        place = path if inside else f"{path}.{name}"
        return Spot(child, place, (*route, name), value, name, inside, is_key, is_shared)

    if isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, type):
        for name, child in dict(vars(value)).items():
            # What Python and Pydantic keep about a class, such as its annotations, is large and never changes.
            if isinstance(child, FunctionType) or not (name.endswith("__") or "__pydantic" in name):
                yield named(name, child, True)
        yield from (spot._replace(value=base, owner=None) for base in value.__bases__)
    elif isinstance(value, dict):
        for key, child in list(dict.items(value)):
            yield Spot(key, path, route, None, None, True, True, is_shared)
            yield Spot(child, path, (*route, key), value, key, True, False, is_shared)
    elif isinstance(value, (*TABLES, tuple, frozenset)):
        owner = value if isinstance(value, list | deque) else None
        are_keys = is_key or isinstance(value, set | frozenset)
        for index, child in enumerate(list(value)):
            yield Spot(child, path, (*route, ITEM), owner, index, True, are_keys, is_shared)
    else:
        attributes = _attributes(value)
        yield from (named(name, child) for name, child in attributes.items())
        known = {id(getattr(value, "__dict__", None)), *map(id, attributes.values())}
        others = () if hasattr(type(value), "model_fields") else gc.get_referents(value)
        yield from (spot._replace(value=each, owner=None) for each in others if id(each) not in known)


def _attributes(value: object) -> dict[str, object]:
    own = getattr(value, "__dict__", None)
    slots = {name: getattr(value, name, None) for name in _slots(type(value))}
    return slots | own if type(own) is dict else slots


@_once_per_type
def _slots(kind: Any) -> list[str]:
    names = (name for each in kind.__mro__ for name in vars(each).get("__slots__", ()))
    return [name for name in names if not name.startswith("__")]


def _variables(function: FunctionType) -> Iterator[Spot]:
    """The globals that `function` names, its closure and its defaults."""
    scope = function.__globals__
    for name in sorted(_names(function.__code__) & scope.keys()):
        yield Spot(scope[name], name, (name,), scope, name, is_shared=True)
    cell: CellType
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        for value in gc.get_referents(cell):  # Empty until it is assigned.
            yield Spot(value, name, (name,), cell, "cell_contents", is_shared=True)
    name = f"a default of {function.__name__}"
    for value in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
        yield Spot(value, name, (name,), is_shared=True)


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*inner)
