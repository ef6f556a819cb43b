"""Waiting for a stream on the caller's thread, which also runs every step that needs no event loop."""

import os
import sys
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from queue import Empty
from typing import Any

from rxadk.rx._engine.callers import BlockedThread, current_actor
from rxadk.rx._engine.children import Kind, Message
from rxadk.rx._engine.clock import execution_for, is_virtual
from rxadk.rx._engine.demand import ON_READ
from rxadk.rx._engine.fiber import ExecutionContext, Fiber, Signal, would_deadlock
from rxadk.rx._engine.loops import running_loop
from rxadk.rx._engine.source import Source
from rxadk.rx._engine.type_vars import T

_PATIENCE_AFTER_A_CUT = 0.2  # Seconds.


class _Reader:
    def __init__(self) -> None:
        self.thread = BlockedThread()
        self.is_between_steps = False  # Ctrl-C at any other moment may cut a step short, and so lose it.
        self._messages: deque[Message] = deque()
        self._finished, self._process = False, os.getpid()
        context, loop, *_ = execution_for(None)
        blocks_loop = running_loop() is not None or is_virtual()
        self.fiber = Fiber(
            ExecutionContext(
                context, None if blocks_loop else loop, self.thread, blocks_loop, caller=current_actor()
            )
        )
        # Its steps cannot wait for the stack of a caller that waits for them.
        self.fiber.family = self.thread

    async def read(self, source: Source[Any]) -> None:
        last = Message(Kind.END)
        try:
            async with source._open(ON_READ) as items:
                async for item in items:
                    taken = Signal()
                    self._send(Message(Kind.ITEM, item, None, taken))
                    await taken
        except GeneratorExit:
            raise
        except BaseException as error:
            last = Message(Kind.ERROR, error)
        self._send(last)

    def _send(self, message: Message) -> None:
        self.thread(lambda: self._deliver(message))

    def _deliver(self, message: Message) -> None:
        self._messages.append(message)
        self.thread.wake()  # After a hand-over, this runs on a worker.

    def next_message(self, patience: float | None = None) -> Message:
        while not self._messages:
            if self.thread.run_a_step():
                continue
            self.is_between_steps = True
            if is_virtual():
                raise would_deadlock()
            self.thread.wakeups.get(timeout=patience)
            self.is_between_steps = False
        self._finished = self._messages[0].taken is None
        return self._messages.popleft()

    def close(self) -> None:
        """After a break or Ctrl-C, the caller goes on only when the source has cleaned up."""
        if self._process != os.getpid():
            return  # The source is the parent's to end, and a forked child lacks the threads that it runs on.
        if not self._finished:
            patience = None if self.is_between_steps else _PATIENCE_AFTER_A_CUT
            self.fiber.dispose()
            # The garbage collector may close an abandoned iterator at exit, or on the very loop that it needs.
            may_wait = not sys.is_finalizing() and (self.fiber.blocks_loop or running_loop() is None)
            with suppress(Empty):
                while may_wait and not self._finished:
                    self.next_message(patience)
        while self.thread.run_a_step():
            pass


def blocking_items(source: Source[T]) -> Generator[T, None, None]:
    reader = _Reader()
    try:
        try:
            reader.fiber.start(reader.read(source))
            while (message := reader.next_message()).taken is not None:
                reader.is_between_steps = True
                yield message.value
                reader.is_between_steps = False
                message.taken.set()
        finally:
            reader.close()
        message.is_item_or_raise()
    except BaseException as error:
        is_ordinary = isinstance(error, GeneratorExit) or (reader._finished and isinstance(error, Exception))
        reader.thread.was_interrupted = not is_ordinary
        raise
    finally:
        reader.thread.hand_over()  # A child that an operator walked away from may still be cleaning up.
