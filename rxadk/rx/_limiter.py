"""A cap on how many things run at once."""

import threading
from collections import OrderedDict
from collections.abc import AsyncGenerator
from typing import TypeVar

from reactivex import Observable

from rxadk.rx._engine.fiber import Signal, stepping, would_deadlock
from rxadk.rx._flowable import Flowable

T = TypeVar("T")


class Limiter:
    """Lets `limit` holders in at once, in order of arrival, across threads, loops and virtual time.

    Use it as an operator, `source.pipe(limiter)`, or as `async with limiter:`.
    """

    def __init__(self, limit: int) -> None:
        if limit < 1:
            raise ValueError(f"A Limiter needs a limit of at least 1, not {limit}.")
        self._free = limit
        self._waiting: OrderedDict[Signal, None] = OrderedDict()
        self._lock = threading.RLock()

    def __call__(self, source: Observable[T]) -> Flowable[T]:
        async def limited() -> AsyncGenerator[T, None]:
            async with self, Flowable.from_observable(source).open() as items:
                async for item in items:
                    yield item

        return Flowable(limited)

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            if (fiber := stepping()) and fiber.place.blocks_loop:
                raise would_deadlock()
            turn = Signal()
            self._waiting[turn] = None
        try:
            await turn
        except BaseException:
            with self._lock:
                had_turn = self._waiting.pop(turn, True)
            if had_turn:
                self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        with self._lock:
            if not self._waiting:
                self._free += 1
                return
            turn, _ = self._waiting.popitem(last=False)
        turn.set(inline=False)  # Inline, a long queue would run as one ever deeper call.
