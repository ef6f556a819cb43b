"""What every diagram shares."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rxadk.testing.harness import MAX_TIME, TICK, duration_in, duration_text

Values = Mapping[str, Any] | None
Failure = Exception | type[Exception] | None

MAX_DASHES = 10  # A longer wait is drawn as a duration.


class DiagramError(ValueError):
    """A diagram that cannot be read. `column` counts from 1."""

    def __init__(self, line: str, index: int, problem: str) -> None:
        self.column = index + 1
        start = max(0, index - 100)
        shown = "".join(each if each.isprintable() else " " for each in line[start : index + 100])
        pointer = " " * (index - start) + "^"
        super().__init__(f"Bad diagram, at column {self.column}: {problem}\n    {shown}\n    {pointer}")


class Token(NamedTuple):
    at: int
    text: str
    duration: int | None  # None for a single character.


def tokens(line: str, pattern: re.Pattern[str], start: int = 0) -> Iterator[Token]:
    if not isinstance(line, str):
        raise TypeError(f'A diagram is a str such as "--a|", not {type(line).__name__}.')
    for match in pattern.finditer(line, start):
        duration = duration_in(match)
        if duration is not None and duration > MAX_TIME:
            raise DiagramError(line, match.start(), "a duration is at most ten years.")
        yield Token(match.start(), match[0], duration)


def wait_text(time: int) -> str:
    if time % TICK == 0 and time <= MAX_DASHES * TICK:
        return "-" * (time // TICK)
    return f" {duration_text(time)} "


def did_you_mean(name: str, known: Iterable[str]) -> str:
    similar = difflib.get_close_matches(name, list(known), n=1, cutoff=0.7)
    return f" Did you mean {similar[0]!r}?" if similar else ""


def checked_values(values: Values, reserved: str = "") -> Mapping[str, Any]:
    if not isinstance(values, Mapping | None):
        raise TypeError(f'values is a dict such as {{"a": 1}}, not {type(values).__name__}.')
    for letter in values or {}:
        if not (isinstance(letter, str) and len(letter) == 1 and letter.isalnum()) or letter in reserved:
            raise ValueError(f"{letter!r} cannot name a value in this diagram. Use one letter, such as 'a'.")
    return values or {}


def checked_error(error: Failure) -> Exception | None:
    """What `#` raises."""
    made = error() if isinstance(error, type) else error
    if not isinstance(made, Exception | None):
        raise TypeError(f"error is an exception, such as error=ValueError('no'), not {error!r}.")
    return made
