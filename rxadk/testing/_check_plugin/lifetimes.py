"""Whether what a run leaves behind stays: a log, a cache or a queue lets go in the end, and a leak never does."""

import gc
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from rxadk.testing._check_plugin.background import ALARM, THREAD, Origin
from rxadk.testing._check_plugin.clock import HOUR
from rxadk.testing._check_plugin.heap import ITEM, LARGE, Spot
from rxadk.testing._check_plugin.levels import PERMITS, SUBSCRIBERS, TABLES, offsets, refill
from rxadk.testing._check_plugin.shapes import is_served
from rxadk.testing._check_plugin.subject import Subject
from rxadk.testing._check_plugin.trial import Trial, fresh_trial
from rxadk.testing._check_plugin.wording import Sign
from rxadk.testing.harness import Case, Schedule

_ROUNDS = 3
_FEW, _SMALL_BOUND, _LARGEST_BOUND = 8, 128, 200_000

Gauge = tuple[str, str]


class Lifetimes:
    def __init__(self, subject: Subject, max_kept: int) -> None:
        self.stopped: set[Origin] = set()  # Of the tasks and timers that runs which succeed cancel.
        self.judged: set[str] = set()  # Places that are known to leak, or to be bounded.
        self.signs: list[Sign] = []  # What it has seen on the way.
        self._subject, self._max_kept = subject, max_kept

    def stays(self, sign: Sign, case: Case) -> bool:
        if sign.law == "leak":
            return self._grows_without_end(sign.facts["place"], case)
        if sign.law == "level":
            return self._stays_astray(sign.detail[0], sign.detail[1], case)
        return self._outlives(sign.detail, case)

    def _grows_without_end(self, place: str, case: Case) -> bool:
        """The same users come back day after day, with new sessions and questions, and it never levels off.

        A bound is one of the plugin's numbers. A table is padded past the largest, where the next entries show
        whether any go. Runs are played past a small one too, since it may count them and not its entries.
        """
        if place in self.judged:
            return False
        case = case if case.scenario.patience else case._replace(runs=min(case.runs, 2 - case.is_smooth))
        bounds = [each for each in self._subject.numbers if each <= _LARGEST_BOUND]
        few = 1 if len(case.scenario.turns) > _FEW else 2  # Days in which a table shows whether it grows.
        with fresh_trial(self._subject, case.scenario) as trial:
            if trial.days_later(case, 1)[place] >= trial.days_later(case, few)[place]:
                return self._is_full(trial, case)
            self.judged.add(place)
            bound = 0 if trial.heap.has_threads else max(bounds, default=0)  # They would meet the padding.
            if trial.heap.has_threads and max(self._subject.numbers, default=0) > _SMALL_BOUND:
                self._subject.not_judged[f"whether {place} has a bound, since threads share it"] = None
                return False
            with _padded(trial, case, bound) if bound > _FEW else ExitStack():
                size = trial.days_later(case, few)[place]
                was_emptied = (
                    size < LARGE and bound > _FEW and max(self._subject.numbers, default=0) > _SMALL_BOUND
                )
                if was_emptied or size >= trial.days_later(case, few)[place]:
                    return self._is_full(trial, case)
        with fresh_trial(self._subject, case.scenario) as trial:
            goal = max([8, *(each for each in bounds if each <= min(_SMALL_BOUND, self._max_kept))])
            size, last, days = trial.days_later(case, few)[place], 0, few
            # A day of many turns gets past a bound sooner, if it adds as many entries.
            pace = max(1, min(len(case.scenario.turns), size // few))
            while size > last and days * pace < 1.3 * goal + 4:
                step = max(few, days // 8)
                size, last, days = trial.days_later(case, step)[place], size, days + step
            if size <= last / 2 and any(
                each.path == place and type(each.value) is list for each in trial.heap.spots()
            ):
                self._note_unflushed(trial, case, place)
            return not self._lets_go(trial, place, size) if size > last else self._is_full(trial, case)

    def _note_unflushed(self, trial: Trial, case: Case, place: str) -> None:
        """A list that is emptied now and then is a batch, whose last rows are sent only if `close` does so."""
        trial.days_later(case, 1)
        trial.close()
        self._subject.clock.settle(HOUR)
        if trial.heap.sizes()[place]:
            self.signs.append(Sign("unclosed", place, {"what": f"the last batch stays in {place}"}))

    def _is_full(self, trial: Trial, case: Case) -> bool:
        """Whether what mishaps leave has only stopped growing because runs are refused."""
        calm = replace(case.scenario, schedule="", patience=()).case(1)
        trial.days_later(calm, 0 if case.is_smooth else 1)
        if case.is_smooth or is_served(trial.exchanges):
            return False
        with fresh_trial(self._subject, calm.scenario) as fresh:
            fresh.drive(calm)
            return is_served(fresh.exchanges)

    def _lets_go(self, trial: Trial, place: str, size: int) -> bool:
        """Give finalizers their turn, and a buffer the time to flush."""
        trial.forget()
        gc.collect()
        deadline = time.monotonic() + (self._subject.timeout / 2 if trial.heap.has_threads else 0)
        while True:
            self._subject.clock.settle(HOUR)
            if (has_let_go := trial.heap.sizes()[place] < size / 2) or time.monotonic() > deadline:
                return has_let_go
            time.sleep(0.1)

    def _stays_astray(self, gauge: Gauge, offset: float, case: Case) -> bool:
        """Not if time, or the same users' next runs, put it right; nor if it only goes round, as an index does."""
        if gauge[0] in self.judged:
            return False
        gauges, amounts = self._subject.gauges, []
        has_neighbour = case.scenario.ahead or case.scenario.behind
        calm = replace(case.scenario, schedule="").case(case.runs)
        with fresh_trial(self._subject, case.scenario) as trial:
            if gauges.is_drained(gauge, trial.start):
                return True
            for turn in range(_ROUNDS):
                for number, each in enumerate([case] if has_neighbour else [case, calm]):
                    trial.heap.age()
                    trial.drive(each, sessions=2 * turn + number)
                    if trial.is_stuck:
                        return True
                self._subject.clock.settle(HOUR)
                amounts.append(abs(gauges.astray(trial.start, trial.levels()).get(gauge, 0)))
                if trial.heap.has_threads and gauge[1] not in (PERMITS, SUBSCRIBERS):
                    self._subject.not_judged["whether its counts come back, as threads change them"] = None
                    return False
                if not amounts[-1]:
                    return False
        # One subscription may be the plugin's own for good, and a note that the next run replaces is no leak.
        must_grow = gauge[1] == SUBSCRIBERS or gauges.is_surplus(gauge, offset) or has_neighbour
        return amounts[-1] > amounts[0] if must_grow else amounts == sorted(amounts)

    def _outlives(self, origin: Origin, case: Case) -> bool:
        """A worker is started once. What each run starts must end with it, or at the latest in `close`."""
        background = self._subject.clock.background
        scenario = replace(case.scenario, shares=case.scenario.shares | {"user"})

        def is_left(dying: bool = False) -> bool:
            return len(background.pending(dying=dying).get(origin, ())) > 1

        for crowd in (Case(scenario, 3, schedule) for schedule in _each_runs_schedule(case)):
            with fresh_trial(self._subject, scenario) as trial:
                trial.judge(crowd)
                if not is_left():
                    continue
                # As a timer does that expires an entry, or frees a place under a rate limit.
                gives_back = self._given_back(trial, HOUR)
                goes_on = origin.kind != THREAD and is_left(dying=True)  # A thread keeps real time.
            with fresh_trial(self._subject, scenario) as trial:
                trial.judge(crowd)
                trial.close(lets_tasks_end=False)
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
    own = ([each for each in case.schedule.items() if each[0].run in ("", name)] for name in case.names)
    schedules = [Schedule((at._replace(run=""), effect) for at, effect in entries) for entries in own]
    return list({str(each): each for each in schedules}.values())


@contextmanager
def _padded(trial: Trial, case: Case, bound: int) -> Iterator[None]:
    """Every table that grows is padded, since one may hold the order in which another's entries go."""

    def tables() -> dict[object, Spot]:
        return {spot.route: spot for spot in trial.heap.spots() if isinstance(spot.value, TABLES)}

    before = {route: len(spot.value) for route, spot in tables().items() if ITEM not in spot.route}
    counts = {spot.route: spot.value for spot in trial.heap.spots() if type(spot.value) is int}
    trial.days_later(case, 1)
    growing = [spot for route, spot in tables().items() if len(spot.value) > before.get(route, LARGE)]
    with ExitStack() as padded:
        for spot in (each for each in trial.heap.spots() if type(each.value) is int and not each.inside):
            # It may be a size.
            if spot.owner is not None and spot.value > counts.get(spot.route, spot.value):
                padded.callback(spot.put, spot.value)
                spot.put(10**9)
        for table in (spot.value for spot in growing):
            padded.callback(refill, table, table.copy())
            first = next(iter(table))
            keys = [_like(first, number) for number in range(1, max(bound, LARGE) + 2)]
            is_dict = isinstance(table, dict)
            refill(table, dict.fromkeys(keys, table[first]) | table if is_dict else [*keys, *table])
        yield


def _like(key: Any, number: int) -> Any:
    """Another key of the same form, if there is one."""
    if type(key) is tuple and key:
        return tuple(_like(each, number) for each in key)
    with suppress(TypeError):
        return key + {str: str(number), bytes: b"%d" % number, int: number}.get(type(key))
    return key
