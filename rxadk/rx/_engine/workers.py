"""Pools of threads for blocking calls.

`concurrent.futures` would not do. Its queue waits for ever behind calls that hang, and Ctrl-C inside its
`submit` or `result` can leave one of its locks held. Here a caller touches only locks written in C.
"""

from __future__ import annotations

import atexit
import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic
from weakref import WeakSet

from rxadk.rx._engine.forks import after_fork, fork_safe_lock
from rxadk.rx._engine.type_vars import T
from rxadk.rx._engine.watchdog import watch

SLOW = 1.0  # Seconds after which a call no longer counts against its pool's width.
IDLE = 5.0  # Seconds after which a thread with no work ends.
WAIT_AT_EXIT = 30.0

logger = logging.getLogger("rxadk")
_lock = fork_safe_lock()


class Job(Generic[T]):
    """One call. `name` says what it is, in errors. With `must_run` it is never cancelled or refused."""

    result: T

    def __init__(
        self,
        call: Callable[[], T],
        name: str,
        on_done: Callable[[], object] | None = None,
        *,
        must_run: bool = False,
    ) -> None:
        self.name, self.must_run = name, must_run
        self.caller: Any = None  # The fiber or task that waits for it.
        self.error: BaseException | None = None
        self.is_done = False
        self.started = 0.0
        self._call, self._on_done = call, on_done
        self._claimed = threading.Lock()  # By whoever is first: the thread that runs it, or `cancel`.
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def cancel(self) -> bool:
        """False if it is too late."""
        return not self.must_run and self._claimed.acquire(blocking=False)

    def wait(self) -> None:
        if not self.is_done:
            self._unfinished.acquire()

    def outcome(self) -> T:
        if self.error is not None:
            raise self.error
        return self.result

    def run(self) -> None:
        if self._claimed.acquire(blocking=False):
            try:
                self.result = self._call()
            except BaseException as error:
                self.error = error
            self._finish()

    def _finish(self) -> None:
        self.is_done = True
        self._unfinished.release()
        if self._on_done is not None:
            self._on_done()
        elif self.error is not None and self.must_run:
            logger.error("%s failed on a worker thread.", self.name, exc_info=self.error)


class Workers:
    """Runs `width` jobs at once. Slow ones do not count, until there are `ceiling` threads.

    When every thread has been on one job for `patience` seconds, waiting jobs fail with `refusal(why)`.
    """

    def __init__(
        self,
        name: str,
        width: int,
        ceiling: float,
        patience: float,
        refusal: Callable[[str], Exception] = RuntimeError,
    ) -> None:
        self._name, self._width, self._ceiling = name, width, ceiling
        self._patience, self._refusal = patience, refusal
        self._reset()
        with _lock:
            _pools.add(self)

    def _reset(self) -> None:
        self._queue: SimpleQueue[Job[Any]] = SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._running: dict[threading.Thread, Job[Any]] = {}

    def submit(self, step: Callable[[], object]) -> None:
        """Run `step`, for which no one waits."""
        self.start(Job(step, "A step of a stream", must_run=True))

    def start(self, job: Job[Any]) -> None:
        """Run `job` on a thread of the pool, or here if Python is exiting and has no thread to give."""
        if not sys.is_finalizing():
            watch(self._look)
            self._queue.put(job)
            self._add_threads(self._width)
        if sys.is_finalizing() or not self._threads:
            job.run()

    def _add_threads(self, limit: float) -> None:
        with _lock, suppress(RuntimeError):  # Python is exiting, or the system has no more threads to give.
            while len(self._threads) < min(limit, len(self._running) + self._queue.qsize()):
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)

    def _serve(self) -> None:
        thread = threading.current_thread()
        while self._serve_one(thread):
            pass

    def _serve_one(self, thread: threading.Thread) -> bool:
        try:
            job = self._queue.get(timeout=IDLE)
        except Empty:
            with _lock:
                if is_idle := self._queue.empty():
                    self._threads.discard(thread)
            return not is_idle
        job.started, self._running[thread], _local.job = time.monotonic(), job, job
        try:
            job.run()
        except BaseException:
            logger.exception("What followed %s failed on a worker thread.", job.name)
        _local.job = None
        self._running.pop(thread, None)
        return True

    def _look(self) -> bool:
        if self._queue.empty():
            return False
        now, running = time.monotonic(), list(self._running.values())
        slow = sum(now - job.started > SLOW for job in running)
        self._add_threads(min(self._ceiling, self._width + slow))
        if len(running) >= max(1, len(self._threads)):
            shortest = now - max(job.started for job in running)
            if shortest > self._patience:
                self._refuse_waiting(f"for {shortest:.0f} s or more, by {_named(running)}")
        return True

    def _refuse_waiting(self, held: str) -> None:
        with suppress(Empty):
            for _ in range(self._queue.qsize()):
                if (job := self._queue.get_nowait()).must_run:
                    self._queue.put(job)
                elif job.cancel():
                    job.error = self._refusal(
                        f"No thread is free for {job.name}. All {len(self._threads):,} have been held {held}."
                    )
                    job._finish()


def _named(jobs: list[Job[Any]]) -> str:
    counts = Counter(job.name for job in jobs).most_common(5)
    return ", ".join(name if count == 1 else f"{name} ({count:,} calls)" for name, count in counts)


class _Local(threading.local):
    job: Job[Any] | None = None


_local = _Local()
_pools: WeakSet[Workers] = WeakSet()


def running_job() -> Job[Any] | None:
    """The job that this thread is in."""
    return _local.job


def _finish_at_exit() -> None:
    """Calls in progress may end, but one that hangs must not keep the process."""
    deadline = time.monotonic() + WAIT_AT_EXIT
    while busy := [pool for pool in list(_pools) if pool._running or (pool._threads and pool._queue.qsize())]:
        if time.monotonic() > deadline:
            jobs = [job for pool in busy for job in list(pool._running.values())]
            logger.warning(
                "After %g s, the process exits without waiting for %s.", WAIT_AT_EXIT, _named(jobs)
            )
            return
        time.sleep(0.005)


def _reset_pools() -> None:
    for pool in _pools:
        pool._reset()


after_fork(_reset_pools)
# The standard pools use this hook too. Unlike `atexit`, it also runs in a child of `multiprocessing`.
with suppress(RuntimeError):  # Imported while Python is already exiting.
    getattr(threading, "_register_atexit", atexit.register)(_finish_at_exit)
