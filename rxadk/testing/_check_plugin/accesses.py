"""Finding races in the reads and writes that a plugin makes.

Most shared state is shared on purpose, so only three patterns count:

- Overwritten: every run writes the place before it reads it, so it is one run's note to itself; and another
  run wrote in between.
- Lost update: a value is computed from a read, or is emptied after one, and another run wrote in between.
- Stale check: a limit is tested and then taken, and another run took it in between.
"""

from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rxadk.testing._check_plugin.plugin_code import Line
from rxadk.testing._check_plugin.values import MISSING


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


@dataclass(eq=False)
class Place:
    """One attribute, item or global; or the contents of one container."""

    owner: object  # Kept alive, so that its address does not come round again.
    value: Any = MISSING
    writes: list[Write] = field(default_factory=list)
    sources: "frozenset[Reading | None]" = frozenset()  # What its value was computed from.
    is_shared_by_runs: bool = False
    is_shared_in_a_run: bool = False


class Reading(NamedTuple):
    """A place, as it was after `version` writes."""

    place: Place
    version: int
    strand: Strand
    line: Line

    def missed(self) -> Write | None:
        """A write that other work has made since."""
        later = self.place.writes[self.version :]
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
    """What runs without mishaps show about each line that writes."""

    def __init__(self) -> None:
        self.shared_by_runs: set[Line] = set()  # Some run reads the place without having written it.
        self.shared_in_a_run: set[Line] = set()  # Some agent or tool call does.
        self.accumulating: set[Line] = set()  # It builds on an earlier value, where a cache only fills a gap.

    def condemn(self, race: Race) -> bool:
        if race.kind == "overwritten":
            return race.first not in (self.shared_by_runs if race.across_runs else self.shared_in_a_run)
        return race.kind != "lost update" or race.last in self.accumulating


class Accesses:
    """The places that one batch of runs has touched."""

    def __init__(self, habits: Habits) -> None:
        self.races: dict[Hashable, Race] = {}
        self._habits = habits
        self._places: dict[int, dict[Hashable, Place]] = {}

    def place(self, owner: object, key: Hashable) -> Place:
        places = self._places.setdefault(id(owner), {})
        return places.get(key) or places.setdefault(key, Place(owner))

    def places_in(self, owner: object) -> list[Place]:
        return list(self._places.get(id(owner), {}).values())

    def read(self, place: Place, strand: Strand, line: Line, text: str, *, only_compared: bool) -> None:
        blind = [each for each in place.writes if each.is_blind]
        own = [index for index, each in enumerate(blind) if not each.strand.is_beside(strand)]
        place.is_shared_by_runs |= not any(each.strand.run == strand.run for each in blind)
        place.is_shared_in_a_run |= any(strand[1:]) and not any(each.strand == strand for each in blind)
        # Comparing it with its own value is how a run finds out that it has been superseded.
        for other in blind[own[-1] + 1 :] if own and not only_compared else ():
            mine = blind[own[-1]]
            if other.changes and (other.strand.run != strand.run or mine.strand == strand):
                self.report("overwritten", text, mine.line, other, line, strand)

    def update(self, place: Place, readings: list[Reading], write: Write, text: str, had_value: bool) -> None:
        """`write` stores what was computed from `readings` of the same place."""
        newest = max(readings, key=lambda each: each.version)
        if other := newest.missed():
            self.report("lost update", text, newest.line, other, write.line, write.strand)
        elif had_value and write.changes:
            self._habits.accumulating.add(write.line)

    def report(self, kind: str, text: str, first: Line, other: Write, last: Line, strand: Strand) -> None:
        race = Race(kind, text, first, other.line, last, other.strand.run != strand.run)
        self.races.setdefault((kind, first if kind == "overwritten" else last, race.across_runs), race)

    def end(self, *, was_smooth: bool) -> None:
        """After a failure, a hook may read what an earlier one never came to write, so that teaches nothing."""
        for place in (each for places in self._places.values() for each in places.values() if was_smooth):
            lines = {each.line for each in place.writes}
            self._habits.shared_by_runs |= lines if place.is_shared_by_runs else set()
            self._habits.shared_in_a_run |= lines if place.is_shared_in_a_run else set()
        self._places = {}
