"""Running several things at once. A child never outlives the operator that started it."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from reactivex.abc import SchedulerBase
from reactivex.scheduler import TimeoutScheduler, VirtualTimeScheduler

from rxadk.rx._engine.clock import Duration, execution_for, is_virtual, start_timer
from rxadk.rx._engine.fiber import (
    ExecutionContext,
    Fiber,
    Signal,
    current,
    current_execution,
)

if TYPE_CHECKING:
    from rxadk.rx._stream import Stream

T = TypeVar("T")


class Kind(Enum):
    ITEM = auto()
    ERROR = auto()
    END = auto()


class Message(NamedTuple):
    kind: Kind
    value: Any = None
    sender: object = None
    taken: Signal | None = None


def cancelled_from_outside() -> Exception:
    """For work that was cancelled although nobody disposed it. Unlike asyncio's, this is an Exception."""
    return concurrent.futures.CancelledError(
        "The work was cancelled from outside, or awaited a task that was."
    )


class Inbox:
    """Signals from any thread, for one reader."""

    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self._arrival = Signal()

    def put(self, message: Message) -> None:
        self.messages.append(message)
        self._arrival.set()

    async def get(self) -> Message:
        while not self.messages:
            self._arrival = arrival = Signal()
            if not self.messages:
                await arrival
        return self.messages.popleft()


class Children(Inbox):
    """Streams read side by side. Each waits until its last item is taken, so nothing piles up."""

    def __init__(self) -> None:
        super().__init__()
        self._running: dict[object, tuple[Fiber, Signal]] = {}

    def start(self, source: Stream[Any], name: object, execution: ExecutionContext | None = None) -> None:
        """Start reading at once, or in a moment at `execution`."""
        fiber = Fiber(execution or current_execution()._replace(shares_thread=True), parent=current())
        self._running[name] = fiber, (finished := Signal())
        go = Signal() if execution else None
        fiber.start(self._read(source, name, fiber, go, finished))
        if go:
            go.set(inline=False)

    def start_all(self, sources: Sequence[Stream[Any]]) -> None:
        """Named by index. One that fails at once keeps the rest from starting, as in RxJava."""
        for index, source in enumerate(sources):
            if not (self.messages and self.messages[-1].kind is Kind.ERROR):
                self.start(source, index)

    def abandon(self, name: object) -> None:
        """Dispose a child without waiting for it, in case it ignores cancellation."""
        if child := self._running.pop(name, None):
            child[0].dispose()

    async def _read(
        self, source: Stream[Any], name: object, fiber: Fiber, go: Signal | None, finished: Signal
    ) -> None:
        last = Message(Kind.END, None, name)
        try:
            if go:
                await go
            async with source.open() as items:
                async for item in items:
                    taken = Signal()
                    self.put(Message(Kind.ITEM, item, name, taken))
                    await taken
        except GeneratorExit:
            raise
        except asyncio.CancelledError as error:
            is_ours = fiber.disposed or fiber.is_cancelling()
            last = Message(Kind.ERROR, error if is_ours else cancelled_from_outside(), name)
        except BaseException as error:
            last = Message(Kind.ERROR, error, name)
        self._running.pop(name, None)
        self.put(last)
        finished.set()

    async def __aenter__(self) -> Children:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        children = list(self._running.values())
        for fiber, _finished in children:
            fiber.dispose()
        if kind is KeyboardInterrupt:
            return  # It may have landed inside start(), and that child will never finish.
        for _fiber, finished in children:
            await finished


async def merged(
    outer: Stream[Any], mapper: Callable[[Any], Stream[T]], max_concurrency: int | None
) -> AsyncGenerator[T, None]:
    async with Children() as children:
        children.start(outer, None)
        inner_count, outer_open, held = 0, True, None
        while outer_open or inner_count:
            kind, value, sender, taken = await children.get()
            if kind is Kind.ERROR:
                raise value
            if kind is Kind.END:
                outer_open = outer_open and sender is not None
                inner_count -= sender is not None
                taken, held = held, None
            elif sender is not None:
                yield value
            else:
                inner_count += 1
                children.start(mapper(value), object())
                if inner_count == max_concurrency:
                    taken, held = None, taken
            if taken is not None:
                taken.set()


async def interleaved(sources: Sequence[Stream[T]]) -> AsyncGenerator[tuple[int, T], None]:
    """Every source's items as they come, each with its source's index."""
    async with Children() as children:
        children.start_all(sources)
        remaining = len(sources)
        while remaining:
            message = await children.get()
            if message.kind is Kind.ERROR:
                raise message.value
            if message.taken is None:
                remaining -= 1
            else:
                yield message.sender, message.value  # type: ignore[misc]
                message.taken.set()


async def zipped(sources: tuple[Stream[Any], ...]) -> AsyncGenerator[tuple[Any, ...], None]:
    async with Children() as children:
        children.start_all(sources)
        row: dict[Any, Message] = {}
        while (message := await children.get()).kind is Kind.ITEM:
            row[message.sender] = message
            if len(row) == len(sources):
                full, row = [row[index] for index in range(len(sources))], {}
                yield tuple(cell.value for cell in full)
                for cell in full:
                    cell.taken.set()  # type: ignore[union-attr]
        if message.kind is Kind.ERROR:
            raise message.value


async def _follow(children: Children, name: object, message: Message) -> AsyncGenerator[Any, None]:
    while True:
        if message.sender == name:
            if message.kind is Kind.ERROR:
                raise message.value
            if message.taken is None:
                return
            yield message.value
            message.taken.set()
        message = await children.get()


async def raced(sources: Sequence[Stream[T]]) -> AsyncGenerator[T, None]:
    async with Children() as children:
        for index, source in enumerate(sources):
            if not children.messages:
                children.start(source, index)
        first = await children.get()
        for index in range(len(sources)):
            if index != first.sender:
                children.abandon(index)
        async for item in _follow(children, first.sender, first):
            yield item


async def timed(
    source: Stream[T], limit: Duration, fallback: Stream[T] | None, scheduler: SchedulerBase | None
) -> AsyncGenerator[T, None]:
    async with Children() as children:
        taken: Signal | None = None
        while True:
            # The clock runs only while we wait for the source: a slow reader is not a timeout.
            expiry = Message(Kind.ERROR, None, object())
            taken.set() if taken else children.start(source, None)
            is_ready = children.messages and children.messages[-1].sender is None
            timer = None if is_ready else start_timer(limit, partial(children.put, expiry), scheduler)
            try:
                while (message := await children.get()).sender not in (None, expiry.sender):
                    pass  # An earlier timer fired just as its item arrived.
            finally:
                if timer is not None:
                    timer.dispose()
            if message is expiry:
                children.abandon(None)
                break
            if message.kind is Kind.ERROR:
                raise message.value
            if (taken := message.taken) is None:
                return
            yield message.value
    if fallback is None:
        raise TimeoutError(f"No item or end within {TimeoutScheduler.to_seconds(limit):g} s.")
    async with fallback.open() as items:
        async for item in items:
            yield item


async def subscribed_on(source: Stream[T], scheduler: SchedulerBase) -> AsyncGenerator[T, None]:
    if isinstance(scheduler, VirtualTimeScheduler):
        execution = execution_for(scheduler)
    elif is_virtual():  # Under virtual time no thread starts.
        execution = current_execution()
    else:
        # Every step is posted, not only the first, since a slow reader resumes the source from its thread.
        execution = current_execution()._replace(
            post=lambda step: _schedule(scheduler, step), shares_thread=False
        )
    async with Children() as children:
        children.start(source, None, execution)
        try:
            async for item in _follow(children, None, await children.get()):
                yield item
        finally:
            if execution.post is not None:
                children.abandon(None)  # It may be inside a blocking call, which nothing can interrupt.


def _schedule(scheduler: SchedulerBase, step: Callable[[], None]) -> None:
    scheduler.schedule(lambda *_: step())


async def shielded(work: Coroutine[Any, Any, T]) -> T:
    """Finish `work` even if the caller is cancelled meanwhile; the cancellation is raised afterwards."""
    inbox = Inbox()

    async def report() -> None:
        try:
            message = Message(Kind.ITEM, await work)
        except GeneratorExit:
            raise
        except BaseException as error:
            message = Message(Kind.ERROR, error)
        inbox.put(message)

    Fiber(current_execution()).start(report())
    cancellation = None
    while True:
        try:
            message = await inbox.get()
            break
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None or message.kind is Kind.ERROR:
        raise cancellation or message.value
    result: T = message.value
    return result
