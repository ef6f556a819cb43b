"""A real event loop on a thread of its own, watched from outside, so that no hook can hang the check."""

import asyncio
import concurrent.futures
import ctypes
import selectors
import sys
import threading
import time
import traceback
from collections.abc import Coroutine
from types import FrameType
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

SPEED_UP = 100
_SAMPLE = 0.002
_MOST_PER_SAMPLE = 0.01  # A longer gap is a garbage collection or a busy machine, not the hook's doing.
_PLUMBING = ("asyncio", "concurrent", "contextlib", "reactivex", "rxadk", "threading")
_SHIPPED = ("rxadk.plugins", "rxadk.examples")


class Stall(NamedTuple):
    """One call that kept the loop's thread to itself."""

    stack: traceback.StackSummary  # From the plugin's own code inwards.
    seconds: float
    hook: str  # The last that was asked.

    @property
    def function(self) -> tuple[str, str]:
        return self.stack[0].filename, self.stack[0].name


class StuckError(Exception):
    """Nothing has moved for the time limit. With `stall`, the thread is blocked; without, it is waiting."""

    def __init__(self, stall: Stall | None = None) -> None:
        self.stall = stall


class _HurriedSelector(selectors.DefaultSelector):
    """Shortens waits for timers, such as a back-off, unless a socket is open: its peer keeps real time."""

    hurries = True
    is_idle = False
    skipped = 0.0
    turns = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        hurried = self.hurries and len(self.get_map()) == 1  # The loop's own wake-up pipe.
        self.is_idle = True
        ready = super().select(timeout / SPEED_UP if timeout and hurried else timeout)
        if timeout and hurried and not ready:
            self.skipped += timeout - timeout / SPEED_UP
        self.turns += 1
        self.is_idle = False
        return ready


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = _HurriedSelector()
        super().__init__(self.selector)

    def time(self) -> float:
        return super().time() + self.selector.skipped


class WatchedLoop:
    def __init__(self, timeout: float, max_blocking: float) -> None:
        self.stalls: list[Stall] = []
        self.progress = 0  # Whoever sees the work move on adds to it.
        self.hook = "The plugin"
        self.may_hurry = True
        self._timeout, self._max_blocking = timeout, max_blocking
        self._loop = _Loop()
        self.thread = threading.Thread(target=self._serve, name="rxadk-check-plugin", daemon=True)
        self.thread.start()

    def run(self, work: Coroutine[Any, Any, T], *, hurried: bool = True, limit: float = 0.0) -> T:
        """Wait for `work`, adding to `stalls`. Raises `StuckError` after the timeout, or `limit` if that is more."""
        self._loop.selector.hurries = hurried and self.may_hurry
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        call: tuple[int, FrameType] | None = None
        held = quiet = 0.0
        progress, then = self.progress, time.monotonic()
        while not concurrent.futures.wait([future], _SAMPLE).done:
            gap, then = time.monotonic() - then, time.monotonic()
            frames = self._busy_frames()
            previous, call = call, (self._loop.selector.turns, frames[0]) if frames else None
            before, held = held, held + min(gap, _MOST_PER_SAMPLE) if call and call == previous else 0.0
            if held >= self._max_blocking:
                stack = traceback.StackSummary.extract((frame, frame.f_lineno or 0) for frame in frames)
                if before >= self._max_blocking:
                    self.stalls.pop()
                self.stalls.append(Stall(stack, held, self.hook))
            quiet, progress = quiet + min(gap, 0.1) if progress == self.progress else 0.0, self.progress
            if quiet > max(limit, self._timeout):
                raise StuckError(self.stalls[-1] if held >= self._max_blocking else None)
        return future.result()

    def _busy_frames(self) -> list[FrameType]:
        """What the thread is doing, from the first frame that is not the runtime's own."""
        innermost = sys._current_frames().get(self.thread.ident or 0)
        if innermost is None or self._loop.selector.is_idle:
            return []
        frames = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
        modules = [str(frame.f_globals.get("__name__")) for frame in frames]
        if any(module.startswith("importlib") for module in modules):
            self.progress += 1  # A lazy import is paid for once.
            return []
        for index, module in enumerate(modules):
            if module.partition(".")[0] not in _PLUMBING or module.startswith(_SHIPPED):
                return frames[index:]
        return frames[-1:]

    def _serve(self) -> None:
        loop = self._loop
        loop.run_forever()
        if tasks := asyncio.all_tasks(loop):
            loop.set_exception_handler(lambda *_: None)  # What is left has been reported, or is no fault.
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=1))
        loop.close()

    def stop(self) -> None:
        self._loop.selector.hurries = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.thread.join(1)
        if self.thread.is_alive():
            # A hook that spins would slow every later test. Python has no other way to end a thread.
            ident = ctypes.c_ulong(self.thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(asyncio.CancelledError))
