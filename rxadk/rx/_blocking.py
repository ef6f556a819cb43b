"""Waiting for a stream on the caller's thread, which also runs every step that needs no event loop."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from rxadk.rx._concurrency import Kind, Message
from rxadk.rx._engine.clock import execution_for, is_virtual
from rxadk.rx._engine.fiber import ExecutionContext, Fiber, Signal, would_deadlock
from rxadk.rx._engine.loops import running_loop

if TYPE_CHECKING:
    from rxadk.rx._stream import Stream

T = TypeVar("T")


class _Reader:
    def __init__(self) -> None:
        self._steps: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._messages: deque[Message] = deque()
        self._finished = False
        context, loop, *_ = execution_for(None)
        blocks_loop = running_loop() is not None or is_virtual()
        self.fiber = Fiber(
            ExecutionContext(context, None if blocks_loop else loop, self._steps.put, blocks_loop)
        )

    async def read(self, source: Stream[Any]) -> None:
        last = Message(Kind.END)
        try:
            async with source.open() as items:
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
        self._steps.put(lambda: self._messages.append(message))

    def next_message(self) -> Message:
        while not self._messages:
            if self._steps.empty() and is_virtual():
                raise would_deadlock()
            self._steps.get()()
        message = self._messages.popleft()
        self._finished = message.taken is None
        return message

    def close(self) -> None:
        """After a break or Ctrl-C, the caller goes on only when the source has cleaned up."""
        if self._finished:
            return
        self.fiber.dispose()
        # The garbage collector may close an abandoned iterator at exit, or on the very loop that it needs.
        may_wait = not sys.is_finalizing() and (self.fiber.execution.blocks_loop or running_loop() is None)
        while may_wait and not self._finished:
            self.next_message()
        while not self._steps.empty():
            self._steps.get()()


def blocking_items(source: Stream[T]) -> Generator[T, None, None]:
    reader = _Reader()
    try:
        reader.fiber.start(reader.read(source))
        while (message := reader.next_message()).taken is not None:
            yield message.value
            message.taken.set()
        if message.kind is Kind.ERROR:
            raise message.value
    finally:
        reader.close()
