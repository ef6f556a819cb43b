"""`Emitter`: what the function given to `create` sends its signals to."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable
from contextvars import copy_context
from typing import Any, Generic, Self

from reactivex.abc import DisposableBase
from reactivex.disposable import Disposable, SerialDisposable

from rxadk.rx._engine.demand import Demand
from rxadk.rx._engine.fiber import Handoff, stepping
from rxadk.rx._engine.type_vars import T
from rxadk.rx._rxpy.backlog import Backlog, Overflow


class Emitter(Generic[T]):
    """Turns callbacks into a stream. Any thread may call it, and calls after the end are ignored."""

    def __init__(self, backlog: _Emissions) -> None:
        """Internal: `create` hands one to its function."""
        self._backlog = backlog
        self._resource = backlog.upstream.disposable = SerialDisposable()

    @property
    def is_cancelled(self) -> bool:
        """Whether the stream has ended or been disposed, so that there is no one to send to."""
        return self._backlog.has_ended

    is_disposed = is_cancelled

    def on_next(self, item: T) -> None:
        """Send an item. If the reader has not asked for one, the stream's backpressure strategy applies."""
        self._backlog.on_next(item)
        self._backlog.let_reader_run()

    def on_success(self, value: T) -> None:
        """Send the value of a `Maybe` or `Single`, which ends it."""
        self._backlog.on_next(value)
        self.on_complete()

    def on_complete(self) -> None:
        """End the stream, after the items already sent."""
        self._backlog.on_completed()
        self._backlog.let_reader_run()

    def on_error(self, error: Exception) -> None:
        """Fail the stream, after the items already sent."""
        self._backlog.on_error(error)
        self._backlog.let_reader_run()

    def try_on_error(self, error: Exception) -> bool:
        """Like `on_error`, and tell whether anyone was left to hear it."""
        is_heard = not self.is_cancelled
        self.on_error(error)
        return is_heard

    def set_cancellable(self, action: Callable[[], object]) -> None:
        """Call `action` once, when the reader has seen the end or has left. An earlier action is called now."""
        self.set_disposable(Disposable(action))  # type: ignore[arg-type]

    def set_disposable(self, disposable: DisposableBase) -> None:
        """Like `set_cancellable`, for a disposable."""
        self._resource.disposable = disposable

    on_subscribe = set_disposable  # So that `lift` can use it as an observer.

    def serialize(self) -> Self:
        """This emitter, which is safe to call from several threads as it is."""
        return self


class _Emissions(Backlog):
    """While the function runs, it steps the reader itself, so that `take` can stop an endless loop."""

    def __init__(self, overflow: Overflow) -> None:
        super().__init__(overflow)
        self._caller: int | None = None  # The thread that is inside the function.
        self._step: Callable[[], None] | None = None

    async def start(self, function: Callable[[Emitter[Any]], object]) -> None:
        emitter, context = Emitter[Any](self), copy_context()

        def emit() -> None:
            try:
                function(emitter)
            except Exception as error:
                emitter.on_error(error)

        def emit_and_step(step: Callable[[], None]) -> None:
            self._caller, self._step = threading.get_ident(), step
            context.run(emit)
            self._caller = None
            self._take_step()

        if stepping():
            await Handoff(emit_and_step)
        else:
            emit()

    def let_reader_run(self) -> None:
        if self._caller == threading.get_ident():
            self._take_step()

    def _take_step(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            step()

    async def wait(self) -> None:
        while not self.messages and self._caller == threading.get_ident() and stepping():
            await Handoff(lambda step: setattr(self, "_step", step))
        if not self.messages:
            await super().wait()


def created(
    function: Callable[[Emitter[T]], object], overflow: Overflow, demand: Demand
) -> AsyncGenerator[T, None]:
    return _Emissions(overflow).items(demand, function)
