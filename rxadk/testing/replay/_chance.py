"""Telling what an app writes anew each time, such as a time or a random id, by watching it play again."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any

from rxadk.plugins.internal import Json
from rxadk.testing.harness import differences
from rxadk.testing.replay._reading import wall_time
from rxadk.testing.replay._transcript import RecordedRun

_FIELDS = re.compile(r"(\s+)")
# Ways to cut a field into words and what stands between them. The second keeps base64 and UUIDs in one piece.
_WORDS = (re.compile(r"(\d+(?:\.\d+)?e-\d+\b|\d+\.\d+(?!\.\d)|[^\W_]+)"), re.compile(r"([\w+/=-]+)"))
_NUMBER = re.compile(r"-?\d{1,40}(\.\d+)?(e-\d+)?", re.ASCII)
_LARGE = 1e9  # Seconds since 1970, or a finer unit.
_DECADE = 3.2e8
_SHORTEST_ID = 8
_INPUTS = ("message", "state_delta", "state", "responses", "result", "actions", "answer")


class Chance:
    """What the values of one replay were in other plays of the same run, at slightly other times.

    `as_text` gives a value without the ids that are known to be new in every play.
    """

    def __init__(self, recorded: RecordedRun, as_text: Callable[[object], str]) -> None:
        self.has_varied = False
        self._recorded, self._as_text = recorded, as_text
        self._plays: list[dict[object, list[Any]]] = []

    @property
    def plays(self) -> int:
        return len(self._plays)

    def learn(self, pairs: Iterable[tuple[Json, Json]]) -> None:
        """Each pair is a step of the replay, and that step in one more play."""
        others: dict[object, list[Any]] = defaultdict(list)

        def note(path: str, value: Any, other: Any) -> bool:
            if is_plain := _is_plain(value) and _is_plain(other):
                others[_key(path, value)].append(other)
                self.has_varied |= self._as_text(value) != self._as_text(other)
            return is_plain

        for line, again in pairs:
            for name, value in line.items():
                list(differences(value, again.get(name), name, note))
        self._plays.append(others)

    def explains(self, path: str, recorded: Any, replayed: Any) -> bool:
        """Whether the two differ only in words that the app writes anew each time."""
        if not (_is_plain(recorded) and _is_plain(replayed)) or (type(recorded) is str) != (
            type(replayed) is str
        ):
            return False
        return self._first_change(path, recorded, replayed) is None

    def words_before_change(self, path: str, recorded: str, replayed: str) -> tuple[str, str]:
        """How each of two texts begins, up to the first field that differs by more than chance."""
        count = self._first_change(path, recorded, replayed)
        old, new = ("".join(_FIELDS.split(each)[:count]) for each in (recorded, replayed))
        return old, new

    def _first_change(self, path: str, recorded: Any, replayed: Any) -> int | None:
        again = [play.get(_key(path, replayed), [replayed])[0] for play in self._plays]
        old, new, *others = (_FIELDS.split(self._as_text(each)) for each in (recorded, replayed, *again))
        for at, field in enumerate(
            zip(old, new, *(each for each in others if len(each) == len(new)), strict=False)
        ):
            if field[0] != field[1] and not any(self._are_renewed(*map(way.split, field)) for way in _WORDS):
                return at
        return None if len(old) == len(new) else min(len(old), len(new))

    def _are_renewed(self, old: list[str], new: list[str], *others: list[str]) -> bool:
        """Words are at the odd places."""
        words = zip(*(each[1::2] for each in (old, new, *others) if each[::2] == new[::2]), strict=True)
        return old[::2] == new[::2] and all(each[0] == each[1] or self._is_renewed(*each) for each in words)

    def _is_renewed(self, old: str, new: str, *others: str) -> bool:
        if _is_a_count(others):
            return False
        if all(map(_NUMBER.fullmatch, (old, new, *others))):
            then, now, *values = map(float, (old, new, *others))
            # An expiry that has moved by days is no new reading.
            return not (self._is_a_date(then) and self._is_a_date(now)) or abs(then - now) < 10 * (
                max(values) - min(values)
            )
        lengths = {len(each) for each in (new, *others)}
        return (len(old) in lengths or len(lengths) > 1) and not self._came_from_outside(old)

    def _is_a_date(self, number: float) -> bool:
        return any(abs(number / unit - wall_time(self._recorded)) < _DECADE for unit in (1, 1e3, 1e6, 1e9))

    def _came_from_outside(self, word: str) -> bool:
        """An id from the user, a model or a tool is data, unless it only echoes one that the app made."""
        sources = (is_input for is_input, text in self._fields if word in text)
        return len(word) >= _SHORTEST_ID and next(sources, False)

    @cached_property
    def _fields(self) -> list[tuple[bool, str]]:
        fields = (each for line in self._recorded.lines for each in line.items())
        return [(name in _INPUTS, json.dumps(value)) for name, value in fields]


def _is_a_count(words: tuple[str, ...]) -> bool:
    """What changes by the same step in each play, or by none, is a plugin's memory. No clock moves so."""
    if len({re.sub(r"[\d.]+", "", word) for word in words}) > 1:
        return False
    digits = (word if _NUMBER.fullmatch(word) else re.sub("[^0-9]", "", word)[-40:] or "0" for word in words)
    steps = [later - earlier for earlier, later in pairwise(map(Decimal, digits))]
    return all(math.isclose(step, steps[0], rel_tol=1e-6) for step in steps)


def _is_plain(value: object) -> bool:
    return type(value) in (str, int, float)


def _key(path: str, value: Any) -> object:
    """A text is known by itself, since it may lie under a key that is new each time. Numbers are too alike."""
    return value if isinstance(value, str) or abs(value) > _LARGE else (path.rpartition(".")[2], value)
