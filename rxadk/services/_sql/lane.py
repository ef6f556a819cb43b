"""How blocking database calls leave the event loop."""

from collections.abc import Callable
from typing import TypeVar

from rxadk.rx import Limiter, Single
from rxadk.rx.internal import is_virtual, running_loop, stepping

T = TypeVar("T")


class Lane:
    """Runs calls on at most `width` worker threads, so that a busy database leaves the rest to tools."""

    def __init__(self, width: int) -> None:
        self._limiter = Limiter(width)

    async def run(self, call: Callable[[], T], then: Callable[[], None] = lambda: None) -> T:
        """Once `call` starts, it and `then` finish before a cancellation is raised: nothing is left running."""
        fiber = stepping()
        if running_loop() is None or is_virtual() or (fiber and fiber.blocks_loop):
            # The caller brought its own thread, and must not queue behind a loop that it may be blocking.
            result = call()
            then()
            return result
        async with self._limiter:
            boxed: Single[list[T]] = Single.from_blocking(lambda: [call()])  # The result may be None.
            [result] = await boxed.do_on_success(lambda _: then()).uncancellable()
            return result
