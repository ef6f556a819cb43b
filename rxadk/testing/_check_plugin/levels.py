"""Gauges: numbers, flags, locks and tables that a run raises and then brings back to where they were."""

import asyncio
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

from reactivex.abc import DisposableBase
from reactivex.subject import Subject

from rxadk.rx import Limiter

_LOCKS = (asyncio.Lock, asyncio.Condition, type(threading.Lock()))
_SEMAPHORES = (asyncio.Semaphore, threading.Semaphore)
LOCKS = (*_LOCKS, *_SEMAPHORES)
TABLES = (dict, list, set, deque)
_WORK = (asyncio.Future, asyncio.Handle, DisposableBase)

_MINUTES, _DAY = 300, 86_400
WEEKS = 40 * _DAY

PERMITS, SUBSCRIBERS, NUMBER, ENTRIES = "permits", "subscribers", "number", "entries"


# How much of something each attribute has, by the attribute and the kind. A lock's rises as permits are taken.
Levels = dict[tuple[str, str], float]


def levels_of(values: Iterable[tuple[str, Any]]) -> Levels:
    """From each value, with the attribute that holds it. The numbers in one container add up."""
    levels: Levels = {}
    for place, value in values:
        if type(value) is not str and (level := _level(value)) is not None:
            kind, amount = level
            known = levels.get((place, kind))
            combine = max if kind == PERMITS else sum
            levels[place, kind] = amount if known is None else combine((known, amount))
    return levels


def _level(value: Any) -> tuple[str, float] | None:
    if isinstance(value, int | float):
        return None if is_clock_reading(value) and value > 1e6 else (NUMBER, value)
    if isinstance(value, TABLES):
        members = dict.values(value) if isinstance(value, dict) else value
        is_work = len(value) and isinstance(next(iter(list(members)), None), _WORK)  # Judged as tasks are.
        return None if is_work else (ENTRIES, len(value))
    if isinstance(value, _LOCKS):
        return (PERMITS, value.locked() - 1)
    if isinstance(value, _SEMAPHORES):
        return (PERMITS, -value._value)  # noqa: SLF001 - a semaphore has no public count
    if isinstance(value, Limiter):
        return (PERMITS, value.held)
    if isinstance(value, asyncio.Queue | queue.Queue):
        return (NUMBER, value.qsize())
    if isinstance(value, asyncio.Event | threading.Event):
        return (NUMBER, value.is_set())
    return (SUBSCRIBERS, len(value.observers)) if isinstance(value, Subject) else None


def is_clock_reading(value: object) -> bool:
    return isinstance(value, date) or _ticks_a_second(value) is not None


def _ticks_a_second(value: object) -> int | None:
    """If it is about what one of Python's clocks reads now, in seconds, milliseconds or nanoseconds."""
    if type(value) not in (int, float) or not isinstance(value, int | float) or abs(value) < 1:
        return None
    uptime, now = time.monotonic(), time.time()
    for unit in (1, 1000, 10**9):
        # On a machine that has just started, any count is within minutes of its uptime.
        reach = min(_MINUTES, uptime / 2) if unit > 1 else _MINUTES if type(value) is float else 0
        if abs(value / unit - uptime) < reach or abs(value / unit - now) < _DAY:
            return None if float(f"{value:.3g}") == value else unit  # A round number is a setting.
    return None


def aged(value: Any, seconds: float = WEEKS) -> Any:
    """A reading of a clock, or a plain tuple with one, as it was that long ago. Any other value is itself."""
    if type(value) is tuple and any(map(is_clock_reading, value)):
        return tuple(aged(each, seconds) for each in value)
    if isinstance(value, date):
        return value - timedelta(seconds=seconds)
    return type(value)(value - seconds * unit) if (unit := _ticks_a_second(value)) else value


def refill(table: Any, contents: Any) -> None:
    table.clear()
    (table.extend if isinstance(table, list | deque) else table.update)(contents)


def offsets(start: Levels, now: Levels) -> Levels:
    """How far each level is from where it started, if it is not there."""
    moved = {key: now.get(key, 0) - start.get(key, 0) for key in start.keys() | now.keys()}
    # A lock that is made on first use has no start to be compared with.
    return {
        key: offset
        for key, offset in moved.items()
        if abs(offset) > 1e-9 and (key[1] != PERMITS or (key in start and key in now))
    }


class Gauges:
    """Learns which levels are gauges from single runs that succeed. A counter never comes back, so it is none."""

    def __init__(self) -> None:
        self._known: Levels = {}  # Each with an offset that a run gives it.
        self._capacities: Levels = {}
        self._first: Levels = {}

    def learn(self, start: Levels, during: Iterable[Levels], end: Levels) -> None:
        self._first = self._first or start
        moved = {key: offset for levels in during for key, offset in offsets(start, levels).items()}
        self._known |= {key: moved[key] for key in moved.keys() - offsets(start, end).keys()}
        for key, amount in end.items():
            if key[1] == PERMITS and key not in start:
                self._capacities[key] = min(amount, self._capacities.get(key, amount))

    def is_surplus(self, key: tuple[str, str], offset: float) -> bool:
        """Whether it is off the other way than a run moves it, as a pool is that has grown."""
        return key[1] != PERMITS and self._known.get(key, 0) * offset < 0

    def is_drained(self, key: tuple[str, str], start: Levels) -> bool:
        """Whether a lock that all instances share has lost permits since the first one was built."""
        return key[1] == PERMITS and key in offsets(self._first, start)

    def astray(self, start: Levels, now: Levels) -> Levels:
        """The gauges that are not where they started, each with how far it is off."""
        return {
            key: offset
            for key, offset in offsets(self._capacities | start, now).items()
            if key in self._known or key[1] in (PERMITS, SUBSCRIBERS)
        }
