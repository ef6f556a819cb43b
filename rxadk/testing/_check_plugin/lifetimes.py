"""Whether what a run leaves behind stays: a log, a cache or a queue lets go in the end, and a leak never does."""

import gc
import time
from collections.abc import Iterator
from dataclasses import replace

from rxadk.testing._check_plugin.background import ALARM, Origin
from rxadk.testing._check_plugin.clock import HOUR
from rxadk.testing._check_plugin.heap import Holding
from rxadk.testing._check_plugin.levels import PERMITS, SUBSCRIBERS, offsets
from rxadk.testing._check_plugin.trial import Subject, Trace, Trial
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import Case, Schedule

_LANES = 32
_ROUNDS = 3

Gauge = tuple[str, str]


class Lifetimes:
    def __init__(self, subject: Subject, max_kept: int) -> None:
        self.stopped: set[Origin] = set()  # Of the tasks and timers that runs which succeed cancel.
        self.judged: set[str] = set()  # Places that are known to leak, or to be bounded.
        self._subject, self._max_kept = subject, max_kept
        self.not_judged: list[str] = []

    def leaks(self, trial: Trial) -> Iterator[Sign]:
        """After the trial's first runs. It drives more of them if anything names one that has finished."""
        suspects = {
            place: each for place, each in trial.heap.holdings(trial.ids).items() if place not in self.judged
        }
        for place, holding in self._settle(trial, self._soak(trial, suspects)).items():
            facts = {"place": place, "held": f"{len(holding.runs):,}", "runs": f"{len(trial.invocations):,}"}
            yield Sign("leak", place, facts)

    def _soak(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Those that go on growing, or stay indexed by the first runs, through `max_kept` more."""
        sizes, lanes = dict.fromkeys(suspects, 0), min(_LANES, self._max_kept)
        goal, enough = len(trial.invocations), len(trial.invocations) + self._max_kept
        while suspects and goal < enough and not trial.is_stuck:
            # Doubling, so that the walks of the heap cost no more than the runs.
            more = min(max(lanes, goal), enough - goal)
            for _ in range(-(-more // (lanes * len(trial.scenario.turns)))):
                trial.drive(trial.scenario.case(lanes))
            goal, held = goal + more, trial.heap.holdings(trial.ids)
            for place, first in list(suspects.items()):
                now = held.get(place, Holding())
                stopped_growing = len(now.runs) <= sizes[place] and not first.keyed & now.keyed
                if stopped_growing or not first.runs & now.runs:
                    del suspects[place]
                    if sizes[place] > lanes or not first.keyed:  # Else it was only late, in this scenario.
                        self.judged.add(place)
                sizes[place] = len(now.runs)
        return suspects

    def _settle(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Give finalizers their turn, and a buffer the time to flush. Gives what the rest still hold."""
        if not suspects:
            return {}
        self.judged |= suspects.keys()
        trial.forget()
        gc.collect()
        deadline = time.monotonic() + (self._subject.timeout / 2 if trial.heap.has_threads else 0)
        while True:
            self._subject.clock.settle(HOUR)
            now = trial.heap.holdings(trial.ids)
            held = {
                place: now[place]
                for place, first in suspects.items()
                if first.runs & now.get(place, Holding()).runs
            }
            if not held or time.monotonic() > deadline:
                return held
            time.sleep(0.1)

    def stays_astray(self, gauge: Gauge, offset: float, case: Case) -> bool:
        """Not if time, or the same users' next runs, put it right; nor if it only goes round, as an index does."""
        if gauge[0] in self.judged:
            return False
        gauges, amounts = self._subject.gauges, []
        has_neighbour = case.scenario.ahead or case.scenario.behind
        calm = replace(case.scenario, schedule="").case(case.runs)
        with self._subject.trial(case.scenario) as trial:
            if gauges.is_drained(gauge, trial.start):
                return True
            for turn in range(_ROUNDS):
                for number, each in enumerate([case] if has_neighbour else [case, calm]):
                    trial.drive(each, sessions=2 * turn + number)
                    if trial.is_stuck:
                        return True
                self._subject.clock.settle(HOUR)
                amounts.append(abs(gauges.astray(trial.start, trial.levels()).get(gauge, 0)))
                if trial.heap.has_threads and gauge[1] not in (PERMITS, SUBSCRIBERS):
                    self.not_judged = ["whether its counts come back, since its threads change them too"]
                    return False
                if not amounts[-1]:
                    return False
        # One subscription may be the plugin's own for good, and a note that the next run replaces is no leak.
        must_grow = gauge[1] == SUBSCRIBERS or gauges.is_surplus(gauge, offset) or has_neighbour
        return amounts[-1] > amounts[0] if must_grow else amounts == sorted(amounts)

    def outlives(self, origin: Origin, case: Case) -> bool:
        """A worker is started once. What each run starts must end with it, or at the latest in `close`."""
        background = self._subject.clock.background
        scenario = replace(case.scenario, shares=case.scenario.shares | {"user"})
        trace: Trace = (
            "accesses" if origin.kind == ALARM else "nothing"
        )  # Only the tracer sees a thread start.

        def is_left(dying: bool = False) -> bool:
            return len(background.pending(dying=dying).get(origin, ())) > 1

        for crowd in (Case(scenario, 3, schedule) for schedule in _each_runs_schedule(case)):
            with self._subject.trial(scenario) as trial:
                trial.judge(crowd, trace)
                if not is_left():
                    continue
                # As a timer does that expires an entry, or frees a place under a rate limit.
                gives_back, goes_on = self._given_back(trial, HOUR), is_left(dying=True)
            with self._subject.trial(scenario) as trial:
                trial.judge(crowd, trace)
                trial.close()
                survives_close = is_left()
                # What a task gives back when it is cancelled only counts the task itself.
                background.cancel(origin)
                gives_back -= self._given_back(trial, 0)
            is_forgotten = origin in self.stopped and not case.is_smooth
            # The clock cannot fire a thread's timer, to see what it is for.
            if is_forgotten or (origin.kind != ALARM and (goes_on or (survives_close and not gives_back))):
                return True
        return False

    def _given_back(self, trial: Trial, seconds: float) -> set[Gauge]:
        """The levels that move towards their start in that time."""
        before = offsets(trial.start, trial.levels())
        self._subject.clock.settle(seconds)
        after = offsets(trial.start, trial.levels())
        return {key for key, offset in before.items() if abs(after.get(key, 0)) < abs(offset)}


def _each_runs_schedule(case: Case) -> list[Schedule]:
    """For each run of `case`, a schedule under which all runs go as it does."""
    schedules = [
        Schedule(
            (at._replace(run=""), effect) for at, effect in case.schedule.items() if at.run in ("", name)
        )
        for name in case.names
    ]
    return list({str(each): each for each in schedules}.values())
