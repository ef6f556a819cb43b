"""The way out for rows: a bounded queue, and a writer that no run ever waits for."""

import asyncio
import atexit
import logging
import os
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import chain, repeat
from typing import Any

from rxadk.plugins.telemetry._delivery import Delivery, PartialWriteError, Row, delays_of
from rxadk.plugins.telemetry._masking import masked
from rxadk.rx import Completable

logger = logging.getLogger("rxadk.plugins")

# Rows that piled up during a write go out together, or a batch size of 1 could never catch up.
CATCH_UP_ROWS = 500


class Outbox:
    """Every row that is `put` is either written or counted in `dropped`.

    `write(rows)` and `release()` may block, or return an awaitable or a `Completable`. One that `keeps_all` takes
    every row and tries a write until it is closed. Its owner bounds the queue, by waiting for `room`.
    """

    def __init__(
        self,
        name: str,
        options: Delivery,
        write: Callable[[list[Row]], Any],
        release: Callable[[], Any] = lambda: None,
        *,
        keeps_all: bool = False,
    ) -> None:
        self._name, self._options, self._write, self._release = name, options, write, release
        self._keeps_all = keeps_all
        self._closing = False
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._rows: deque[Row] = deque()
        self._dropped: Counter[str] = Counter()
        self._accepted = self._settled = 0  # Their difference is what is queued or being written.
        self._flushes: list[tuple[int, Future[None]]] = []
        self._waiting: tuple[int, Future[None]] | None = None  # The writer, for that many rows.
        self._started = False
        self._finished, self._given_up = Future[None](), Future[None]()

    @property
    def dropped(self) -> dict[str, int]:
        with self._lock:
            return dict(self._dropped)

    def put(self, row: Row) -> None:
        self._leave_parents_rows()
        with self._lock:
            refused = self._closing or (self._is_full() and not self._keeps_all)
            if not refused:
                self._rows.append(row)
                self._accepted += 1
        if refused:
            self._count("closed" if self._closing else "queue_full", 1)
        else:
            self._wake()

    def room(self) -> Completable:
        """`flush`, if the queue is full."""
        return self.flush() if self._is_full() else Completable.complete()

    def flush(self) -> Completable:
        """Wait for the rows so far. Fails with `TimeoutError` after `shutdown_timeout`."""

        def flushed() -> Completable:
            self._leave_parents_rows()
            with self._lock:
                if self._settled == self._accepted:
                    return Completable.complete()
                self._flushes.append((self._accepted, done := Future[None]()))
            self._wake()
            return self._within_limit(done)

        return Completable.defer(flushed)

    def close(self) -> Completable:
        """Drain for `shutdown_timeout` at most, and count what is left as lost. With `keeps_all` that is an error."""

        def drained() -> Completable:
            self._leave_parents_rows()
            self._closing = True
            self._wake()
            written = self._within_limit(self._finished).do_on_terminate(self._give_up)
            return written if self._keeps_all else written.on_error_complete()

        return Completable.defer(drained)

    # The writer. It pulls, so a slow sink leaves the rows in the queue, where they are bounded.

    async def _work(self) -> None:
        try:
            await Completable.from_async(self._write_all).amb(_when_done(self._given_up))
            await Completable.defer(self._release)
        except Exception as error:
            logger.warning("[%s] The sink failed to close: %r", self._name, masked(error, 500))
        finally:
            self._finished.set_result(None)

    async def _write_all(self) -> None:
        options = self._options
        while not self._closing or self._rows:
            await self._until_it_has(1)
            with suppress(TimeoutError):
                async with asyncio.timeout(options.batch_flush_interval):
                    await self._until_it_has(min(options.batch_size, options.queue_max_size))
            with self._lock:
                count = min(len(self._rows), max(options.batch_size, CATCH_UP_ROWS))
                batch = [self._rows.popleft() for _ in range(count)]
            if batch:
                await self._deliver(batch)
                self._settle(count)

    async def _deliver(self, rows: list[Row]) -> None:
        retry = self._options.retry_config
        for delay in chain(delays_of(retry), repeat(retry.max_delay) if self._keeps_all else [None]):
            try:
                await Completable.defer(partial(self._write, list(rows)))
                return
            except Exception as error:
                if isinstance(error, PartialWriteError):
                    self._count("rejected", error.rejected, error)
                    rows = error.unwritten
                if not rows or self._given_up.done():
                    return
                if delay is None:
                    self._count("write_failed", len(rows), error)
                    return
                if self._keeps_all:
                    logger.warning(
                        "[%s] A write failed, and is tried again: %r", self._name, masked(error, 500)
                    )
            await Completable.timer(delay)

    # The queue.

    async def _until_it_has(self, count: int) -> None:
        with self._lock:
            if self._has(count):
                return
            self._waiting = (count, woken := Future[None]())
        await _when_done(woken)

    def _is_full(self) -> bool:
        return self._accepted - self._settled >= self._options.queue_max_size

    def _has(self, count: int) -> bool:
        return self._closing or len(self._rows) >= (1 if self._flushes else count)

    def _wake(self) -> None:
        with self._lock:
            start, self._started = not self._started, True
            waiting = self._waiting if self._waiting and self._has(self._waiting[0]) else None
            if waiting:
                self._waiting = None
        if start:
            Context().run(self._start)  # Not with the clock and variables of the run that came first.
        elif waiting:
            waiting[1].set_result(None)

    def _settle(self, count: int) -> None:
        with self._lock:
            self._settled = min(self._settled + count, self._accepted)
            reached = [done for goal, done in self._flushes if goal <= self._settled]
            self._flushes = [(goal, done) for goal, done in self._flushes if goal > self._settled]
        for done in reached:
            done.set_result(None)

    def _count(self, reason: str, count: int, error: Exception | None = None) -> None:
        if not count:
            return
        with self._lock:
            before = self._dropped[reason]
            total = self._dropped[reason] = before + count
        if len(str(total)) > len(str(before)) or not before:  # The first loss, then 10, 100 and so on.
            cause = f" {masked(error, 500)!r}" if error else ""
            logger.warning("[%s] Rows lost so far: %d (%s).%s", self._name, total, reason, cause)

    # Its life.

    def _start(self) -> None:
        if self._options.scheduler:
            Completable.from_async(self._work).subscribe(scheduler=self._options.scheduler)
            return
        # A child of `multiprocessing` leaves without running `atexit` functions, but it does run these.
        from multiprocessing.util import Finalize

        finalizer = Finalize(None, self._close_at_exit, exitpriority=0)
        atexit.register(finalizer)  # It runs once, and only in the process that made it.
        self._given_up.add_done_callback(lambda _: finalizer.cancel())
        self._given_up.add_done_callback(lambda _: atexit.unregister(finalizer))
        # A daemon with its own loop: a sink that hangs holds up neither the runs nor the process's exit.
        threading.Thread(target=lambda: asyncio.run(self._work()), name=self._name, daemon=True).start()

    def _close_at_exit(self) -> None:
        """Not `close`, which waits on a new thread: Python starts none as it exits."""
        self._closing = True
        self._wake()
        wait([self._finished], self._options.shutdown_timeout)
        self._give_up()

    def _within_limit(self, done: Future[None]) -> Completable:
        limit = self._options.shutdown_timeout
        too_slow = TimeoutError(
            f"{self._name!r} did not write its rows within {limit:g} s (shutdown_timeout)."
        )
        if self._options.scheduler:
            return _when_done(done).timeout(limit, Completable.error(too_slow))

        def wait_for_thread() -> None:
            if wait([done], limit).not_done:
                raise too_slow

        # A real wait, since the caller's clock may be virtual while the writer's is not.
        return Completable.from_blocking(wait_for_thread)

    def _give_up(self) -> None:
        with self._lock:
            if self._given_up.done():
                return
            left = self._accepted - self._settled
            self._rows.clear()
            self._given_up.set_result(None)
        self._count("shutdown_timeout", left)
        self._settle(left)

    def _leave_parents_rows(self) -> None:
        """A forked child has a copy of the queue, which its parent will write, and no writer."""
        if self._pid != os.getpid():
            self._reset()


_when_done = Completable.from_completion_stage  # Unlike `from_future`, a disposal does not cancel the future.
