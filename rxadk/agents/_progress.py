"""The way from a tool that is still running to the caller."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Container

from rxadk.data import Event
from rxadk.rx import Completable
from rxadk.rx.internal import Fiber, Signal, current_actor, current_execution, running_loop, stepping

Work = Callable[[], Awaitable[object]]

MAX_WAITING = 100_000
_PICK_UP_SECONDS = 1.0


class ProgressChannel:
    """Carries the partial events of one response's tool calls. Any thread may send, and the agent reads."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Event | None, Signal]] = deque()
        self._lock = threading.RLock()
        self._changed: threading.Condition | None = None  # Made when a thread first has to wait.
        self._ending: BaseException | None = None
        self._arrival = Signal()
        self.is_closed = False
        self._reader_thread: int | None = None  # None while there is no reader that a sender could wait for.
        self._is_delivering = False

    def send(self, event: Event) -> Completable:
        """Queue `event`. A thread that can afford to waits until it is delivered; others may await that."""
        delivered = Signal()
        with self._lock:
            if self.is_closed:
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
        with self._lock:
            self._changed = self._changed or threading.Condition(self._lock)
            while not delivered.is_set and self._reader_thread not in (None, threading.get_ident()):
                if not self._changed.wait(_PICK_UP_SECONDS) and not self._is_delivering:
                    # The reader is idle and yet does not come, so the tool holds its thread and may be
                    # joining this one. No one blocks until the reader is back.
                    self._reader_thread = None

    async def delivered(self) -> None:
        """Until the caller has all that was sent so far."""
        with self._lock:
            if self.is_closed or not self._waiting:
                return
            self._waiting.append((None, delivered := Signal()))
            arrival = self._arrival
        arrival.set()
        await delivered

    async def during(
        self, work: Work, before_cancelling: Work, needs_thread: bool
    ) -> AsyncGenerator[Event, None]:
        """Do `work` beside the reader, and give each event as it is sent.

        With `needs_thread`, blocking calls leave the reader's thread even where there is no event loop.
        """
        execution, actor, finished = current_execution(), current_actor(), Signal()
        if needs_thread:
            execution = execution._replace(shares_thread=True)
        fiber = Fiber(execution, parent=actor if isinstance(actor, Fiber) else None)
        self._reader_thread = threading.get_ident()
        try:
            fiber.start(self._work_then_close(work, finished))
            if fiber.is_task and not (self._waiting or stepping()):
                # Work that never waits ends meanwhile, which saves a turn of the loop.
                await asyncio.sleep(0)
            while (sent := self._next()) is not None:
                if isinstance(sent, Signal):
                    await sent
                    continue
                if sent[0] is not None:
                    yield sent[0]
                self._take(sent[1])
        except KeyboardInterrupt:
            fiber.dispose()
            raise
        except BaseException:
            self._release_threads()
            if not (fiber.is_collected or fiber.was_interrupted):
                try:
                    await before_cancelling()
                finally:
                    fiber.dispose()
                    await finished
            raise
        finally:
            self._release_threads()
            # Only now, or work that awaits one would take a step more before its disposal.
            while self._waiting:
                self._waiting.popleft()[1].set()
        for variable, value in execution.context.items():  # As if the work had run here.
            variable.set(value)
        if self._ending is not None:
            raise self._ending

    async def _work_then_close(self, work: Work, finished: Signal) -> None:
        try:
            await work()
        except GeneratorExit:
            raise
        except asyncio.CancelledError as cancellation:
            self._ending = RuntimeError("A tool call was cancelled from outside its run.")
            self._ending.__cause__ = cancellation
        except BaseException as ending:  # Held back, so that it does not overtake what was sent before it.
            self._ending = ending
        self._close()
        finished.set()

    def _next(self) -> tuple[Event | None, Signal] | Signal | None:
        """What was sent first, or else what to wait for, or None once the work is over."""
        with self._lock:
            self._reader_thread = threading.get_ident()
            self._is_delivering = bool(self._waiting)
            if self._waiting:
                return self._waiting[0]
            self._arrival = Signal()
            return None if self.is_closed else self._arrival

    def _take(self, delivered: Signal) -> None:
        self._waiting.popleft()
        delivered.set()
        with self._lock:
            if self._changed is not None:
                self._changed.notify_all()

    def _close(self) -> None:
        """The calls are over. What a thread that they left behind sends from now on is dropped."""
        with self._lock:
            self.is_closed, arrival = True, self._arrival
        arrival.set()

    def drop_reports_of(self, call_ids: Container[str | None]) -> None:
        """For calls that a cancellation waits for, which must not wait for its reader in turn."""
        for event, delivered in list(self._waiting):
            if event and event.progress and event.progress.function_call_id in call_ids:
                delivered.set(inline=False)

    def _release_threads(self) -> None:
        with self._lock:
            self.is_closed, self._reader_thread = True, None
            if self._changed is not None:
                self._changed.notify_all()


async def _wait_for(delivered: Signal) -> None:
    await delivered
