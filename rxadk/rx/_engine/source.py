"""What the engine needs of a stream: a generator of its items, which is closed when a block ends."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any, Generic, Protocol

from rxadk.rx._engine.demand import Demand
from rxadk.rx._engine.fiber import unless_stray
from rxadk.rx._engine.type_vars import T_co

Read = Callable[[Demand], AsyncGenerator[Any, None]]


class Opened(Generic[T_co]):
    """Like `contextlib.aclosing`, but quiet when Python is already closing the generator."""

    __slots__ = ("_items",)

    def __init__(self, items: AsyncGenerator[T_co, None]) -> None:
        self._items: Any = items

    async def __aenter__(self) -> AsyncGenerator[T_co, None]:
        return self._items  # type: ignore[no-any-return]

    async def __aexit__(self, kind: object, *_: object) -> None:
        if self._items.ag_frame is not None and not self._items.ag_running:  # Most have ended already.
            try:
                await self._items.aclose()
            except asyncio.CancelledError:
                if kind is not KeyboardInterrupt:  # A disposal during the clean-up must not swallow Ctrl-C.
                    raise


class Source(Protocol[T_co]):
    def _open(self, demand: Demand) -> Opened[T_co]: ...


class OpenedForUser(Opened[T_co]):
    """For a user's generator, which may let out a cancellation that nobody asked for."""

    __slots__ = ()

    async def __aexit__(self, kind: object, *details: object) -> None:
        await super().__aexit__(kind)
        if isinstance(error := details[0], asyncio.CancelledError):
            raise unless_stray(error)
