"""`check_plugin`."""

import gc
import logging
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rxadk.hooks import Plugin
from rxadk.hooks._points import POINTS
from rxadk.testing import _check_plugin_faults as faults
from rxadk.testing._check_plugin_heap import Holding
from rxadk.testing._check_plugin_loop import Stall, StuckError, WatchedLoop
from rxadk.testing._check_plugin_roads import ROADS, Road
from rxadk.testing._check_plugin_trial import Conduct, EndlessError, Trial

_BATCHES = (1, 4)  # A run alone, then overlapping ones that meet whatever it left behind.
_SOAK_LANES = 32
_ATTEMPTS = 3  # A busy machine can stall any call once, but not the same one each time.
_CERTAIN_STALL = 1.0


def check_plugin(
    factory: Callable[[], Plugin],
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float = 5.0,
    max_blocking: float = 0.025,
    max_kept: int = 1024,
) -> None:
    """Drive fresh plugins through runs that succeed, fail, are halted, are cancelled, stream and overlap.

    Raises an `AssertionError` that explains each fault: state still held for finished invocations (a log
    may keep the last `max_kept`), an observer that returns what it was given, an undeclared answer, and
    a hook that holds the thread for `max_blocking` seconds or makes no progress for `timeout`.
    Each session starts with `state`.
    """
    __tracebackhide__ = True
    if isinstance(factory, Plugin) or not callable(factory):
        name = type(factory).__name__ if isinstance(factory, Plugin) else "MyPlugin"
        raise TypeError(
            f"check_plugin builds a fresh plugin for each kind of run, so it takes a function or a class: "
            f"write check_plugin({name}) or check_plugin(lambda: {name}(...))."
        )
    for option, value in {"timeout": timeout, "max_blocking": max_blocking, "max_kept": max_kept}.items():
        if not value > 0:
            raise ValueError(f"check_plugin's {option} must be above 0, not {value!r}.")
    with _quiet_loop(timeout, max_blocking) as loop:
        check = _Check(factory, state or {}, loop, timeout, max_kept)
        found = check.run()
    for slip in check.slips():
        warnings.warn(slip, stacklevel=2)
    if found:
        count = "a fault" if len(found) == 1 else f"{len(found)} faults"
        entries = [f"{n}. {textwrap.indent(fault, '   ').lstrip()}" for n, fault in enumerate(found, 1)]
        raise AssertionError("\n\n".join([f"Plugin {check.name!r} has {count}.", *entries]))


@contextmanager
def _quiet_loop(timeout: float, max_blocking: float) -> Iterator[WatchedLoop]:
    """Runs fail here on purpose, and the log of that would bury the report."""
    loop, logger = WatchedLoop(timeout, max_blocking), logging.getLogger("rxadk")

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != loop.thread.ident

    logger.addFilter(is_from_elsewhere)
    try:
        yield loop
    finally:
        loop.stop()
        logger.removeFilter(is_from_elsewhere)


class _FatalError(Exception):
    """A fault that would make every further road as slow."""


@dataclass
class _Leak:
    held: int
    runs: int
    roads: list[Road] = field(default_factory=list)


class _Check:
    def __init__(
        self,
        factory: Callable[[], Plugin],
        state: Mapping[str, Any],
        loop: WatchedLoop,
        timeout: float,
        max_kept: int,
    ) -> None:
        self.name = getattr(factory, "__name__", "plugin")
        self._factory, self._state, self._loop = factory, state, loop
        self._timeout, self._max_kept = timeout, max_kept
        self._conduct: dict[tuple[str, str], Conduct] = {}
        self._leaks: dict[str, _Leak] = {}
        self._bounded: set[str] = set()

    def run(self) -> list[str]:
        fatal = []
        try:
            for road in ROADS:
                self._take(road)
        except _FatalError as error:
            fatal.append(str(error))
        leaks = [faults.leak(place, each.roads, each.held, each.runs) for place, each in self._leaks.items()]
        return [*filter(None, (self._misconduct(*key) for key in self._conduct)), *leaks, *fatal]

    def slips(self) -> list[str]:
        """Crashes on some roads only, which may come of our stand-in messages, and so are not faults."""
        return [
            faults.crash(f"Plugin {name!r} crashed in {POINTS[hook].method},", *conduct.slip)
            for (name, hook), conduct in self._conduct.items()
            if conduct.slip and not self._misconduct(name, hook)
        ]

    def _misconduct(self, name: str, hook: str) -> str | None:
        return faults.misconduct("" if name == self.name else f"{name}.", hook, self._conduct[name, hook])

    def _take(self, road: Road) -> None:
        """Take `road` again while the same function keeps stalling."""
        suspects: set[tuple[str, str]] | None = None
        for attempt in range(1, _ATTEMPTS + 1):
            with self._trial(road) as trial:
                if not (stalls := self._stalls_in(trial, suspects)):
                    self._look_for_leaks(trial)
                    return
                worst = max(stalls, key=lambda stall: stall.seconds)
                if attempt == _ATTEMPTS or worst.seconds >= _CERTAIN_STALL:
                    raise _FatalError(faults.blocking(road, worst))
                suspects = {stall.function for stall in stalls}

    def _stalls_in(self, trial: Trial, suspects: set[tuple[str, str]] | None) -> list[Stall]:
        for count in _BATCHES:
            self._loop.stalls.clear()
            self._loop.run(trial.drive(count))
            if stalls := [each for each in self._loop.stalls if not suspects or each.function in suspects]:
                return stalls
        return []

    @contextmanager
    def _trial(self, road: Road) -> Iterator[Trial]:
        async def build() -> Trial:
            return Trial(self._factory, road, self._state, self._conduct, self._loop)

        trial = self._loop.run(build(), watched=False)
        self.name = trial.plugin.get_name()
        try:
            try:
                yield trial
            except _FatalError:
                self._loop.run(trial.close(), hurried=False)
                raise
            self._loop.run(trial.close(), hurried=False)
        except EndlessError:
            raise _FatalError(faults.flood(road)) from None
        except StuckError as stuck:
            if stuck.stall:
                raise _FatalError(faults.blocking(road, stuck.stall, for_good=True)) from None
            raise _FatalError(faults.endless(trial.pending_hook, road, self._timeout)) from None

    def _look_for_leaks(self, trial: Trial) -> None:
        held = trial.holdings()
        for place in held.keys() & self._leaks.keys():
            self._leaks[place].roads.append(trial.road)
        suspects = {place: held[place] for place in held.keys() - self._leaks.keys() - self._bounded}
        for place, holding in sorted(self._settle(trial, self._soak(trial, suspects)).items()):
            self._leaks[place] = _Leak(len(holding.runs), len(trial.runs), [trial.road])

    def _soak(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Go on running, since a log, a cache or a queue lets go of old runs in the end, and a leak never does."""
        sizes = dict.fromkeys(suspects, 0)
        enough, batches = len(trial.runs) + self._max_kept, 1
        while suspects and len(trial.runs) < enough:
            for _ in range(batches):  # Doubling, so that the walks of the heap cost no more than the runs.
                if len(trial.runs) < enough:
                    self._loop.run(trial.drive(_SOAK_LANES))
            held = trial.holdings()
            for place, first in list(suspects.items()):
                now = held.get(place, Holding())
                stopped_growing = len(now.runs) <= sizes[place] and not first.keyed & now.keyed
                if stopped_growing or not first.runs & now.runs:
                    del suspects[place]
                    self._bounded.update([place] if sizes[place] > _SOAK_LANES or not first.keyed else ())
                sizes[place] = len(now.runs)
            batches *= 2
        return suspects

    def _settle(self, trial: Trial, suspects: dict[str, Holding]) -> dict[str, Holding]:
        """Give finalizers their turn, and a buffer the time to flush. Gives what the places still at fault hold."""
        if not suspects:
            return suspects
        trial.marks.objects.clear()
        gc.collect()
        has_rows = any(not first.keyed for first in suspects.values())
        deadline = time.monotonic() + (self._timeout / 2 if has_rows else 0.1)
        held = suspects
        while suspects and time.monotonic() < deadline:
            time.sleep(0.05)
            held = trial.holdings()
            kept = {
                place for place in suspects.keys() & held.keys() if suspects[place].runs & held[place].runs
            }
            self._bounded.update(suspects.keys() - kept)
            suspects = {place: suspects[place] for place in kept}
        return {place: held[place] for place in suspects}
