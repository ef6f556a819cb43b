"""Handing a run's events to its reader, and going on without the reader when that waits for the same session."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import Context, copy_context
from typing import TYPE_CHECKING

from rxadk.data import Event
from rxadk.rx.internal import (
    BlockedThread,
    ExecutionContext,
    Fiber,
    Signal,
    current_actor,
    enter_loop,
    fork_safe_lock,
    host_of,
)
from rxadk.services._errors import SessionBusyError

if TYPE_CHECKING:
    from rxadk.services._holding.hold import Hold

MAX_AHEAD = 100_000  # Events, chunks included, that a run keeps for a reader who is waiting for its session.
# After a `break`, asyncio takes a few turns of the loop to close each generator on the way to the run.
_TURNS_TO_CLOSE = 50

Events = AsyncGenerator[Event, None]
# While an event is with the reader, this has one item. Whoever pops it, which is atomic, resumes the run.
Suspension = list[tuple[Events, Context]]

_starting = fork_safe_lock()


async def read_run(new_hold: Callable[[], Hold], run: Callable[[Hold], Events]) -> Events:
    """The events of `run`, which enters the hold that it is given."""
    hold = new_hold()
    events, ahead = run(hold), None
    try:
        async for event in events:
            if event.long_running_tool_ids:
                hold.is_paused = True
            hold.suspension = suspension = [(events, copy_context())]
            try:
                yield event
            finally:
                try:
                    suspension.pop()
                    hold.actor, hold.suspension = current_actor(), None
                except IndexError:
                    ahead = hold.ahead
            if ahead is not None:
                while (kept := await ahead.next_event()) is not None:
                    yield kept
                return
    finally:
        try:
            if ahead is not None:
                await ahead.close()
            elif events.ag_frame is not None and not events.ag_running:  # type: ignore[attr-defined]
                await events.aclose()
        finally:
            hold.abandon()  # In case Ctrl-C landed in the run's own clean-up.


def run_ahead(hold: Hold, suspension: Suspension, *, inline: bool) -> None:
    """Resume the run in place of its reader, unless the reader comes back first."""
    with _starting:
        if not (parts := suspension[:]) or (hold.ahead and hold.ahead.suspension is suspension):
            return
        [(events, context)], reader = parts, hold.actor
        if isinstance(reader, Fiber):
            execution, in_task = reader.execution._replace(context=context, caller=None), reader.is_task
        else:
            execution, in_task = ExecutionContext(context, reader and reader.get_loop()), True
        hold.ahead = ahead = RunAhead(hold, suspension, events, Fiber(execution))
    host, go = host_of(reader), Signal()
    if inline:
        go.set()
    ahead.fiber.start(ahead.run(go, in_task))
    if isinstance(host, BlockedThread):
        host.hand_over()
    go.set(inline=False)


class RunAhead:
    """Takes a run to its end, and keeps its events for the reader."""

    def __init__(self, hold: Hold, suspension: Suspension, events: Events, fiber: Fiber) -> None:
        self.suspension, self.fiber, self._hold, self._events = suspension, fiber, hold, events
        self._kept: deque[Event] = deque()
        self._error: BaseException | None = None
        self._news, self._ended = Signal(), Signal()

    async def run(self, go: Signal, in_task: bool) -> None:
        await go
        if in_task:
            await enter_loop()
            for _ in range(_TURNS_TO_CLOSE):
                await asyncio.sleep(0)
        try:
            self.suspension.pop()
        except IndexError:
            return
        try:
            self._hold.actor, self._hold.suspension = self.fiber, None
            await self._keep_all()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._error = error
        self._ended.set()
        self._news.set()

    async def _keep_all(self) -> None:
        async with aclosing(self._events):
            async for event in self._events:
                self._kept.append(event)
                if len(self._kept) > MAX_AHEAD:
                    raise SessionBusyError(
                        f"This run was cancelled {MAX_AHEAD:,} events ahead of its reader, which was waiting for "
                        f"another run on {self._hold.subject()}. Start that run after the loop."
                    )
                self._news.set()

    async def next_event(self) -> Event | None:
        while not (self._kept or self._ended.is_set):
            self._news = news = Signal()
            if not (self._kept or self._ended.is_set):
                await news
        if self._kept:
            return self._kept.popleft()
        if self._error is not None:
            raise self._error
        return None

    async def close(self) -> None:
        self.fiber.dispose()
        await self._ended
