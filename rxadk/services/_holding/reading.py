"""Handing a run's events to its reader, and going on without the reader when that waits for the same session."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import copy_context

from rxadk.data import Event
from rxadk.rx.internal import (
    BlockedThread,
    ExecutionContext,
    Fiber,
    Signal,
    current_actor,
    enter_loop,
    host_of,
    stepping,
)
from rxadk.services._errors import SessionBusyError, described
from rxadk.services._holding.hold import Hold

MAX_AHEAD = 100_000  # Events, chunks included, that a run keeps for a reader who is waiting for its session.
# After a `break`, asyncio takes a few turns of the loop to close each generator on the way to the run.
_TURNS_TO_CLOSE = 50

Events = AsyncGenerator[Event, None]


async def read_run(new_hold: Callable[[], Hold], run: Callable[[Hold], Events]) -> Events:
    """The events of `run`, which enters the hold that it is given."""
    hold = new_hold()
    events, ahead = run(hold), None
    try:
        async for event in events:
            if event.long_running_tool_ids:
                hold.is_paused = True
            offer = _Offer(hold, events)
            try:
                yield event
            finally:
                ahead = offer.withdraw()
            if ahead is not None:
                while (kept := await ahead.next_event()) is not None:
                    yield kept
                return
    finally:
        try:
            if ahead is not None:
                await ahead.close()
            elif not events.ag_running:  # type: ignore[attr-defined]
                await events.aclose()
        finally:
            hold.abandon()  # In case Ctrl-C landed in the run's own clean-up.


class _Offer:
    """The time for which an event is with the reader. Either the reader or a `_RunAhead` resumes the run."""

    __slots__ = ("_ahead", "_context", "_events", "_fiber", "_hold", "_resuming")

    def __init__(self, hold: Hold, events: Events) -> None:
        self._hold, self._events, self._resuming = hold, events, threading.Lock()
        self._fiber, self._context = stepping(), copy_context()
        self._ahead: _RunAhead | None = None
        hold.events_offered += 1
        hold.run_ahead = self._run_ahead

    def withdraw(self) -> _RunAhead | None:
        if not self._resuming.acquire(blocking=False):
            return self._ahead
        self._hold.actor, self._hold.run_ahead = current_actor(), None
        return None

    def _run_ahead(self, inline: bool) -> None:
        if self._ahead is not None:
            return
        reader = self._hold.actor
        if isinstance(reader, Fiber):
            execution = reader.execution._replace(context=self._context, caller=None)
        else:
            execution = ExecutionContext(self._context, reader and reader.get_loop())
        self._ahead = ahead = _RunAhead(self._hold, self._events, Fiber(execution))
        host, go = host_of(reader), Signal()
        if inline:
            go.set()
        ahead.fiber.start(ahead.run(go, self._resuming, in_task=self._fiber is None))
        if isinstance(host, BlockedThread):
            host.hand_over()
        go.set(inline=False)


class _RunAhead:
    """Takes a run to its end, and keeps its events for the reader."""

    def __init__(self, hold: Hold, events: Events, fiber: Fiber) -> None:
        self.fiber, self._hold, self._events = fiber, hold, events
        self._kept: deque[Event] = deque()
        self._error: BaseException | None = None
        self._news, self._ended = Signal(), Signal()

    async def run(self, go: Signal, resuming: threading.Lock, in_task: bool) -> None:
        try:
            await go
            if in_task:
                await enter_loop()
                for _ in range(_TURNS_TO_CLOSE):
                    await asyncio.sleep(0)
            if resuming.acquire(blocking=False):
                self._hold.actor, self._hold.run_ahead = self.fiber, None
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
                        f"another run on {described(self._hold.key)}. Start that run after the loop."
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
