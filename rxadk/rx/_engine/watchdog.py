"""One thread that looks, a few times a second, at waits which might otherwise never end.

It keeps real time and needs no event loop, since what it looks for includes loops that have ended.
"""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

PERIOD = 0.25

logger = logging.getLogger("rxadk")


class _Watchdog:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._checks: set[Callable[[], bool]] = set()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._is_serving = threading.Lock()

    def watch(self, check: Callable[[], bool]) -> None:
        """Call `check` every period until it returns False. It must not block. Asking twice counts once."""
        if check not in self._checks:
            self._checks.add(check)
        if self._wakeups.empty():
            self._wakeups.put(None)
        if not (self._is_serving.locked() or sys.is_finalizing()):
            with suppress(
                RuntimeError
            ):  # Python is exiting, or has no thread to give. The next call tries again.
                start_thread("rxadk-watchdog", self._serve)

    def _serve(self) -> None:
        if not self._is_serving.acquire(blocking=False):
            return  # Two callers started a thread at once.
        while True:
            while not self._checks:
                self._wakeups.get()
            time.sleep(PERIOD)
            self._run_checks()

    def _run_checks(self) -> None:
        for check in self._checks.copy():
            self._checks.discard(check)  # First, so that a `watch` made during the check is not lost.
            try:
                if check():
                    self._checks.add(check)
            except Exception:
                logger.exception("The watchdog's check %r failed.", check)


def start_thread(name: str, target: Callable[[], None]) -> None:
    threading.Thread(target=target, name=name, daemon=True).start()


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each forked child, which inherits the parent's objects but not its threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def fork_safe_lock() -> threading.RLock:
    """A lock for a module's short steps, which is free again in a forked child.

    The fork does not wait for it: it would take several such locks, in an order that could deadlock.
    """
    lock = threading.RLock()  # Reentrant because a garbage collection inside it may close a stream.
    after_fork(lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock


_watchdog = _Watchdog()
watch = _watchdog.watch
after_fork(_watchdog._reset)
