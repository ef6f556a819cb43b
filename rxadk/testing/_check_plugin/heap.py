"""Finding what a plugin still holds of runs that have ended."""

import asyncio
import contextvars
import functools
import gc
import logging
import queue
import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sized
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any, NamedTuple

from rxadk.context import InvocationContext, ReadonlyContext
from rxadk.testing._check_plugin.levels import LOCKS, Levels, levels_of
from rxadk.testing._check_plugin.plugin_code import PluginCode, members

_ID = re.compile(r"[0-9a-f]{32}")
_LONGEST_KEY = 160  # A longer string with a call's id in it is a request, as in a cache's key.
_LARGE = 1000
_CONTAINERS = (dict, list, set, frozenset, deque)
_WORKERS = (threading.Thread, Executor, queue.Queue, queue.SimpleQueue, asyncio.Queue, asyncio.Task)
_NOT_ITS_OWN = (
    *(ModuleType, FrameType, TracebackType, CodeType, BaseException, threading.Thread),
    *(logging.Logger, logging.Handler, asyncio.AbstractEventLoop, contextvars.Context),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet, weakref.ref),
)
_THREADS = (threading.Thread, Executor, Future, queue.Queue, queue.SimpleQueue)
_DATA = ("rxadk.data", "rxadk.records")
_BRIDGES = ("google.adk", "rxadk.interop")


class RunIds:
    """What gives a run away: its ids, and its objects or their `id()`. Each maps to the invocation id."""

    def __init__(self) -> None:
        self.by_text: dict[str, str] = {}
        self.by_address: dict[int, str] = {}
        self.objects: list[object] = []  # Kept alive, so that no address comes round again.

    def add_id(self, text: str | None, run: str) -> None:
        if text:
            self.by_text[text[-32:]] = run

    def add_object(self, value: object, run: str) -> None:
        if id(value) not in self.by_address:
            self.by_address[id(value)] = run
            self.objects.append(value)

    def runs_in(self, value: Any) -> list[str]:
        if _is_context(value):
            return [value.invocation_id]
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode("latin-1")
            found = [(each, self.by_text[each]) for each in _ID.findall(text) if each in self.by_text]
            return [run for each, run in found if len(text) <= _LONGEST_KEY or run.endswith(each)]
        if type(value) is int:
            return [self.by_address[value]] if value in self.by_address else []
        return [self.by_address[id(value)]] if self.objects and id(value) in self.by_address else []


@dataclass
class Holding:
    runs: set[str] = field(default_factory=set)
    keyed: set[str] = field(default_factory=set)  # Those that it is indexed by: bookkeeping, not a log.


class _Spot(NamedTuple):
    value: Any
    path: str  # Names stop at the first container, so that all its entries count as one place.
    inside: bool = False
    is_key: bool = False
    is_shared: bool = False


class Heap:
    """What can be reached from a plugin: its attributes, its class, and its methods' closures and globals."""

    def __init__(self, plugin: object, factory: object, code: PluginCode) -> None:
        self._roots = [_Spot(each, type(each).__name__) for each in reversed(members(plugin))]
        self._code, self._given = code, [_Spot(factory, "factory", is_shared=True)]
        self._tables: dict[int, tuple[Sized, int]] = {}
        self._is_built = self.has_threads = False
        self.start = self.levels()
        self._is_built = True

    def levels(self) -> Levels:
        spots = list(self._reach(self._roots, set(), skip=set()))
        self.size = len(spots)
        self.has_threads |= any(isinstance(spot.value, _THREADS) for spot in spots)
        return levels_of((spot.path, spot.value) for spot in spots if not spot.is_key)

    def holders(self, text: str) -> list[str]:
        """The places that have `text` in a string."""
        spots = self._reach(self._roots, set(), skip=set())
        return sorted({each.path for each in spots if isinstance(each.value, str) and text in each.value})

    def holdings(self, ids: RunIds) -> dict[str, Holding]:
        """By place. Plain rows in a list that the plugin was given, or that its worker fills, are output."""
        spots = self._walk()
        found = [(spot, runs) for spot in spots if (runs := ids.runs_in(spot.value))]
        has_worker = _has_worker(spots)
        places: dict[str, Holding] = {}
        for spot, runs in found:
            is_row = not (spot.is_key or _is_context(spot.value))
            if not (is_row and (has_worker or spot.is_shared)):
                place = places.setdefault(spot.path, Holding())
                place.runs.update(runs)
                place.keyed.update(runs if spot.is_key else ())
        return places

    def _walk(self) -> list[_Spot]:
        plugins = {id(spot.value) for spot in self._roots}
        given = {id(spot.value) for spot in self._reach(self._given, set(), skip=plugins)}
        return list(self._reach(self._roots, given - plugins, skip=set()))

    def _reach(self, roots: list[_Spot], given: set[int], skip: set[int]) -> Iterator[_Spot]:
        waiting, seen = deque(roots), dict.fromkeys(skip, object())
        while waiting:
            if (spot := waiting.popleft()).value is None:
                continue
            if id(spot.value) in given and not isinstance(spot.value, str | int):
                spot = spot._replace(is_shared=True)
            yield spot
            if id(spot.value) not in seen and self._is_open(spot.value):
                seen[id(spot.value)] = spot.value
                waiting.extend(_children(spot))

    def _is_as_built(self, table: Sized) -> bool:
        """A large table that the plugin came with, such as a block list, is not worth reading in each trial."""
        if not self._is_built:
            self._tables[id(table)] = (table, len(table))
        return self._tables.get(id(table), (table, -1))[1] == len(table)

    def _is_open(self, value: Any) -> bool:
        if (
            isinstance(value, (str, bytes, int, float, *LOCKS, *_NOT_ITS_OWN))
            or _is_bounded(value)
            or _is_context(value)
        ):
            return False
        if isinstance(value, _CONTAINERS) and len(value) > _LARGE and self._is_as_built(value):
            return False
        is_code = isinstance(value, type | FunctionType)
        module = str((value if is_code else type(value)).__module__)
        if self._code.owns(module) or module.startswith("rxadk.interop"):
            return True
        # What another library's objects keep, as a tracer or a TTL cache does, is that library's business.
        is_data = module.partition(".")[0] in sys.stdlib_module_names or module.startswith(_DATA)
        return is_data and not is_code


def _has_worker(spots: list[_Spot]) -> bool:
    return any(isinstance(spot.value, _WORKERS) and not spot.is_shared for spot in spots)


def _is_context(value: object) -> bool:
    """One of ours, or one of those that a plugin from `from_adk` is given."""
    if isinstance(value, InvocationContext | ReadonlyContext):
        return True
    return type(value).__module__.startswith(_BRIDGES) and type(value).__name__.endswith("Context")


def _is_bounded(value: Any) -> bool:
    if isinstance(value, functools._lru_cache_wrapper):
        return value.cache_info().maxsize is not None
    if isinstance(value, queue.Queue | asyncio.Queue):
        return value.maxsize > 0
    return isinstance(value, deque) and value.maxlen is not None


def _children(spot: _Spot) -> Iterator[_Spot]:
    value = spot.value

    def named(name: str, child: object, is_shared: bool = spot.is_shared) -> _Spot:
        path = spot.path if spot.inside else f"{spot.path}.{name}"
        return _Spot(child, path, spot.inside, spot.is_key, is_shared)

    def entries(children: Any, is_key: bool) -> Iterator[_Spot]:
        return (_Spot(child, spot.path, True, is_key, spot.is_shared) for child in children)

    if isinstance(value, FunctionType):
        yield from (_Spot(child, name, is_shared=True) for name, child in _variables(value).items())
    elif isinstance(value, type):
        for name, child in dict(vars(value)).items():
            # What Python and Pydantic keep about a class, such as its annotations, is large and never changes.
            if isinstance(child, FunctionType) or not (name.endswith("__") or "__pydantic" in name):
                yield named(name, child, True)
        yield from (spot._replace(value=base) for base in value.__bases__)
    elif isinstance(value, dict):
        items = list(dict.items(value))
        yield from entries((key for key, _ in items), True)
        yield from entries((child for _, child in items), False)
    elif isinstance(value, list | tuple | deque | set | frozenset):
        yield from entries(gc.get_referents(value), spot.is_key or isinstance(value, set | frozenset))
    else:
        attributes = dict(_attributes(value))
        yield from (named(name, child) for name, child in attributes.items())
        made_for_runs = filter(_ID.search, map(str, attributes))  # By setattr.
        yield from (named("__dict__", name)._replace(is_key=True) for name in made_for_runs)
        known = {id(getattr(value, "__dict__", None)), *map(id, attributes.values())}
        yield from (spot._replace(value=each) for each in gc.get_referents(value) if id(each) not in known)


def _attributes(value: object) -> Mapping[str, object]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    own = getattr(value, "__dict__", None)
    return {name: getattr(value, name, None) for name in slots if not name.startswith("__")} | (
        dict(own) if isinstance(own, dict) else {}
    )


def _variables(function: FunctionType) -> dict[str, object]:
    """The globals that `function` names, its closure and its defaults."""
    codes, names = [function.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        variables.update((name, each) for each in gc.get_referents(cell))  # Empty until it is assigned.
    return variables | {f"a default of {function.__name__}": (function.__defaults__, function.__kwdefaults__)}
