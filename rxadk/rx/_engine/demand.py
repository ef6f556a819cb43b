"""Demand: how many items a stream's reader wants now.

A reader always waits on its source, so an error or the end reaches it unasked. It is the source that
stops, at `await demand`, before it makes an item. An operator hands its reader's demand upstream.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any

from rxadk.rx._engine.fiber import Signal


class Condition:
    """Something that can change, from any thread, while others wait for it in `until`."""

    def __init__(self) -> None:
        self.waiters: dict[Signal, None] = {}

    def notify(self) -> None:
        for waiter in list(self.waiters):
            waiter.set()


async def until(is_met: Callable[[], object], conditions: Callable[[], Iterable[Condition]]) -> None:
    """Wait for `is_met()`, asking again whenever one of `conditions()` changes."""
    while not is_met():
        changed, watched = Signal(), list(conditions())
        for condition in watched:
            condition.waiters[changed] = None
        try:
            if not is_met() and watched == list(conditions()):  # Another thread may have been quicker.
                await changed
        finally:
            for condition in watched:
                condition.waiters.pop(changed, None)


class Demand(Condition):
    """Demand without end. Each subclass narrows that of its `parent`."""

    is_constant = False

    def __init__(self, parent: Demand | None = None, *, is_prompt: bool = True) -> None:
        super().__init__()
        self.parent = parent
        self.is_prompt: bool = is_prompt if parent is None else parent.is_prompt
        """Whether the reader comes straight back after an item. The body of an `async for` may not."""

    def is_open(self) -> bool:
        """Whether an item is wanted now."""
        return self.parent is None or self.parent.is_open()

    def limit(self) -> float:
        """The most that the subscriber has asked for, and so the most that is worth having under way."""
        return math.inf if self.parent is None else self.parent.limit()

    def conditions(self) -> list[Condition]:
        """Everything that can open this demand."""
        return [] if self.is_constant else [self, *(self.parent.conditions() if self.parent else ())]

    def __await__(self) -> Generator[Any, None, None]:
        if not (self.is_constant or self.is_open()):
            yield from until(self.is_open, self.conditions).__await__()


class _Constant(Demand):
    is_constant = True


ALL = _Constant()
"""The demand of `subscribe`, `to_list` and others that take every item at once."""

ON_READ = _Constant(is_prompt=False)
"""The demand of `async for`, which asks for an item by reading and so holds its source back itself."""


class Counted(Demand):
    """A number of items, as `request` and `take` give."""

    def __init__(self, count: float, parent: Demand = ALL) -> None:
        super().__init__(parent)
        self._count = count
        self._lock = threading.Lock()

    def add(self, count: float) -> None:
        with self._lock:
            self._count += count
        if count > 0:
            self.notify()

    def is_open(self) -> bool:
        return self._count > 0 and super().is_open()

    def limit(self) -> float:
        return min(self._count, super().limit())


class Gate(Demand):
    """The reader's demand, but only while an operator `has_room`. It calls `notify` when it makes room."""

    def __init__(self, parent: Demand, has_room: Callable[[], bool]) -> None:
        super().__init__(parent)
        self._has_room = has_room

    def is_open(self) -> bool:
        return self._has_room() and super().is_open()
