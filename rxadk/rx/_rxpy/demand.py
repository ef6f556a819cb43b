"""Demand through an RxPY operator, which knows of none: our sources under it wait for its readers."""

import asyncio
from collections.abc import Callable

from reactivex.disposable import Disposable

from rxadk.rx._engine.clock import is_virtual
from rxadk.rx._engine.demand import Condition, Demand, until
from rxadk.rx._engine.fiber import Fiber, enter_loop, stepping
from rxadk.rx._engine.loops import running_loop

_MOST_SOURCES = 1024
_TIME_SLICE = 1024  # Items.


class BridgeDemand(Demand):
    """The demand of the hungriest reader. There are several after `share`, `window` or `group_by`.

    A source that it `holds` makes an item only for a waiting reader. Any other runs freely, and stops
    only so that a reader can take what has just come out; else an endless one would never let it.
    """

    def __init__(self, holds: Callable[[object], bool], *, has_timer: bool = False) -> None:
        super().__init__(is_prompt=False)
        self.holds = holds
        self.has_timer = has_timer
        self.has_free_source = False
        self.sources: dict[Disposable, Fiber] = {}
        self._waiting: dict[object, Demand] = {}
        self._has_output = False

    def is_open(self) -> bool:
        return any(demand.is_open() for demand in list(self._waiting.values()))

    def limit(self) -> float:
        return max((demand.limit() for demand in list(self._waiting.values())), default=0)

    def conditions(self) -> list[Condition]:
        return [self, *(each for demand in list(self._waiting.values()) for each in demand.conditions())]

    def reader_waits(self, reader: object, demand: Demand) -> None:
        self._waiting[reader], self.is_prompt = demand, demand.is_prompt
        self.go_on()

    def reader_leaves(self, reader: object) -> bool:
        """Whether it was waiting."""
        return self._waiting.pop(reader, None) is not None

    def stop_for_output(self) -> None:
        self._has_output = True

    def go_on(self) -> None:
        self._has_output = False
        self.notify()

    async def clean_up(self) -> None:
        """Wait for the sources that RxPY has disposed, so that a reader goes on only when they have finished."""

        def is_clean() -> bool:
            return not any(
                each.is_disposed and not fiber.is_collected for each, fiber in list(self.sources.items())
            )

        await until(is_clean, lambda: [self])

    async def before_start(self) -> None:
        """Let a prompt reader take what came out first, such as a seed. Else the source would find no demand."""
        if self.is_prompt:
            await until(lambda: not self._has_output, lambda: [self])

    async def after_item(self, source: Disposable, is_held: bool, count: int) -> None:
        """Where a source waits after its `count`th item."""

        def may_go_on() -> bool:
            # The first source may be an endless one, for whose every item the operator starts another.
            is_crowded = len(self.sources) > _MOST_SOURCES and source is next(iter(self.sources))
            return not self._has_output and (not is_held or (bool(self._waiting) and not is_crowded))

        if not may_go_on():
            await until(may_go_on, lambda: [self])
        elif count % _TIME_SLICE == 0 and self.has_timer and running_loop() and not is_virtual():
            fiber = stepping()
            if not (fiber and fiber.blocks_loop):
                await enter_loop()
                await asyncio.sleep(0)  # Or a source that never waits would keep the timer from firing.
