"""Placing a run's steps in rows and columns. Columns follow order, since most steps take no time."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rxadk.tracing._steps import Story, TracedStep, rounded


@dataclass(slots=True, eq=False)
class Bar:
    """A step, from its first column to its last."""

    step: TracedStep
    first: int = 0
    last: int = 0
    chunks: list[int] = field(default_factory=list)
    track: int = 0  # Steps that overlap in one lane get a row each.

    def chunks_in(self, section: "Section") -> list[int]:
        start, stop = (bisect_left(self.chunks, end) for end in (section.columns.start, section.columns.stop))
        return self.chunks[start:stop]


class Section(NamedTuple):
    """As many columns as fit across the page. A long run has several, one under another."""

    columns: range
    edges: list[int]  # Where each column starts, and where the last ends.
    rows: list[tuple[str, list[Bar]]]
    since: str  # How far into the run it starts; nothing for the first.


class Layout:
    """`rank` orders the lanes. With `stacked`, those asked in turn at one hook share a column, top down."""

    def __init__(
        self, story: Story, rank: Callable[[TracedStep], tuple[int, int]], *, stacked: bool = False
    ) -> None:
        self.bars = [Bar(step) for step in story.steps]
        self.waits: dict[int, str] = {}  # The columns in which time passes.
        self._elapsed: list[float] = []  # By each column.
        self._rank, self._stacked = rank, stacked
        noticeable = min(max(0.00095, story.seconds / 1000), 0.0095)  # Less is a real clock's noise.
        clock, previous = story.start, None
        for _, time, what, bar in sorted(self._moments(story), key=lambda moment: moment[0]):
            if what == "chunk" and previous == (what, bar):
                continue  # One dot stands for chunks with nothing between them.
            if time - clock >= noticeable:
                self.waits[len(self._elapsed)] = rounded(time - clock)
                self._elapsed += [clock - story.start, time - story.start]
            elif previous is None or not self._shares_column(*previous, what, bar):
                self._elapsed.append(time - story.start)
            clock, previous, bar.last = time, (what, bar), len(self._elapsed) - 1
            if what == "start":
                bar.first = bar.last
            elif what == "chunk":
                bar.chunks.append(bar.last)

    def _shares_column(self, was: str, before: Bar, what: str, bar: Bar) -> bool:
        if before is bar:
            return (was, what) == ("start", "end")
        upper, lower = before.step, bar.step
        follows = (was, what) == ("end", "start") and upper.place == lower.place
        same_question = lower.hidden_by or (lower.hook and lower.hook == upper.hook)
        goes_down = self._rank(upper) <= self._rank(lower) and upper.participant != lower.participant
        return bool(self._stacked and follows and same_question and goes_down)

    def _moments(self, story: Story) -> Iterator[tuple[int, float, str, Bar]]:
        for bar in self.bars:
            step = bar.step
            yield step.start_order, step.start, "start", bar
            for chunk in story.chunks.get(step.start_order, ()):
                yield chunk.end_order, chunk.end, "chunk", bar
            yield step.end_order, step.end, "end", bar

    def sections(
        self, lane: Callable[[TracedStep], str], width: Callable[[str], int], room: int
    ) -> list[Section]:
        """`width` measures a column by its wait's label, and `room` is what a section has for all its columns."""
        section_of: list[int] = []
        edges: list[list[int]] = []
        for column in range(len(self._elapsed)):
            needed = width(self.waits.get(column, ""))
            if not edges or edges[-1][-1] + needed > room:
                edges.append([0])
            edges[-1].append(edges[-1][-1] + needed)
            section_of.append(len(edges) - 1)
        rows: list[dict[tuple[int, str, int], list[Bar]]] = [defaultdict(list) for _ in edges]
        for index, (name, bars) in enumerate(self._lanes(lane).items()):
            _give_tracks(bars)
            for bar in bars:
                for section in range(section_of[bar.first], section_of[bar.last] + 1):
                    rows[section][index, name, bar.track].append(bar)
        sections: list[Section] = []
        start = 0
        for own_edges, own_rows in zip(edges, rows, strict=True):
            columns = range(start, start := start + len(own_edges) - 1)
            since = f"from {rounded(self._elapsed[columns.start])}" if sections else ""
            sections.append(
                Section(columns, own_edges, [(key[1], own_rows[key]) for key in sorted(own_rows)], since)
            )
        return sections

    def _lanes(self, lane: Callable[[TracedStep], str]) -> dict[str, list[Bar]]:
        lanes: dict[str, list[Bar]] = {}
        for bar in sorted(self.bars, key=lambda bar: (self._rank(bar.step), bar.first)):
            lanes.setdefault(lane(bar.step), []).append(bar)
        return lanes


def _give_tracks(bars: Sequence[Bar]) -> None:
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for bar in sorted(bars, key=lambda bar: bar.first):
        while busy and busy[0][0] < bar.first:
            heapq.heappush(free, heapq.heappop(busy)[1])
        bar.track = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (bar.last, bar.track))
