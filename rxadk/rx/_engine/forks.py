"""A forked child inherits the parent's objects but not its threads, so not a way to free their locks."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

_locks: list[threading.RLock] = []
_forking = threading.local()


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock that `os.fork` waits for, so a child finds it free and what it guards whole.

    Make one for a module and not for each object, since it is never freed. Hold it only for short steps.
    """
    _locks.append(lock := threading.RLock())  # Reentrant: a garbage collection inside it may close a stream.
    return lock


def _take_all() -> None:
    """Never waits for one lock while it holds another, since threads nest them in any order."""
    held = _forking.held = []
    while busy := _take_until_busy(held):
        _release_all()
        busy.acquire()
        held.append(busy)


def _take_until_busy(held: list[threading.RLock]) -> threading.RLock | None:
    for lock in _locks:
        if not lock.acquire(blocking=False):
            return lock
        held.append(lock)
    return None


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
