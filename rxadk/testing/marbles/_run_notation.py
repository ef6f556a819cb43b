"""The notation for a run. Left to right is order; only dashes and durations take time."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rxadk.testing.harness import DURATION, TICK
from rxadk.testing.marbles._notation import DiagramError, Token, tokens, wait_text

_TOKEN = re.compile(rf"{DURATION}|\S")
_NAME = re.compile(r'\s*(?:"([^"]+)"|(\S+))')  # In quotes, a name may have spaces.
COMMENT = "//"
RESERVED = "x0123456789"  # These cannot name a value.


class Column(NamedTuple):
    """What happens at one place in a diagram: a symbol for each lane that has one there."""

    time: int
    symbols: dict[str, str]


class Diagram(NamedTuple):
    lines: dict[str, str]  # By lane.
    columns: list[Column]
    places: list[int]  # Of the columns, in the lines.


def read_script(script: str) -> Iterator[tuple[int, Token]]:
    """A stand-in's marks, each with the wait before it."""
    wait = 0
    for token in _checked_tokens(script):
        if token.text == "-" or token.duration is not None:
            wait += TICK if token.duration is None else token.duration
        else:
            yield wait, token
            wait = 0


def read_wait(text: str) -> int:
    if mark := next(read_script(text), None):
        raise DiagramError(text, mark[1].at, "this is only a wait, such as '---' or '30s'.")
    return next(read_script(text + " |"))[0]


def lane_name(line: str) -> str | None:
    """None for a blank line or a comment."""
    name = _NAME.match(line)
    return None if not name or line.lstrip().startswith(COMMENT) else name[1] or name[2]


def read_diagram(text: str, times: bool = True) -> Diagram:
    if not isinstance(text, str):
        raise TypeError(f"A run's diagram is one str with a line for each lane, not {type(text).__name__}.")
    lines: dict[str, str] = {}
    cells: defaultdict[int, dict[str, Token]] = defaultdict(dict)
    for line in textwrap.dedent("\n".join(text.removeprefix("\ufeff").splitlines())).splitlines():
        if (lane := lane_name(line)) is None or not (name := _NAME.match(line)):
            continue
        line = name[0] + line[name.end() :].partition(COMMENT)[0].rstrip()
        if "\t" in line:
            raise DiagramError(line, line.index("\t"), "a tab has no fixed width. Line lanes up with spaces.")
        if lane in lines:
            raise DiagramError(line, 0, f"the lane {lane!r} is there twice.")
        lines[lane] = line
        for token in _checked_tokens(line, name.end()):
            cells[token.at][lane] = token
    if not lines:
        raise ValueError("The diagram has no lanes, so it checks nothing. print(run) shows them all.")
    timed = list(_timed(cells, lines))
    columns = [column if times else column._replace(time=0) for _, column in timed]
    return Diagram(lines, columns, [place for place, _ in timed])


def _checked_tokens(line: str, start: int = 0) -> Iterator[Token]:
    for token in tokens(line, _TOKEN, start):
        if token.duration is not None or token.text in "-^|#!?" or token.text.isalpha():
            yield token
        elif token.text in "()":
            raise DiagramError(line, token.at, "in a run, marks take no time and need no group: write 'a|'.")
        elif token.text.isdigit():
            raise DiagramError(line, token.at, "a duration needs its unit: ms, s, m or h.")
        else:
            problem = (
                f"{token.text!r} means nothing here. Use letters, ^ | # ! -, or a duration such as 10ms."
            )
            raise DiagramError(line, token.at, problem)


def _timed(
    cells: Mapping[int, Mapping[str, Token]], lines: Mapping[str, str]
) -> Iterator[tuple[int, Column]]:
    time = 0
    duration = Token(0, "", 0)  # The latest. It owns the columns that it is written across.
    for place, cell in sorted(cells.items()):
        written = next((token for token in cell.values() if token.duration is not None), None)
        if written and place >= duration.at + len(duration.text):
            duration = written
            time += written.duration or 0
        if place < duration.at + len(duration.text):
            for lane, token in cell.items():
                if token.text != "-" and token != duration:
                    problem = f"another lane has {duration.text} across this column. Move this clear of it."
                    raise DiagramError(lines[lane], place, problem)
        elif marks := {lane: token.text for lane, token in cell.items() if token.text != "-"}:
            if waiting := next((lane for lane in cell if lane not in marks), None):
                problem = (
                    f"a column holds time or marks, not both, and {next(iter(marks))} has a mark in this one. "
                    "Put a space here."
                )
                raise DiagramError(lines[waiting], place, problem)
            yield place, Column(time, marks)
        else:
            time += TICK


def draw(lanes: Sequence[str], columns: Sequence[Column], busy: Sequence[set[str]]) -> Diagram:
    """`busy` has, for each column, the lanes that are at work just before it."""
    names = {lane: f'"{lane}"' if " " in lane else lane for lane in lanes}
    place = max(map(len, names.values()), default=0) + 2
    rows = {lane: list(name) for lane, name in names.items()}
    places, time = [], 0

    def write(lane: str, text: str) -> None:
        rows[lane] += " " * (place - len(rows[lane])) + text

    for column, at_work in zip(columns, busy, strict=True):
        if wait := wait_text(column.time - time):
            for lane in at_work or column.symbols:
                write(lane, wait)
        place, time = place + len(wait), column.time
        for lane, symbol in column.symbols.items():
            write(lane, symbol)
        places.append(place)
        place += 1
    return Diagram({lane: "".join(row).rstrip() for lane, row in rows.items()}, list(columns), places)
