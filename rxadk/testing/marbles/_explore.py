"""`marbles.explore`."""

import inspect
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.interop.internal import is_adks
from rxadk.runner import Runner
from rxadk.testing.harness import (
    CANCELS,
    FAILS,
    Clock,
    Player,
    Point,
    Sampler,
    Schedule,
    StillBusyError,
    quiet_runs,
)
from rxadk.testing.marbles._result import MarbleRun
from rxadk.testing.marbles._run import Target, callers_for, player_for

_TWO_USERS = {"a": {"user_id": "ann"}, "b": {"user_id": "bo"}}


@dataclass(frozen=True)
class Exploration:
    """What `explore` looked at. Two schedules are distinct if their steps came in another order or ended otherwise."""

    schedules: int
    distinct: int
    outcomes: Mapping[str, int]  # How many runs ended in each way.

    def __str__(self) -> str:
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items()))
        return (
            f"Played {self.schedules} schedules, of which {self.distinct} were distinct. Runs: {outcomes}.\n"
            "Threads were not explored."
        )


class _Attempt(NamedTuple):
    result: MarbleRun
    used: Schedule
    reached: list[Point]
    failure: BaseException | None


def explore(
    build: Callable[[], Target],
    check: Callable[[MarbleRun], object],
    schedules: int = 200,
    seed: int = 0,
    *,
    failures: bool = True,
    cancellations: bool = True,
    schedule: str | None = None,
    **runs: Mapping[str, Any],
) -> Exploration:
    """Play the same runs under many seeded schedules, each on a fresh app from `build()`, and `check` each result.

    It varies which ready step goes next, how long models, tools and the store take, and where a failure or a
    cancellation lands. It does not explore threads. `runs` are as for `run_together`: by default `a`, by the
    user ann, and `b`, by bo. A failure is shrunk, and shown with the `schedule` that replays it.
    For stand-ins, `build` returns `dict(target=app, model=..., tools=[...])`, as `run` takes them.
    """
    __tracebackhide__ = True
    if not callable(build) or not callable(check) or inspect.iscoroutinefunction(check):
        raise TypeError(
            "marbles.explore takes two plain functions: one that builds a fresh app, and one that asserts on "
            "the result. Write marbles.explore(lambda: App(...), check)."
        )
    if not isinstance(schedules, int) or schedules < 1:
        raise ValueError(f"schedules is how many to play, so it is at least 1, not {schedules!r}.")
    search = _Search(build, check, runs or _TWO_USERS)
    sampler = Sampler(seed, list(compress([FAILS, CANCELS], [failures, cancellations])))
    seen: set[int] = set()
    outcomes: Counter[str] = Counter()
    with quiet_runs():
        for number in range(1, (schedules if schedule is None else 1) + 1):
            chosen = sampler.sample() if schedule is None else Schedule.parse(schedule, search.runs)
            attempt = search.play(chosen)
            sampler.learn(attempt.reached)
            seen.add(hash(tuple((mark.run, mark.lane, mark.symbol) for mark in attempt.result.marks)))
            outcomes.update(str(each.outcome) for each in attempt.result.runs.values())
            if attempt.failure is not None:
                smallest = search.smallest(attempt) if schedule is None else attempt
                found = f"Schedule {number} failed. Distinct schedules seen: {len(seen)}."
                raise AssertionError(
                    _report(found, smallest or attempt, search, runs, smallest is not None)
                ) from (smallest or attempt).failure
    return Exploration(number, len(seen), dict(outcomes))


@dataclass
class _Search:
    build: Callable[[], Target]
    check: Callable[[MarbleRun], object]
    runs: Mapping[str, Mapping[str, Any]]

    def play(self, schedule: Schedule) -> _Attempt:
        __tracebackhide__ = True
        callers, player = callers_for(self.runs), self._player()
        failure: BaseException | None = None
        try:
            player.play(callers, schedule)
        except StillBusyError as error:
            failure = error
        assert player.director is not None
        result = MarbleRun(player)
        if stuck := [caller.name for caller in callers if not caller.is_over]:
            failure = failure or AssertionError(
                f"Run {stuck[0]} never ended: nothing is left that could wake it."
            )
        return _Attempt(
            result, player.director.used, player.director.reached, failure or self._verdict(result)
        )

    def smallest(self, attempt: _Attempt) -> _Attempt | None:
        """None if the failure does not come back under the same schedule."""

        def fails_alike(schedule: Schedule) -> bool:
            return _origin(self.play(schedule).failure) == _origin(attempt.failure)

        if not fails_alike(attempt.used):
            return None
        smallest = self.play(attempt.used.shrunk(fails_alike))
        return smallest if smallest.failure is not None else None

    def _player(self) -> Player:
        built = (clock := Clock()).call(self.build)
        stand_ins = dict(built) if isinstance(built, dict) else {"target": built}
        built = stand_ins.get("target")
        if not (isinstance(built, BaseAgent | App | Runner | str | Path) or is_adks(built)):
            raise TypeError(
                f"build() must return an agent, an App or a Runner, not a {type(built).__name__}. "
                'Write: return App(name="app", root_agent=agent, plugins=[...])'
            )
        if "_marble_clock" in getattr(built, "__dict__", ()):
            raise ValueError("build() returned a runner that has been played. Make a new one on each call.")
        return player_for(**stand_ins, clock=clock)

    def _verdict(self, result: MarbleRun) -> BaseException | None:
        try:
            return AssertionError("check(result) returned False.") if self.check(result) is False else None
        except BaseException as error:  # pytest.fail raises no Exception.
            if isinstance(error, Exception) or type(error).__name__ == "Failed":
                return error
            raise


def _origin(failure: BaseException | None) -> object:
    """Shrinking must not slip from one failure to another."""
    trace = failure.__traceback__ if failure is not None else None
    lines = []
    while trace is not None:
        lines.append((trace.tb_frame.f_code, trace.tb_lineno))
        trace = trace.tb_next
    return type(failure), lines


def _name_of(function: object) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else ""


def _report(found: str, attempt: _Attempt, search: _Search, runs: Mapping[str, Any], repeats: bool) -> str:
    arguments = [
        _name_of(search.build) or "build",
        _name_of(search.check) or "check",
        f'schedule="{attempt.used}"',
        *(f"{name}={dict(options)!r}" for name, options in runs.items()),
    ]
    notes = []
    if not repeats:
        notes.append(
            "It did not fail again under the same schedule, so something else varies: real time, random "
            "numbers, a thread, or state that build() does not make afresh."
        )
    if any(effect.act in (FAILS, CANCELS) for effect in attempt.used.values()):
        notes.append(
            "The schedule fails (#) or cancels (!) a run on purpose. If the check is only for runs that "
            'complete, test result["a"].outcome in it, or pass failures=False, cancellations=False.'
        )
    return "\n\n".join(
        [
            f"{found}\n{type(attempt.failure).__name__}: {attempt.failure}",
            textwrap.indent(attempt.result.diagram(), "    "),
            f"To replay it:\n    marbles.explore({', '.join(arguments)})",
            *notes,
        ]
    )
