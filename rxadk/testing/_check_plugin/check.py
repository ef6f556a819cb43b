"""The course of one check: every scenario once, then a search of seeded schedules."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from rxadk.hooks.internal import POINTS
from rxadk.testing._check_plugin import faults
from rxadk.testing._check_plugin.leaks import LeakHunt
from rxadk.testing._check_plugin.levels import Levels
from rxadk.testing._check_plugin.scenarios import (
    OWN,
    SCENARIOS,
    SEARCHED,
    SLOW,
    SMOOTH,
    SWEPT,
    Case,
    Scenario,
)
from rxadk.testing._check_plugin.trial import Bench, EndlessError, Signs, Trial
from rxadk.testing._check_plugin.verdicts import HANG, Judge, Key, signs_of, trial_of
from rxadk.testing._check_plugin.watchdog import Stall, StuckError
from rxadk.testing.harness import CANCELS, FAILS, WAITS, Effect, Point, Sampler, Schedule

_ATTEMPTS = 4  # A busy machine can stall any call once, but not the same one each time.
_CERTAIN_STALL = 1.0
_LARGE_HEAP = 1000  # Objects.
_MOST_MEASURES = 200  # In one run.
_CASES_KEPT = 3  # For each sign, from smooth runs and again from the others.


class _FatalError(Exception):
    """A fault that would make every further run as slow."""


class Check:
    """`found` has the text of each fault."""

    def __init__(self, bench: Bench, timeout: float, max_kept: int) -> None:
        self.name = getattr(bench.factory, "__name__", "plugin")
        self.own_hooks: set[str] = set()
        self.scenario = SMOOTH[0]  # The one that is being played.
        self.scenarios = self.schedules = 0
        self.found: list[str] = []
        self._bench, self._timeout = bench, timeout
        self._hunt, self._judge = LeakHunt(max_kept, flush_time=timeout / 2), Judge(bench)
        self._reached: dict[str, list[Point]] = {}  # By case.
        self._waits: dict[str, dict[Point, tuple[str, int]]] = {}
        self._signs: dict[Key, list[tuple[Case, Any]]] = {}

    def run(self, schedules: int, seed: int, only: Case | None) -> None:
        with self._bench.clock.running():
            try:
                # Without the runs that succeed, it could not tell what is shared on purpose.
                for scenario in SMOOTH if only else SCENARIOS:
                    self._play_scenario(scenario)
                if only:
                    self._signs.clear()
                    self._play_case(only)
                elif not self._conclude():
                    self._search(schedules, seed)
            except _FatalError as error:
                self.found.append(str(error))
            self._conclude()

    def all_faults(self) -> list[str]:
        leaks = [faults.leak(place, leak) for place, leak in self._hunt.leaks.items()]
        return [*filter(None, (self._misconduct(*key) for key in self._bench.conduct)), *leaks, *self.found]

    def slips(self) -> list[str]:
        """Crashes in some runs only, which may come of our stand-in messages, and so are not faults."""
        return [
            faults.crash(f"Plugin {name!r} crashed in {POINTS[hook].method},", *conduct.slip)
            for (name, hook), conduct in self._bench.conduct.items()
            if conduct.slip and not self._misconduct(name, hook)
        ]

    def _misconduct(self, name: str, hook: str) -> str | None:
        return faults.misconduct(
            "" if name == self.name else f"{name}.", hook, self._bench.conduct[name, hook]
        )

    def _conclude(self) -> bool:
        """Turn the signs so far into faults, and say whether there are any."""
        signs, self._signs, told = self._signs, {}, set[object]()
        for key, seen in sorted(signs.items(), key=lambda each: each[0][0] != "race"):
            seen.sort(key=lambda each: each[0].scenario.branches)  # The plainer ones first.
            if key[0] == "gauge" and (key[1] in self._hunt.leaks or key[1] in self._hunt.bounded):
                continue
            for case, detail in seen:
                if told.isdisjoint(topics := faults.topics(key, detail)) and self._judge.is_fault(
                    key, detail, case
                ):
                    told.update(topics)
                    text = faults.of_sign(key, detail, case.as_played, self._bench.code)
                    self.found.append(
                        text + faults.to_replay(self._bench.factory, self._judge.smallest(key, case))
                    )
        return bool(self.all_faults())

    def _note(self, case: Case, signs: Signs) -> None:
        for key, detail in signs.items():
            seen = self._signs.setdefault(key, [])
            if sum(each.is_smooth == case.is_smooth for each, _ in seen) < _CASES_KEPT or key[0] == "race":
                seen.append((case, detail))

    def _play_scenario(self, scenario: Scenario) -> None:
        """Play it again while the same function keeps stalling."""
        own = self._bench.own
        if (scenario is OWN and not (own.messages or own.tools)) or (
            scenario is SLOW and self._takes_real_time
        ):
            return
        suspects: set[tuple[str, str]] | None = None
        for attempt in range(1, _ATTEMPTS + 1):
            if not (stalls := self._stalls_in(scenario, suspects)):
                self.scenarios += 1
                return
            worst = max(stalls, key=lambda stall: stall.seconds)
            if attempt == _ATTEMPTS or worst.seconds >= _CERTAIN_STALL:
                raise _FatalError(faults.blocking(scenario, worst))
            suspects = {stall.function for stall in stalls}

    def _stalls_in(self, scenario: Scenario, suspects: set[tuple[str, str]] | None) -> list[Stall]:
        watchdog, stalls = self._bench.watchdog, list[Stall]()
        many = len(self._bench.own.messages) * scenario.own_messages

        def play(trial: Trial) -> None:
            for runs in (*scenario.batches, *[many] * (many > 2)):
                watchdog.stalls = []
                # Tracing slows a plugin, so a stall counts only if it comes back without it.
                self._play_batch(trial, scenario.case(runs), traced=suspects is None)
                stalls.extend(each for each in watchdog.stalls if not suspects or each.function in suspects)
                if any(suspects or each.seconds >= _CERTAIN_STALL for each in stalls):
                    return
            if not stalls:
                self._hunt.search(trial)

        self._guarded(scenario.case(scenario.batches[-1]), play)
        return stalls

    def _play_batch(self, trial: Trial, case: Case, *, traced: bool) -> None:
        bench, during = self._bench, list[Levels]()
        learns = case.runs == 1 and case.is_smooth and traced

        # Each measure walks the plugin's heap, so a large one is measured less often.
        turns, is_small = (
            itertools.cycle(range(1 + trial.heap.size // _LARGE_HEAP)),
            trial.heap.size < _LARGE_HEAP,
        )

        def measure() -> None:
            if not next(turns) and len(during) < _MOST_MEASURES:
                during.append(trial.levels())
                bench.watchdog.excuse()

        bench.clock.after_step = measure if learns else None
        bench.tracer.after_count = measure if learns and is_small else None
        try:
            signs = signs_of(bench, trial, case, traced=traced)
        finally:
            bench.clock.after_step = bench.tracer.after_count = None
        if learns:
            bench.gauges.learn(trial.start, during, trial.levels())
        if case.is_smooth:
            self._judge.stopped |= bench.clock.background.cancelled()
        self._note(case, signs)
        self._reached[str(case)] = trial.director.reached if trial.director else []
        self._waits[str(case)] = trial.waits()

    def _search(self, schedules: int, seed: int) -> None:
        cases = itertools.chain(itertools.islice(self._cancellations(), schedules // 2), self._samples(seed))
        for case, is_traced in itertools.islice(cases, schedules):
            if self._bench.clock.waited > 2 * self._timeout:
                return
            self._play_case(case, traced=is_traced)
            self.schedules += 1

    def _cancellations(self) -> Iterator[tuple[Case, bool]]:
        """Each wait of the plugin's own, in the first run and in the last, which may be queueing behind it.

        Every wait has its turn once before any has a second.
        """
        turns, sweep = Counter[object](), []
        for case in SWEPT:
            for point, wait in self._waits.get(str(case), {}).items():
                if point.run in (case.names[0], case.names[-1]):
                    turns[wait, point.run, str(case)] += 1
                    turns[wait, point.run] += 1
                    sweep.append((turns[wait, point.run, str(case)], turns[wait, point.run], case, point))
        for _, _, case, point in sorted(sweep, key=lambda each: each[:2]):
            yield case._replace(schedule=Schedule(case.schedule | {point: Effect(act=CANCELS)})), False

    def _samples(self, seed: int) -> Iterator[tuple[Case, bool]]:
        """Tracing doubles the cost of a case, so only the first round has it."""
        own, waits = self._bench.own, WAITS[: len(WAITS) // 2] if self._takes_real_time else WAITS
        searched = [each for each in SEARCHED if each.scenario is not OWN or own.messages or own.tools]
        samplers = {str(each): Sampler(f"{seed} {each}", (FAILS, CANCELS), waits) for each in searched}
        for number, case in enumerate(itertools.cycle(searched)):
            (sampler := samplers[str(case)]).learn(self._reached.get(str(case), ()))
            yield case._replace(schedule=sampler.sample()), number < len(searched)

    def _play_case(self, case: Case, *, traced: bool = True) -> None:
        self._guarded(case, lambda trial: self._play_batch(trial, case, traced=traced))

    def _guarded(self, case: Case, play: Callable[[Trial], None], *, was_stuck: bool = False) -> None:
        """Play a trial, and again if it is stuck, since a busy machine can hold any run up once.

        It is also played again, in real time, if only that can tell a hook that hangs from one that waits.
        """
        self.scenario, hook, locks = case.scenario, "The plugin", list[str]()
        try:
            with trial_of(self._bench, case.scenario) as trial:
                self.name, self.own_hooks = trial.plugin.get_name(), trial.own_hooks
                try:
                    play(trial)
                    trial.close()
                except StuckError:
                    hook, locks = trial.pending_hook, trial.held_locks()
                    raise
        except EndlessError:
            raise _FatalError(faults.flood(case.scenario)) from None
        except StuckError:
            if not was_stuck:
                self._guarded(case, play, was_stuck=True)
                return
            smallest = None if self._takes_real_time else self._judge.smallest(HANG, case)
            text = faults.endless(hook, case.scenario, self._timeout, locks)
            raise _FatalError(text + faults.to_replay(self._bench.factory, smallest)) from None
        if trial.was_cut_short and not self._bench.keeps_real_time:
            self._bench.keeps_real_time = True
            self._guarded(case, play)

    @property
    def _takes_real_time(self) -> bool:
        return bool(self._bench.clock.waited or self._bench.clock.pace or self._bench.keeps_real_time)
