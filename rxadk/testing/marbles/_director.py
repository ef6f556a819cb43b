"""Making runs follow a schedule: it holds up or fails their models, tools and store, and cancels them."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rxadk.models import BaseLlm
from rxadk.runner import Runner
from rxadk.rx import Completable, Flowable, Single
from rxadk.rx.internal import as_one_shot, opened
from rxadk.testing.marbles._clock import Clock, current_run
from rxadk.testing.marbles._lanes import agents_of
from rxadk.testing.marbles._schedule import CANCELS, FAILS, GIVES_WAY, Effect, Point, Schedule
from rxadk.tools import BaseTool
from rxadk.tools.internal import tool_result

_MOST_POINTS = 200  # Of one kind in one run. A heartbeat's steps would crowd out all other points.
_SHIELDED_CALL = 1.0  # Seconds that a call goes on after its run is cancelled, if nothing stops it.


class ScheduledError(ConnectionError, RuntimeError):
    """The failure that a schedule causes in a model, a tool or the store. It counts as transient."""


class Director:
    """Follows one schedule, and notes the points that the runs reach."""

    def __init__(self, schedule: Schedule, clock: Clock, cancel: Callable[[str], None]) -> None:
        self.reached: list[Point] = []
        self.used = Schedule()  # The entries that had an effect.
        self.open_calls: list[str] = []  # "model" or "tool", for each that is going on.
        self._schedule, self._clock, self._cancel = schedule, clock, cancel
        self._held: Counter[str | None] = Counter()
        self._counts: Counter[tuple[str, str]] = Counter()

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

    @contextmanager
    def directing(self, runner: Runner) -> Iterator[None]:
        """The app's own objects are wrapped for this long, so the runner's code is what production runs."""
        agents = agents_of(runner)
        models = [getattr(agent, "_model", None) for agent in agents]
        tools = [each for agent in agents for each in agent._resources()]
        with ExitStack() as wrapped:
            for owners, kind, name, wrapper in (
                (models, BaseLlm, "generate_content", self._model_call),
                (tools, BaseTool, "_run_tool", self._tool_call),
                ([runner.session_service], object, "append_event", self._write),
            ):
                for owner in {id(each): each for each in owners if isinstance(each, kind)}.values():
                    wrapped.enter_context(_replaced(owner, name, wrapper(getattr(owner, name))))
            wrapped.enter_context(_replaced(self._clock, "gives_way", self._gives_way))
            yield

    def _gives_way(self, run: str) -> bool:
        if self._held[
            run
        ]:  # The schedule's own waits add no steps, so a step keeps its number in all schedules.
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

    @contextmanager
    def _open(self, kind: str) -> Iterator[None]:
        self.open_calls.append(kind)
        try:
            yield
        finally:
            self.open_calls.remove(kind)

    def _model_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        async def responses(args: Any, named: Any) -> AsyncGenerator[Any, None]:
            with self._open("model"):
                await self._pass("model")
                async with opened(call(*args, **named)) as items:
                    async for item in items:
                        yield item
                        if getattr(item, "partial", False):
                            await self._pass("chunk")

        return lambda *args, **named: Flowable(lambda: responses(args, named))

    def _tool_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        async def result(*args: Any) -> Any:
            with self._open("tool"):
                await self._pass("tool")
                return await tool_result(call(*args))

        return result

    def _write(self, call: Callable[..., Any]) -> Callable[..., Any]:
        async def write(args: Any, named: Any) -> Any:
            await self._pass("store")
            return await as_one_shot(call(*args, **named))

        return lambda *args, **named: Single(lambda: write(args, named))


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
