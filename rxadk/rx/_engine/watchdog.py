"""One thread that looks, a few times a second, at waits which might otherwise never end.

It keeps real time and needs no event loop, since what it looks for includes loops that have ended.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from rxadk.rx._engine.forks import after_fork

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
            # Python is exiting, or has no thread to give. The next call tries again.
            with suppress(RuntimeError):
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


_watchdog = _Watchdog()
watch = _watchdog.watch
after_fork(_watchdog._reset)
