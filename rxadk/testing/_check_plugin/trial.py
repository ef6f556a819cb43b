"""One fresh plugin in one scenario: playing runs through it, and noting what they show."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from rxadk.context import Context
from rxadk.data import Event, RunConfig, RunOutcome, StreamingMode
from rxadk.data.internal import clone
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, Combine, registry_of
from rxadk.records import HookRecord, Outcome, Record
from rxadk.runner import InMemoryRunner
from rxadk.rx import Completable
from rxadk.testing._check_plugin.accesses import Accesses, Habits, Strand, current_strand
from rxadk.testing._check_plugin.clock import HOUR, WITH_THREADS, WatchedClock
from rxadk.testing._check_plugin.conduct import REPLACED, Conduct
from rxadk.testing._check_plugin.heap import Heap, Holding, RunIds
from rxadk.testing._check_plugin.levels import PERMITS, SUBSCRIBERS, Gauges, Levels
from rxadk.testing._check_plugin.outputs import Outputs
from rxadk.testing._check_plugin.plugin_code import PluginCode
from rxadk.testing._check_plugin.scenarios import Case, Scenario
from rxadk.testing._check_plugin.stand_ins import Customer, OwnData, build_agent, tag
from rxadk.testing._check_plugin.tracer import Tracer
from rxadk.testing._check_plugin.watchdog import Watchdog
from rxadk.testing.harness import TICK, Caller, Player, Point, RxadkHost, current_run
from rxadk.testing.marbles._result import MarbleRun

_APP = _HERALD = "check_plugin"
_MAX_EVENTS = 5000
_OWE_A_REPLY = ("wrap_run", "wrap_agent", "before_model")
_MOST_MARKS = 400  # A longer diagram would tell nothing.

# What may be faults: each under its kind and place, with its details.
Signs = dict[tuple[Hashable, ...], Any]


class EndlessError(Exception):
    """A run emits events without end."""


@dataclass
class Bench:
    """What all the trials of one check share."""

    factory: Callable[[], Plugin]
    own: OwnData
    code: PluginCode
    watchdog: Watchdog
    clock: WatchedClock
    tracer: Tracer
    habits: Habits = field(default_factory=Habits)
    gauges: Gauges = field(default_factory=Gauges)
    conduct: dict[tuple[str, str], Conduct] = field(default_factory=dict)
    keeps_real_time: bool = False


class Trial(Player):
    """A player that judges its runs as they go, and keeps nothing of them unless it `draws`."""

    def __init__(self, bench: Bench, scenario: Scenario, *, draws: bool = False) -> None:
        self.scenario, self.ids, self.invocations = scenario, RunIds(), list[str]()
        self.was_cut_short = False  # By the runner's own time limit on a hook.
        self.own_hooks: set[str] = set()
        self._bench, self._draws, self._batches = bench, draws, 0
        self._customers: dict[str | None, Customer] = {}
        self._open_hooks: dict[tuple[str, int], str] = {}  # Asked, and not yet ended.
        self._as_given: dict[tuple[str, int], object] = {}
        self._asked: list[tuple[str, str, int]] = []  # Each run and hook, with how many points came before.
        self._ended_on_purpose: set[str] = set()
        self._signs: Signs = {}
        with bench.tracer.tracing(Accesses(bench.habits)):
            self.plugin = bench.factory()
            ahead, behind = scenario.neighbours()
            self._neighbours = {each.name for each in (*ahead, *behind)}
            plugins = [*ahead, self._herald(), self.plugin, *behind]
            agent = build_agent(scenario, bench.own, self._question)
            runner = InMemoryRunner(agent, app_name=_APP, plugins=plugins, close_timeout=24 * HOUR)
        super().__init__(RxadkHost(runner), bench.clock)
        if not bench.conduct:  # The first plugin to be built.
            bench.code.add(self.plugin)
            bench.tracer.look_again()
        self.heap = Heap(self.plugin, bench.factory, bench.code)
        self.start, self._outputs = self.heap.start | self._subscribers(), Outputs(self.heap.holders)

    @property
    def pending_hook(self) -> str:
        return [self._bench.watchdog.hook, *self._open_hooks.values()][-1]

    def held_locks(self) -> list[str]:
        off = self._bench.gauges.astray(self.start, self.levels())
        return sorted(place for (place, kind), offset in off.items() if kind == PERMITS and offset > 0)

    def holdings(self) -> dict[str, Holding]:
        return self.heap.holdings(self.ids)

    def levels(self) -> Levels:
        return self.heap.levels() | self._subscribers()

    def waits(self) -> dict[Point, tuple[str, int]]:
        """Each step of the last runs, with the hook that was asked last and how many steps it had taken."""
        found: dict[Point, tuple[str, int]] = {}
        for run, hook, start in self._asked:
            later = self.director.reached[start:] if self.director else []
            steps = [each for each in later if each.run == run and each.kind == "step"]
            found |= {step: (hook, number) for number, step in enumerate(steps)}
        return found

    def drive(
        self, case: Case, *, traced: bool = True, sessions: int = 0, then: Callable[[], Signs] = dict
    ) -> Signs:
        """Users, questions and the ids of one set of `sessions` recur, so state that is kept by them levels off.

        `then` adds signs once the runs are over, while the plugin's code is still being followed.
        """
        bench, self._batches = self._bench, self._batches + 1
        callers = [self._caller(case, name, index, sessions) for index, name in enumerate(case.names)]
        for caller, patience in zip(reversed(callers), case.scenario.patience, strict=False):
            caller.cancels_at = patience * TICK
        accesses, self._outputs.mixup = Accesses(bench.habits), None
        self._signs, self._asked, self._ended_on_purpose = {}, [], set()
        self._keep_pace(WITH_THREADS)
        with bench.tracer.tracing(accesses) if traced else ExitStack():
            self.play(callers, case.schedule)
            if self.director and self.director.open_calls:
                self._signs["call",] = self.director.open_calls[0]
            self._signs |= then()
        accesses.end(was_smooth=case.is_smooth)
        if any(isinstance(caller.error, EndlessError) for caller in callers):
            raise EndlessError
        signs = self._signs | {("race", *key): race for key, race in accesses.races.items()}
        signs |= {("mixup",): self._outputs.mixup} if self._outputs.mixup else {}
        if not self._draws:  # A plugin may rely on weak references.
            self.callers, self.events, self.error = {}, [], None
        self._open_hooks, self._as_given = {}, {}
        return signs

    def let_timers_fire(self, seconds: float = HOUR) -> None:
        self._bench.clock.settle(seconds)

    def close(self) -> None:
        """Its failures are in the record."""
        clock, limit = self._bench.clock, self.plugin.close_timeout
        patience = clock.patience
        self._keep_pace(1.0)
        clock.patience = clock.horizon = max(patience, limit)
        try:
            tracing = self._bench.tracer.tracing(Accesses(self._bench.habits))
            with self.runner.dispatch_records.subscribe(self._on_record), tracing:
                self.wait_for(Completable.defer(self.runner.close).on_error_complete())
        finally:
            clock.patience, clock.horizon = patience, HOUR

    def diagram(self) -> str:
        self.marks = sorted(
            (m for m in self.marks if not m.lane.startswith(f"{_HERALD}.")), key=lambda m: m.order
        )
        result = MarbleRun(self)
        lanes = [
            lane
            for lane in result._every_lane()
            if not lane.partition("/")[2].startswith(("store", "agent."))
        ]
        return result.diagram(*lanes) if len(self.marks) < _MOST_MARKS else ""

    def _subscribers(self) -> Levels:
        return {
            ("The dispatch record", SUBSCRIBERS): len(
                registry_of(self.runner.plugin_manager).recorder.observers
            )
        }

    def _keep_pace(self, with_threads: float) -> None:
        bench = self._bench
        bench.clock.pace = 1.0 if bench.keeps_real_time else with_threads * self.heap.has_threads

    def _question(self) -> str:
        return self._customers.get(current_run.get(), Customer("a", "a", "a")).question

    def _caller(self, case: Case, name: str, index: int, sessions: int) -> Caller:
        scenario, own = case.scenario, self._bench.own
        user, question = "a" if scenario.same_user else name, "a" if scenario.same_question else name
        if has_own := bool(scenario.own_messages and own.messages):
            index = (index + sessions) % len(own.messages)
            question = "own" + "".join(chr(ord("a") + int(digit)) for digit in str(index))
        customer = self._customers[name] = Customer(
            user, f"{tag('session', user)}-{name}-{sessions}", question
        )
        self._outputs.expect(name, customer)
        self._outputs.unanswered.discard(name)
        who: dict[str, Any] = {"app_name": _APP, "user_id": tag("user", user), "session_id": customer.session}
        state = {"account": tag("account", user), **own.state}
        store = self.runner.session_service
        self.wait_for(store.delete_session(**who).and_then(store.create_session(state=state, **who)))
        mode = StreamingMode.SSE if scenario.streams else StreamingMode.NONE
        message = own.messages[index] if has_own else customer.message(scenario)
        config = RunConfig(streaming_mode=mode, max_llm_calls=30)
        return Caller(name, who["user_id"], customer.session, [message] * scenario.turns, run_config=config)

    def _herald(self) -> Plugin:
        """Records come when a hook ends, so a plugin just ahead of the one under test tells when one starts."""

        def announce(is_wrap: bool) -> Callable[..., Any]:
            return lambda *arguments: arguments[-1] if is_wrap else None

        self.own_hooks = {
            hook for each in registry_of(PluginManager([self.plugin])).members() for hook in each.hooks
        }
        herald = BasePlugin(_HERALD)
        for hook in self.own_hooks | {"before_model"}:
            setattr(herald, POINTS[hook].method, announce(POINTS[hook].combine is Combine.WRAP))
        return herald

    def _on_event(self, caller: Caller, event: Event) -> None:
        if len(caller.events) >= _MAX_EVENTS:
            raise EndlessError
        self._bench.watchdog.progress += 1
        self._outputs.see_event(event, caller.name, self._customers[caller.name])
        super()._on_event(caller, event)

    def _end_turn(self, caller: Caller, outcome: RunOutcome, error: Exception | None = None) -> None:
        is_owed = caller.name in self._outputs.unanswered - self._ended_on_purpose
        if is_owed and (caller.outcome or outcome) is RunOutcome.COMPLETED:
            self._signs["dropped",] = caller.name
        self._outputs.unanswered.discard(caller.name)
        super()._end_turn(caller, outcome, error)

    def _mark(self, caller: Caller, symbol: str, event: Event | None = None) -> None:
        if self._draws:
            super()._mark(caller, symbol, event)

    def _on_record(self, record: Record) -> None:
        if self._draws:
            super()._on_record(record)
        run = self._runs.setdefault(record.invocation_id, current_run.get() or "")
        self._note_ids(record)
        if record.context is not None and record.context.invocation_context.end_invocation:
            self._ended_on_purpose.add(run)
        if not isinstance(record, HookRecord):
            if customer := self._customers.get(run):
                self._outputs.see_record(record, customer)
        elif record.is_plugin and record.outcome is not Outcome.NEVER_ASKED:
            self._bench.watchdog.progress += 1
            if record.name == _HERALD:
                self._hook_starts(record, run)
            elif record.name not in self._neighbours:
                self._hook_ends(record)

    def _hook_starts(self, record: HookRecord, run: str) -> None:
        context = record.context
        call = getattr(context, "function_call_id", None) or ""
        current_strand.set(Strand(f"{run} {self._batches}", getattr(context, "branch", None) or "", call))
        if record.hook in _OWE_A_REPLY:
            self._outputs.unanswered.add(run)
        if record.hook in self.own_hooks:
            method = self._bench.watchdog.hook = POINTS[record.hook].method
            self._open_hooks[record.hook, id(context)] = method
            self._asked.append((run, record.hook, len(self.director.reached) if self.director else 0))
        if name := REPLACED.get(record.hook):
            self._as_given[record.hook, id(record.arguments[name])] = clone(record.arguments[name])

    def _hook_ends(self, record: HookRecord) -> None:
        self._open_hooks.pop((record.hook, id(record.context)), None)
        is_uncancellable = POINTS[record.hook].combine is Combine.TELL_ALL
        self.was_cut_short |= is_uncancellable and record.outcome is Outcome.CANCELLED
        conduct = self._bench.conduct.setdefault((record.name, record.hook), Conduct())
        conduct.see(
            record, self.scenario, self._as_given.get((record.hook, id(record.answer))), self.ids.runs_in
        )

    def _note_ids(self, record: Record) -> None:
        run, context = record.invocation_id, record.context
        if context is None:
            return
        if run[-32:] not in self.ids.by_text:
            self.invocations.append(run)
            self.ids.add_id(run, run)
        if isinstance(context, Context):
            self.ids.add_id(context.event_id, run)
            self.ids.add_id(context.function_call_id, run)
        arguments = getattr(record, "arguments", {})
        if event := arguments.get("event") or getattr(record, "event", None):
            self.ids.add_id(event.id, run)
        for value in (context, context.invocation_context, arguments.get("llm_request", context)):
            self.ids.add_object(value, run)
