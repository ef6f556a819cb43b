"""The scheduler that stock observables get from us."""

from datetime import datetime
from functools import cached_property
from typing import Any

from reactivex.abc import DisposableBase, ScheduledAction, SchedulerBase
from reactivex.scheduler import TrampolineScheduler, VirtualTimeScheduler
from reactivex.scheduler.periodicscheduler import PeriodicScheduler

from rxadk.rx._engine.clock import Duration, call_later, execution_for
from rxadk.rx._engine.fiber import ExecutionContext, Signal, subscription_scheduler
from rxadk.rx._rxpy.demand import BridgeDemand


class ExecutionScheduler(PeriodicScheduler):
    """What we hand to stock RxPY, so that its callbacks keep our context variables, loop and clock."""

    def __init__(self, execution: ExecutionContext, bridge: BridgeDemand | None = None) -> None:
        self.execution = execution
        self.bridge = bridge  # RxPY hands its scheduler to every source, so ours learn of demand by it.
        self.enqueued = 0
        self._given = execution.context.get(subscription_scheduler)

    @cached_property
    def trampoline(self) -> TrampolineScheduler:
        # Our own: the thread's may be busy with an outer subscription that is waiting for this one.
        return TrampolineScheduler()

    def enqueue(self, action: ScheduledAction[Any], state: Any = None) -> DisposableBase:
        """Run `action` now, or after the action that is running."""
        self.enqueued += 1
        return self.trampoline.schedule(action, state)

    async def catch_up(self) -> None:
        """Wait until what is enqueued has run."""
        reached = Signal()
        self.trampoline.schedule(lambda *_: reached.set())
        await reached

    @property
    def now(self) -> datetime:
        return super().now if self._given is None else self._given.now

    def schedule(self, action: ScheduledAction[Any], state: Any = None) -> DisposableBase:
        # RxPY moves a virtual clock after 100 items in one instant, so immediate work stays off it.
        if self._given is None or isinstance(self._given, VirtualTimeScheduler):
            return self.enqueue(self._in_context(action), state)
        return self._given.schedule(self._in_context(action), state)

    def schedule_relative(
        self, duetime: Duration, action: ScheduledAction[Any], state: Any = None
    ) -> DisposableBase:
        if self.bridge is not None:
            self.bridge.has_timer = True
        seconds, action = max(0.0, self.to_seconds(duetime)), self._in_context(action)
        return call_later(self.execution.loop, self._given, seconds, lambda: action(self, state))

    def schedule_absolute(
        self, duetime: datetime | float, action: ScheduledAction[Any], state: Any = None
    ) -> DisposableBase:
        return self.schedule_relative(self.to_datetime(duetime) - self.now, action, state)

    def _in_context(self, action: ScheduledAction[Any]) -> ScheduledAction[Any]:
        return lambda _, state: self.execution.context.copy().run(action, self, state)


def execution_under(scheduler: SchedulerBase | None) -> ExecutionContext:
    """Where a subscription runs that RxPY may have made on our behalf."""
    if type(scheduler) is not ExecutionScheduler:
        return execution_for(scheduler)
    outer = scheduler.execution
    return ExecutionContext(outer.context.copy(), outer.loop, shares_thread=True, caller=outer.caller)
