"""The engine: every subscription is one coroutine, which a `Fiber` runs.

Operators are written as coroutines and async generators, which gives demand, cleanup and constant
stack for free. A fiber steps its coroutine on the subscriber's thread, with no event loop, so
synchronous chains finish before `subscribe` returns. Only when the coroutine reaches asyncio code
does the fiber hand it to a task. `await` and `async for` need no fiber: the caller's task is one.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, ContextVar, copy_context
from functools import partial
from types import coroutine
from typing import Any, NamedTuple

from reactivex.abc import SchedulerBase

from rxadk.rx._engine.forks import fork_safe_lock
from rxadk.rx._engine.loops import call_on, library_loop, running_loop, workers

subscription_scheduler: ContextVar[SchedulerBase | None] = ContextVar("rxadk_scheduler", default=None)

_lock = fork_safe_lock()
_tasks: dict[asyncio.Task[Any] | None, Fiber] = {}  # Also keeps them alive: a loop holds tasks only weakly.


class ExecutionContext(NamedTuple):
    """Where a fiber runs: its context variables, its loop and its thread."""

    context: Context
    loop: asyncio.AbstractEventLoop | None
    post: Callable[[Callable[[], None]], None] | None = None  # Reaches a caller that blocks on the result.
    blocks_loop: bool = False  # That caller holds up the loop or virtual clock that the fiber would need.
    shares_thread: bool = False  # A timer or a sibling must be able to go on while this fiber blocks.
    caller: Any = None  # The fiber, task or thread that waits for it, unless it is a top-level one.


class _Local(threading.local):
    fiber: Fiber | None = None


_local = _Local()
_NO_STEPS: deque[Callable[[], None]] = deque()


def stepping() -> Fiber | None:
    """The fiber that is running this code, or None in an asyncio task."""
    fiber = _local.fiber
    # The loop differs when code under the fiber has called asyncio.run().
    return fiber if fiber is not None and fiber.host is running_loop() else None


def current_execution(*, shares_thread: bool = False) -> ExecutionContext:
    """Where a child of the running code runs."""
    if fiber := stepping():
        _, loop, post, blocks_loop, is_shared, _ = fiber.execution
        return ExecutionContext(copy_context(), loop, post, blocks_loop, shares_thread or is_shared, fiber)
    loop = running_loop()
    task: Any = loop and asyncio.current_task(loop)
    return ExecutionContext(copy_context(), loop, None, False, shares_thread, _tasks.get(task, task))


def current() -> Fiber | None:
    """The fiber that this code belongs to, whether it is stepping or has become a task."""
    return stepping() or (_tasks.get(asyncio.current_task()) if _tasks and running_loop() else None)


def checkpoint() -> None:
    """Let a disposal stop a loop that never waits."""
    if (fiber := stepping()) and fiber.cancel_pending:
        fiber.cancel_pending = False
        raise asyncio.CancelledError


def stop_if_disposed() -> None:
    """Before a side effect: honour a disposal, also one that another thread has only just asked for."""
    if (fiber := current()) and fiber.is_cancelling():
        fiber.cancel_pending = False
        raise asyncio.CancelledError


def unless_stray(cancellation: asyncio.CancelledError) -> BaseException:
    """What to raise for a cancellation out of a user's code: an ordinary error, if nobody asked for it."""
    fiber = current()
    while fiber is not None:
        if fiber.disposed:
            return cancellation
        fiber = fiber.parent
    task = asyncio.current_task() if running_loop() and not stepping() else None
    if task is not None and task.cancelling():
        return cancellation
    error = RuntimeError(
        "The code raised CancelledError although nobody cancelled it: a task or future that it waited for "
        "was cancelled from outside. If callers share that task, await asyncio.shield(task)."
    )
    error.__cause__ = cancellation
    return error


async def take_turns(steps: int) -> None:
    """In a loop that may never wait: stop if disposed, and now and then let the event loop do other work."""
    checkpoint()
    if steps % 64 == 63 and not stepping():
        await asyncio.sleep(0)


def would_deadlock() -> RuntimeError:
    return RuntimeError(
        "This blocking call would deadlock: its result needs the event loop (or virtual clock) that the "
        "call is blocking. Write `await source` or `async for ... in source` in an `async def`; "
        "in a hook, return the Maybe and chain the rest with .flat_map(...)."
    )


@coroutine
def enter_loop() -> Generator[None, None, None]:
    """Continue in an asyncio task."""
    if fiber := stepping():
        if fiber.execution.blocks_loop:
            raise would_deadlock()
        yield


async def enter_own_loop() -> None:
    """Before a wait that ends on the subscriber's loop: as a task, the fiber is cancelled if that loop ends."""
    fiber = stepping()
    if fiber and fiber.execution.post is None and fiber.execution.loop and fiber.execution.loop.is_running():
        await enter_loop()


class Signal:
    """Set once, from any thread; awaited once, by a fiber or a task."""

    __slots__ = ("is_set", "wake")

    def __init__(self) -> None:
        self.is_set = False
        self.wake: Callable[[bool], None] | None = None

    def set(self, *, inline: bool = True) -> None:
        """With `inline`, a waiting fiber may run before this returns, as an Rx observer would."""
        with _lock:
            self.is_set = True
            wake, self.wake = self.wake, None
        if wake is not None:
            wake(inline)

    def __await__(self) -> Generator[Any, None, None]:
        if self.is_set:
            return
        if stepping():
            yield self
            return
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        with _lock:
            if self.is_set:
                return
            self.wake = lambda _: call_on(loop, lambda: None if future.done() else future.set_result(None))
        yield from future


class Handoff(Signal):
    """Awaited by a stepping fiber: it stops, and `resume_with` is given the step that takes it on."""

    __slots__ = ("resume_with",)

    def __init__(self, resume_with: Callable[[Callable[[], None]], object]) -> None:
        super().__init__()
        self.resume_with = resume_with


class Fiber:
    """Runs one coroutine, which reports its own result. It is also that work's disposable."""

    __slots__ = (
        "__weakref__",
        "_coroutine",
        "_has_own_stack",
        "_parked_on",
        "_postponed",
        "_self",
        "_task",
        "cancel_pending",
        "disposed",
        "execution",
        "family",
        "host",
        "parent",
        "was_interrupted",
    )

    def __init__(
        self, execution: ExecutionContext, parent: Fiber | None = None, *, has_own_stack: bool = False
    ) -> None:
        self.execution = execution
        self.parent = parent
        self.disposed = False
        self.cancel_pending = False
        self.was_interrupted = False  # Ctrl-C cut a wake-up short, so it may never take another step.
        self.host: asyncio.AbstractEventLoop | None = None
        self._self = weakref.ref(self)
        # The fibers of one subscription. Only they wait for each other's stack, so `subscribe` stays synchronous.
        self.family: object = execution.caller.family if type(execution.caller) is Fiber else self._self
        self._has_own_stack = has_own_stack
        # For the family's lowest step on this stack to take.
        self._postponed: deque[Callable[[], None]] = _NO_STEPS
        self._parked_on: Signal | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def blocks_loop(self) -> bool:
        """Whether a blocking caller holds up the loop or virtual clock that this fiber would need."""
        return self.execution.blocks_loop

    @property
    def is_task(self) -> bool:
        return self._task is not None

    @property
    def is_collected(self) -> bool:
        """Whether the garbage collector has taken it, as it does when nothing is left that could wake it.

        Its generators are then closed in any order, which is no disposal and must have no effects.
        """
        return self._self() is None

    def start(self, work: Coroutine[Any, Any, None]) -> Fiber:
        self._coroutine = work
        self._take(self._first_step)
        return self

    def _first_step(self) -> None:
        self._run(self._advance(self._coroutine.send, None))

    def _take(self, step: Callable[[], None]) -> None:
        """Run `step` now, or where the stack is deep, as soon as the family's steps under it have stopped."""
        outer = stepping()
        if self._has_own_stack or (outer is not None and outer._has_own_stack):
            step = partial(self._take_on_short_stack, step)
        if outer is not None and outer.family is self.family and (self._has_own_stack or _is_stack_deep()):
            outer._postponed.append(step)
        else:
            step()

    def _take_on_short_stack(self, step: Callable[[], None]) -> None:
        if _is_stack_deep():  # Other subscriptions are under this one, and they cannot be made to stop.
            self._send(step)
        else:
            step()

    def _send(self, step: Callable[[], None]) -> None:
        """Have `step` run by this fiber's thread or loop, or else by a worker."""
        loop = self.execution.loop
        if self.execution.post is not None:
            self.execution.post(step)
        elif loop is not None and not loop.is_closed():
            loop.call_soon_threadsafe(step)
        else:
            workers().submit(step)

    def dispose(self) -> None:
        with _lock:
            if self.disposed:
                return
            self.disposed = True
            task, parked_on = self._task, self._parked_on
            self.cancel_pending = task is None or not task.done()
        if task is None:
            if parked_on is not None:
                self._wake(parked_on, True)
        elif (loop := running_loop()) and asyncio.current_task() is task:
            loop.call_soon(self._cancel_task)  # Left pending, for stop_if_disposed to see.
        else:
            call_on(task.get_loop(), self._cancel_task)

    def is_cancelling(self) -> bool:
        """Whether it, or a fiber that it works for, has a cancellation on its way."""
        fiber: Fiber | None = self
        while fiber is not None and not fiber.cancel_pending:
            fiber = fiber.parent
        return fiber is not None

    def _cancel_task(self) -> None:
        with _lock:
            task, pending, self.cancel_pending = self._task, self.cancel_pending, False
        if task is not None and pending:
            task.cancel()

    def _advance(self, resume: Callable[[Any], Signal | None], argument: object) -> Signal | None:
        """Run to the next wait, and return the signal to wait for; None once a task has it or it is over."""
        outer, _local.fiber, self.host = _local.fiber, self, running_loop()
        is_lowest = outer is None or outer.family is not self.family or outer.host is not self.host
        self._postponed = deque() if outer is None or is_lowest else outer._postponed
        try:
            try:
                signal = self.execution.context.run(resume, argument)
            finally:
                if self._postponed and is_lowest:
                    _take_all(self._postponed)
        except (StopIteration, asyncio.CancelledError):
            return None
        finally:
            _local.fiber = outer
        if signal is None:
            loop = self.execution.loop or library_loop()
            call_on(loop, partial(self._become_task, loop))
        return signal

    def _resume(self) -> Signal | None:
        if self.cancel_pending:
            self.cancel_pending = False
            return self._advance(self._coroutine.throw, asyncio.CancelledError())
        return self._advance(self._coroutine.send, None)

    def _run(self, signal: Signal | None) -> None:
        while signal is not None:
            if type(signal) is Handoff:
                signal.resume_with(self._step)
                return
            with _lock:
                if not (signal.is_set or self.cancel_pending):
                    self._parked_on, signal.wake = signal, partial(self._wake, signal)
                    return
            signal = self._resume()

    def _step(self) -> None:
        self._run(self._resume())

    def _wake(self, signal: Signal, inline: bool) -> None:
        try:
            with _lock:
                if self._parked_on is not signal or self.is_collected:
                    return
                self._parked_on = signal.wake = None
            if inline and self.execution.post is None and _may_step_here(self.execution.loop):
                self._take(self._step)
            else:
                self._send(self._step)
        except KeyboardInterrupt:
            self.was_interrupted = True
            raise

    def _become_task(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not loop.create_task: an eager task factory would start it inside the fiber that is stepping.
        task = asyncio.Task(self._coroutine, loop=loop, context=self.execution.context)
        _tasks[task] = self
        task.add_done_callback(_tasks.pop)
        with _lock:
            self._task = task
        self._cancel_task()


def _take_all(steps: deque[Callable[[], None]]) -> None:
    try:
        while steps:
            steps.popleft()()
    finally:
        if steps:  # One raised, and fibers wait for the others.
            _take_all(steps)


def _is_stack_deep() -> bool:
    try:
        sys._getframe(sys.getrecursionlimit() // 3)
    except ValueError:
        return False
    return True


def _may_step_here(loop: asyncio.AbstractEventLoop | None) -> bool:
    # A loop that is not running (a virtual one never is) has no thread to move to.
    return loop is None or running_loop() is loop or not loop.is_running()
