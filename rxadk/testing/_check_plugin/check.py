"""The course of one check: every scenario once, then the probes, a search of seeded schedules, and the races."""

import itertools
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from types import FrameType

from rxadk.data import RunOutcome
from rxadk.hooks.internal import POINTS
from rxadk.testing import harness
from rxadk.testing._check_plugin import scenarios
from rxadk.testing._check_plugin.crashes import misread, never_acts
from rxadk.testing._check_plugin.levels import PERMITS, SUBSCRIBERS, Levels, offsets
from rxadk.testing._check_plugin.probes import Probes
from rxadk.testing._check_plugin.report import PluginReport
from rxadk.testing._check_plugin.shapes import bundles
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.trial import Trial, fresh_trial
from rxadk.testing._check_plugin.verdicts import SLOWING, Verdicts
from rxadk.testing.harness import CANCELS, FAILS, WAITS, Case, Scenario, Schedule
from rxadk.tracing.internal import printable

_MOST_SPOTS = 20_000  # That are read to measure one run's levels.
_FEW_SCHEDULES = 3  # For a plugin that waits for nothing, whose hooks no schedule can part.


class _OutOfTimeError(Exception):
    """A fault makes every run slow, and the time that is allowed after it is up."""


class Check:
    def __init__(self, subject: Subject, own: Sequence[Scenario], max_kept: int) -> None:
        self.scenario = scenarios.PLAIN  # The one that is being played.
        self.verdicts = Verdicts(subject, max_kept)
        self._subject, self._own = subject, own
        self._played: set[str] = set()
        self._schedules = 0

    def run(self, schedules: int, seed: int, only: str | None) -> None:
        subject = self._subject
        with (
            subject.clock.loop.running(),
            subject.first_look(self.scenario),
            subject.tracer.hearing_of_coroutines(),
        ):
            with fresh_trial(subject, self.scenario, [subject.first]):
                pass  # So that it is closed like any other.
            try:
                # Without the runs that succeed, it could not tell what is shared on purpose.
                play_smooth = partial(self._play_each, [*scenarios.SMOOTH, *self._own])
                play_smooth()
                # Later, a field that is None leads to second tries.
                for sign in misread(subject.tracer, play_smooth):
                    self.verdicts.tell(sign, None)
                if only is None:
                    self._play_the_rest(schedules, seed)
                else:
                    self.verdicts.forget_signs()
                    self._play_named(only)
            except _OutOfTimeError:
                subject.not_judged["the remaining scenarios, since a fault makes each of them slow"] = None
            finally:
                _show_progress("")
            self.verdicts.conclude()

    def report(self) -> PluginReport:
        subject, lines = self._subject, dict[str, set[int]]()
        for code, unreached in subject.code.unreached.items():
            lines.setdefault(code.co_filename, set()).update(unreached)
        unasked = subject.hooks - subject.asked - {"screen_text"}  # A text that passes leaves no record.
        has_run_whole = subject.code.has_run_whole({point.method for point in POINTS.values()})
        return PluginReport(
            subject.name,
            len(self._played),
            self._schedules,
            faults=list(self.verdicts.faults.values()),
            answers_in=frozenset(subject.answered),
            hooks_ran_whole=has_run_whole and not unasked,
            hooks_not_reached=[point.method for name, point in POINTS.items() if name in unasked],
            lines_not_reached={file: sorted(each) for file, each in lines.items() if each},
            not_judged=list(subject.not_judged),
        )

    def _play_the_rest(self, schedules: int, seed: int) -> None:
        self._play_shapes()
        self._play_each([*scenarios.MISHAPS, *scenarios.REPEATS])
        self._play_probes()
        self._search(schedules if "wait" in self._subject.traits else min(schedules, _FEW_SCHEDULES), seed)
        for sign in never_acts(self._subject.tracer, self._subject.hooks, self._subject.traits):
            self.verdicts.tell(sign, None)
        self.verdicts.conclude()  # A spy may stay in a module's data, so no verdict may come after the races.
        self._play_races(scenarios.RACES)

    def _needed(self, group: Iterable[Scenario]) -> Iterator[Scenario]:
        for scenario in group:
            takes_too_long = scenario is scenarios.SLOW and self._subject.clock.takes_real_time
            if scenario.needs <= self._subject.traits and not takes_too_long:
                yield scenario

    def _play_each(self, group: Iterable[Scenario]) -> None:
        for scenario in self._needed(group):
            self._play([scenario.case(runs) for runs in scenario.batches])

    def _play_shapes(self) -> None:
        """All at once. Only if that shows anything, or any of it is refused, is each played alone to name it."""
        for bundle, members in bundles(scenarios.SHAPES):
            with self._trial(bundle) as trial:
                trial.judge(bundle.case(1))
            turns = [(each.outcome, len(each.requests)) for each in trial.exchanges]
            is_whole = turns == [(RunOutcome.COMPLETED, len(each.replies)) for each in bundle.turns]
            if self.verdicts.has_news(trial.signs) or not is_whole:
                self._play_each(members)
            self._played.update(each.name for each in members)
            self.verdicts.keep(trial.signs, bundle.case(1), "")

    def _play_probes(self) -> None:
        def play(scenario: Scenario, probed: str) -> Trial:
            return self._play([scenario.case(scenario.batches[0])], probed)

        for sign, scenario in Probes(self._subject, play).findings():
            self.verdicts.tell(sign, scenario.case(scenario.batches[0]))

    def _play_races(self, group: Iterable[Scenario]) -> None:
        """Spies can upset a plugin, so nothing else that these runs show is held against it."""
        subject = self._subject
        for scenario in self._needed(group):
            with self._trial(scenario) as trial, subject.clock.impatient(), trial.races.spying():
                for runs in itertools.takewhile(lambda _: not trial.is_stuck, scenario.batches):
                    with subject.tracer.tracing(trial.races.watch):
                        trial.drive(scenario.case(runs))
                        if subject.clock.background.pending() and not subject.clock.takes_real_time:
                            subject.clock.settle(0.5)  # Work that the runs left may race too.
            subject.traits |= {"write"} if trial.races.has_writes else set()
            for sign in trial.races.faults():
                self.verdicts.tell(sign, scenario.case(scenario.batches[0]))
            if trial.heap.has_threads:
                subject.not_judged["races on its counts, since threads may change them"] = None
            if not trial.races.is_whole:
                subject.not_judged["some races, since it keeps too much to watch"] = None

    def _play_named(self, text: str) -> None:
        runs, name, schedule = [each.strip() for each in [*text.split("|", 2), "", ""][:3]]
        known = [*scenarios.SMOOTH, *scenarios.SHAPES, *scenarios.MISHAPS, *scenarios.REPEATS, *self._own]
        known += [bundle for bundle, _ in bundles(scenarios.SHAPES)]
        if (count := runs.partition(" ")[0]).isdecimal() and 0 < int(count) < 100:
            if scenario := next((each for each in known if each.name == name), None):
                case = scenario.case(int(count))
                self._play([case._replace(schedule=Schedule.parse(schedule, case.names) or case.schedule)])
            elif races := [replace(each, needs=frozenset()) for each in scenarios.RACES if each.name == name]:
                self._play_races(races)
            else:
                self._play_probes()  # They are made from what earlier ones show.
            if name in self._played:
                return
        raise ValueError(f'{text!r} is not a case. Paste one from a failure, as "2 runs | that streams".')

    def _trial(self, scenario: Scenario) -> AbstractContextManager[Trial]:
        if time.monotonic() > self.verdicts.deadline:
            raise _OutOfTimeError
        self.scenario = scenario
        self._played.add(scenario.name)
        _show_progress(f"{self._subject.name}: {len(self._played) + self._schedules}. {scenario}")
        return fresh_trial(self._subject, scenario)

    def _play(self, cases: list[Case], probed: str = "") -> Trial:
        """One fresh plugin serves the cases, which are of one scenario, one after another."""
        with self._trial(cases[0].scenario) as trial:
            for case in itertools.takewhile(lambda _: not trial.is_stuck, cases):
                self._judge(trial, case, probed)
                self.verdicts.keep(trial.signs, case, probed)
            trial.signs = {}
        self.verdicts.keep(trial.signs, case, probed)
        self.verdicts.conclude(SLOWING)
        return trial

    def _judge(self, trial: Trial, case: Case, probed: str) -> None:
        """From a single run that succeeds, also learn which of the plugin's numbers rise and come back."""
        subject, during, before = self._subject, dict[object, Levels](), trial.spots

        def measure(frame: FrameType, event: str) -> None:
            moment = (id(frame.f_code), frame.f_lineno, event)
            if event != "call" and moment not in during and len(during) * len(before) < _MOST_SPOTS:
                during[moment] = trial.levels()
                subject.watchdog.excuse()

        teachers = (scenarios.PLAIN, scenarios.STREAMS, *self._own)
        learns = case.runs == 1 and case.is_smooth and case.scenario in teachers
        trial.judge(case, probed, measure if learns else None)
        if learns:
            subject.gauges.learn(trial.start, during.values(), trial.levels(trial.spots))
        moved = (kind for each in during.values() for _, kind in offsets(trial.start, each))
        keys = {key for each in trial.events for key in each.actions.state_delta}
        subject.traits |= {"session"} if keys - {"answer", "looked_up"} else set()  # It writes to the state.
        if (
            [id(spot.value) for spot in trial.spots] != [id(spot.value) for spot in before]
            or any(kind != SUBSCRIBERS for kind in moved)
            or any(key.startswith(("app:", "user:")) for key in keys)
        ):
            subject.traits |= {"state", "write"}
        if any(kind == PERMITS for _, kind in trial.levels(trial.spots)):
            subject.traits |= {"state", "wait", "crowd"}
        if trial.waits or subject.clock.background.is_in_use:
            subject.traits |= {"state", "wait"}
        for question in (each for exchange in trial.exchanges for each in exchange.questions):
            subject.needs_approval = subject.needs_approval or (question.args or {}).get(
                "originalFunctionCall"
            )
        if case.is_smooth:
            self.verdicts.lifetimes.stopped |= subject.clock.background.cancelled()

    def _search(self, schedules: int, seed: int) -> None:
        """Each searched case is first played as it is, which shows the points that a schedule can name."""
        subject, sweep, samplers = self._subject, dict[object, Case](), []
        waits = WAITS[: len(WAITS) // 2] if subject.clock.takes_real_time else WAITS
        for case in scenarios.SEARCHED[: schedules if "wait" in subject.traits else min(schedules, 1)]:
            trial = self._play([case])
            samplers.append((case, sampler := harness.Sampler(f"{seed} {case}", (FAILS, CANCELS), waits)))
            sampler.learn(trial.director.reached if trial.director else ())
            # Each wait of the plugin's own is cancelled in the first run, and in the last, which may be queueing.
            for point, wait in trial.waits.items():
                schedule = Schedule(case.schedule | {point: harness.Effect(act=CANCELS)})
                sweep.setdefault((wait, point.run == "a"), case._replace(schedule=schedule))
        samples = (case._replace(schedule=sampler.sample()) for case, sampler in itertools.cycle(samplers))
        cases = itertools.chain(itertools.islice(sweep.values(), 2 * schedules // 3), samples)
        for case in itertools.islice(cases, schedules):
            if subject.clock.waited > 2 * subject.timeout:
                subject.not_judged["further schedules, since its sockets or threads take real time"] = None
                return
            self._play([case])
            self._schedules += 1


def _show_progress(text: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"\r\x1b[K{printable(text)[:79]}", end="", file=sys.stderr, flush=True)
