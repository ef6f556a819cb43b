"""One holder's place in the queue of a session, within this process."""

from __future__ import annotations

import threading
from collections import OrderedDict
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any
from weakref import WeakValueDictionary

from rxadk.rx.internal import (
    Actor,
    Signal,
    after_fork,
    current_actor,
    enter_own_loop,
    fork_safe_lock,
    host_of,
    is_virtual,
    running_loop,
    stepping,
    workers,
    would_deadlock,
)
from rxadk.services._errors import SessionKey, described
from rxadk.services._holding import stalls
from rxadk.services._holding.reading import RunAhead, Suspension

DEFAULT_TIMEOUT = 600.0

_lock = fork_safe_lock()
# Weak, so that a run which is dropped without ending leaves nothing here.
_queues: WeakValueDictionary[tuple[int, tuple[str, ...]], OrderedDict[Hold, None]] = WeakValueDictionary()
after_fork(_queues.clear)


class Hold:
    """Held by one `async with` at a time among those with the same `scope` and `key`, in order of arrival.

    A subclass takes a further lock in `_acquire`, once it is first in the queue.
    """

    timeout: float | None = DEFAULT_TIMEOUT  # How long it waits behind one holder.
    actor: Actor = None  # What runs the holder's code. None outside the block.
    error: Exception | None = None  # Why it lost its place.
    loop_asked_at: float | None = None  # When its loop, which had stopped, was asked for a sign of life.

    # What a run tells those who wait for it.
    invocation_id: str | None = None
    suspension: Suspension | None = None  # Set while an event is with the reader.
    ahead: RunAhead | None = None
    is_paused = False  # It has asked for an answer, which only a later run can bring.
    is_ending = False  # It will store nothing more.

    can_let_go_early = True
    can_wait_for_others = True  # Its block may wait for another hold, so it may be part of a cycle.

    _queue: OrderedDict[Hold, None] | None = None
    turn: Signal | None = None  # Set when it comes first in the queue, or loses its place.

    def __init__(self, scope: object, key: tuple[str, ...]) -> None:
        self.scope, self.key = scope, key

    async def __aenter__(self) -> None:
        self.actor, self.error = current_actor(), None
        try:
            if (turn := self._join()) is not None:
                await self._wait(turn)
            await self._acquire()
        except BaseException:
            await self.__aexit__(None, None, None)
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    def abandon(self, error: Exception | None = None) -> None:
        """Let go for a holder that cannot, from any thread and without waiting. After the block it does nothing."""
        if self._queue is not None:
            self.error = error
            self._leave()

    def abandon_if_wanted(self, error: Exception) -> None:
        if len(self._queue or ()) > 1:
            self.abandon(error)

    def require_held(self) -> None:
        if self.error is not None:
            raise self.error

    def blocker(self) -> Hold | None:
        """The hold of this process that this one waits for."""
        with _lock:
            first = next(iter(self._queue or ()), None)
        return None if first is self else first

    def subject(self) -> str:
        """What is held, for a message."""
        return described(self.key)

    def outside_holder(self) -> str:
        """Who has the session, when it is no hold of this process."""
        return "another process"

    async def _acquire(self) -> None:
        pass

    def _join(self) -> Signal | None:
        with _lock:
            if (queue := _queues.get(name := (id(self.scope), self.key))) is None:
                queue = _queues[name] = OrderedDict()
            self._queue, self.turn = queue, Signal() if queue else None
            queue[self] = None
            return self.turn

    async def _wait(self, turn: Signal) -> None:
        with stalls.Wait(self):
            if not turn.is_set:
                if (fiber := stepping()) and fiber.blocks_loop:
                    hosts = [host_of(each.actor) for each in list(self._queue or ())]
                    if is_virtual() or running_loop() in hosts:
                        raise would_deadlock()
                await enter_own_loop()
                await turn
        self.require_held()

    def _leave(self) -> None:
        """Safe to repeat, since Ctrl-C may cut it short."""
        with _lock:
            if (queue := self._queue) is None:
                return
            queue.pop(self, None)
            first = next(iter(queue), None)
        if first is not None and first.turn is not None:
            _wake(first.turn)
        if self.turn is not None:  # It may still be waiting, and must learn that it has lost its place.
            _wake(self.turn)
        self._queue = self.actor = None


class ForeignHold(Hold):
    """A store's own context manager, behind our queue so that the waits for it are watched too."""

    can_let_go_early = False  # Only the end of its block lets go of the store's lock.

    def __init__(self, scope: object, key: SessionKey, theirs: AbstractAsyncContextManager[Any]) -> None:
        super().__init__(scope, key)
        self._theirs, self._entered = theirs, AsyncExitStack()

    async def _acquire(self) -> None:
        await self._entered.enter_async_context(self._theirs)

    async def __aexit__(self, *ending: Any) -> None:
        try:
            await self._entered.__aexit__(*ending)
        finally:
            self._leave()


def _wake(turn: Signal) -> None:
    if turn.is_set:
        return
    if threading.current_thread() is threading.main_thread() and not (running_loop() or is_virtual()):
        workers().submit(lambda: turn.set(inline=False))  # Ctrl-C inside `set` would lose the wake-up.
    else:
        turn.set(inline=False)  # Inline, a long queue would run as one ever deeper call.
