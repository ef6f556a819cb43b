"""A schedule: what happens at which points of some runs, as text such as `a/model:1=5ms b/tool:1=!`."""

import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from rxadk.testing.marbles._notation import DURATION, TICK, duration_text
from rxadk.testing.marbles._run_notation import read_wait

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
# Close values make ties and near misses, and far ones let a whole run pass inside another's wait.
WAITS = tuple(each * TICK for each in (1, 1, 2, 3, 5, 10, 10, 20, 50, 200, 1000))


class Point(NamedTuple):
    """The `number`th time that a run comes to a point of one kind. A blank run or number matches all."""

    run: str
    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.run}/" * bool(self.run) + self.kind + f":{self.number}" * bool(self.number)


class Effect(NamedTuple):
    wait: int = 0
    act: str = ""  # What follows the wait.

    def __str__(self) -> str:
        return duration_text(self.wait) * bool(self.wait) + self.act


class Schedule(dict[Point, Effect]):
    """Where it says nothing, a run goes as it would without one."""

    @staticmethod
    def parse(text: str, runs: Collection[str]) -> "Schedule":
        if not isinstance(text, str):
            raise TypeError(f'A schedule is a str such as "a/model:1=5ms", not {type(text).__name__}.')
        return Schedule(_entry(each, runs) for each in text.split())

    def at(self, point: Point) -> Effect:
        run, kind, number = point
        matches = (point, Point(run, kind, 0), Point("", kind, number), Point("", kind, 0))
        return next((self[each] for each in matches if each in self), Effect())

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
    return point, Effect(read_wait(match["wait"] or ""), match["act"])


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


def shrink(schedule: Schedule, still_fails: Callable[[Schedule], bool]) -> Schedule:
    """A schedule that fails as well, from which no entry can go and in which no wait can be shorter."""
    while smaller := next(([each] for each in _smaller(schedule) if still_fails(each)), None):
        schedule = smaller[0]
    return schedule


def _smaller(schedule: Schedule) -> Iterator[Schedule]:
    """The boldest cuts come first."""
    entries, size = list(schedule.items()), len(schedule)
    while size:
        for start in range(0, len(entries), size):
            yield Schedule(entries[:start] + entries[start + size :])
        size //= 2
    for point, effect in entries:
        if point.kind == "step" and effect.act == CANCELS and len(entries) > 1:
            # The other entries may only have added steps before it.
            yield from (Schedule({point._replace(number=each): effect}) for each in range(1, point.number))
        if effect.wait and effect.act:
            yield Schedule(schedule | {point: Effect(effect.wait)})
        for wait in sorted({0, *WAITS} if effect.act else set(WAITS)):
            if wait < effect.wait:
                yield Schedule(schedule | {point: effect._replace(wait=wait)})
