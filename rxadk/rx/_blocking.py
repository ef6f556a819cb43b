"""Waiting for a stream on the caller's thread, which also runs every step that needs no event loop."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from rxadk.rx._concurrency import Kind, Letter
from rxadk.rx._engine.clock import is_virtual, place_for
from rxadk.rx._engine.fiber import Fiber, Place, Signal, would_deadlock
from rxadk.rx._engine.loops import running_loop

if TYPE_CHECKING:
    from rxadk.rx._stream import Stream

T = TypeVar("T")


class _Reader:
    def __init__(self) -> None:
        self._steps: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._letters: deque[Letter] = deque()
        self._finished = False
        context, loop, *_ = place_for(None)
        blocks_loop = running_loop() is not None or is_virtual()
        self.fiber = Fiber(Place(context, None if blocks_loop else loop, self._steps.put, blocks_loop))

    async def read(self, source: Stream[Any]) -> None:
        last = Letter(Kind.END)
        try:
            async with source.open() as items:
                async for item in items:
                    taken = Signal()
                    self._send(Letter(Kind.ITEM, item, None, taken))
                    await taken
        except GeneratorExit:
            raise
        except BaseException as error:
            last = Letter(Kind.ERROR, error)
        self._send(last)

    def _send(self, letter: Letter) -> None:
        self._steps.put(lambda: self._letters.append(letter))

    def next_letter(self) -> Letter:
        while not self._letters:
            if self._steps.empty() and is_virtual():
                raise would_deadlock()
            self._steps.get()()
        letter = self._letters.popleft()
        self._finished = letter.taken is None
        return letter

    def close(self) -> None:
        """After a break or Ctrl-C, the caller goes on only when the source has cleaned up."""
        if self._finished:
            return
        self.fiber.dispose()
        # The garbage collector may close an abandoned iterator at exit, or on the very loop that it needs.
        may_wait = not sys.is_finalizing() and (self.fiber.place.blocks_loop or running_loop() is None)
        while may_wait and not self._finished:
            self.next_letter()
        while not self._steps.empty():
            self._steps.get()()


def blocking_items(source: Stream[T]) -> Generator[T, None, None]:
    reader = _Reader()
    try:
        reader.fiber.start(reader.read(source))
        while (letter := reader.next_letter()).taken is not None:
            yield letter.value
            letter.taken.set()
        if letter.kind is Kind.ERROR:
            raise letter.value
    finally:
        reader.close()
