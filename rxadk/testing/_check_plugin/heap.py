"""What a plugin keeps: its attributes, its class, and its methods' closures and globals."""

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
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any, NamedTuple, TypeVar

from rxadk.context import InvocationContext, ReadonlyContext
from rxadk.testing._check_plugin.levels import LOCKS, Levels, levels_of
from rxadk.testing._check_plugin.plugin_code import PluginCode

_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONGEST_KEY = 160  # A longer string with a call's id in it is a request, as in a cache's key.
_LARGE = 1000
_TABLES = (dict, list, set, frozenset)
_WORKERS = (threading.Thread, Executor, queue.Queue, queue.SimpleQueue, asyncio.Queue, asyncio.Task)
_THREADS = (threading.Thread, Executor, Future, queue.Queue, queue.SimpleQueue)
_CLOSED = (
    *(
        str,
        bytes,
        int,
        float,
        re.Pattern,
        *LOCKS,
        ModuleType,
        FrameType,
        TracebackType,
        CodeType,
        BaseException,
    ),
    *(threading.Thread, logging.Logger, logging.Handler, asyncio.AbstractEventLoop, contextvars.Context),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet, weakref.ref),
)
_DATA = ("rxadk.data", "rxadk.records", "google.adk.events")


T = TypeVar("T")


def _once_per_type(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return functools.lru_cache(maxsize=1024)(function)


class RunIds:
    """What gives a run away: its ids, and its objects or their `id()`. Each maps to the invocation id."""

    def __init__(self) -> None:
        self.by_text: dict[str, str] = {}
        self.by_address: dict[int, str] = {}
        self.objects: list[object] = []  # Kept alive, so that no address comes round again.

    def add(self, run: str, texts: Iterable[str | None], objects: Iterable[object]) -> None:
        for text in filter(None, texts):
            self.by_text[text[-32:]] = run
        for value in objects:
            if id(value) not in self.by_address:
                self.by_address[id(value)] = run
                self.objects.append(value)

    def runs_in(self, value: Any) -> list[str]:
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode("latin-1")
            found = [(each, run) for each in _ID.findall(text) if (run := self.by_text.get(each[-32:]))]
            return [run for each, run in found if len(text) <= _LONGEST_KEY or run.endswith(each)]
        if type(value) is int:
            return [self.by_address[value]] if value in self.by_address else []
        if _is_context(type(value)):
            return [value.invocation_id]
        return [self.by_address[id(value)]] if self.objects and id(value) in self.by_address else []


@dataclass
class Holding:
    runs: set[str] = field(default_factory=set)
    keyed: set[str] = field(default_factory=set)  # Those that it is indexed by: bookkeeping, not a log.


class Spot(NamedTuple):
    value: Any
    path: str  # Names stop at the first container, so that all its entries count as one place.
    inside: bool = False
    is_key: bool = False
    is_shared: bool = False


class Heap:
    def __init__(self, plugins: Iterable[object], factory: object, code: PluginCode) -> None:
        self._roots = [Spot(each, type(each).__name__) for each in plugins]
        self._code, self._factory = code, factory
        self._tables: dict[int, tuple[Sized, int]] = {}  # The large ones that it came with.
        self.has_threads = self._is_built = False
        self.start = self.levels()
        self._is_built = True

    def spots(self) -> list[Spot]:
        return list(self._reach(self._roots))

    def levels(self) -> Levels:
        spots = self.spots()
        self.size = len(spots)
        self.has_threads |= any(isinstance(spot.value, _THREADS) for spot in spots)
        return levels_of((spot.path, spot.value) for spot in spots if not spot.is_key)

    def holders(self, text: str) -> list[str]:
        """The places that have `text` in a string."""
        return sorted(
            {each.path for each in self.spots() if isinstance(each.value, str) and text in each.value}
        )

    def holdings(self, ids: RunIds) -> dict[str, Holding]:
        """By place. Plain rows in a list that the plugin was given, or that its worker fills, are output."""
        if not any(ids.runs_in(spot.value) for spot in self.spots()):
            return {}
        plugins = {id(spot.value) for spot in self._roots}
        given = {id(spot.value) for spot in self._reach([Spot(self._factory, "")], skip=plugins)}
        spots = list(self._reach(self._roots, given=given - plugins))
        has_worker = any(isinstance(spot.value, _WORKERS) and not spot.is_shared for spot in spots)
        places: dict[str, Holding] = {}
        for spot in spots:
            is_row = not (spot.is_key or _is_context(type(spot.value)))
            if (runs := ids.runs_in(spot.value)) and not (is_row and (has_worker or spot.is_shared)):
                place = places.setdefault(spot.path, Holding())
                place.runs.update(runs)
                place.keyed.update(runs if spot.is_key else ())
        return places

    def mixed(self, clues: Callable[[str], Iterable[tuple[str, str, set[str]]]]) -> str | None:
        """The place of an entry that names one user, in its key or in a field, and holds another's data."""

        def users_in(values: Iterable[Any]) -> list[set[str]]:
            spots = self._reach([Spot(each, "") for each in values], follows_code=False)
            texts = (spot.value for spot in spots if isinstance(spot.value, str))
            return [users for _, _, users in clues("\n".join(texts))]

        for value, path, inside, *_ in [each for each in self.spots() if self._is_open(each.value)][-_LARGE:]:
            fields = dict(value) if isinstance(value, dict) else _attributes(value) if inside else {}
            entries = [([key], each) for key, each in fields.items()] if isinstance(value, dict) else []
            if inside and all(re.fullmatch("[a-z_]+", str(key)) for key in fields) and not users_in(fields):
                entries.append(([each for each in fields.values() if isinstance(each, str)], value))
            for names, entry in entries[-100:]:
                if (named := users_in(names)) and any(map(named[0].isdisjoint, users_in([entry]))):
                    return path
        return None

    def _reach(
        self,
        roots: list[Spot],
        given: Iterable[int] = (),
        skip: Iterable[int] = (),
        follows_code: bool = True,
    ) -> Iterator[Spot]:
        waiting, seen = deque(roots), dict.fromkeys(skip, object())
        while waiting:
            spot = waiting.popleft()
            if (value := spot.value) is None:
                continue
            if id(value) in given and not isinstance(value, str | int):
                spot = spot._replace(is_shared=True)
            yield spot
            if id(value) not in seen and self._is_open(value) and (follows_code or not callable(value)):
                seen[id(value)] = value
                waiting.extend(_children(spot))

    def _is_open(self, value: Any) -> bool:
        if _is_closed(kind := type(value)) or _is_bounded(value):
            return False
        if isinstance(value, _TABLES) and len(value) > _LARGE:
            # A large table that the plugin came with, such as a block list, is not worth reading in each trial.
            if not self._is_built:
                self._tables[id(value)] = (value, len(value))
            return self._tables.get(id(value), (0, -1))[1] != len(value)
        if not isinstance(value, type | FunctionType):
            # What another library's objects keep, as a tracer or a TTL cache does, is that library's business.
            module = str(kind.__module__)
            is_data = module.partition(".")[0] in sys.stdlib_module_names or module.startswith(_DATA)
            return is_data or self._code.owns(module)
        is_ours = str(value.__module__).startswith("rxadk.")  # Our own code keeps nothing in globals.
        return self._code.owns(str(value.__module__)) and (
            not is_ours or bool(getattr(value, "__closure__", None))
        )


@_once_per_type
def _is_closed(kind: Any) -> bool:
    return issubclass(kind, _CLOSED) or _is_context(kind)


@_once_per_type
def _is_context(kind: Any) -> bool:
    """One of ours, or one of those that ADK's plugins are given."""
    is_adks = kind.__module__.startswith(("google.adk", "rxadk.interop")) and kind.__name__.endswith(
        "Context"
    )
    return is_adks or issubclass(kind, InvocationContext | ReadonlyContext)


def _is_bounded(value: Any) -> bool:
    if isinstance(value, queue.Queue | asyncio.Queue):
        return value.maxsize > 0
    if isinstance(value, type(_names)):
        return value.cache_info().maxsize is not None
    return isinstance(value, deque) and value.maxlen is not None


def _children(spot: Spot) -> Iterator[Spot]:
    value, path, inside, is_key, is_shared = spot

    def named(name: str, child: object, is_shared: bool = is_shared) -> Spot:
        return Spot(child, path if inside else f"{path}.{name}", inside, is_key, is_shared)

    if isinstance(value, FunctionType):
        yield from (Spot(child, name, is_shared=True) for name, child in _variables(value).items())
    elif isinstance(value, type):
        for name, child in dict(vars(value)).items():
            # What Python and Pydantic keep about a class, such as its annotations, is large and never changes.
            if isinstance(child, FunctionType) or not (name.endswith("__") or "__pydantic" in name):
                yield named(name, child, True)
        yield from (spot._replace(value=base) for base in value.__bases__)
    elif isinstance(value, dict):
        for key, child in list(dict.items(value)):
            yield from (Spot(key, path, True, True, is_shared), Spot(child, path, True, False, is_shared))
    elif isinstance(value, list | tuple | deque | set | frozenset):
        are_keys = is_key or isinstance(value, set | frozenset)
        yield from (Spot(child, path, True, are_keys, is_shared) for child in gc.get_referents(value))
    else:
        attributes = _attributes(value)
        yield from (named(name, child) for name, child in attributes.items() if child is not None)
        made_for_runs = (name for name in attributes if len(name) >= 32 and _ID.search(name))  # By setattr.
        yield from (named("__dict__", name)._replace(is_key=True) for name in made_for_runs)
        known = {id(getattr(value, "__dict__", None)), *map(id, attributes.values())}
        if not hasattr(type(value), "model_fields"):
            yield from (
                spot._replace(value=each) for each in gc.get_referents(value) if id(each) not in known
            )


def _attributes(value: object) -> dict[str, object]:
    own = getattr(value, "__dict__", None)
    return {name: getattr(value, name, None) for name in _slots(type(value))} | (
        own if type(own) is dict else {}
    )


@_once_per_type
def _slots(kind: Any) -> list[str]:
    return [
        name for each in kind.__mro__ for name in vars(each).get("__slots__", ()) if not name.startswith("__")
    ]


def _variables(function: FunctionType) -> dict[str, object]:
    """The globals that `function` names, its closure and its defaults."""
    scope = function.__globals__
    variables = {name: scope[name] for name in _names(function.__code__) if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        variables.update((name, each) for each in gc.get_referents(cell))  # Empty until it is assigned.
    if function.__defaults__ or function.__kwdefaults__:
        variables[f"a default of {function.__name__}"] = (function.__defaults__, function.__kwdefaults__)
    return variables


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return list(dict.fromkeys([*code.co_names, *inner]))
