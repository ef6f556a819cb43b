"""The marbles' virtual clock, for a plugin that may also use real sockets and threads."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from datetime import datetime
from typing import Any

from reactivex.abc import DisposableBase, ScheduledAction

from rxadk.rx.internal import subscription_scheduler
from rxadk.testing._check_plugin.background import Background
from rxadk.testing._check_plugin.watchdog import StuckError, Watchdog
from rxadk.testing.harness import TICK, Clock, ClockLoop

HOUR = 3600.0
WITH_THREADS = 0.01  # The pace for a plugin that has threads of its own, whose work the clock cannot see.
_SPINS = 500  # Steps in one instant, after which a loop of `sleep(0)` is taken to have used a millisecond.
_SETTLING_STEPS = 1500
_SETTLING_WAIT = 0.2


class _Workers(ThreadPoolExecutor):
    """Threads for `from_blocking` and `to_thread`. The clock keeps real time while one is at work."""

    def __init__(self) -> None:
        super().__init__(256, thread_name_prefix="rxadk-check-worker")
        self.jobs: set[Future[Any]] = set()

    def submit(self, function: Any, /, *args: Any, **named: Any) -> Future[Any]:
        # It comes as `context.run`. A thread in virtual time would refuse to block, as `blocking_get` does.
        if isinstance(context := getattr(getattr(function, "func", function), "__self__", None), Context):
            context.run(subscription_scheduler.set, None)
        return self.track(super().submit(function, *args, **named))

    def track(self, job: Future[Any]) -> Future[Any]:
        self.jobs.add(job)
        return job


class _Loop(ClockLoop, asyncio.SelectorEventLoop):
    _scheduler: "WatchedClock"
    _selector: Any

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.workers = _Workers()

    @property
    def has_outside_work(self) -> bool:
        return bool(self.workers.jobs) or len(self._selector.get_map()) > 1  # One is its own wake-up pipe.

    @property
    def has_ready_work(self) -> bool:
        return bool(self._ready)

    @contextmanager
    def running(self) -> Iterator[None]:
        """It is the running loop throughout, as in a server."""
        subscription_scheduler.set(self._scheduler)
        self._thread_id: int | None = threading.get_ident()
        try:
            with self._as_running_loop():
                yield
        finally:
            self._thread_id = None
            self.workers.shutdown(wait=False, cancel_futures=True)
            self.close()

    def is_own_timer(self, action: object) -> bool:
        return action == self._drain

    def wake(self, *, afresh: bool = False) -> None:
        """Schedule what is ready, as other threads may have added to it."""
        self._drain_coming &= not afresh
        if self._ready:
            self._drain_soon()

    def wait(self, seconds: float) -> None:
        """For a socket or another thread."""
        # A job counts until the wait after its end, in which its thread tells the loop.
        ended = {job for job in self.workers.jobs if job.done()}
        self._process_events(self._selector.select(min(seconds, 0.002) if ended else seconds))  # type: ignore[attr-defined]
        self.workers.jobs -= ended

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        if threading.get_ident() == self._thread_id:
            return self.call_soon(callback, *args, context=context)
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        self._write_to_self()  # type: ignore[attr-defined]
        return handle

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        job = self.workers.track((executor or self.workers).submit(func, *args))
        return asyncio.wrap_future(job, loop=self)

    def create_task(self, coro: Any, *, context: Context | None = None, **named: Any) -> asyncio.Task[Any]:
        create = super().create_task
        return self._scheduler.background.add_task(lambda own: create(coro, context=own, **named), context)

    def _drain(self, *_: object) -> None:
        """One round, as on a real loop, so that a task which never waits for long cannot stop the clock."""
        self._drain_coming = False
        for _turn in range(len(self._ready)):
            if not (handle := self._next_ready()).cancelled():
                self._scheduler.count_step()
                handle._run()  # noqa: SLF001 - asyncio has no public way to run a handle


class WatchedClock(Clock):
    """Jumps from timer to timer, unless something outside may be about to answer."""

    loop: _Loop

    def __init__(self, watchdog: Watchdog, background: Background, timeout: float) -> None:
        self.background, self._watchdog = background, watchdog
        self.pace = 0.0  # Real seconds for each virtual one, when no socket or worker is known to be busy.
        self.patience = timeout  # Real seconds without progress. On the clock, an hour is allowed.
        self.gives_up = False  # At once, when it has nothing to wait for and knows of no thread.
        self.waited = 0.0  # Real seconds spent on sockets and workers.
        self._steps, self._owed = 0, 0.0
        super().__init__(_Loop)

    @property
    def takes_real_time(self) -> bool:
        return bool(self.waited or self.pace)

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """For replays, in which a run that has nothing left to wait for is stuck at once."""
        before, self.gives_up = self.gives_up, True
        try:
            yield
        finally:
            self.gives_up = before

    def schedule_absolute(
        self, duetime: datetime | float, action: ScheduledAction[Any], state: Any = None
    ) -> DisposableBase:
        schedule = super().schedule_absolute
        if self.loop.is_own_timer(action):
            return schedule(duetime, action, state)
        return self.background.add_timer(lambda own: schedule(duetime, own, state), action)

    def count_step(self) -> None:
        self._steps += 1
        self._watchdog.step = self._steps

    def settle(self, seconds: float) -> None:
        """Let timers fire for that long, or until they are seen to go on for ever."""
        end, last_step = self.micros + round(seconds * 1e6), self._steps + _SETTLING_STEPS
        waiting_ends = time.monotonic() + _SETTLING_WAIT
        with self._watched():
            while self._steps < last_step:
                if (
                    self.loop.has_outside_work
                    and not self.loop.has_ready_work
                    and time.monotonic() < waiting_ends
                ):
                    self.loop.wait(0.01)
                elif (due := self._next_time()) is None or due > end:
                    return
                else:
                    self.move_to(due)
                    self._step()

    def clear(self) -> None:
        """Stop whatever one plugin has left, before the next is built."""
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
        self.settle(1)
        self._timers.clear()
        self.loop.wake(afresh=True)
        self.background.clear()

    def _play(self, is_over: Callable[[], bool]) -> bool:
        progress, limit, spins = -1, 0, 0
        with self._watched():
            while not self._watchdog.is_overdue:
                if progress != self._watchdog.progress:
                    progress, limit = self._watchdog.progress, self.micros + round(HOUR * 1e6)
                if (due := self._next_time()) is not None and due <= self.micros and spins < _SPINS:
                    spins += 1
                    self._step()
                    continue
                if is_over():
                    return True
                due = self.micros + TICK if spins >= _SPINS else due
                self._wait_until(due if due is not None and due <= limit else None)
                spins = 0
        raise StuckError

    def _next_time(self) -> int | None:
        self.loop.wake()
        return super()._next_time()

    def _step(self) -> None:
        self.count_step()
        super()._step()
        self._watchdog.step = None

    def _wait_until(self, due: int | None) -> None:
        is_busy = self.loop.has_outside_work
        pace = 1.0 if is_busy else self.pace
        if due is None and not pace and self.gives_up:
            raise StuckError
        seconds = math.inf if due is None else (due - self.micros) / 1e6 * pace
        if due is not None and not is_busy and self._owed + seconds < 0.001:  # Too short to sleep for.
            self._owed += seconds
            self.move_to(due)
            return
        started = time.monotonic()
        self.loop.wait(min(seconds, 0.02))
        elapsed, self._owed = time.monotonic() - started, 0.0
        self.waited += elapsed * is_busy
        if due is not None:
            self.move_to(min(due, self.micros + math.ceil(elapsed / pace * 1e6)))

    @contextmanager
    def _watched(self) -> Iterator[None]:
        self._watchdog.progress += 1
        self._watchdog.patience = self.patience
        try:
            yield
        finally:
            self._watchdog.patience = self._watchdog.step = None
