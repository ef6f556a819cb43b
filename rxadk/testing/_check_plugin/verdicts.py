"""Deciding whether a sign is a fault, by playing its case again, and finding the smallest case that shows it."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from rxadk.testing._check_plugin.background import ALARM, Origin
from rxadk.testing._check_plugin.clock import HOUR
from rxadk.testing._check_plugin.levels import PERMITS, SUBSCRIBERS, offsets
from rxadk.testing._check_plugin.scenarios import SMOOTH, STREAMS, Case, Scenario
from rxadk.testing._check_plugin.trial import Bench, EndlessError, Signs, Trial
from rxadk.testing._check_plugin.watchdog import StuckError
from rxadk.testing.harness import Schedule

Key = tuple[Hashable, ...]

HANG: Key = ("hang",)
_ROUNDS = 3
_THREADS_CATCH_UP = 1.0  # Seconds.
_BACKGROUND_RACES = 0.5  # Seconds on the clock for which work that the runs left is followed.
_MOST_REPLAYED_RUNS = 120


@contextmanager
def trial_of(bench: Bench, scenario: Scenario, *, draws: bool = False) -> Iterator[Trial]:
    """A fresh plugin, which is closed afterwards unless its runs are stuck."""
    try:
        yield (trial := Trial(bench, scenario, draws=draws))
        trial.close()
        if any(kind == PERMITS for _, kind in offsets(trial.start, trial.levels())):
            trial.let_timers_fire()  # A lock of the module's is the next plugin's too.
    finally:
        bench.clock.clear()


def signs_of(bench: Bench, trial: Trial, case: Case, *, traced: bool = True) -> Signs:
    """Play `case`, and add what its runs have left behind to what they showed as they went."""
    clock = bench.clock

    def left_behind() -> Signs:
        astray, pending = bench.gauges.astray(trial.start, trial.levels()), clock.background.pending()
        signs: Signs = {("gauge", *key): offset for key, offset in astray.items()}
        if not (trial.director and trial.director.open_calls):  # Else the tasks are only those calls'.
            signs |= {("left", origin): runs for origin, runs in pending.items()}
        if pending and traced and case.runs > 1 and not (clock.pace or clock.loop.has_outside_work):
            trial.let_timers_fire(_BACKGROUND_RACES)
        return signs

    return trial.drive(case, traced=traced, then=left_behind)


class Judge:
    """`stopped` has the origins of the tasks and timers that runs which succeed cancel before they end."""

    def __init__(self, bench: Bench) -> None:
        self.stopped: set[Origin] = set()
        self._bench = bench
        self._threads_own: dict[tuple[str, str], bool] = {}  # It takes real time, and holds for every case.

    def is_fault(self, key: Key, detail: Any, case: Case) -> bool:
        match key:
            case ("race", *_):
                return self._bench.habits.condemn(detail)
            case ("gauge", str(place), str(kind)):
                if (gauge := (place, kind)) not in self._threads_own:
                    self._threads_own[gauge] = self._is_a_threads(gauge)
                return not self._threads_own[gauge] and self._stays_astray(gauge, detail, case)
            case ("left", Origin() as origin):
                return self._outlives(origin, case)
        return True

    def smallest(self, key: Key, case: Case) -> tuple[Case, str] | None:
        """With its diagram. None if a fresh plugin does not show the fault again."""
        replays = iter(range(_MOST_REPLAYED_RUNS // case.runs))

        def shows(candidate: Case) -> bool:
            if next(replays, None) is None:
                return False
            signs, _, _ = self.replay(candidate)
            return key in signs and self.is_fault(key, signs[key], candidate)

        # The scenarios start with a run alone, which may be what leaves something for the others.
        in_turn = Schedule(case.schedule | Schedule.parse("b/start:1=1s", "b"))
        fewer = [case._replace(runs=runs) for runs in sorted({1, 2, 4, case.runs}) if runs <= case.runs]
        if (found := next(filter(shows, [*fewer, Case(case.scenario, 2, in_turn)]), None)) is None:
            return None
        used = self.replay(found)[1]
        least = found._replace(schedule=used.shrunk(lambda each: shows(found._replace(schedule=each))))
        return least, self.replay(least)[2]

    def replay(self, case: Case) -> tuple[Signs, Schedule, str]:
        """What a fresh plugin shows, the part of the schedule that it used, and its diagram."""
        found: list[tuple[Signs, Schedule, str]] = [({}, case.schedule, "")]
        with self._trying(case.scenario, draws=True) as trial:
            try:
                signs = signs_of(self._bench, trial, case)
            except StuckError:
                signs = {HANG: trial.pending_hook}
            found.append((signs, trial.director.used if trial.director else case.schedule, trial.diagram()))
        return found[-1]

    @contextmanager
    def _trying(self, scenario: Scenario, *, draws: bool = False) -> Iterator[Trial]:
        self._bench.clock.gives_up = True
        try:
            with suppress(StuckError, EndlessError), trial_of(self._bench, scenario, draws=draws) as trial:
                yield trial
        finally:
            self._bench.clock.gives_up = False

    def _stays_astray(self, key: tuple[str, str], offset: float, case: Case) -> bool:
        """Not if time, or the same users' next runs, put it right; nor if it only goes round, as an index does."""
        gauges, amounts, is_stuck = self._bench.gauges, [], False
        with self._trying(case.scenario) as trial:
            if gauges.is_drained(key, trial.start):
                return True
            is_stuck = True
            for turn in range(_ROUNDS):
                trial.drive(case, traced=False, sessions=2 * turn)
                if not (case.scenario.ahead or case.scenario.behind):
                    trial.drive(_without_mishaps(case), traced=False, sessions=2 * turn + 1)
                amounts.append(self._offset_at_rest(key, trial))
                if not amounts[-1]:
                    break
            is_stuck = False
        if (
            key[1] == SUBSCRIBERS
            or gauges.is_surplus(key, offset)
            or case.scenario.ahead
            or case.scenario.behind
        ):
            # One subscription may be the plugin's own for good, and a note that the next run replaces is no leak.
            return is_stuck or (0 not in amounts and amounts[-1] > amounts[0])
        return is_stuck or (0 not in amounts and amounts == sorted(amounts))

    def _is_a_threads(self, key: tuple[str, str]) -> bool:
        """Whether a worker's own state was taken for a gauge, since it was back at its start when a run ended."""
        if key[1] in (PERMITS, SUBSCRIBERS):
            return False
        with self._trying(SMOOTH[0]) as trial:
            trial.drive(SMOOTH[0].case(1), traced=False)
            trial.levels()  # It finds a thread that the run has started.
            if trial.heap.has_threads:
                time.sleep(_THREADS_CATCH_UP / 4)
                return bool(self._offset_at_rest(key, trial))
        return False

    def _offset_at_rest(self, key: tuple[str, str], trial: Trial) -> float:
        """A thread of the plugin's may still be working through its queue, so that gets real time."""
        deadline = time.monotonic() + _THREADS_CATCH_UP * trial.heap.has_threads
        while True:
            trial.let_timers_fire()
            offset = abs(self._bench.gauges.astray(trial.start, trial.levels()).get(key, 0))
            if not offset or time.monotonic() >= deadline:
                return offset
            time.sleep(0.02)

    def _outlives(self, origin: Origin, case: Case) -> bool:
        """A worker is started once. What each run starts must end with it, or at the latest in `close`."""
        background, scenario = self._bench.clock.background, replace(case.scenario, same_user=True)

        def is_left(dying: bool = False) -> bool:
            return len(background.pending(dying=dying).get(origin, ())) > 1

        for crowd in _crowds(case._replace(scenario=scenario)):
            goes_on, survives_close, gives_back = False, False, set[object]()
            with self._trying(scenario) as trial:
                trial.drive(crowd, traced=origin.kind == ALARM)
                if not is_left():
                    continue
                # As a timer does that expires an entry, or frees a place under a rate limit.
                gives_back, goes_on = _given_back(trial, HOUR), is_left(dying=True)
            with self._trying(scenario) as trial:
                trial.drive(crowd, traced=origin.kind == ALARM)
                trial.close()
                survives_close = is_left()
                # What a task gives back when it is cancelled only counts the task itself.
                background.cancel(origin)
                gives_back -= _given_back(trial, 0)
            is_forgotten = origin in self.stopped and not case.is_smooth
            # The clock cannot fire a thread's timer, to see what it is for.
            if is_forgotten or (origin.kind != ALARM and (goes_on or (survives_close and not gives_back))):
                return True
        return False


def _given_back(trial: Trial, seconds: float) -> set[object]:
    """The levels that move towards their start in that time."""
    before = offsets(trial.start, trial.levels())
    trial.let_timers_fire(seconds)
    after = offsets(trial.start, trial.levels())
    return {key for key, offset in before.items() if abs(after.get(key, 0)) < abs(offset)}


def _without_mishaps(case: Case) -> Case:
    return case._replace(schedule=STREAMS.case(1).schedule)


def _crowds(case: Case) -> Iterator[Case]:
    """For each run of `case`, three runs that all go as it does."""
    schedules: dict[str, Schedule] = {}
    for name in case.names:
        own = Schedule(
            (at._replace(run=""), effect) for at, effect in case.schedule.items() if at.run in ("", name)
        )
        schedules[str(own)] = own
    return (Case(case.scenario, 3, each) for each in schedules.values())
