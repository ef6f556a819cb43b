"""The way from a tool that is still running to the caller."""

import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import copy_context

from rxadk.data import Event
from rxadk.rx import Completable, Flowable
from rxadk.rx.internal import Signal, running_loop, stepping

MAX_WAITING = 100_000
_PICK_UP_SECONDS = 1.0


class ProgressChannel:
    """Carries the partial events of one response's tool calls. Any thread may send, and the agent reads."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Event, Signal]] = deque()
        self._changed = threading.Condition()
        self._arrival = Signal()
        self._is_closed = False
        self._reader_thread: int | None = None  # None while there is no reader that a sender could wait for.
        self._is_delivering = False

    def send(self, event: Event) -> Completable:
        """Queue `event`. A thread that can afford to waits until it is delivered; others may await that."""
        delivered = Signal()
        with self._changed:
            if self._is_closed:
                return Completable.complete()
            if len(self._waiting) >= MAX_WAITING:
                raise RuntimeError(
                    f"{MAX_WAITING:,} progress reports are waiting for the caller. Report less often, or write "
                    "`await tool_context.report_progress(value)` in an async tool to go at the caller's pace."
                )
            self._waiting.append((event, delivered))
            arrival = self._arrival
        arrival.set()
        if running_loop() is None and stepping() is None:
            self._block_until(delivered)
        return Completable(lambda: _wait_for(delivered))

    def _block_until(self, delivered: Signal) -> None:
        with self._changed:
            while not delivered.is_set and self._reader_thread not in (None, threading.get_ident()):
                if not self._changed.wait(_PICK_UP_SECONDS) and not self._is_delivering:
                    # The reader is idle and yet does not come, so the tool holds its thread and may be
                    # joining this one. No one blocks until the reader is back.
                    self._reader_thread = None

    def during(self, work: Callable[[], Awaitable[object]]) -> Flowable[Event]:
        """Do `work` beside the reader, and give each event as it is sent. Subscribe once."""
        return Flowable(lambda: self._during(work))

    async def _during(self, work: Callable[[], Awaitable[object]]) -> AsyncGenerator[Event, None]:
        failure: Exception | None = None
        variables = copy_context()

        async def work_then_close() -> None:
            nonlocal failure, variables
            try:
                await work()
            except Exception as error:  # Held back, so that it does not overtake what was sent before it.
                failure = error
            variables = copy_context()
            self._close()

        deliveries = Flowable(self._deliveries).do_finally(self._release_threads)
        try:
            async with deliveries.merge_with(Completable(work_then_close)).open() as events:
                async for event in events:
                    yield event
        finally:  # Only now, or work that awaits a delivery would take one more step before its disposal.
            while self._waiting:
                self._waiting.popleft()[1].set()
        for variable, value in variables.items():  # As if the work had run here.
            variable.set(value)
        if failure is not None:
            raise failure

    async def _deliveries(self) -> AsyncGenerator[Event, None]:
        while True:
            with self._changed:
                self._reader_thread, self._arrival = threading.get_ident(), Signal()
                self._is_delivering = bool(self._waiting)
                if self._is_closed and not self._waiting:
                    return
            if not self._is_delivering:
                await self._arrival
                continue
            event, delivered = self._waiting[0]
            yield event
            self._waiting.popleft()
            delivered.set()
            with self._changed:
                self._changed.notify_all()

    def _close(self) -> None:
        """The calls are over. What a thread that they left behind sends from now on is dropped."""
        with self._changed:
            self._is_closed, arrival = True, self._arrival
        arrival.set()

    def _release_threads(self) -> None:
        with self._changed:
            self._is_closed, self._reader_thread = True, None
            self._changed.notify_all()


async def _wait_for(delivered: Signal) -> None:
    await delivered
