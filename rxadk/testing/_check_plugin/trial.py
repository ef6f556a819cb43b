"""One fresh plugin on one road: running it, and noting what its hooks do."""

import asyncio
import dis
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rxadk.context import Context
from rxadk.data import RunConfig, StreamingMode
from rxadk.data.internal import clone
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, Hook
from rxadk.records import HookRecord, Outcome, Record
from rxadk.runner import InMemoryRunner
from rxadk.testing._check_plugin.heap import Heap, Holding, Marks
from rxadk.testing._check_plugin.loop import WatchedLoop
from rxadk.testing._check_plugin.roads import Road, current_run

_APP = _WITNESS = "check_plugin"
_MAX_EVENTS = 5000
_SLIPS = (AttributeError, IndexError, NameError, TypeError, ZeroDivisionError)
_UNCANCELLABLE = ("on_run_end", "on_agent_error")
_GIVEN = {  # What an answer replaces.
    "on_user_message": "user_message",
    "after_model": "llm_response",
    "after_tool": "result",
    "before_persist": "event",
    "on_event": "event",
}


class EndlessError(Exception):
    """A run emits events without end."""


@dataclass
class Conduct:
    """What one hook of one plugin did, on all roads. Each note keeps the first road that showed it."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    echo: tuple[Road, str] | None = None  # It returned this argument.
    has_edited: bool = False
    misplaced: tuple[Road, str] | None = None  # It returned this one, which is never what its answer is for.
    breach: tuple[Road, Exception] | None = None  # The core refused its answer.
    slip: tuple[Road, Exception] | None = None  # It crashed, and not by a `raise` of its own.


class Trial:
    """Build it on the event loop, which a plugin's constructor may need."""

    def __init__(
        self,
        factory: Callable[[], Plugin],
        road: Road,
        state: Mapping[str, Any],
        conduct: dict[tuple[str, str], Conduct],
        loop: WatchedLoop,
    ) -> None:
        self.road, self.marks, self.runs = road, Marks(), list[str]()
        self.ever_grown: set[str] = set()
        self.was_cut_short = False  # By the runner's own time limit on a hook.
        self._open_hooks: dict[tuple[str, int], str] = {}  # Asked, and not yet ended.
        self._state, self._conduct, self._loop = state, conduct, loop
        self._as_given: dict[tuple[str, int], object] = {}
        self.plugin = factory()
        self._runner = InMemoryRunner(
            road.agent(), app_name=_APP, plugins=self._line_up(), close_timeout=24 * 3600
        )
        self._runner.dispatch_records.subscribe(self._see)
        self._own_hooks = {hook for each in PluginManager([self.plugin])._members() for hook in each.hooks}
        self.heap = Heap(self.plugin, factory)

    @property
    def pending_hook(self) -> str:
        return [self._loop.hook, *self._open_hooks.values()][-1]

    def holdings(self) -> dict[str, Holding]:
        return self.heap.holdings(self.marks)

    def _line_up(self) -> list[Plugin]:
        """Records come when a hook ends, so a witness just ahead of the plugin tells when one starts."""
        witness, plugins = BasePlugin(_WITNESS), self.road.plugins(self.plugin)
        for point in POINTS.values():
            wraps = point.name.startswith("wrap")
            setattr(witness, point.method, (lambda *args: args[-1]) if wraps else (lambda *_: None))
        plugins.insert(1 if self.road.ahead else 0, witness)
        return plugins

    async def drive(self, count: int, batch: int = 0) -> None:
        """Overlapping runs. Users, messages and one `batch`'s session ids recur, so state kept by them levels off."""
        runs = [self._run(lane, batch) for lane in range(count)]
        for ending in await asyncio.gather(*runs, return_exceptions=True):
            if isinstance(ending, EndlessError):
                raise ending
        self._open_hooks.clear()
        self._as_given.clear()

    async def close(self) -> None:
        await self._runner.close().on_error_complete()  # Its failures are in the record.

    async def _run(self, lane: int, batch: int) -> None:
        road, sessions = self.road, self._runner.session_service
        who = {"user_id": f"user-{lane}", "session_id": f"session-{batch}-{lane}"}
        await sessions.delete_session(app_name=_APP, **who)
        await sessions.create_session(app_name=_APP, state=dict(self._state), **who)
        if task := asyncio.current_task():
            current_run.set(task)
            if road.cancels_at_once:
                task.get_loop().call_soon(task.cancel)
        config = RunConfig(
            streaming_mode=StreamingMode.SSE if road.streams else StreamingMode.NONE, max_llm_calls=30
        )
        message = road.message(f"Where is order {lane}?")
        run = self._runner.run_async(new_message=message, run_config=config, **who)  # type: ignore[arg-type]
        if len(await run.take(1 if road.caller_leaves else _MAX_EVENTS).to_list()) == _MAX_EVENTS:
            raise EndlessError

    def _see(self, record: Record) -> None:
        if not (isinstance(record, HookRecord) and record.is_plugin) or record.outcome is Outcome.NEVER_ASKED:
            return
        self._loop.progress += 1
        self.ever_grown.update(self.heap.grown())
        call = (record.hook, id(record.context))
        if record.name == _WITNESS:
            if record.hook in self._own_hooks:
                self._loop.hook = self._open_hooks[call] = POINTS[record.hook].method
            self._mark(record)
            if given := _GIVEN.get(record.hook):
                self._as_given[record.hook, id(record.arguments[given])] = clone(record.arguments[given])
        elif not record.name.startswith(_WITNESS):
            self._open_hooks.pop(call, None)
            self._judge(record, self._conduct.setdefault((record.name, record.hook), Conduct()))

    def _mark(self, record: HookRecord) -> None:
        run, context = record.invocation_id, record.context
        if context is None:
            return
        if run[-32:] not in self.marks.by_text:
            self.runs.append(run)
            self.marks.add_id(run, run)
        if isinstance(context, Context):
            self.marks.add_id(context.event_id, run)
            self.marks.add_id(context.function_call_id, run)
        if event := record.arguments.get("event"):
            self.marks.add_id(event.id, run)
        for value in (context, context.invocation_context, record.arguments.get("llm_request", context)):
            self.marks.add_object(value, run)

    def _judge(self, record: HookRecord, conduct: Conduct) -> None:
        conduct.outcomes[record.outcome] += 1
        self.was_cut_short |= record.hook in _UNCANCELLABLE and record.outcome is Outcome.CANCELLED
        if record.answer is not None and (misplaced := _misplaced(record)):
            conduct.misplaced = conduct.misplaced or (self.road, misplaced)
        if (name := _GIVEN.get(record.hook)) and record.answer is (given := record.arguments[name]):
            conduct.echo = conduct.echo or (self.road, name)
            conduct.has_edited |= given != self._as_given.get((record.hook, id(given)), given)
        if (error := record.error) is None:
            return
        frames = list(traceback.walk_tb(error.__traceback__))
        if frames and frames[-1][0].f_code in (Hook.vet.__code__, Hook.check_type.__code__):
            conduct.breach = conduct.breach or (self.road, error)
        elif self._is_slip(error):
            conduct.slip = conduct.slip or (self.road, error)

    def _is_slip(self, error: Exception) -> bool:
        if isinstance(error, KeyError):
            return bool(self.marks.runs_in(str(error)))
        return isinstance(error, _SLIPS) and not _is_deliberate(error)


def _misplaced(record: HookRecord) -> str | None:
    """Arguments would pass for a tool's result, and the user's message for the agent's reply."""
    if record.answer is record.arguments.get("tool_args"):
        return "tool_args"
    is_message = record.context is not None and record.answer is record.context.user_content
    return "user_content" if is_message and record.hook != "on_user_message" else None


def _is_deliberate(error: Exception) -> bool:
    """Whether a `raise` statement made it, other than the one by which a model reports a missing attribute."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or (code := last.tb_frame.f_code).co_name == "__getattr__":
        return last is None
    return dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
