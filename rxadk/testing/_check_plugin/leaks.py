"""Telling a leak from a log, a cache or a queue: those let go in the end, and a leak never does."""

import gc
import time
from dataclasses import dataclass, field

from rxadk.testing._check_plugin.heap import Holding
from rxadk.testing._check_plugin.loop import WatchedLoop
from rxadk.testing._check_plugin.roads import SMOOTH_ROADS, Road
from rxadk.testing._check_plugin.trial import Trial

_LANES = 32


@dataclass
class Leak:
    held: int
    runs: int
    roads: list[Road] = field(default_factory=list)


class LeakHunt:
    def __init__(self, loop: WatchedLoop, max_kept: int, flush_time: float) -> None:
        self.leaks: dict[str, Leak] = {}
        self._loop, self._max_kept, self._flush_time = loop, max_kept, flush_time
        self._bounded: set[str] = set()
        self._working: set[str] = set()  # Containers that a smooth run fills and then empties.

    def search(self, trial: Trial) -> None:
        """After the trial's first runs. It drives more of them if anything is left."""
        held, grown = trial.holdings(), trial.heap.grown()
        if trial.road in SMOOTH_ROADS:
            self._working |= trial.ever_grown - grown.keys()
        left = held.keys() | (grown.keys() & self._working)
        for place in left & self.leaks.keys():
            self.leaks[place].roads.append(trial.road)
        suspects = sorted(left - self.leaks.keys() - self._bounded)
        marked = self._settle(
            trial, self._soak(trial, {each: held[each] for each in suspects if each in held})
        )
        for place, holding in marked.items():
            self.leaks[place] = Leak(len(holding.runs), len(trial.runs), [trial.road])
        for place in suspects:
            if place not in held and self._piles_up(trial, place):
                count = min(trial.heap.grown()[place], len(trial.runs))
                self.leaks[place] = Leak(count, len(trial.runs), [trial.road])

    def _soak(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Those that go on growing, or stay indexed by the first runs, through `max_kept` more."""
        sizes = dict.fromkeys(suspects, 0)
        enough, batches = len(trial.runs) + self._max_kept, 1
        while suspects and len(trial.runs) < enough:
            for _ in range(batches):  # Doubling, so that the walks of the heap cost no more than the runs.
                if len(trial.runs) < enough:
                    self._loop.run(trial.drive(_LANES))
            held = trial.holdings()
            for place, first in list(suspects.items()):
                now = held.get(place, Holding())
                stopped_growing = len(now.runs) <= sizes[place] and not first.keyed & now.keyed
                if stopped_growing or not first.runs & now.runs:
                    del suspects[place]
                    if sizes[place] > _LANES or not first.keyed:  # Else it was only late, on this road.
                        self._bounded.add(place)
                sizes[place] = len(now.runs)
            batches *= 2
        return suspects

    def _settle(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Give finalizers their turn, and a buffer the time to flush. Gives what the rest still hold."""
        if not suspects:
            return {}
        trial.marks.objects.clear()
        gc.collect()
        has_rows = any(not first.keyed for first in suspects.values())
        deadline = time.monotonic() + (self._flush_time if has_rows else 0)
        while True:
            time.sleep(0.1)
            held = {
                place: now
                for place, now in trial.holdings().items()
                if place in suspects and suspects[place].runs & now.runs
            }
            if not held or time.monotonic() > deadline:
                self._bounded |= suspects.keys() - held.keys()
                return held

    def _piles_up(self, trial: Trial, place: str) -> bool:
        """For working state that names no run, such as a stack of start times, or a table by session."""
        size = batch = 0
        while size <= self._max_kept:
            self._loop.run(trial.drive(_LANES, batch := batch + 1))
            size, before = trial.heap.grown().get(place, 0), size
            if size < before + _LANES:
                self._bounded.add(place)
                return False
        return True
