"""The course of one check: every scenario once, then the probes, then a search of seeded schedules."""

import itertools
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rxadk.hooks.internal import POINTS
from rxadk.testing._check_plugin import scenarios
from rxadk.testing._check_plugin.levels import SUBSCRIBERS, Levels, offsets
from rxadk.testing._check_plugin.lifetimes import Lifetimes
from rxadk.testing._check_plugin.probes import Probes
from rxadk.testing._check_plugin.report import PluginReport
from rxadk.testing._check_plugin.trial import Signs, Subject, Trial
from rxadk.testing._check_plugin.wording import EXCUSES, LAWS, Sign, describe, excuse_for
from rxadk.testing.harness import (
    CANCELS,
    FAILS,
    WAITS,
    Case,
    Effect,
    Point,
    Sampler,
    Scenario,
    Schedule,
    StandIns,
    host_for,
)
from rxadk.tracing.internal import printable

_REPEATS = 3  # A busy machine can stall any call once, but not the same one each time.
_CERTAIN_STALL = 1.0
_LARGE_HEAP = 1000  # Objects.
_MOST_MEASURES = 200  # In one run.
_CASES_KEPT = 3  # For each sign, from smooth runs and again from the others.
_MOST_REPLAYED_RUNS = 80  # To make one case small.
_RACES = ("overwritten", "lost update", "lost reset", "late start", "stale check")
_ABOUT_LIFETIMES = (*_RACES, "level", "left", "open call", "leak", "hang", "blocking", "echo", "crash")


class _OutOfTimeError(Exception):
    """A fault makes every run slow, and the time that is allowed after it is up."""


class Check:
    def __init__(
        self, subject: Subject, own: Sequence[Scenario], on_purpose: Collection[Any], max_kept: int
    ) -> None:
        self.name, self.runtime = getattr(subject.factory, "__name__", "plugin"), "rxadk"
        self.scenario = scenarios.PLAIN  # The one that is being played.
        self.faults: dict[tuple[Any, ...], str] = {}
        self._subject, self._own, self._on_purpose = subject, own, list(on_purpose)
        self._lifetimes = Lifetimes(subject, max_kept)
        self._played: set[str] = set()
        self._has_state = False
        self._schedules, self._deadline = 0, float("inf")
        self._not_judged: list[str] = []
        self._reached: dict[str, list[Point]] = {}  # By case.
        self._waits: dict[str, dict[Point, tuple[str, int]]] = {}
        self._seen: dict[Any, list[tuple[Sign, Case, str]]] = {}

    def run(self, schedules: int, seed: int, only: str | None) -> None:
        with self._subject.clock.running():
            try:
                self._play_all(self._first_look(), schedules, seed, only)
            except _OutOfTimeError:
                self._not_judged.append("the remaining scenarios, since a fault makes each of them slow")
            finally:
                self._show_progress("")
            self._conclude()

    def report(self) -> PluginReport:
        subject, lines = self._subject, dict[str, set[int]]()
        for code, unreached in subject.code.unreached.items():
            lines.setdefault(code.co_filename, set()).update(unreached)
        hooks = [
            point.method
            for name, point in POINTS.items()
            if name in subject.hooks - subject.asked - {"screen_text"}
        ]
        if unread := ", ".join(sorted(subject.tracer.without_source)):
            self._not_judged.append(f"lost updates in {unread}, for want of source")
        return PluginReport(
            self.name,
            len(self._played),
            self._schedules,
            faults=list(self.faults.values()),
            answers_in=frozenset(subject.answered),
            hooks_ran_whole=not hooks
            and subject.code.has_run_whole({point.method for point in POINTS.values()}),
            hooks_not_reached=hooks,
            lines_not_reached={file: sorted(each) for file, each in lines.items() if each},
            not_judged=self._not_judged,
        )

    def _first_look(self) -> Probes:
        """Build one plugin to learn its hooks, its code and what it declares."""
        subject = self._subject
        host = host_for(StandIns(scenarios.PLAIN).agent(), [plugin := subject.factory()])
        members, subject.no_plugins = host.members(), host.without_plugins()
        self.name, self.runtime = getattr(plugin, "name", self.name), host.runtime
        subject.hooks = frozenset(hook for member in members for hook in member.hooks)
        subject.code.add([member.plugin for member in members])
        for declared in (getattr(member.plugin, "on_purpose", ()) for member in members):
            self._on_purpose += [declared] if isinstance(declared, str | type) else declared
        subject.raises = tuple(each for each in self._on_purpose if isinstance(each, type))
        for unknown in (each for each in self._on_purpose if each not in (*EXCUSES, *subject.raises)):
            raise ValueError(
                f"on_purpose has {unknown!r}. It takes exception classes, and these words: {', '.join(EXCUSES)}."
            )
        factory, subject.factory = subject.factory, lambda: plugin
        with subject.trial(scenarios.PLAIN) as trial:
            subject.factory = factory
            return Probes(trial.heap.spots(), subject.code, subject.hooks, self._probe)

    def _play_all(self, probes: Probes, schedules: int, seed: int, only: str | None) -> None:
        # Without the runs that succeed, it could not tell what is shared on purpose.
        for scenario in filter(self._is_worth_playing, (*scenarios.SMOOTH, *self._own)):
            self._play(map(scenario.case, scenario.batches))
        if only is not None:
            self._seen.clear()
            self._replay_named(only, probes)
            return
        for scenario in scenarios.SHAPES:
            self._play(map(scenario.case, scenario.batches), "lines")
        for scenario in filter(self._is_worth_playing, scenarios.MISHAPS):
            has_failure = FAILS in scenario.schedule and not scenario.ahead
            self._play(map(scenario.case, scenario.batches), "accesses" if has_failure else "lines")
        self._play_probes(probes)
        self._search(schedules if self._has_state else min(schedules, len(scenarios.SEARCHED)), seed)

    def _play_probes(self, probes: Probes) -> None:
        for sign, scenario in itertools.chain(probes.removals(), probes.limits()):
            self._tell(sign, scenario.case(scenario.batches[0]))
        for scenario in probes.guesses():
            self._probe(scenario, "guess")
        self._not_judged += probes.not_judged

    def _replay_named(self, text: str, probes: Probes) -> None:
        runs, name, schedule = [each.strip() for each in [*text.split("|", 2), "", ""][:3]]
        known = {
            each.name: each for each in (*scenarios.SMOOTH, *scenarios.SHAPES, *scenarios.MISHAPS, *self._own)
        }
        if (count := runs.partition(" ")[0]).isdecimal() and 0 < int(count) < 100:
            if name in known:
                case = known[name].case(int(count))
                self._play(
                    [case._replace(schedule=Schedule.parse(schedule, case.names)) if schedule else case]
                )
                return
            self._play_probes(probes)  # They are made from what earlier ones show.
            if name in self._played:
                return
        raise ValueError(
            f'{text!r} is not a case. Paste the one from a failure, such as "2 runs | that streams | a/model=#".'
        )

    def _is_worth_playing(self, scenario: Scenario) -> bool:
        """Crowds are for a plugin that counts, keeps or waits for something."""
        if max(scenario.batches) > max(scenarios.PLAIN.batches):
            return self._has_state
        return not (scenario is scenarios.SLOW and self._takes_real_time)

    def _probe(self, scenario: Scenario, probed: str) -> Trial:
        return self._play([scenario.case(scenario.batches[0])], "lines", probed, hunts=False)

    def _play(
        self, cases: Iterable[Case], trace: str = "accesses", probed: str = "", hunts: bool = True
    ) -> Trial:
        """One fresh plugin serves the cases, which are of one scenario, one after another."""
        if time.monotonic() > self._deadline:
            raise _OutOfTimeError
        subject, cases = self._subject, list(cases)
        self.scenario = cases[0].scenario
        self._played.add(self.scenario.name)
        self._show_progress(f"{self.name}: {len(self._played) + self._schedules}. {self.scenario}")
        with subject.trial(self.scenario) as trial:
            for case in cases:
                shown = self._judge(trial, case, trace, probed)
                self._keep(shown, case, probed)
                if trial.is_stuck:
                    break
            trial.signs = {}
            if hunts and not trial.is_stuck:
                if case.runs > 1 and (place := trial.heap.mixed(trial.laws.users_in)):
                    self._keep({place: Sign("mixed entry", place, {"place": place})}, case, probed)
                for sign in self._lifetimes.leaks(trial):
                    self._tell(sign, case)
            trial.signs = {}
        self._keep(trial.signs, case, probed)
        if trial.was_cut_short and not subject.keeps_real_time:
            # Only real time can tell a last hook that hangs from one that waits for a thread.
            subject.keeps_real_time = True
            return self._play(cases, trace, probed, hunts)
        self._conclude(("hang", "blocking", "flood"))
        return trial

    def _judge(self, trial: Trial, case: Case, trace: str, probed: str) -> Signs:
        """From a single run that succeeds, also learn which of the plugin's numbers rise and come back."""
        subject, during = self._subject, list[Levels]()
        learns = case.runs == 1 and case.is_smooth and trace == "accesses"
        turns = itertools.cycle(
            range(1 + trial.heap.size // _LARGE_HEAP)
        )  # A large heap is walked less often.

        def measure(has_run: bool = True) -> None:
            subject.tracer.has_run = False
            if has_run and not next(turns) and len(during) < _MOST_MEASURES:
                during.append(trial.levels())
                subject.watchdog.excuse()

        if learns:
            subject.clock.after_step = lambda: measure(subject.tracer.has_run)
            subject.tracer.after_count = measure if trial.heap.size < _LARGE_HEAP else None
        try:
            shown = trial.judge(case, trace=trace, probed=probed)
        finally:
            subject.clock.after_step = subject.tracer.after_count = None
        if learns:
            subject.gauges.learn(trial.start, during, end := trial.levels())
            self._has_state |= bool(trial.waits()) or any(
                kind != SUBSCRIBERS for each in (*during, end) for _, kind in offsets(trial.start, each)
            )
        if case.is_smooth:
            self._lifetimes.stopped |= subject.clock.background.cancelled()
        if case in scenarios.SEARCHED:
            self._reached[str(case)] = trial.director.reached if trial.director else []
            self._waits[str(case)] = trial.waits()
        return shown

    def _keep(self, shown: Signs, case: Case, probed: str) -> None:
        for key, sign in shown.items():
            # A guess may be no message, tool or state that the plugin was written for.
            if probed == "guess" and sign.law in ("crash", "broken run", "loss") and sign.topic != "results":
                continue
            seen = self._seen.setdefault(key, [])
            if (
                sum(each.is_smooth == case.is_smooth for _, each, _ in seen) < _CASES_KEPT
                or sign.law in _RACES
            ):
                seen.append((sign, case, probed))

    def _search(self, schedules: int, seed: int) -> None:
        cases = itertools.chain(itertools.islice(self._cancellations(), schedules // 2), self._samples(seed))
        for case, trace in itertools.islice(cases, schedules):
            if self._subject.clock.waited > 2 * self._subject.timeout:
                self._not_judged.append(
                    "the remaining schedules, since its sockets or threads take real time"
                )
                return
            self._play([case], trace, hunts=False)
            self._schedules += 1

    def _cancellations(self) -> Iterator[tuple[Case, str]]:
        """Each wait of the plugin's own, in the first run and in the last, which may be queueing behind it.

        Every wait has its turn once before any has a second.
        """
        turns, sweep = Counter[object](), []
        for case in scenarios.SEARCHED:
            for point, wait in self._waits.get(str(case), {}).items():
                if point.run in (case.names[0], case.names[-1]):
                    turns.update([(wait, point.run, str(case)), (wait, point.run)])
                    sweep.append((turns[wait, point.run, str(case)], turns[wait, point.run], case, point))
        for _, _, case, point in sorted(sweep, key=lambda each: each[:2]):
            yield case._replace(schedule=Schedule(case.schedule | {point: Effect(act=CANCELS)})), "nothing"

    def _samples(self, seed: int) -> Iterator[tuple[Case, str]]:
        """Tracing doubles the cost of a case, so only the first round has it."""
        waits = WAITS[: len(WAITS) // 2] if self._takes_real_time else WAITS
        samplers = [Sampler(f"{seed} {each}", (FAILS, CANCELS), waits) for each in scenarios.SEARCHED]
        for number, (case, sampler) in enumerate(
            itertools.cycle(zip(scenarios.SEARCHED, samplers, strict=True))
        ):
            sampler.learn(self._reached.get(str(case), ()))
            yield (
                case._replace(schedule=sampler.sample()),
                "accesses" if number < len(samplers) else "nothing",
            )

    def _conclude(self, laws: Collection[str] = LAWS) -> None:
        """Turn the signs of those laws into faults. Races come first, since they explain other signs."""
        keys = [key for key, seen in self._seen.items() if seen and seen[0][0].law in laws]
        for key in sorted(keys, key=lambda key: self._seen[key][0][0].law not in _RACES):
            for sign, case, probed in sorted(
                self._seen.pop(key), key=lambda each: each[1].scenario.agents != "one"
            ):
                if (
                    sign[:2] not in self.faults
                    and not self._is_excused(sign)
                    and self._is_fault(sign, case, probed)
                ):
                    if sign.law in ("hang", "blocking", "flood"):
                        self._deadline = min(self._deadline, time.monotonic() + self._subject.timeout)
                        self._subject.clock.gives_up = True
                    self._tell(sign, case, self._smallest(sign, case, probed))

    def _is_excused(self, sign: Sign) -> bool:
        return bool(excuse := excuse_for(sign)) and excuse in self._on_purpose

    def _is_fault(self, sign: Sign, case: Case, probed: str) -> bool:
        match sign.law:
            case "level" | "left":
                with self._subject.clock.impatient():
                    if sign.law == "left":
                        return self._lifetimes.outlives(sign.topic, case)  # type: ignore[arg-type]
                    return self._lifetimes.stays_astray(*sign.detail, case)
            case "blocking":
                again = (sign[:2] in self._replay(case, probed, "nothing").signs for _ in range(_REPEATS))
                return sign.detail >= _CERTAIN_STALL or all(again)
            case "hang":  # A busy machine can hold any run up once.
                return sign[:2] in self._replay(case, probed, "nothing").signs
            case "echo":  # An answer that is edited in some runs is meant.
                return ("edit", sign.topic) not in self._seen or sign.facts["argument"] in (
                    "tool_args",
                    "user_content",
                )  # type: ignore[index]
            case law if law in _RACES:
                return self._subject.shared.is_fault(sign)
        return (
            sign.law in _ABOUT_LIFETIMES
            or sign[:2] not in self._replay(case, probed, "nothing", is_bare=True).signs
        )

    def _replay(self, case: Case, probed: str, trace: str, **options: bool) -> Trial:
        with self._subject.trial(case.scenario, **options) as trial:
            trial.judge(case, trace=trace, probed=probed)
            if case.runs > 1 and (place := trial.heap.mixed(trial.laws.users_in)):
                trial.signs["mixed entry", place] = Sign("mixed entry", place)
        return trial

    def _smallest(self, sign: Sign, case: Case, probed: str) -> tuple[Case, str] | None:
        """With its diagram. None if a fresh plugin does not show the fault again."""
        if sign.law in ("blocking", "flood") or (sign.law == "hang" and self._takes_real_time):
            return None
        trace = "accesses" if sign.law in (*_RACES, "left") else "nothing"

        def shows(candidate: Case) -> bool:
            if time.monotonic() > self._deadline:
                return False
            again = (
                each for each in self._replay(candidate, probed, trace).signs.values() if each[:2] == sign[:2]
            )
            return any(
                sign.law not in (*_RACES, "level", "left") or self._is_fault(each, candidate, probed)
                for each in again
            )

        fewer = [case._replace(runs=runs) for runs in sorted({1, 2, 4, case.runs}) if runs <= case.runs]
        # The scenarios start with a run alone, which may be what leaves something for the others.
        in_turn = Case(case.scenario, 2, Schedule(case.schedule | Schedule.parse("b/start:1=1s", "b")))
        with self._subject.clock.impatient():
            if (found := next(filter(shows, [*fewer, in_turn]), None)) is None:
                return None
            director, tries = (
                self._replay(found, probed, "nothing").director,
                _MOST_REPLAYED_RUNS // found.runs,
            )
            used = director.used if director else Schedule()
            if 0 < len(used) <= _MOST_REPLAYED_RUNS:
                found = found._replace(
                    schedule=used.shrunk(lambda each: shows(found._replace(schedule=each)), tries)
                )
            return found, self._replay(found, probed, "nothing", draws=True).diagram()

    def _tell(self, sign: Sign, case: Case, smallest: tuple[Case, str] | None = None) -> None:
        if sign[:2] in self.faults or self._is_excused(sign):
            return
        scenario = case.scenario
        if scenario in scenarios.SMOOTH and not case.is_smooth:
            scenario = replace(scenario, name=f"{scenario.name} until it fails or is cancelled")
        case, diagram = smallest or (case, "")
        name = getattr(self._subject.factory, "__name__", "")
        call = f'check_plugin({name if name.isidentifier() else "factory"}, case="{case}")'
        text = describe(sign, scenario, self.runtime)
        self.faults[sign[:2]] = (
            f"{text}\nThe smallest case: {call}\n{textwrap.indent(diagram, '  ')}".rstrip()
        )

    def _show_progress(self, text: str) -> None:
        with suppress(AttributeError, ValueError):
            if sys.stderr.isatty():
                sys.stderr.write(f"\r\x1b[K{printable(text)[:79]}")
                sys.stderr.flush()

    @property
    def _takes_real_time(self) -> bool:
        clock = self._subject.clock
        return bool(clock.waited or clock.pace or self._subject.keeps_real_time)
