"""RxJS's notation for one stream: a marble or a group takes one frame, and spaces take none."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from rxadk.testing.harness import DURATION, TICK
from rxadk.testing.marbles._notation import DiagramError, Token, tokens, wait_text

_TOKEN = re.compile(rf"(?<!\S){DURATION}(?!\S)|\S")


class Marble(NamedTuple):
    time: int
    symbol: str


def read_signals(diagram: str, *, is_hot: bool = False) -> list[Marble]:
    """Values, then perhaps `|` or `#`. In a hot diagram, `^` is time zero."""
    signals: list[Marble] = []
    zero = None
    for time, token in _timed(diagram):
        if signals and signals[-1].symbol in "|#":
            raise DiagramError(
                diagram, token.at, f"nothing can follow {signals[-1].symbol!r}, which ends it."
            )
        if token.text == "^" and is_hot and zero is None:
            zero = time
        elif token.text in "^!":
            problem = "'^' stands once in a hot source or a subscription, and '!' only in a subscription."
            raise DiagramError(diagram, token.at, problem)
        else:
            signals.append(Marble(time, token.text))
    return [Marble(time - (zero or 0), symbol) for time, symbol in signals]


def read_subscription(diagram: str) -> tuple[int | None, int | None]:
    """When it starts and when it ends, if the diagram says."""
    times: dict[str, int] = {}
    for time, token in _timed(diagram):
        if token.text not in "^!" or token.text in times or "!" in times:
            raise DiagramError(
                diagram, token.at, "a subscription is one '^' and then one '!', as in '--^--!'."
            )
        times[token.text] = time
    return times.get("^"), times.get("!")


def _timed(diagram: str) -> Iterator[tuple[int, Token]]:
    time, group = 0, None
    for token in tokens(diagram, _TOKEN):
        if token.text == "(" and group is None:
            group = token
        elif token.text == ")" and group is not None:
            time, group = time + TICK, None
        elif token.text in "()":
            raise DiagramError(diagram, token.at, "groups do not nest." if group else "no group is open.")
        elif token.text == "-" or token.duration is not None:
            if group is not None:
                raise DiagramError(diagram, token.at, "a group is one instant, so no time passes in it.")
            time += TICK if token.duration is None else token.duration
        else:
            yield time, token
            time += 0 if group else TICK
    if group is not None:
        raise DiagramError(diagram, group.at, "this group is never closed. Add ')'.")


def in_frames(marbles: Iterable[Marble]) -> list[Marble]:
    return [Marble(time - time % TICK, symbol) for time, symbol in marbles]


def draw(marbles: Iterable[Marble]) -> tuple[str, list[int]]:
    """The diagram, and where in it each marble stands."""
    places: list[int] = []
    line, clock = "", 0
    for time, together in groupby(marbles, lambda marble: marble.time):
        symbols = "".join(marble.symbol for marble in together)
        line += wait_text(time - clock)
        # Between spaces, "5s" would be read as a duration, so neighbours of that look get a group each.
        is_group = len(symbols) > 1 or (symbols.isdigit() and line[-1:] in ("", " "))
        places += range(len(line) + is_group, len(line) + is_group + len(symbols))
        line += f"({symbols})" if is_group else symbols
        clock = time + TICK
    return line, places
