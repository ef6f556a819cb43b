"""Running the check on a thread of its own, watched from outside, so that no hook can hang it."""

import asyncio
import concurrent.futures
import contextvars
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from rxadk.rx.internal import stack_of
from rxadk.testing._check_plugin.plugin_code import PluginCode

START = threading.Thread.start.__code__
_SAMPLE = 0.004
_MOST_PER_SAMPLE = 0.01  # A longer gap is a garbage collection or a busy machine, not the hook's doing.
_IDLE = 0.1  # The share of a sample that threads may work, if the watched one is to count as asleep.
_GRACE = 0.5  # Seconds in which a thread that is only waiting notices that its time is up.


class Stall(NamedTuple):
    """One call that kept the loop's thread to itself."""

    stack: traceback.StackSummary  # From the plugin's own code inwards.
    seconds: float
    hook: str  # The last that was asked.
    moment: int

    @property
    def function(self) -> tuple[str, str]:
        return self.stack[0].filename, self.stack[0].name


class StuckError(Exception):
    """Nothing has moved for the time limit. With `stall`, the thread is blocked; without, it is waiting."""

    def __init__(self, stall: Stall | None = None) -> None:
        self.stall = stall


class _Usage(NamedTuple):
    """Seconds so far, as the watching thread reads them."""

    wall: float
    watched: float  # Of work by the watched thread.
    all_threads: float  # Of work by it and the others, but not the watcher.

    @staticmethod
    def of(thread: threading.Thread) -> "_Usage":
        watched = all_threads = time.process_time() - time.thread_time()
        if sys.platform == "linux":  # Elsewhere, Python cannot read another thread's clock.
            watched = time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))
        return _Usage(time.monotonic(), watched, all_threads)

    def held_since(self, then: "_Usage") -> float:
        """Its own work or sleep. A wait for the GIL or for a core is not a hook's doing."""
        gap = min(self.wall - then.wall, _MOST_PER_SAMPLE)
        is_asleep = self.all_threads - then.all_threads < _IDLE * gap and not _wants_a_core()
        return gap if is_asleep else min(gap, self.watched - then.watched)


def _wants_a_core() -> bool:
    """Whether Linux has another of our threads ready to run. Any of them may hold the GIL, or a lock.

    By its clocks alone, a thread that a busy machine keeps waiting looks just like one that sleeps.
    """
    for task in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # It may have ended.
            state = task.read_bytes().rpartition(b") ")[2]
            if state.startswith(b"R") and int(task.parent.name) != threading.get_native_id():
                return True
    return False


class Watchdog:
    """The watched thread reads `stalls` and `is_overdue`, and writes the rest."""

    def __init__(self, code: PluginCode, max_blocking: float) -> None:
        self.stalls: list[Stall] = []
        self.progress = 0  # Whoever sees the work move on adds to it.
        self.step: int | None = None  # Of the clock, while one is running.
        self.hook = "The plugin"
        self.moment = 0  # How many records this play has had, which is alike when it is played again.
        self.patience: float | None = None  # Seconds allowed without progress. None while nothing plays.
        self._code, self._max_blocking = code, max_blocking
        self._overdue_at: int | None = None
        self._is_abandoned, self._excuses = False, 0

    @property
    def is_overdue(self) -> bool:
        return self._is_abandoned or self._overdue_at == self.progress

    def excuse(self) -> None:
        """The time just spent was the check's own, so it is neither a stall nor a wait."""
        self.progress += 1
        self._excuses += 1

    def run(self, work: Callable[[], None]) -> None:
        """Raises what `work` raises, or `StuckError` if a call keeps its thread for good."""
        done: concurrent.futures.Future[None] = concurrent.futures.Future()
        unwatched = threading.Event()

        def serve() -> None:
            try:
                work()
                done.set_result(None)
            except BaseException as error:
                done.set_exception(error)
            unwatched.wait()  # The clock of a thread that has ended cannot be read.

        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(serve,), name="rxadk-check-plugin", daemon=True)
        thread.start()
        try:
            self._watch(thread, done)
        finally:
            unwatched.set()
            if not done.done():
                # A hook that spins would slow every later test. Python has no other way to end a thread.
                self._is_abandoned = True
                ident = ctypes.c_ulong(thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(asyncio.CancelledError))
        done.result()

    def _watch(self, thread: threading.Thread, done: concurrent.futures.Future[None]) -> None:
        call: tuple[int | None, int, FrameType] | None = None
        held = quiet = 0.0
        step = None
        progress, then = self.progress, _Usage.of(thread)
        while not concurrent.futures.wait([done], _SAMPLE).done:
            now = _Usage.of(thread)
            # Looking at its stack slows the thread, so that waits until one step has lasted.
            last_step, step = step, self.step
            frames = self._busy_frames(thread) if step == last_step else []
            previous, call = call, (step, self._excuses, frames[0]) if frames else None
            is_same_call = call and previous in (call, None)
            before, held = held, held + now.held_since(then) if is_same_call else 0.0
            gap, then = now.wall - then.wall, now
            if held >= self._max_blocking:
                stack = traceback.StackSummary.extract((frame, frame.f_lineno or 0) for frame in frames)
                self.stalls = self.stalls[: -1 if before >= self._max_blocking else None]
                self.stalls.append(stall := Stall(stack, held, self.hook, self.moment))
            patience, is_quiet = self.patience, progress == self.progress
            quiet, progress = quiet + min(gap, 0.1) if is_quiet and patience else 0.0, self.progress
            if patience and quiet > patience:
                self._overdue_at = progress
                if quiet > patience + _GRACE and held >= max(_GRACE, self._max_blocking):
                    raise StuckError(stall)
                if quiet > 2 * patience + 10 * _GRACE:
                    raise StuckError

    def _busy_frames(self, thread: threading.Thread) -> list[FrameType]:
        """What the thread is doing, from the first frame that is the plugin's."""
        frames = [] if self.step is None else stack_of(thread)[::-1]
        if self.step is None:  # It may have ended meanwhile.
            return []
        if any(frame.f_code is START or "importlib" in frame.f_code.co_filename for frame in frames):
            # A lazy import is paid for once, and a thread starts when the machine is free.
            self.progress += 1
            return []
        own = next((index for index, frame in enumerate(frames) if self._code.runs_in(frame)), -1)
        return frames[own:]
