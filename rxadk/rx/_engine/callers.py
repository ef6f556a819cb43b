"""Who waits for whom. An *actor* is what runs some code: a fiber, an asyncio task, a worker's job or a thread."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from rxadk.rx._engine import fiber as fibers
from rxadk.rx._engine.fiber import Fiber
from rxadk.rx._engine.loops import running_loop, workers
from rxadk.rx._engine.workers import Job, running_job

Actor = Any


class BlockedThread:
    """A thread that blocks on a stream and runs its steps meanwhile, as an event loop would."""

    def __init__(self) -> None:
        self._steps: deque[Callable[[], None]] = deque()
        self.wakeups: SimpleQueue[None] = SimpleQueue()  # Apart from the steps, so that Ctrl-C loses none.
        self.was_interrupted = False
        self._is_away = False

    def __call__(self, step: Callable[[], None]) -> None:
        self._steps.append(step)
        if self._is_away:
            self.hand_over()
        else:
            self.wake()

    def wake(self) -> None:
        if self.wakeups.empty():
            self.wakeups.put(None)

    def run_a_step(self) -> bool:
        """False if there is none."""
        try:
            step = self._steps.popleft() if self._steps else None
        except IndexError:  # Another thread has just handed them over.
            return False
        if step is not None:
            step()
        return step is not None

    def hand_over(self) -> None:
        """The thread has gone to do something else, so workers run the steps from now on."""
        self._is_away = True
        while self._steps:
            with suppress(IndexError):
                workers().submit(self._steps.popleft())

    def is_closed(self) -> bool:
        """Whether it left in a way that may have cut the stream's clean-up short."""
        return self.was_interrupted


Host = asyncio.AbstractEventLoop | BlockedThread | None


def current_actor() -> Actor:
    fiber, loop = fibers._local.fiber, running_loop()
    if fiber is not None and fiber.host is loop:
        return fiber
    if loop is not None and (task := asyncio.current_task(loop)) is not None:
        return fibers._tasks.get(task, task)
    return thread_actor()


def thread_actor() -> Actor:
    """What has this thread, underneath any event loop that runs on it."""
    return fibers._local.fiber or running_job() or threading.current_thread()


def host_of(actor: Actor) -> Host:
    """What must go on running for `actor` to get its turns."""
    if isinstance(actor, Fiber):
        post = actor.execution.post
        return post if isinstance(post, BlockedThread) else actor.execution.loop
    return actor.get_loop() if asyncio.isfuture(actor) else None


def callers(actor: Actor, *, past_siblings: bool = True) -> list[Actor]:
    """`actor`, what called it, and so on. Without `past_siblings`, it ends at one that may run beside others."""
    chain = []
    while actor is not None:
        chain.append(actor)
        if isinstance(actor, Fiber):
            actor = actor.execution.caller if past_siblings or not actor.execution.shares_thread else None
        else:
            actor = actor.caller if isinstance(actor, Job) else None
    return chain
