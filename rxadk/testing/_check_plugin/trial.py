"""One fresh plugin in one scenario: playing runs through it, and noting what they show."""

import itertools
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rxadk.data import Event, RunOutcome
from rxadk.data.internal import clone, parts_of
from rxadk.hooks import BasePlugin, Plugin
from rxadk.hooks.internal import POINTS, Combine
from rxadk.models.internal import EMPTY_RESPONSE
from rxadk.records import HookRecord, Outcome, Record
from rxadk.testing import harness
from rxadk.testing._check_plugin.clock import HOUR, WITH_THREADS, WatchedClock
from rxadk.testing._check_plugin.content import ContentLaws
from rxadk.testing._check_plugin.crashes import REPLACED, crash, echo
from rxadk.testing._check_plugin.heap import Heap, RunIds, Spot
from rxadk.testing._check_plugin.levels import PERMITS, SUBSCRIBERS, Gauges, Levels, offsets
from rxadk.testing._check_plugin.plugin_code import PluginCode
from rxadk.testing._check_plugin.races import Accesses, HookCall, SharedState, Worker, current_call
from rxadk.testing._check_plugin.tracer import Tracer
from rxadk.testing._check_plugin.watchdog import Stall, StuckError, Watchdog
from rxadk.testing._check_plugin.wording import EXCUSES, Sign
from rxadk.testing.harness import EARLIER, LATER, Case, Exchange, Point, Scenario, current_run, host_for
from rxadk.testing.marbles import MarbleRun

_MARKER = "check_plugin"
_MAX_EVENTS = 2000
_MOST_MARKS = 150  # A longer diagram would tell nothing.

Signs = dict[Hashable, Sign]
Trace = Literal["accesses", "lines", "nothing"]


class _FloodError(Exception):
    """A run emits events without end."""


@dataclass
class Subject:
    """The plugin under test, and what all its trials share."""

    factory: Callable[[], Any]
    state: Mapping[str, Any]
    timeout: float
    code: PluginCode
    watchdog: Watchdog
    clock: WatchedClock
    tracer: Tracer
    on_purpose: list[Any]
    name: str = "plugin"
    runtime: str = "rxadk"
    hooks: frozenset[str] = frozenset()
    asked: set[str] = field(default_factory=set)
    answered: set[str] = field(default_factory=set)
    logged: list[BaseException] = field(default_factory=list)  # As from its tasks and subscribers.
    shared: SharedState = field(default_factory=SharedState)
    gauges: Gauges = field(default_factory=Gauges)
    no_plugins: list[Any] = field(default_factory=list)  # For a bare trial on the same runtime.

    def first_look(self, scenario: Scenario) -> list[Spot]:
        """Build one plugin to learn its hooks, its code and what it declares. Gives all that it holds."""
        factory, plugin = self.factory, self.factory()
        host = host_for(harness.StandIns(scenario).agent(), [plugin])
        plugins = [member.plugin for member in host.members()]
        self.name, self.runtime = (
            plugin.get_name() if hasattr(plugin, "get_name") else plugin.name,
            host.runtime,
        )
        self.hooks = frozenset(hook for member in host.members() for hook in member.hooks)
        self.no_plugins = host.without_plugins()
        self.code.add(plugins)
        for declared in (getattr(each, "on_purpose", ()) for each in plugins):
            self.on_purpose += [declared] if isinstance(declared, str | type) else declared
        for word in (each for each in self.on_purpose if not (isinstance(each, type) or each in EXCUSES)):
            raise ValueError(
                f"on_purpose has {word!r}. It takes exception classes, and: {', '.join(EXCUSES)}."
            )
        self.factory = lambda: plugin  # So that it is closed like any other.
        with self.trial(scenario) as trial:
            self.factory = factory
            return trial.heap.spots()

    def crash(self, error: BaseException) -> Iterator[Sign]:
        return crash(error, self.code, tuple(each for each in self.on_purpose if isinstance(each, type)))

    @contextmanager
    def trial(self, scenario: Scenario, *, draws: bool = False, is_bare: bool = False) -> Iterator["Trial"]:
        """A fresh plugin, which is closed afterwards unless its runs are stuck. A bare trial has none."""
        try:
            yield (trial := Trial(self, scenario, draws, is_bare))
            trial.close()
            if any(kind == PERMITS for _, kind in trial.start) and offsets(trial.start, trial.levels()):
                self.clock.settle(HOUR)  # A lock of the module's is the next plugin's too.
        finally:
            self.clock.clear()


class Trial(harness.ScenarioPlayer):
    """`signs` has what the last runs showed, and then what closing showed."""

    def __init__(self, subject: Subject, scenario: Scenario, draws: bool, is_bare: bool) -> None:
        self.ids, self.signs, self.exchanges = RunIds(), Signs(), list[Exchange]()
        self.invocations: dict[str, None] = {}
        self.is_stuck = self._is_closed = False
        self._subject, self._numbers, self._batches = subject, itertools.count(), 0
        self._open_hooks: dict[tuple[str, int], int] = {}  # With how many points had been reached.
        self._as_given: dict[tuple[str, int], object] = {}
        self._waited: list[tuple[str, str, list[Point]]] = []  # Each run and hook, with the points inside it.
        self._ended_on_purpose: set[str | None] = set()
        with subject.tracer.tracing(None):
            plugins = subject.no_plugins if is_bare else [self._marker(), subject.factory()]
            scenario = replace(scenario, state={**scenario.state, **subject.state})
            super().__init__(scenario, plugins, host_for, subject.clock)
        self.draws = draws
        self.members = [each for each in self.host.members() if each.name not in (_MARKER, EARLIER, LATER)]
        self.heap = Heap([each.plugin for each in self.members], subject.factory, subject.code)
        self.start = self.heap.start | self._subscribers()
        self.laws = ContentLaws(self.stand_ins, self.heap.holders)

    def levels(self) -> Levels:
        return self.heap.levels() | self._subscribers()

    def waits(self) -> dict[Point, tuple[str, int]]:
        """Each step that the last runs took inside a hook, with that hook and how many steps it had taken."""
        found: dict[Point, tuple[str, int]] = {}
        for run, hook, points in self._waited:
            steps = [each for each in points if each.run == run and each.kind == "step"]
            found = {step: (hook, number) for number, step in enumerate(steps)} | found
        return found

    def drive(self, case: Case, *, sessions: int = 0) -> None:
        """Play it, and judge nothing but whether it ends."""
        subject, self._batches = self._subject, self._batches + 1
        self.signs, self._waited, self._ended_on_purpose, self.exchanges = {}, [], set(), []
        subject.watchdog.stalls, subject.logged = [], []
        subject.clock.pace = WITH_THREADS if self.heap.has_threads else 0.0
        with self._noting_a_hang():
            self.exchanges = self.play_case(case, sessions)
        self._open_hooks, self._as_given = {}, {}

    def judge(self, case: Case, trace: Trace, probed: str = "") -> None:
        """Play it, and note all that it shows. `probed` names what holds a secret."""
        subject, clock = self._subject, self._subject.clock
        accesses = Accesses(subject.shared) if trace == "accesses" else None
        with ExitStack() if trace == "nothing" else subject.tracer.tracing(accesses):
            self.drive(case)
            pending = clock.background.pending()
            astray = subject.gauges.astray(self.start, self.levels())
            left = list(self._left_behind(astray, pending))
            if pending and accesses and case.runs > 1 and not (clock.pace or clock.loop.has_outside_work):
                clock.settle(0.5)  # Work that the runs left may race too.
        if accesses:
            accesses.end(was_smooth=case.is_smooth)
            self.signs |= accesses.signs
        self._note(map(blocking, subject.watchdog.stalls))
        if not self.is_stuck:
            self._note(left)
            self._note(self._endings())
            self._note(self.laws.signs(self.exchanges, case.is_smooth, probed))
        if case.runs > 1 and trace != "lines" and (place := self.heap.mixed(self.laws.clues)):
            self._note([Sign("mixed entry", place, {"place": place})])

    def close(self) -> None:
        if self.is_stuck or self._is_closed or "close" not in self._subject.hooks:
            return
        self._is_closed, clock = True, self._subject.clock
        limit = max((getattr(each.plugin, "close_timeout", 0) or 0 for each in self.members), default=0)
        clock.pace = 1.0 if self.heap.has_threads else 0.0
        clock.patience = max(self._subject.timeout, limit)
        tracing = self._subject.tracer.tracing(None)
        with self.host.records.subscribe(self._on_record), self._noting_a_hang(), tracing:
            self.wait_for(self.host.close().on_error_complete())
        clock.patience = self._subject.timeout

    def forget(self) -> None:
        """Let go of the runs' objects, since a plugin may rely on weak references."""
        self.callers, self.events, self.exchanges, self.error = {}, [], [], None
        self.ids.objects.clear()
        self.stand_ins.current.clear()
        self.turns.clear()
        self.signs, self._subject.logged = {}, []

    def diagram(self) -> str:
        own = (mark for mark in self.marks if not mark.lane.startswith(_MARKER))
        self.marks = sorted(own, key=lambda mark: mark.order)
        result = MarbleRun(self)
        lanes = [each for each in result.lanes if not each.partition("/")[2].startswith(("store", "agent."))]
        return result.diagram(*lanes) if len(self.marks) < _MOST_MARKS else ""

    def _note(self, signs: Iterable[Sign]) -> None:
        for sign in signs:
            self.signs.setdefault(sign[:2], sign)

    @contextmanager
    def _noting_a_hang(self) -> Iterator[None]:
        try:
            yield
        except StuckError:
            self.is_stuck = True
            asked = [self._subject.watchdog.hook, *(POINTS[hook].method for hook, _ in self._open_hooks)]
            self._note_hang(asked[-1])

    def _note_hang(self, method: str) -> None:
        astray = self._subject.gauges.astray(self.start, self.levels())
        locks = sorted(place for (place, kind), offset in astray.items() if kind == PERMITS and offset > 0)
        lines = f"Not given back: {', '.join(locks)}.\n" if locks else ""
        self._note([Sign("hang", "", {"hook": method, "time": f"{self._subject.timeout:g}", "lines": lines})])

    def _left_behind(self, astray: Levels, pending: Iterable[Any]) -> Iterator[Sign]:
        for (place, kind), offset in astray.items():
            if kind == SUBSCRIBERS:
                what = f"A subscription outlives its run: {place} has more subscribers each time"
            elif kind == "entries" and offset > 0:
                what = f"State leak: {place} still holds state"
            else:
                what = f"Not given back: {place} is off by {abs(offset):g}"
            yield Sign("level", place, {"what": what}, ((place, kind), offset))
        if self.director and self.director.open_calls:  # The tasks are then only those calls'.
            yield Sign("open call", "", {"kind": self.director.open_calls[0]})
            return
        for origin in pending:
            yield Sign("left", origin, {"kind": origin.kind, "lines": f"{origin.line}\n"}, origin)

    def _endings(self) -> Iterator[Sign]:
        subject = self._subject
        for error in subject.logged:
            yield from (each for each in subject.crash(error) if each.law == "crash")
        for exchange in self.exchanges:
            if isinstance(exchange.error, _FloodError):
                yield Sign("flood", "")
            elif exchange.error is not None:
                yield from subject.crash(exchange.error)
            elif exchange.outcome is RunOutcome.COMPLETED and not any(map(_is_a_reply, exchange.delivered)):
                yield from () if exchange.run in self._ended_on_purpose else [Sign("dropped", "")]

    def _subscribers(self) -> Levels:
        observers = getattr(getattr(self.host.records, "recorder", None), "observers", ())
        return {("The dispatch record", SUBSCRIBERS): len(observers)}

    def _marker(self) -> Plugin:
        """Records come when a hook ends, so a plugin just ahead of the one under test tells when one starts."""
        marker = BasePlugin(_MARKER)
        # A plugin with `screen_text` holds streams back, so the marker has none.
        for point in (POINTS[hook] for hook in self._subject.hooks - {"screen_text"} if hook in POINTS):
            setattr(marker, point.method, (lambda *given: given[-1]) if point.source else lambda *_: None)
        return marker

    def _on_event(self, caller: harness.Caller, event: Event) -> None:
        if len(caller.events) >= _MAX_EVENTS:
            raise _FloodError
        self._subject.watchdog.progress += 1
        super()._on_event(caller, event)

    def _on_record(self, record: Record) -> None:
        super()._on_record(record)
        if record.outcome is Outcome.NEVER_ASKED:
            return
        if isinstance(record, HookRecord) and record.name == _MARKER:
            self._hook_starts(record)
        elif isinstance(record, HookRecord) and record.is_plugin and record.name not in (EARLIER, LATER):
            self._hook_ends(record)
        if record.context is not None and record.name != _MARKER:
            self._note_ids(record, record.context)

    def _note_ids(self, record: Record, context: Any) -> None:
        run, arguments = record.invocation_id, getattr(record, "arguments", {})
        invocation = getattr(context, "invocation_context", context)
        if getattr(invocation, "end_invocation", False):
            self._ended_on_purpose.add(current_run.get())
        if run not in self.invocations and (exchange := self.stand_ins.current.get(current_run.get())):
            self.invocations[run], self.laws.users[run] = None, exchange.user
        event = arguments.get("event") or getattr(record, "event", None)
        ids = (getattr(context, "event_id", None), getattr(context, "function_call_id", None))
        objects = (context, invocation, arguments.get("llm_request", context))
        self.ids.add(run, (run, *ids, event and event.id), objects)

    def _hook_starts(self, record: HookRecord) -> None:
        run, context, point = current_run.get() or "", record.context, POINTS[record.hook]
        call = getattr(context, "function_call_id", None) or ""
        worker = Worker(f"{run} {self._batches}", getattr(context, "branch", None) or "", call)
        current_call.set(HookCall(worker, next(self._numbers), point.source is not None))
        self._subject.watchdog.progress += 1
        self._subject.watchdog.hook = point.method
        self._open_hooks[record.hook, id(context)] = len(self.director.reached) if self.director else 0
        if (given := record.arguments.get(REPLACED.get(record.hook, ""))) is not None:
            self._as_given[record.hook, id(given)] = clone(given)

    def _hook_ends(self, record: HookRecord) -> None:
        subject, context = self._subject, record.context
        subject.watchdog.progress += 1
        subject.asked.add(record.hook)
        start = self._open_hooks.pop((record.hook, id(context)), None)
        if self.director and start is not None and (points := self.director.reached[start:]):
            self._waited.append((current_run.get() or "", record.hook, points))
        point = POINTS[record.hook]
        # The runner has a time limit of its own on these. A thread's work may only seem slow, by the virtual clock.
        is_cut_short = point.combine is Combine.TELL_ALL and record.outcome is Outcome.CANCELLED
        if record.hook == "close" and isinstance(record.error, TimeoutError):
            self._note_hang("close")
        elif is_cut_short and not self.heap.has_threads:
            self._note_hang(point.method)
        elif record.error is not None:
            # An error with none of its lines may only be passing through, so that counts if it fails the run.
            self._note(each for each in subject.crash(record.error) if each.law != "broken run")
        elif record.outcome is Outcome.ANSWERED:
            subject.answered.add(record.hook)
            if record.answer is not None:
                self._note(echo(record, self._as_given.get((record.hook, id(record.answer)))))


def blocking(stall: Stall, *, for_good: bool = False) -> Sign:
    methods = [point.method for point in POINTS.values()]
    facts = {
        "hook": next((frame.name for frame in stall.stack if frame.name in methods), stall.hook),
        "time": "and never ends" if for_good else f"for at least {stall.seconds * 1000:.0f} ms",
        "lines": "".join(traceback.format_list([stall.stack[0], *stall.stack[1:][-2:]])),
    }
    return Sign("blocking", stall.function, facts, stall.seconds)


def _is_a_reply(event: Event) -> bool:
    if event.error_code == EMPTY_RESPONSE:  # The runtime's word that the reply never came.
        return False
    said = (part for part in parts_of(event.content) if not part.thought)
    return event.is_final_response() and (bool(event.error_code) or any(part.text != "" for part in said))
