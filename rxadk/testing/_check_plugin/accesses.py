"""Finding races in the reads and writes that a plugin makes.

Most shared state is shared on purpose, so only these patterns count:

- Overwritten: every run writes the place before it reads it, so it is one run's note to itself; and another
  run wrote in between.
- Lost update: a value is computed from a read, or is emptied after one, and another run wrote in between.
- Late start: a place is found missing and then set, and another run made it and added to it in between.
- Stale check: a limit is tested and then taken, and another run took it in between.
"""

from collections import deque
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rxadk.testing._check_plugin.plugin_code import Line
from rxadk.testing._check_plugin.values import MISSING

CONTAINERS = (dict, list, set, deque)
_CONTENTS = object()


class Strand(NamedTuple):
    """Work that goes on one step at a time: a run, or one of its parallel agents or tool calls."""

    run: str
    branch: str = ""
    call: str = ""

    def is_beside(self, other: "Strand") -> bool:
        """Whether the two may overlap. A run and its own calls do not."""
        nested = self.branch.startswith(other.branch) or other.branch.startswith(self.branch)
        return (
            self.run != other.run
            or not nested
            or (self.call != other.call and bool(self.call and other.call))
        )


_NO_RUN = Strand("")
current_strand: ContextVar[Strand] = ContextVar("rxadk_check_strand", default=_NO_RUN)


class Write(NamedTuple):
    strand: Strand
    line: Line
    is_blind: bool  # It does not build on what was there.
    changes: bool
    adds: bool  # It builds on what was there, as `+=` and `append` do.
    is_none: bool


@dataclass(eq=False)
class Place:
    """One attribute, item or global; or the contents of one container."""

    owner: object  # Kept alive, so that its address does not come round again.
    value: Any = MISSING
    writes: list[Write] = field(default_factory=list)
    sources: "frozenset[Reading | None]" = frozenset()  # What its value was computed from.
    additions: int = 0  # How many its value had had when it was put here.
    is_shared_by_runs: bool = False
    is_shared_in_a_run: bool = False


class Reading(NamedTuple):
    """A place, as it was after `version` writes."""

    place: Place
    version: int
    strand: Strand
    line: Line

    def missed(self, *, adding: bool = False) -> Write | None:
        """A write that other work has made since."""
        later = [each for each in self.place.writes[self.version :] if each.adds or not adding]
        return next((each for each in later if each.strand.is_beside(self.strand) and each.changes), None)


class Race(NamedTuple):
    """`first` and `last` are one strand's steps, and `between` is another's."""

    kind: str
    place: str
    first: Line
    between: Line
    last: Line
    across_runs: bool


class Habits:
    """What runs show about each line that writes."""

    def __init__(self) -> None:
        self.shared_by_runs: set[Line] = set()  # Some run reads the place without having written it.
        self.shared_in_a_run: set[Line] = set()  # Some agent or tool call does.
        self.usual: set[Line] = set()  # Runs without mishaps reach it.
        self.accumulating: set[Line] = set()  # It builds on an earlier value, where a cache only fills a gap.

    def condemn(self, race: Race) -> bool:
        if race.kind == "overwritten":
            return race.first not in (self.shared_by_runs if race.across_runs else self.shared_in_a_run)
        return race.kind != "lost update" or race.last in self.accumulating


class Accesses:
    """The places that one batch of runs has touched."""

    def __init__(self, habits: Habits) -> None:
        self.races: dict[tuple[Hashable, ...], Race] = {}
        self._habits = habits
        self._places: dict[int, dict[Hashable, Place]] = {}

    def place(self, owner: object, key: Hashable) -> Place:
        places = self._places.setdefault(id(owner), {})
        return places.get(key) or places.setdefault(key, Place(owner))

    def contents(self, container: object) -> Place:
        return self.place(container, _CONTENTS)

    def places_in(self, owner: object) -> list[Place]:
        return list(self._places.get(id(owner), {}).values())

    def additions_to(self, value: object) -> list[Write]:
        return [write for place in self.places_in(value) for write in place.writes if write.adds]

    def read(self, place: Place, strand: Strand, line: Line, text: str, *, only_compared: bool) -> None:
        blind = [each for each in place.writes if each.is_blind]
        own = [index for index, each in enumerate(blind) if not each.strand.is_beside(strand)]
        place.is_shared_by_runs |= not any(each.strand.run == strand.run for each in blind)
        place.is_shared_in_a_run |= any(strand[1:]) and not any(each.strand == strand for each in blind)
        # Comparing it with its own value is how a run finds out that it has been superseded.
        for other in blind[own[-1] + 1 :] if own and not only_compared else ():
            mine = blind[own[-1]]
            differs = other.changes and not (
                other.is_none and mine.is_none
            )  # A thread may set it in between.
            if differs and (other.strand.run != strand.run or mine.strand == strand):
                self.report("overwritten", text, mine.line, other, line, strand)

    def update(
        self, place: Place, readings: list[Reading], write: Write, text: str, is_step: bool, had_value: bool
    ) -> None:
        """`write` stores what was computed from `readings` of the same place."""
        newest = max(readings, key=lambda each: each.version)
        if other := newest.missed():
            self.report("lost update", text, newest.line, other, write.line, write.strand)
        if is_step or (had_value and write.changes and not other):
            self._habits.accumulating.add(write.line)

    def report(self, kind: str, text: str, first: Line, other: Write, last: Line, strand: Strand) -> None:
        race = Race(kind, text, first, other.line, last, other.strand.run != strand.run)
        self.races.setdefault((kind, first if kind == "overwritten" else last, race.across_runs), race)

    def end(self, *, was_smooth: bool) -> None:
        """After a failure, a hook may read what an earlier one never came to write.

        So such runs teach only about lines that no other run reaches, such as where a breaker opens.
        """
        for place in (each for places in self._places.values() for each in places.values()):
            lines = {each.line for each in place.writes}
            if was_smooth:
                self._habits.usual |= lines
            else:
                lines -= self._habits.usual
            self._habits.shared_by_runs |= lines if place.is_shared_by_runs else set()
            self._habits.shared_in_a_run |= lines if place.is_shared_in_a_run else set()
        self._places = {}
