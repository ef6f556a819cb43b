"""What an operator needs to know of the chain above it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from reactivex.abc import DisposableBase, SchedulerBase
from reactivex.disposable import Disposable

from rxadk.rx._arguments import takes
from rxadk.rx._engine.demand import Demand
from rxadk.rx._engine.fiber import checkpoint, current
from rxadk.rx._engine.source import Source


class Upstream(NamedTuple):
    needs_fiber: bool = False  # It cannot run as part of an asyncio task.
    observes_on: SchedulerBase | None = None
    on_subscribe: tuple[OnSubscribe, ...] = ()  # The actions that are subscribed with it, upstream first.


PLAIN = Upstream()

_outcomes: ContextVar[dict[OnSubscribe, Exception | None] | None] = ContextVar(
    "rxadk_subscribed", default=None
)


class OnSubscribe:
    """One `do_on_subscribe`. RxJava runs such actions upstream first, and a generator starts downstream.

    So the last in a chain runs them all, and leaves each of the others its own outcome.
    """

    def __init__(self, action: Callable[..., object]) -> None:
        self._action = action
        self._wants_disposable = not takes(action, 0)

    async def before(
        self, source: Source[Any], earlier: tuple[OnSubscribe, ...], demand: Demand
    ) -> AsyncGenerator[Any, None]:
        outcomes = _outcomes.get() or {}
        if is_last := self not in outcomes:
            outcomes = {each: each._run() for each in (*earlier, self)}
            if earlier:
                _outcomes.set(outcomes)
        try:
            if (error := outcomes.pop(self)) is not None:
                raise error
            checkpoint()
            async with source._open(demand) as items:
                async for item in items:
                    yield item
        finally:
            if is_last:
                outcomes.clear()

    def _run(self) -> Exception | None:
        try:
            self._action(*[_own_disposable()] if self._wants_disposable else ())
        except Exception as error:
            return error
        return None


def _own_disposable() -> DisposableBase:
    if fiber := current():
        return Disposable(fiber.dispose)
    task: Any = asyncio.current_task()
    return Disposable(task.cancel)
