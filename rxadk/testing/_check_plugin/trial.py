"""One fresh plugin in one scenario: playing runs through it, and noting what they show."""

import re
import traceback
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rxadk.data import Event, RunOutcome
from rxadk.data.internal import clone, parts_of
from rxadk.hooks import BasePlugin, Plugin
from rxadk.hooks.internal import POINTS, Combine
from rxadk.models.internal import EMPTY_RESPONSE
from rxadk.records import HookRecord, ModelRecord, Outcome, Record
from rxadk.testing import harness
from rxadk.testing._check_plugin.background import HookCall, Worker, current_call
from rxadk.testing._check_plugin.clock import HOUR, WITH_THREADS
from rxadk.testing._check_plugin.closing import leftovers
from rxadk.testing._check_plugin.content import ContentLaws
from rxadk.testing._check_plugin.crashes import REPLACED, echo
from rxadk.testing._check_plugin.heap import Heap
from rxadk.testing._check_plugin.levels import PERMITS, SUBSCRIBERS, WEEKS, Levels, offsets
from rxadk.testing._check_plugin.losses import unstored
from rxadk.testing._check_plugin.races import Races
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.tracer import Watch
from rxadk.testing._check_plugin.watchdog import Stall, StuckError
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import EARLIER, LATER, Case, Exchange, Point, Scenario, current_run
from rxadk.testing.marbles import MarbleRun

_MARKER = "check_plugin"
_CAPPED = re.compile(r" in (\w+) has subscribed to its source ")  # How the runtime ends an endless retry.
_MAX_EVENTS = 2000
_MOST_MARKS = 150  # A longer diagram would tell nothing.

Signs = dict[Hashable, Sign]


class _FloodError(Exception):
    """A run emits events without end."""


@contextmanager
def fresh_trial(subject: Subject, scenario: Scenario, plugins: list[Any] | None = None) -> Iterator["Trial"]:
    """With a fresh plugin, or else with `plugins`. They are closed afterwards, unless their runs are stuck."""
    try:
        yield (trial := Trial(subject, scenario, plugins))
        trial.close()
        if any(kind == PERMITS for _, kind in trial.start) and offsets(trial.start, trial.levels()):
            subject.clock.settle(HOUR)  # A lock of the module's is the next plugin's too.
    finally:
        subject.clock.clear()


class Trial(harness.ScenarioPlayer):
    """`signs` has what the last runs showed, and then what closing showed."""

    def __init__(self, subject: Subject, scenario: Scenario, plugins: list[Any] | None) -> None:
        self.signs, self.exchanges = Signs(), list[Exchange]()
        # Each step that the last runs took inside a hook, with that hook and how many steps it had taken.
        self.waits: dict[Point, tuple[str, int]] = {}
        self.is_stuck = self._is_closed = False
        self._subject, self._batches = subject, 0
        self._contexts: list[Any] = []  # Kept alive, so that a table keyed by `id()` shows its growth.
        self._model_calls: set[Hashable] = set()
        self._open_hooks: dict[tuple[str, int], int] = {}  # With how many points had been reached.
        self._as_given: dict[tuple[str, int], object] = {}
        self._ended_on_purpose: set[str | None] = set()
        if plugins is None:
            with subject.tracer.tracing():
                plugins = [self._marker(), subject.factory()]
        super().__init__(scenario, plugins, subject.clock)
        self.draws = False
        members = self.host.members()
        self._plugins = [each.plugin for each in members if each.name not in (_MARKER, EARLIER, LATER)]
        self.heap = Heap(self._plugins, subject.factory, subject.code)
        self.spots = self.heap.spots()  # As of the start, and then of the last case that was judged.
        self.start, self._sizes = self.levels(self.spots), self.heap.sizes(self.spots)
        self.laws = ContentLaws(self.stand_ins, self.heap)
        self.races = Races(self.heap, subject.code, subject.lasting)
        self._may_pause = subject.runs_only_in_hooks

    def levels(self, spots: list[Any] | None = None) -> Levels:
        observers = getattr(getattr(self.host.records, "recorder", None), "observers", ())
        return self.heap.levels(spots) | {("The dispatch record", SUBSCRIBERS): len(observers)}

    def drive(self, case: Case, *, sessions: int = 0) -> None:
        """Play it, and judge nothing but whether it ends."""
        subject, scenario = self._subject, case.scenario
        self.stand_ins.play = f"x{harness.letters(self._batches)}x" if self._batches else ""
        self._batches += 1
        self.signs, self.waits, self._ended_on_purpose, self.exchanges = {}, {}, set(), []
        subject.watchdog.stalls, subject.errors, subject.log = [], [], []
        subject.watchdog.moment = 0
        subject.clock.pace = WITH_THREADS if self.heap.has_threads else 0.0
        self._pause_tracing()
        with self._noting_a_hang():
            scenario = replace(scenario, state={**subject.state, **scenario.state})
            self.exchanges = self.play_case(case._replace(scenario=scenario), sessions)
        self._open_hooks, self._as_given = {}, {}

    def days_later(
        self, case: Case, days: int, pause: float = WEEKS, is_same_session: bool = False
    ) -> Counter[str]:
        """The size of each place after the same users have come on that many days, with new questions."""
        for _ in range(0 if self.is_stuck else days):
            self.heap.age(pause)
            (clock := self._subject.clock).settle(min(pause, HOUR))
            clock.move_to(clock.micros + harness.micros(pause))
            turns = [turn._replace(topic=turn.topic + 100 * self._batches) for turn in case.scenario.turns]
            later = case._replace(scenario=replace(case.scenario, turns=turns))
            self.drive(later, sessions=0 if is_same_session else self._batches)
        return self.heap.sizes()

    def judge(self, case: Case, probed: str = "", watch: Watch | None = None) -> None:
        """Play it, and note all that it shows. `probed` names what holds a secret."""
        subject = self._subject
        with subject.tracer.tracing(watch):
            self.drive(case)
        self.spots = self.heap.spots()
        self._note(map(blocking, subject.watchdog.stalls))
        if not self.is_stuck:
            self._note(self._left_behind(case))
            self._note(self._endings())
            self._note(self.laws.signs(self.exchanges, case.is_smooth, probed))
        is_on_adk = bool(subject.no_plugins)
        if is_on_adk and case.runs == 1 and case.is_smooth and self.error is None:
            last = self.events[-1].invocation_id if self.events else None
            for context in (each for each in self._contexts[-1:] if each.invocation_id == last):
                self._note(unstored(context.session, self.callers["a"].session))
        if case.runs > 1 and "state" in subject.traits and (place := self.heap.mixed(self.laws.clues)):
            self._note([Sign("mixed entry", place, {"place": place})])

    def close(self, *, lets_tasks_end: bool = True) -> None:
        if self.is_stuck or self._is_closed:
            return
        self._is_closed, subject = True, self._subject
        if "close" in subject.hooks:
            self._ask_to_close()
        if lets_tasks_end and not self.is_stuck:
            self._note(leftovers(subject, self.heap, self.laws.clues))

    def _ask_to_close(self) -> None:
        clock = self._subject.clock
        limit = max((getattr(each, "close_timeout", 0) or 0 for each in self._plugins), default=0)
        clock.pace = 1.0 if self.heap.has_threads else 0.0
        clock.patience = max(self._subject.timeout, limit)
        tracing, self._may_pause = self._subject.tracer.tracing(), False
        with self.host.records.subscribe(self._on_record), self._noting_a_hang(), tracing:
            self.wait_for(self.host.close().on_error_complete())
        clock.patience = self._subject.timeout

    def forget(self) -> None:
        """Let go of the runs' objects, since a plugin may rely on weak references."""
        self.callers, self.events, self.exchanges, self.error = {}, [], [], None
        self._contexts, self.spots = [], []
        self.races.run_data.clear()
        self.stand_ins.current.clear()
        self.turns.clear()
        self.signs, self._subject.errors = {}, []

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

    def _left_behind(self, case: Case) -> Iterator[Sign]:
        sizes, self._sizes = self._sizes, self.heap.sizes(self.spots)
        for place, growth in (self._sizes - sizes).items():
            yield Sign("leak", place, {"place": place}, growth / case.runs)
        for (place, kind), offset in self._subject.gauges.astray(self.start, self.levels(self.spots)).items():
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
        for origin in self._subject.clock.background.pending():
            yield Sign("left", origin, {"kind": origin.kind, "lines": f"{origin.line}\n"}, origin)

    def _endings(self) -> Iterator[Sign]:
        subject = self._subject
        for error in subject.errors:
            yield from (each for each in subject.crash(error) if each.law == "crash")
        for exchange in self.exchanges:
            if isinstance(exchange.error, _FloodError):
                yield Sign("flood", "")
            elif type(exchange.error) is RuntimeError and (capped := _CAPPED.search(str(exchange.error))):
                yield Sign("endless retry", "", {"hook": capped[1]})
            elif exchange.error is not None:
                yield from subject.crash(exchange.error)
            elif exchange.outcome is RunOutcome.COMPLETED and not any(map(_is_a_reply, exchange.delivered)):
                is_meant = exchange.run in self._ended_on_purpose or _says_nothing(exchange.turn.replies[-1])
                yield from () if is_meant else [Sign("dropped", "")]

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
        self._subject.watchdog.moment += 1
        if record.outcome is Outcome.NEVER_ASKED:
            return
        if isinstance(record, HookRecord) and record.name == _MARKER:
            self._hook_starts(record)
        elif isinstance(record, HookRecord) and record.is_plugin and record.name not in (EARLIER, LATER):
            self._hook_ends(record)
        elif isinstance(record, ModelRecord) and record.outcome is not Outcome.FAILED and record.llm:
            self._model_call_ends(record)
        if record.context is not None and record.name != _MARKER:
            self._note_run(record.invocation_id, record.context)

    def _model_call_ends(self, record: ModelRecord) -> None:
        """A hedge starts later than the call that it backs up, and so does a second try."""
        call = (id(record.llm), getattr(record.context, "event_id", None), record.start)
        if record.end > record.start and call in self._model_calls:
            self._note([Sign("repeat", "model", {"what": "one model call is started twice at once"})])
        self._model_calls.add(call)

    def _note_run(self, invocation_id: str, context: Any) -> None:
        if getattr(getattr(context, "invocation_context", context), "end_invocation", False):
            self._ended_on_purpose.add(current_run.get())
        if exchange := self.stand_ins.current.get(current_run.get()):
            self.laws.users.setdefault(invocation_id, exchange.user)

    def _pause_tracing(self) -> None:
        if self._may_pause and not (self._open_hooks or self._subject.clock.background.is_in_use):
            self._subject.tracer.pause()

    def _hook_starts(self, record: HookRecord) -> None:
        context: Any = record.context
        run, point = f"{current_run.get()} {self._batches}", POINTS[record.hook]
        branch, call = getattr(context, "branch", None), getattr(context, "function_call_id", None)
        self.races.calls += 1
        outer = current_call.get().worker  # An `AgentTool`'s agent has no branch, and works in its caller's.
        worker = Worker(run, self._batches, branch or (outer.branch if outer.run == run else ""), call or "")
        current_call.set(HookCall(worker, self.races.calls, point.source is not None))
        if context is not None:
            self._contexts.append(context)
            self.races.run_data[run] = context.invocation_context.callback_context_data
        self._subject.watchdog.progress += 1
        self._subject.watchdog.hook = point.method
        self._open_hooks[record.hook, id(context)] = len(self.director.reached) if self.director else 0
        if (given := record.arguments.get(REPLACED.get(record.hook, ""))) is not None:
            self._as_given[record.hook, id(given)] = clone(given)
        self._subject.tracer.resume()

    def _hook_ends(self, record: HookRecord) -> None:
        subject, context = self._subject, record.context
        subject.watchdog.progress += 1
        subject.asked.add(record.hook)
        start = self._open_hooks.pop((record.hook, id(context)), None)
        self._pause_tracing()
        points = self.director.reached[start:] if self.director and start is not None else ()
        for number, step in enumerate(each for each in points if each[:2] == (current_run.get(), "step")):
            self.waits.setdefault(step, (record.hook, number))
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
            subject.traits.add("answer")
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


def _says_nothing(reply: harness.Reply) -> bool:
    return "error_code" not in reply.fields and not any(
        each and isinstance(each, str) for each in reply.parts or ()
    )


def _is_a_reply(event: Event) -> bool:
    if event.error_code == EMPTY_RESPONSE:  # The runtime's word that the reply never came.
        return False
    said = (part for part in parts_of(event.content) if not part.thought)
    return event.is_final_response() and (bool(event.error_code) or any(part.text != "" for part in said))
