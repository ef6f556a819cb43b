"""The course of one check: every scenario once, then the probes, then a search of seeded schedules."""

import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from rxadk.hooks.internal import POINTS
from rxadk.testing import harness
from rxadk.testing._check_plugin import scenarios
from rxadk.testing._check_plugin.levels import SUBSCRIBERS, Levels, offsets
from rxadk.testing._check_plugin.probes import Probes
from rxadk.testing._check_plugin.report import PluginReport
from rxadk.testing._check_plugin.trial import Subject, Trace, Trial
from rxadk.testing._check_plugin.verdicts import SLOWING, Verdicts
from rxadk.testing.harness import CANCELS, FAILS, WAITS, Case, Point, Scenario, Schedule
from rxadk.tracing.internal import printable

_LARGE_HEAP = 1000  # Objects.
_MOST_MEASURES = 200  # In one run.


class _OutOfTimeError(Exception):
    """A fault makes every run slow, and the time that is allowed after it is up."""


class Check:
    def __init__(self, subject: Subject, own: Sequence[Scenario], max_kept: int) -> None:
        self.scenario = scenarios.PLAIN  # The one that is being played.
        self.verdicts = Verdicts(subject, max_kept)
        self._subject, self._own = subject, own
        self._played: set[str] = set()
        self._schedules = 0
        self._has_state = False  # Whether it counts, keeps or waits for anything.
        self._not_judged: list[str] = []
        self._reached: dict[str, list[Point]] = {}  # By case.
        self._waits: dict[str, dict[Point, tuple[str, int]]] = {}

    def run(self, schedules: int, seed: int, only: str | None) -> None:
        subject = self._subject
        with subject.clock.loop.running():
            try:
                probes = Probes(subject.first_look(self.scenario), subject.code, subject.hooks, self._probe)
                # Without the runs that succeed, it could not tell what is shared on purpose.
                self._play_each([*scenarios.SMOOTH, *self._own], "accesses")
                if only is None:
                    self._play_the_rest(probes, schedules, seed)
                else:
                    self.verdicts.forget_signs()
                    self._play_named(only, probes)
            except _OutOfTimeError:
                self._not_judged.append("the remaining scenarios, since a fault makes each of them slow")
            finally:
                _show_progress("")
            self.verdicts.conclude()

    def report(self) -> PluginReport:
        subject, lines = self._subject, dict[str, set[int]]()
        for code, unreached in subject.code.unreached.items():
            lines.setdefault(code.co_filename, set()).update(unreached)
        unasked = subject.hooks - subject.asked - {"screen_text"}  # A text that passes leaves no record.
        has_run_whole = subject.code.has_run_whole({point.method for point in POINTS.values()})
        if unread := ", ".join(sorted(subject.tracer.without_source)):
            self._not_judged.append(f"lost updates in {unread}, for want of source")
        return PluginReport(
            subject.name,
            len(self._played),
            self._schedules,
            faults=list(self.verdicts.faults.values()),
            answers_in=frozenset(subject.answered),
            hooks_ran_whole=has_run_whole and not unasked,
            hooks_not_reached=[point.method for name, point in POINTS.items() if name in unasked],
            lines_not_reached={file: sorted(each) for file, each in lines.items() if each},
            not_judged=self._not_judged + self.verdicts.lifetimes.not_judged,
        )

    def _play_the_rest(self, probes: Probes, schedules: int, seed: int) -> None:
        self._play_each(scenarios.SHAPES, "lines")
        for scenario in scenarios.MISHAPS:
            has_failure = FAILS in scenario.schedule and not scenario.ahead
            self._play_each([scenario], "accesses" if has_failure else "lines")
        self._play_probes(probes)
        self._search(schedules if self._has_state else min(schedules, len(scenarios.SEARCHED)), seed)

    def _play_each(self, group: Sequence[Scenario], trace: Trace) -> None:
        for scenario in filter(self._can_show_more, group):
            self._play([scenario.case(runs) for runs in scenario.batches], trace)

    def _can_show_more(self, scenario: Scenario) -> bool:
        """Not if it differs from an earlier one only where this plugin is not asked, or by what it would remember."""
        hooks = self._subject.hooks
        if scenario.ahead and scenario.ahead[1] not in hooks and scenario.ahead[1].startswith("before"):
            return False
        if (
            "tool" in scenario.name
            and scenario in scenarios.VARIANTS
            and not any("tool" in each for each in hooks)
        ):
            return False
        if scenario is scenarios.SLOW:
            return not self._subject.clock.takes_real_time
        return self._has_state or scenario not in scenarios.FOR_THE_STATEFUL

    def _play_probes(self, probes: Probes) -> None:
        for sign, scenario in itertools.chain(probes.removals(), probes.limits(self._has_state)):
            self.verdicts.tell(sign, scenario.case(scenario.batches[0]))
        for scenario in probes.guesses():
            self._probe(scenario, "guess")
        self._not_judged += probes.not_judged

    def _play_named(self, text: str, probes: Probes) -> None:
        runs, name, schedule = [each.strip() for each in [*text.split("|", 2), "", ""][:3]]
        known = [*scenarios.SMOOTH, *scenarios.SHAPES, *scenarios.MISHAPS, *self._own]
        if (count := runs.partition(" ")[0]).isdecimal() and 0 < int(count) < 100:
            if scenario := next((each for each in known if each.name == name), None):
                case = scenario.case(int(count))
                self._play([case._replace(schedule=Schedule.parse(schedule, case.names) or case.schedule)])
            else:
                self._play_probes(probes)  # They are made from what earlier ones show.
            if name in self._played:
                return
        raise ValueError(
            f'{text!r} is not a case. Paste one from a failure, such as "2 runs | that streams".'
        )

    def _probe(self, scenario: Scenario, probed: str) -> Trial:
        return self._play([scenario.case(scenario.batches[0])], "lines", probed, hunts=False)

    def _play(
        self, cases: list[Case], trace: Trace = "accesses", probed: str = "", hunts: bool = True
    ) -> Trial:
        """One fresh plugin serves the cases, which are of one scenario, one after another."""
        verdicts, self.scenario = self.verdicts, cases[0].scenario
        if time.monotonic() > verdicts.deadline:
            raise _OutOfTimeError
        self._played.add(self.scenario.name)
        _show_progress(f"{self._subject.name}: {len(self._played) + self._schedules}. {self.scenario}")
        with self._subject.trial(self.scenario) as trial:
            for case in itertools.takewhile(lambda _: not trial.is_stuck, cases):
                self._judge(trial, case, trace, probed)
                verdicts.keep(trial.signs, case, probed)
            for sign in verdicts.lifetimes.leaks(trial) if hunts and not trial.is_stuck else ():
                verdicts.tell(sign, case)
            trial.signs = {}
        verdicts.keep(trial.signs, case, probed)
        verdicts.conclude(SLOWING)
        return trial

    def _judge(self, trial: Trial, case: Case, trace: Trace, probed: str) -> None:
        """From a single run that succeeds, also learn which of the plugin's numbers rise and come back."""
        subject, during = self._subject, list[Levels]()
        learns = case.runs == 1 and case.is_smooth and trace == "accesses"
        # A large heap is walked less often.
        turns = itertools.cycle(range(1 + trial.heap.size // _LARGE_HEAP))

        def measure(has_run: bool = True) -> None:
            subject.tracer.has_run = False
            if has_run and not next(turns) and len(during) < _MOST_MEASURES:
                during.append(trial.levels())
                subject.watchdog.excuse()

        held = [] if self._has_state else [spot.value for spot in trial.heap.spots()]
        if learns:
            subject.clock.after_step = lambda: measure(subject.tracer.has_run)
            subject.tracer.after_count = measure if trial.heap.size < _LARGE_HEAP else None
        try:
            trial.judge(case, trace, probed)
        finally:
            subject.clock.after_step = subject.tracer.after_count = None
        if learns:
            subject.gauges.learn(trial.start, during, trial.levels())
        self._has_state = self._has_state or _shows_state(trial, held, during)
        if case.is_smooth:
            self.verdicts.lifetimes.stopped |= subject.clock.background.cancelled()
        if case in scenarios.SEARCHED:
            self._reached[str(case)] = trial.director.reached if trial.director else []
            self._waits[str(case)] = trial.waits()

    def _search(self, schedules: int, seed: int) -> None:
        cases = itertools.chain(itertools.islice(self._cancellations(), schedules // 2), self._samples(seed))
        for case, trace in itertools.islice(cases, schedules):
            if self._subject.clock.waited > 2 * self._subject.timeout:
                self._not_judged.append("further schedules, since its sockets or threads take real time")
                return
            self._play([case], trace, hunts=False)
            self._schedules += 1

    def _cancellations(self) -> Iterator[tuple[Case, Trace]]:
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
            schedule = Schedule(case.schedule | {point: harness.Effect(act=CANCELS)})
            yield case._replace(schedule=schedule), "nothing"

    def _samples(self, seed: int) -> Iterator[tuple[Case, Trace]]:
        """Tracing doubles the cost of a case, so only the first round has it."""
        waits = WAITS[: len(WAITS) // 2] if self._subject.clock.takes_real_time else WAITS
        samplers = [harness.Sampler(f"{seed} {each}", (FAILS, CANCELS), waits) for each in scenarios.SEARCHED]
        for round_number in itertools.count():
            for case, sampler in zip(scenarios.SEARCHED, samplers, strict=True):
                sampler.learn(self._reached.get(str(case), ()))
                yield case._replace(schedule=sampler.sample()), "nothing" if round_number else "accesses"


def _shows_state(trial: Trial, held: list[object], during: list[Levels]) -> bool:
    """Whether the last runs made the plugin count, keep, share or wait for anything. It `held` those before."""
    keys = (key for each in trial.events for key in each.actions.state_delta)
    return (
        [id(spot.value) for spot in trial.heap.spots()] != [id(each) for each in held]
        or any(kind != SUBSCRIBERS for each in during for _, kind in offsets(trial.start, each))
        or any(key.startswith(("app:", "user:")) for key in keys)
        or bool(trial.waits())
    )


def _show_progress(text: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"\r\x1b[K{printable(text)[:79]}", end="", file=sys.stderr, flush=True)
