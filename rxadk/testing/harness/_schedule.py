"""A schedule: what happens at which points of some runs, as text such as `a/model:1=5ms b/tool:1=!`."""

import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rxadk.testing.harness._shrink import shrink
from rxadk.testing.harness._time import DURATION, MAX_TIME, TICK, duration_in, duration_text

FAILS, CANCELS, GIVES_WAY = "#", "!", ">"

# Each kind of point, with what can happen there.
_KINDS = {
    "start": ("wait",),
    "model": ("wait", FAILS, CANCELS),
    "chunk": ("wait", FAILS, CANCELS),
    "tool": ("wait", FAILS, CANCELS),
    "store": ("wait", FAILS, CANCELS),
    "event": (CANCELS,),
    "step": (CANCELS, GIVES_WAY),
}
_ENTRY = re.compile(
    rf"(?:(?P<run>[^/]+)/)?(?P<kind>[a-z]+)(?::(?P<number>[0-9]{{1,9}}))?=(?P<wait>{DURATION})?(?P<act>[#!>]?)"
)
_FEW = 6
# Close values make ties and near misses, and far ones let a whole run pass inside another's wait.
WAITS = tuple(each * TICK for each in (1, 1, 2, 3, 5, 10, 10, 20, 50, 200, 1000))


class Point(NamedTuple):
    """The `number`th time that a run comes to a point of one kind. A blank run or number matches all."""

    run: str
    kind: str
    number: int

    def __str__(self) -> str:
        where = f"{self.run}/{self.kind}" if self.run else self.kind
        return f"{where}:{self.number}" if self.number else where


class Effect(NamedTuple):
    wait: int = 0
    act: str = ""  # What follows the wait.

    def __str__(self) -> str:
        return (duration_text(self.wait) if self.wait else "") + self.act


_NO_EFFECT = Effect()


class Schedule(dict[Point, Effect]):
    """Where it says nothing, a run goes as it would without one."""

    @staticmethod
    def parse(text: str, runs: Collection[str]) -> "Schedule":
        if not isinstance(text, str):
            raise TypeError(f'A schedule is a str such as "a/model:1=5ms", not {type(text).__name__}.')
        return Schedule(_entry(each, runs) for each in text.split())

    def at(self, point: Point) -> Effect:
        run, kind, number = point
        for each in (point, (run, kind, 0), ("", kind, number), ("", kind, 0)):
            if each in self:
                return self[each]  # type: ignore[index]
        return _NO_EFFECT

    def shrunk(self, still_fails: Callable[["Schedule"], bool], tries: int = 2000) -> "Schedule":
        """One that fails as well, from which no entry can go and in which no wait can be shorter."""
        entries = list(self.items())
        return Schedule(
            shrink(entries, lambda each: still_fails(Schedule(each)), simpler=_simpler, tries=tries)
        )

    def __str__(self) -> str:
        return " ".join(f"{point}={effect}" for point, effect in self.items())


def _entry(text: str, runs: Collection[str]) -> tuple[Point, Effect]:
    if not (match := _ENTRY.fullmatch(text)) or match["kind"] not in _KINDS:
        raise ValueError(
            f"{text!r} is not part of a schedule. Write RUN/POINT:NUMBER=EFFECT, as in a/model:1=5ms. "
            f"The points are: {', '.join(_KINDS)}."
        )
    if match["run"] and match["run"] not in runs:
        raise ValueError(f"The schedule has {text!r}, but the runs are: {', '.join(runs)}.")
    possible = _KINDS[match["kind"]]
    asked = {"wait"} if match["wait"] else set()
    if not (asked := asked | set(match["act"])) or not asked.issubset(possible):
        choices = ", ".join("a wait such as 5ms" if each == "wait" else each for each in possible)
        raise ValueError(f"The schedule has {text!r}, but a {match['kind']} takes only: {choices}.")
    point = Point(match["run"] or "", match["kind"], int(match["number"] or 0))
    if (wait := duration_in(match) or 0) > MAX_TIME:
        raise ValueError(f"The schedule has {text!r}, but a wait is at most ten years.")
    return point, Effect(wait, match["act"])


class Sampler:
    """Makes seeded schedules for the points that earlier ones reached. The first is empty."""

    def __init__(self, seed: int | str, acts: Collection[str], waits: Sequence[int] = WAITS) -> None:
        self._random, self._acts, self._waits = random.Random(seed), acts, waits
        self._points: dict[Point, None] = {}
        self._untried: list[tuple[Point, str]] = []

    def learn(self, points: Iterable[Point]) -> None:
        self._points.update(dict.fromkeys(points))

    def sample(self) -> Schedule:
        chance, schedule = self._random.random, Schedule()
        slow, yielding = self._random.choice((0.3, 0.7, 1.0)), self._random.choice((0.0, 0.1, 0.4))
        waits = self._waits[: self._random.choice((len(self._waits) // 2, len(self._waits)))]
        for point in self._points:
            if GIVES_WAY in _KINDS[point.kind] and chance() < yielding:
                schedule[point] = Effect(act=GIVES_WAY)
            elif "wait" in _KINDS[point.kind] and chance() < (slow / 3 if point.kind == "store" else slow):
                schedule[point] = Effect(self._random.choice(waits))
        for _ in range(self._random.choice((0, 0, 1, 1, 1, 2))):
            for point, act in self._mishap():
                schedule[point] = schedule.at(point)._replace(act=act)
        return schedule

    def _mishap(self) -> list[tuple[Point, str]]:
        """Each place for a failure or a cancellation is tried once before any is tried again."""
        if not self._untried:
            self._untried = [
                (point, act) for point in self._points for act in self._acts if act in _KINDS[point.kind]
            ]
            self._random.shuffle(self._untried)
        return [self._untried.pop()] if self._untried else []


def _simpler(value: Any) -> Iterator[Any]:
    """For one entry, or for the list of them."""
    if isinstance(value, list):
        for point, effect in value if 1 < len(value) <= _FEW else ():
            if point.kind == "step" and effect.act == CANCELS:
                # The other entries may only have added steps before it.
                yield from ([(point._replace(number=each), effect)] for each in range(1, point.number))
        return
    point, effect = value
    if effect.wait and effect.act:
        yield point, Effect(effect.wait)
    for wait in sorted({0, *WAITS} if effect.act else set(WAITS)):
        if wait < effect.wait:
            yield point, effect._replace(wait=wait)
