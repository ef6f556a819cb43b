"""Operators that read several sources at once."""

import math
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from typing import Any

from rxadk.rx._engine.children import Children, Kind, Message
from rxadk.rx._engine.demand import ALL, ON_READ, Counted, Demand, Gate
from rxadk.rx._engine.source import Source
from rxadk.rx._engine.type_vars import T

PREFETCH = 128  # RxJava's size for a buffer, and its limit on flatMap.
BURST = 1024  # The most that is started in a row for a source that never waits, and may never end.


def as_one_error(errors: list[Exception]) -> Exception:
    distinct = list({id(error): error for error in errors}.values())
    return errors[0] if len(distinct) == 1 else ExceptionGroup(f"{len(distinct)} sources failed", distinct)


async def merged(
    outer: Source[Any],
    mapper: Callable[[Any], Source[T]],
    limit: float | None,
    demand: Demand,
    outer_demand: Demand,
) -> AsyncGenerator[T, None]:
    """The items of at most `limit` inner sources at once. With None, only a burst is limited."""
    running, ceiling, outer_open = 0, limit or BURST, True
    gate = Gate(outer_demand, lambda: running < ceiling)
    async with Children() as children:
        children.start(outer, None, gate)
        while outer_open or running:
            message = await children.get()
            has_ended = not message.is_item_or_raise()
            if has_ended and message.sender is None:
                outer_open = False
            elif has_ended:
                running -= 1
                gate.notify()
            elif message.sender is None:
                if limit is None and children.had_to_wait:
                    ceiling = running + BURST
                running += 1
                children.later(message.acknowledge)
                children.start(mapper(message.value), object(), demand)
            else:
                yield message.value
                message.acknowledge()


async def interleaved(
    sources: Sequence[Source[T]], demand: Demand = ON_READ
) -> AsyncGenerator[tuple[int, T], None]:
    """Every source's items as they come, each with its source's index."""
    async with Children() as children:
        children.start_in_order(sources, lambda _: demand)
        remaining = len(sources)
        while remaining:
            message = await children.get()
            if not message.is_item_or_raise():
                remaining -= 1
                continue
            if not demand.is_prompt:
                children.start_the_rest()
            yield message.sender, message.value  # type: ignore[misc]
            message.acknowledge()


async def switched(
    outer: Source[Any], mapper: Callable[[Any], Source[T]], demand: Demand
) -> AsyncGenerator[T, None]:
    """The items of the latest inner source."""
    latest, outer_open = None, True
    async with Children() as children:
        children.start(outer, None, from_first_request := Counted(math.inf if demand.is_open() else 0))
        while outer_open or latest:
            message = await children.get_unless(None if from_first_request.is_open() else demand)
            if message is None:
                from_first_request.add(math.inf)
                continue
            if message.sender not in (None, latest):
                continue
            if not message.is_item_or_raise():
                if message.sender is None:
                    outer_open = False
                else:
                    latest = None
            elif message.sender is None:
                if latest:
                    children.dispose(latest)
                children.later(message.acknowledge)
                children.start(mapper(message.value), latest := object(), demand)
            else:
                yield message.value
                message.acknowledge()


async def concatenated_eagerly(
    outer: Source[Any], mapper: Callable[[Any], Source[T]], limit: float, demand: Demand
) -> AsyncGenerator[T, None]:
    """Inner sources run at once, each up to `PREFETCH` items ahead, and are passed on in order."""
    backlogs: dict[Counted, deque[Message]] = {}  # By each inner source's demand, oldest first.
    none_left: tuple[Counted, deque[Message]] = Counted(0), deque()
    gate, outer_open = Gate(ALL, lambda: len(backlogs) < limit), True
    async with Children() as children:
        children.start(outer, None, gate)
        while outer_open or backlogs:
            oldest, ready = next(iter(backlogs.items()), none_left)
            if ready and ready[0].kind is Kind.END:
                del backlogs[oldest]
                gate.notify()
            elif ready and demand.is_open():
                yield ready.popleft().value
                oldest.add(1)
            elif message := await children.get_unless(demand if ready else None):
                is_item = message.is_item_or_raise()
                children.later(message.acknowledge)
                if isinstance(room := message.sender, Counted):
                    backlogs[room].append(message)
                    room.add(-1)
                elif outer_open := is_item:
                    backlogs[room := Counted(PREFETCH)] = deque()
                    children.start(mapper(message.value), room, room)


async def zipped(sources: Sequence[Source[Any]], demand: Demand) -> AsyncGenerator[list[Any], None]:
    """Rows of one item from each source, until a source has no more to give."""
    row: dict[Any, Any] = {}
    gates = [Gate(demand, partial(lambda i: i not in row, index)) for index in range(len(sources))]
    is_last_row = not sources
    async with Children() as children:
        children.start_in_order(sources, gates.__getitem__)
        while row or not is_last_row:
            message = await children.get()
            if not message.is_item_or_raise():
                if message.sender not in row:
                    return
                is_last_row = True
                continue
            row[message.sender] = message.value
            if len(row) < len(sources):
                message.acknowledge()
                continue
            yield [row[index] for index in range(len(sources))]
            row.clear()
            children.later(message.acknowledge)
            for gate in reversed(gates):
                children.later(gate.notify)


async def raced(sources: Sequence[Source[T]], demand: Demand) -> AsyncGenerator[T, None]:
    """The first source to signal."""
    async with Children() as children:
        for index, source in enumerate(sources):
            if not children.messages:
                children.start(source, index, demand)
        first = message = await children.get()
        for index in range(len(sources)):
            if index != first.sender:
                children.abandon(index)
        while message.sender != first.sender or message.is_item_or_raise():
            if message.sender == first.sender:
                yield message.value
                message.acknowledge()
            message = await children.get()


async def cut_short(source: Source[T], stop: Source[Any], demand: Demand) -> AsyncGenerator[T, None]:
    """`source`, until `stop` gives any signal."""
    async with Children() as children:
        children.start_in_order([stop, source], (ALL, demand).__getitem__)
        while (message := await children.get()).is_item_or_raise() and message.sender == 1:
            yield message.value
            message.acknowledge()
