"""Reading a source that pushes its items, as a stock observable does."""

import math
from collections.abc import AsyncGenerator, Callable
from contextlib import closing
from typing import Any, Literal, NamedTuple

from reactivex.abc import ObservableBase
from reactivex.disposable import SingleAssignmentDisposable

from rxadk.rx._engine.children import Inbox, Kind, Message
from rxadk.rx._engine.demand import Demand, until
from rxadk.rx._engine.fiber import checkpoint, current_execution, stepping, would_deadlock
from rxadk.rx._engine.type_vars import T
from rxadk.rx._rxpy.demand import BridgeDemand
from rxadk.rx._rxpy.scheduler import ExecutionScheduler

Strategy = Literal["error", "drop_latest", "drop_oldest"]


class Overflow(NamedTuple):
    """What becomes of an item that finds `capacity` others waiting for the reader."""

    capacity: float = math.inf
    strategy: Strategy = "error"
    on_drop: Callable[[Any], object] | None = None
    delays_error: bool = True  # Whether an error comes after the items that wait, or in their place.


UNBOUNDED = Overflow()


class Backlog(Inbox):
    """What a source has pushed, and its reader has not yet asked for."""

    def __init__(self, overflow: Overflow = UNBOUNDED) -> None:
        super().__init__()
        self.upstream = SingleAssignmentDisposable()
        self.demand: Demand | None = None  # Once there is a reader.
        self._overflow = overflow
        self._is_busy = False  # The reader has an item in hand.
        self.has_ended = False

    def on_next(self, item: object) -> None:
        if self.has_ended:
            return None
        capacity, strategy, on_drop, _ = self._overflow
        if len(self.messages) < capacity or len(self.messages) < capacity + self._wanted():
            return self.put(Message(Kind.ITEM, item))
        try:
            if capacity and strategy != "error":  # As in RxJava, the new item takes a kept one's place.
                dropped = self.messages.popleft() if strategy == "drop_oldest" else self.messages.pop()
                newest, item = item, dropped.value
                self.put(Message(Kind.ITEM, newest))
            if on_drop is not None:
                on_drop(item)
            if strategy == "error":
                raise BufferError(
                    f"The reader fell more than {capacity} items behind. "
                    "Give on_backpressure_buffer more room, or a strategy that drops items."
                )
        except Exception as error:
            self.on_error(error)
            self.upstream.dispose()

    def _wanted(self) -> float:
        """How many items the reader will take without delay."""
        if self.demand is None or not self.demand.is_open():
            return 0
        if self.demand.is_prompt and (self.demand.is_constant or self.demand.limit() < math.inf):
            return self.demand.limit()
        return 0 if self._is_busy else 1

    def on_error(self, error: Exception) -> None:
        if not (self._overflow.delays_error or self.has_ended):
            wanted = self._wanted()
            while len(self.messages) > wanted:
                self.messages.pop()
        self._end(Message(Kind.ERROR, error))

    def on_completed(self) -> None:
        self._end(Message(Kind.END))

    def _end(self, message: Message) -> None:
        if not self.has_ended:
            self.has_ended = True
            self.put(message)

    async def wait(self) -> None:
        """Until there is a message."""
        if (fiber := stepping()) and fiber.blocks_loop:
            raise would_deadlock()
        await self.arrival()

    async def wait_for(self, demand: Demand) -> None:
        """Until the first message may be passed on."""

        def may_pass() -> bool:
            return demand.is_open() or (bool(self.messages) and self.messages[0].kind is not Kind.ITEM)

        await until(may_pass, lambda: [self, *demand.conditions()])

    async def items(self, demand: Demand, source: Any = None) -> AsyncGenerator[Any, None]:
        """What `source` pushes or, with none, what this is subscribed to already."""
        self.demand = demand
        try:
            if source is not None:
                await self.start(source)
            while True:
                if not self.messages:
                    await self.wait()
                if self.messages[0].kind is Kind.ITEM and not demand.is_open():
                    await self.wait_for(demand)
                    continue
                if not (message := self.messages.popleft()).is_item_or_raise():
                    return
                self._is_busy = True
                self.before_item()
                yield message.value
                self._is_busy = False
                checkpoint()
        finally:
            await self.finish()

    async def start(self, source: Any) -> None:
        self.subscribe_to(source)

    async def finish(self) -> None:
        self.close()

    def before_item(self) -> None:
        """The reader is about to get an item."""

    def close(self) -> None:
        self.has_ended = True
        self.upstream.dispose()

    def subscribe_to(self, source: ObservableBase[Any], bridge: BridgeDemand | None = None) -> None:
        scheduler = ExecutionScheduler(current_execution(), bridge)

        def subscribe(*_: object) -> None:
            self.upstream.disposable = source.subscribe(
                self.on_next, self.on_error, self.on_completed, scheduler=scheduler
            )

        # On the trampoline, so that a source holds its disposable before it starts to emit.
        scheduler.trampoline.schedule(subscribe)


def observed(source: ObservableBase[T], demand: Demand) -> AsyncGenerator[T, None]:
    return Backlog().items(demand, source)


async def only_item(source: ObservableBase[T]) -> T | None:
    with closing(Backlog()) as backlog:
        backlog.subscribe_to(source)
        if not backlog.messages:
            await backlog.wait()
        first = backlog.messages.popleft()
        if first.is_item_or_raise() and backlog.messages and backlog.messages[0].kind is Kind.ITEM:
            raise ValueError("Expected at most one item, and got more. Add .pipe(ops.take(1)) to the source.")
        item: T | None = first.value
        return item
