"""`check_plugin`."""

import logging
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rxadk.hooks import Plugin
from rxadk.hooks.internal import POINTS
from rxadk.testing._check_plugin import faults
from rxadk.testing._check_plugin.leaks import LeakHunt
from rxadk.testing._check_plugin.loop import Stall, StuckError, WatchedLoop
from rxadk.testing._check_plugin.roads import ROADS, Road
from rxadk.testing._check_plugin.trial import Conduct, EndlessError, Trial

_BATCHES = (1, 4)  # A run alone, then overlapping ones that meet whatever it left behind.
_ATTEMPTS = 4  # A busy machine can stall any call once, but not the same one each time.
_CERTAIN_STALL = 1.0


def check_plugin(
    factory: Callable[[], Plugin],
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float = 5.0,
    max_blocking: float = 0.015,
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
        self._timeout = timeout
        self._conduct: dict[tuple[str, str], Conduct] = {}
        self._hunt = LeakHunt(loop, max_kept, flush_time=timeout / 2)

    def run(self) -> list[str]:
        fatal = []
        try:
            for road in ROADS:
                self._take(road)
        except _FatalError as error:
            fatal.append(str(error))
        leaks = [
            faults.leak(place, each.roads, each.held, each.runs) for place, each in self._hunt.leaks.items()
        ]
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
                stalls = self._stalls_in(trial, suspects)
                is_unsure = trial.was_cut_short and self._loop.may_hurry
                if not (stalls or is_unsure):
                    self._hunt.search(trial)
                    return
            if is_unsure:  # Only real time tells a hook that hangs from one that waits for a thread.
                self._loop.may_hurry = False
                self._take(road)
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

        trial = self._loop.run(build(), limit=math.inf)
        self.name = trial.plugin.get_name()
        try:
            yield trial
            self._loop.run(trial.close(), hurried=False, limit=trial.plugin.close_timeout)
        except EndlessError:
            raise _FatalError(faults.flood(road)) from None
        except StuckError as stuck:
            if stuck.stall:
                raise _FatalError(faults.blocking(road, stuck.stall, for_good=True)) from None
            raise _FatalError(faults.endless(trial.pending_hook, road, self._timeout)) from None
