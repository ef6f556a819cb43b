"""The tasks and timers that a plugin starts, each with the line that started it."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar, copy_context
from types import FrameType
from typing import Any, NamedTuple

from reactivex.abc import DisposableBase, ScheduledAction

from rxadk.testing._check_plugin.plugin_code import Line, PluginCode, stack
from rxadk.testing.harness import current_run

ALARM, THREAD = "threading.Timer", "thread"


class Origin(NamedTuple):
    """What was started, and where. Whatever that goes on to start has the same origin."""

    kind: str
    line: Line


class Worker(NamedTuple):
    """What goes on one step at a time: a run, one of its parallel agents or tool calls, or a task."""

    run: str
    batch: int = 0  # Runs that were started together have the same.
    branch: str = ""
    call: str = ""

    def is_beside(self, other: "Worker") -> bool:
        """Whether the two may overlap. A run and its own calls do not."""
        are_nested = self.branch.startswith(other.branch) or other.branch.startswith(self.branch)
        are_two_calls = bool(self.call and other.call) and self.call != other.call
        return self.run != other.run or not are_nested or are_two_calls


class HookCall(NamedTuple):
    worker: Worker
    number: int = 0
    wraps: bool = False


current_call: ContextVar[HookCall] = ContextVar("rxadk_check_call", default=HookCall(Worker("")))  # noqa: B039
_origin: ContextVar[Origin | None] = ContextVar("rxadk_check_origin", default=None)


class Background:
    """Keeps each task and timer until it has ended."""

    def __init__(self, code: PluginCode) -> None:
        self._code = code
        self.is_in_use = False
        self._tasks: dict[asyncio.Task[Any], tuple[Origin, str]] = {}
        self._timers: dict[object, tuple[Origin, str, Any]] = {}
        self._threads: list[tuple[Origin, str, threading.Thread, float]] = []  # With when a timer is due.
        self._cancelled: set[Origin] = set()
        self.threads: dict[threading.Thread, Line] = {}  # Also those that it starts outside any run.

    def pending(self, *, dying: bool = False) -> dict[Origin, set[str]]:
        """By origin, the runs that started it. A task that has been told to stop counts only with `dying`."""
        found: dict[Origin, set[str]] = {}
        for task, (origin, run) in self._tasks.items():
            if not task.done() and (dying or not task.cancelling()):
                found.setdefault(origin, set()).add(run)
        for origin, run, timer in self._timers.values():
            if not timer.is_disposed:
                found.setdefault(origin, set()).add(run)
        for origin, run, thread, _ in self._threads:
            if _is_going(thread):
                found.setdefault(origin, set()).add(run)
        return found

    def cancelled(self) -> set[Origin]:
        """The origins of what was stopped before its end."""
        timers = {origin for origin, _, timer in self._timers.values() if timer.is_disposed}
        now = time.monotonic()
        alarms = {origin for origin, _, thread, due in self._threads if now < due and not _is_going(thread)}
        return self._cancelled | timers | alarms

    def cancel(self, origin: Origin) -> None:
        for task, (its, _) in self._tasks.items():
            if its == origin:
                task.cancel()

    def clear(self) -> None:
        self._tasks, self._timers, self._threads, self._cancelled = {}, {}, [], set()
        self.threads = {}

    def add_thread(self, thread: threading.Thread) -> None:
        """Only one that the plugin starts itself, since a pool keeps its own."""
        frame = next(filter(self._code.runs_in, stack()), None)
        if frame is None or next(_called_by(frame)) != "start":
            return
        if not isinstance(thread, threading.Timer):
            self.threads[thread] = Line.of(frame)
        if run := current_run.get():
            self.is_in_use = True
            kind = ALARM if isinstance(thread, threading.Timer) else THREAD
            due = time.monotonic() + getattr(thread, "interval", 0)
            self._threads.append((Origin(kind, Line.of(frame)), run, thread, due))

    def add_task(
        self, create: Callable[[Context | None], asyncio.Task[Any]], context: Context | None
    ) -> asyncio.Task[Any]:
        if (run := current_run.get()) is None or (frame := self._caller()) is None:
            return create(context)
        origin = Origin("task", Line.of(frame))
        context = copy_context() if context is None else context.copy()
        context.run(_origin.set, origin)
        task = create(context)
        if next(_called_by(frame)) in ("create_task", "ensure_future"):  # Not the tasks inside `wait_for`.
            context.run(current_call.set, HookCall(Worker(f"task {id(task)}")))
        self._tasks[task] = (origin, run)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        if (entry := self._tasks.pop(task, None)) and task.cancelling():
            self._cancelled.add(entry[0])

    def add_timer(
        self, schedule: Callable[[ScheduledAction[Any]], DisposableBase], action: ScheduledAction[Any]
    ) -> DisposableBase:
        origin, run = _origin.get(), current_run.get()
        if run is not None and not (origin and origin.kind == "task") and (frame := self._caller()):
            _origin.set(origin := Origin("timer", Line.of(frame)))

        def fire(scheduler: Any, state: Any) -> Any:
            self._timers.pop(fire, None)
            token = _origin.set(origin)
            try:
                return action(scheduler, state)
            finally:
                _origin.reset(token)

        timer = schedule(fire)
        if run is not None and origin and origin.kind == "timer":
            self._timers[fire] = (origin, run, timer)
        return timer

    def _caller(self) -> FrameType | None:
        """The innermost frame of the plugin's on the stack."""
        frame = next(filter(self._code.runs_in, stack()), None)
        self.is_in_use |= frame is not None
        return frame


def _is_going(thread: threading.Thread) -> bool:
    return not thread.finished.is_set() if isinstance(thread, threading.Timer) else thread.is_alive()


def _called_by(caller: FrameType) -> Iterator[str]:
    return (frame.f_code.co_name for frame in stack() if frame.f_back is caller)
