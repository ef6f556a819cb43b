"""Making runs follow a schedule: it holds up or fails their models, tools and store, and cancels them."""

from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

from rxadk.rx import Completable
from rxadk.rx.internal import opened
from rxadk.testing.harness._clock import Clock, current_run
from rxadk.testing.harness._schedule import CANCELS, FAILS, GIVES_WAY, Effect, Point, Schedule

T = TypeVar("T")

_MOST_POINTS = 200  # Of one kind in one run. A heartbeat's steps would crowd out all other points.
_SHIELDED_CALL = 1.0  # Seconds that a call goes on after its run is cancelled, if nothing stops it.


class ScheduledError(ConnectionError, RuntimeError):
    """The failure that a schedule causes in a model, a tool or the store. It counts as transient."""


class Director:
    """Follows one schedule, and notes the points that the runs reach."""

    def __init__(self, schedule: Schedule, clock: Clock, cancel: Callable[[str], None]) -> None:
        self.reached: list[Point] = []
        self.used = Schedule()  # The entries that had an effect.
        self.open_calls: list[str] = []  # "model", "tool" or "store", for each that is going on.
        self._schedule, self._clock, self._cancel = schedule, clock, cancel
        self._held: Counter[str | None] = Counter()
        self._counts: Counter[tuple[str, str]] = Counter()

    async def call_model(self, call: Callable[[], Any]) -> AsyncGenerator[Any, None]:
        """The responses of `call()`, a stream or an async generator, as the schedule lets them through."""
        self.open_calls.append("model")
        try:
            await self._pass("model")
            async with opened(call()) as items:
                async for item in items:
                    yield item
                    if getattr(item, "partial", False):
                        await self._pass("chunk")
        finally:
            self.open_calls.remove("model")

    async def call(self, kind: str, call: Callable[[], Awaitable[T]]) -> T:
        """The same for a "tool" or the "store"."""
        self.open_calls.append(kind)
        try:
            await self._pass(kind)
            return await call()
        finally:
            self.open_calls.remove(kind)

    def reach(self, kind: str, run: str | None) -> Effect:
        if run is None:
            return Effect()
        self._counts[run, kind] += 1
        point = Point(run, kind, self._counts[run, kind])
        if point.number <= _MOST_POINTS:
            self.reached.append(point)
        if any(effect := self._schedule.at(point)):
            self.used[point] = effect
        return effect

    def gives_way(self, run: str) -> bool:
        # The schedule's own waits add no steps, so a step keeps its number in all schedules.
        if self._held[run]:
            return False
        if (act := self.reach("step", run).act) == CANCELS:
            self._cancel(run)
        return act == GIVES_WAY

    async def _pass(self, kind: str) -> None:
        wait, act = self.reach(kind, run := current_run.get())
        if wait:
            self._held[run] += 1
            try:
                await Completable.timer(wait / 1e6)
            finally:
                self._held[run] -= 1
        if act == FAILS:
            what = "model" if kind == "chunk" else kind
            raise ScheduledError(f"The {what} failed in run {run}, as scheduled.")
        if act == CANCELS:
            self._clock.at(self._clock.micros, lambda: self._cancel(run or ""))
            await Completable.timer(_SHIELDED_CALL)
