"""A subscription: one fiber that reads a stream and calls its observer."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable
from typing import Any

from reactivex.abc import SchedulerBase
from reactivex.disposable import Disposable

from rxadk.rx._engine.children import cancelled_from_outside
from rxadk.rx._engine.demand import ALL, Counted, Demand
from rxadk.rx._engine.fiber import Fiber
from rxadk.rx._engine.loops import LOOP_THREAD
from rxadk.rx._engine.source import Source
from rxadk.rx._rxpy.scheduler import ExecutionScheduler, execution_under

_UNBOUNDED = 2**63 - 1  # What Reactive Streams' rule 3.17 counts as all.


class Delivery(Disposable):
    """Also the `Subscription` of a Reactive Streams subscriber, which gives `on_subscribe`."""

    def __init__(
        self,
        scheduler: SchedulerBase | None,
        on_next: Callable[[Any], object],
        on_error: Callable[[Exception], object],
        on_complete: Callable[[], object],
        on_subscribe: Callable[[Delivery], object] | None = None,
    ) -> None:
        self.fiber = Fiber(execution_under(scheduler))
        super().__init__(self.fiber.dispose)
        self._on_next, self._on_error, self._on_complete = on_next, on_error, on_complete
        self._on_subscribe = on_subscribe
        self._requested = None if on_subscribe is None else Counted(0)
        self._scheduler: Any = scheduler  # Used only with a bridge, when it is an `ExecutionScheduler`.
        self._bridge = scheduler.bridge if type(scheduler) is ExecutionScheduler else None
        self._bad_request: Exception | None = None

    def request(self, count: float) -> None:
        if self.fiber.disposed:
            return
        if isinstance(count, int | float) and count >= 1:
            if self._requested is not None:
                self._requested.add(math.inf if count >= _UNBOUNDED else int(count))
        else:  # The fiber reports it, so that it cannot overlap an item.
            self._bad_request = ValueError(
                f"request({count!r}) is a non-positive subscription request, which rule 3.9 of Reactive "
                "Streams forbids. Ask for at least 1 item, or for math.inf."
            )
            self.fiber.dispose()

    def cancel(self) -> None:
        self.dispose()

    def start(self, source: Source[Any]) -> Delivery:
        if not self.fiber.disposed:
            self.fiber.start(self._deliver(source))
        return self

    async def _deliver(self, source: Source[Any]) -> None:
        if self._bridge is not None:
            self._bridge.sources[self] = self.fiber
        try:
            await self._send_items(source)
        except asyncio.CancelledError:
            self._end(cancelled_from_outside())  # Unless we did it, the observer must not wait on.
        except SystemExit as exiting:
            if threading.current_thread().name == LOOP_THREAD:  # No one else would ever hear of it.
                self._end(RuntimeError(f"The work called sys.exit({exiting.code!r})."))
            raise
        except KeyboardInterrupt:
            if threading.current_thread() is not threading.main_thread():  # Passed on, as by observe_on.
                self._end(cancelled_from_outside())
            raise
        except Exception as error:
            self._end(error)
        else:
            self._end(None)
        finally:
            # Rule 3.13: whoever keeps the subscription must not keep the subscriber alive by it.
            del self._on_next, self._on_error, self._on_complete, self._on_subscribe
            if self._bridge is not None:
                del self._bridge.sources[self]
                self._bridge.notify()

    async def _send_items(self, source: Source[Any]) -> None:
        fiber, requested, bridge = self.fiber, self._requested, self._bridge
        demand: Demand = requested or ALL
        if is_held := bridge is not None and bridge.holds(source):
            demand = bridge or ALL
        elif bridge is not None:
            bridge.has_free_source = True
        if self._on_subscribe is not None:
            self._on_subscribe(self)
        if bridge is not None:
            await bridge.before_start()
        count = 0
        async with source._open(demand) as items:
            while not fiber.disposed and (item := await anext(items, self)) is not self:
                if requested is not None:
                    await requested
                    requested.add(-1)
                enqueued = bridge and self._scheduler.enqueued
                if not fiber.disposed:
                    self._on_next(item)
                if bridge is not None and self._scheduler.enqueued != enqueued and not fiber.disposed:
                    await self._scheduler.catch_up()  # Or an inner source would start after our last item.
                if bridge is not None and not fiber.disposed:
                    await bridge.after_item(self, is_held, count := count + 1)
            if fiber.disposed:
                fiber.cancel_pending = False  # Leaving the block is the cancellation.

    def _end(self, error: Exception | None) -> None:
        was_disposed, self.is_disposed = self.is_disposed, True
        if self._bad_request is not None and not was_disposed:
            self._on_error(self._bad_request)
        elif not self.fiber.disposed:
            self._on_complete() if error is None else self._on_error(error)
