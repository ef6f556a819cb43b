"""Reading several streams side by side. A child never outlives the operator that started it."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections import deque
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from rxadk.rx._engine.demand import Condition, Demand, until
from rxadk.rx._engine.fiber import (
    Fiber,
    Signal,
    checkpoint,
    current,
    current_execution,
    stepping,
)
from rxadk.rx._engine.source import Source


class Kind(Enum):
    ITEM = auto()
    ERROR = auto()
    END = auto()


class Message(NamedTuple):
    """One signal of a stream. A child that sends an item waits until `taken` is set."""

    kind: Kind
    value: Any = None
    sender: object = None
    taken: Signal | None = None

    def is_item_or_raise(self) -> bool:
        """False at the end. An error is raised."""
        if self.kind is Kind.ERROR:
            raise self.value
        return self.kind is Kind.ITEM

    def acknowledge(self) -> None:
        if self.taken is not None:
            self.taken.set()


def cancelled_from_outside() -> Exception:
    """For work that was cancelled although nobody disposed it. Unlike asyncio's, this is an Exception."""
    return concurrent.futures.CancelledError(
        "The work was cancelled from outside, or awaited a task that was."
    )


class Inbox(Condition):
    """Messages from any thread, for one reader."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: deque[Message] = deque()
        self._arrival = Signal()

    def put(self, message: Message) -> None:
        self.messages.append(message)
        self._arrival.set()
        if self.waiters:
            self.notify()

    async def arrival(self) -> None:
        while not self.messages:
            self._arrival = arrival = Signal()
            if not self.messages:
                await arrival

    async def get(self) -> Message:
        await self.arrival()
        return self.messages.popleft()

    async def wait_for_message_or(self, demand: Demand) -> None:
        await until(lambda: self.messages or demand.is_open(), lambda: [self, *demand.conditions()])


class Children(Inbox):
    """Streams that each run in a fiber of their own, and wait after an item until it is acknowledged.

    Synchronous work keeps the order of RxJava's call stack: a child runs until it has to wait, and only
    then is the latest step given to `later` taken.
    """

    def __init__(self) -> None:
        super().__init__()
        self.had_to_wait = False  # For the message that `get` gave last.
        self._running: dict[object, tuple[Fiber, Signal]] = {}
        self._steps: list[Callable[[], object]] = []
        self._unstarted: deque[Callable[[], None]] = deque()

    def start(
        self,
        source: Source[Any],
        name: object,
        demand: Demand,
        fiber: Fiber | None = None,
        go: Signal | None = None,
    ) -> None:
        """Start reading at once, or when `go` is set."""
        fiber = fiber or Fiber(current_execution(shares_thread=True), current())
        self._running[name] = fiber, (finished := Signal())
        fiber.start(self._read(source, name, demand, fiber, go, finished))

    def start_in_order(self, sources: Sequence[Source[Any]], demand_of: Callable[[int], Demand]) -> None:
        """Start each, named by its index, when those before it have ended or have to wait."""
        self._unstarted.extend(
            partial(self.start, source, index, demand_of(index)) for index, source in enumerate(sources)
        )

    def start_the_rest(self) -> None:
        """Before an item goes to a reader that may be slow. What they send at once keeps its turn."""
        while self._unstarted:
            earlier = len(self.messages)
            self._unstarted.popleft()()
            if len(self.messages) > earlier:
                message = self.messages[earlier]
                del self.messages[earlier]
                self._steps.insert(0, partial(self.messages.appendleft, message))
                if message.kind is Kind.ERROR:
                    return

    def later(self, step: Callable[[], object]) -> None:
        self._steps.append(step)

    def _take_steps(self) -> None:
        while not self.messages and (self._steps or self._unstarted):
            (self._steps.pop() if self._steps else self._unstarted.popleft())()

    async def get(self) -> Message:
        self._take_steps()
        self.had_to_wait = not self.messages
        if self.had_to_wait:
            await self.arrival()
        return self.messages.popleft()

    async def get_unless(self, demand: Demand | None) -> Message | None:
        """The next message, or None if `demand` opens first."""
        if demand is None:
            return await self.get()
        self._take_steps()
        await self.wait_for_message_or(demand)
        return self.messages.popleft() if self.messages else None

    def dispose(self, name: object) -> None:
        if child := self._running.get(name):
            child[0].dispose()

    def abandon(self, name: object) -> None:
        """Dispose a child without ever waiting for it, in case it ignores cancellation."""
        if child := self._running.pop(name, None):
            child[0].dispose()

    async def _read(
        self,
        source: Source[Any],
        name: object,
        demand: Demand,
        fiber: Fiber,
        go: Signal | None,
        finished: Signal,
    ) -> None:
        def end(kind: Kind, error: BaseException | None = None) -> None:
            self._running.pop(name, None)
            self.put(Message(kind, error, name))
            finished.set()

        is_sending = False
        try:
            try:
                if go:
                    await go
                async with source._open(demand) as items:
                    async for item in items:
                        if not demand.is_constant:
                            await demand  # A sibling may have used it up since the source looked.
                        taken, is_sending = Signal(), True
                        self.put(Message(Kind.ITEM, item, name, taken))
                        await taken
                        checkpoint()
                        is_sending = False
            except (GeneratorExit, KeyboardInterrupt):
                raise
            except BaseException as error:
                is_sending = True
                is_stray = isinstance(error, asyncio.CancelledError) and not (
                    fiber.disposed or fiber.is_cancelling()
                )
                end(Kind.ERROR, cancelled_from_outside() if is_stray else error)
            else:
                is_sending = True
                end(Kind.END)
        except KeyboardInterrupt as interrupt:
            end(Kind.ERROR, interrupt)
            # The parent may never read that: it has left, or it ran inside `put` and was cut short itself.
            # And whoever steps a fiber is on the thread that Ctrl-C was meant for.
            if fiber.disposed or is_sending or stepping():
                raise

    async def __aenter__(self) -> Children:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        children = list(self._running.values())
        for fiber, _finished in children:
            fiber.dispose()
        if kind is KeyboardInterrupt:
            return  # It may have landed inside start(), and that child will never finish.
        for fiber, finished in children:
            if not (fiber.is_collected or fiber.was_interrupted):
                await finished
