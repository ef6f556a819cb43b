"""An asyncio loop whose clock and queue are an RxPY virtual-time scheduler's."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from reactivex.abc import DisposableBase
from reactivex.scheduler import VirtualTimeScheduler

from rxadk.rx._engine.loops import running_loop

_NEVER = 1e11  # Seconds. RxPY keeps time as a datetime, which ends soon after this.


class VirtualLoop(asyncio.BaseEventLoop):
    """Runs only while its scheduler advances, so `asyncio.sleep` and Rx timers share one clock."""

    def __init__(self, scheduler: VirtualTimeScheduler) -> None:
        super().__init__()
        # Kept on the scheduler: the loop refers back to it, so a weak-keyed table would never let go.
        vars(scheduler)["_rxadk_loop"] = self
        self._scheduler = scheduler
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, DisposableBase] = {}  # By the id of the handle, whose == looks at its fields.
        self._drain_coming = False

    @staticmethod
    def of(scheduler: VirtualTimeScheduler) -> "VirtualLoop":
        """The loop that was made for `scheduler`, or a new one."""
        return vars(scheduler).get("_rxadk_loop") or VirtualLoop(scheduler)

    def time(self) -> float:
        return self._scheduler.to_seconds(self._scheduler.now)

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> Any:
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        self._drain_soon()
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire(*_: object) -> None:
            del self._timers[id(handle)]
            self._ready.append(handle)
            self._drain()

        if when < _NEVER:
            self._timers[id(handle)] = self._scheduler.schedule_absolute(float(max(when, self.time())), fire)
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.pop(id(handle), None):
            timer.dispose()

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        """Run inline: a thread would race the virtual clock."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _next_ready(self) -> asyncio.Handle:
        """First come, first served, as in asyncio. The search for races overrides this."""
        return self._ready.popleft()

    def _drain_soon(self) -> None:
        # One scheduler item serves a whole batch: RxPY moves its clock after 100 items in one instant.
        if not self._drain_coming:
            self._drain_coming = True
            self._scheduler.schedule(self._drain)

    def _drain(self, *_: object) -> None:
        self._drain_coming = True
        try:
            with self._as_running_loop():
                while self._ready:
                    handle = self._next_ready()
                    if not handle.cancelled():
                        handle._run()
        finally:
            self._drain_coming = False

    @contextmanager
    def _as_running_loop(self) -> Iterator[None]:
        # An async test advances the scheduler from inside a task of a real loop, which must step aside.
        outer_loop, outer_hooks = running_loop(), sys.get_asyncgen_hooks()
        outer_task = outer_loop and asyncio.current_task()
        if outer_loop and outer_task:
            asyncio._leave_task(outer_loop, outer_task)
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(firstiter=None, finalizer=self._close_abandoned)
        try:
            yield
        finally:
            sys.set_asyncgen_hooks(*outer_hooks)
            asyncio._set_running_loop(outer_loop)
            if outer_loop and outer_task:
                asyncio._enter_task(outer_loop, outer_task)

    def _close_abandoned(self, generator: AsyncGenerator[Any, Any]) -> None:
        self.call_soon(lambda: self.create_task(generator.aclose()))

    def __del__(self) -> None:
        """There is no selector to close, so skip the base class's warning."""
