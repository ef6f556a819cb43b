"""Telling a leak from a log, a cache or a queue: those let go in the end, and a leak never does."""

import gc
import time
from dataclasses import dataclass, field

from rxadk.testing._check_plugin.heap import Holding
from rxadk.testing._check_plugin.scenarios import Scenario
from rxadk.testing._check_plugin.trial import Trial

_LANES = 32


@dataclass
class Leak:
    held: int
    runs: int
    scenarios: list[Scenario] = field(default_factory=list)


class LeakHunt:
    """Looks for what names a finished run."""

    def __init__(self, max_kept: int, flush_time: float) -> None:
        self.leaks: dict[str, Leak] = {}
        self.bounded: set[str] = set()
        self._max_kept, self._flush_time = max_kept, flush_time

    def search(self, trial: Trial) -> None:
        """After the trial's first runs. It drives more of them if anything is left."""
        held = trial.holdings()
        for place in held.keys() & self.leaks.keys():
            self.leaks[place].scenarios.append(trial.scenario)
        suspects = {each: held[each] for each in sorted(held.keys() - self.leaks.keys() - self.bounded)}
        for place, holding in self._settle(trial, self._soak(trial, suspects)).items():
            self.leaks[place] = Leak(len(holding.runs), len(trial.invocations), [trial.scenario])

    def _soak(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Those that go on growing, or stay indexed by the first runs, through `max_kept` more."""
        sizes = dict.fromkeys(suspects, 0)
        enough, batches = len(trial.invocations) + self._max_kept, 1
        while suspects and len(trial.invocations) < enough:
            for _ in range(batches):  # Doubling, so that the walks of the heap cost no more than the runs.
                if len(trial.invocations) < enough:
                    trial.drive(trial.scenario.case(_LANES), traced=False)
            held = trial.holdings()
            for place, first in list(suspects.items()):
                now = held.get(place, Holding())
                stopped_growing = len(now.runs) <= sizes[place] and not first.keyed & now.keyed
                if stopped_growing or not first.runs & now.runs:
                    del suspects[place]
                    if sizes[place] > _LANES or not first.keyed:  # Else it was only late, in this scenario.
                        self.bounded.add(place)
                sizes[place] = len(now.runs)
            batches *= 2
        return suspects

    def _settle(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Give finalizers their turn, and a buffer the time to flush. Gives what the rest still hold."""
        if not suspects:
            return {}
        trial.ids.objects.clear()
        gc.collect()
        has_rows = any(not first.keyed for first in suspects.values())
        deadline = time.monotonic() + (self._flush_time if has_rows else 0)
        while True:
            time.sleep(0.1)
            trial.let_timers_fire(10)
            held = {
                place: now
                for place, now in trial.holdings().items()
                if place in suspects and suspects[place].runs & now.runs
            }
            if not held or time.monotonic() > deadline:
                self.bounded |= suspects.keys() - held.keys()
                return held
