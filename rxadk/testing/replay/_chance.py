"""Telling what an app writes anew each time, such as a time or a random id, by watching it play again."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from rxadk.plugins.internal import Json
from rxadk.testing.harness import differences
from rxadk.testing.replay._transcript import RecordedRun

# Ways to cut a text into words and what stands between them. The second keeps base64 in one piece.
_WORDS = (re.compile(r"(\d+\.\d+(?:e-\d+)?(?!\.\d)|[^\W_]+)"), re.compile(r"([\w+/=-]+)"))
_NUMBER = re.compile(r"-?\d{1,30}(\.\d+(e-\d+)?)?", re.ASCII)
_LARGE = 1e9  # Seconds since 1970, or a finer unit.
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
        if not (_is_plain(recorded) and _is_plain(replayed)) or isinstance(recorded, str) != isinstance(
            replayed, str
        ):
            return False
        texts = self._texts_for(path, recorded, replayed)
        return any(self._first_change(*map(words.split, texts)) is None for words in _WORDS)

    def words_before_change(self, path: str, recorded: str, replayed: str) -> tuple[str, str]:
        """How each of two texts begins, up to the first word that differs by more than chance."""
        count = self._first_change(*map(_WORDS[0].split, self._texts_for(path, recorded, replayed)))
        old, new = ("".join(_WORDS[0].split(each)[:count]) for each in (recorded, replayed))
        return old, new

    def _texts_for(self, path: str, recorded: Any, replayed: Any) -> list[str]:
        others = [play.get(_key(path, replayed), [replayed])[0] for play in self._plays]
        return list(map(self._as_text, (recorded, replayed, *others)))

    def _first_change(self, old: list[str], new: list[str], *others: list[str]) -> int | None:
        """Words are at the odd places."""
        alike = [each for each in others if each[::2] == new[::2]]
        for at, (one, other) in enumerate(zip(old, new, strict=False)):
            if one != other and not (at % 2 and self._is_renewed(one, other, [each[at] for each in alike])):
                return at
        return None if len(old) == len(new) else min(len(old), len(new))

    def _is_renewed(self, old: str, new: str, others: list[str]) -> bool:
        are_numbers = all(map(_NUMBER.fullmatch, (old, new, *others)))
        values: list[Any] = [float(each) if are_numbers else (len(each), each) for each in others]
        # The plays' clocks go back and forth. What only rises or falls is a plugin's memory, such as a count.
        if values in (sorted(values), sorted(values, reverse=True)):
            return False
        if are_numbers:  # An expiry that has moved by days is no new reading.
            return abs(float(new)) < _LARGE or abs(float(old) - float(new)) < 100 * (
                max(values) - min(values)
            )
        return len(old) in map(len, (new, *others)) and not self._came_from_outside(old)

    def _came_from_outside(self, word: str) -> bool:
        """An id from the user, a model or a tool is data, unless it only echoes one that the app made."""
        sources = (is_input for is_input, text in self._fields if word in text)
        return len(word) >= _SHORTEST_ID and next(sources, False)

    @cached_property
    def _fields(self) -> list[tuple[bool, str]]:
        fields = (each for line in self._recorded.lines for each in line.items())
        return [(name in _INPUTS, json.dumps(value)) for name, value in fields]


def _is_plain(value: object) -> bool:
    return type(value) in (str, int, float)


def _key(path: str, value: Any) -> object:
    """A text is known by itself, since it may lie under a key that is new each time. Numbers are too alike."""
    return value if isinstance(value, str) or abs(value) > _LARGE else (path.rpartition(".")[2], value)
