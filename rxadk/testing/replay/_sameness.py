"""Which values count as the same: what the user names, and what the app is seen to write anew in each play."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any

from rxadk.plugins.internal import NOT_RECORDED, Json, shared_start
from rxadk.testing.harness import ABSENT, RANDOM_ID, Mismatch, differences
from rxadk.testing.replay._transcript import RecordedRun

_IDS = re.compile(f"({RANDOM_ID.pattern})")
_FIELDS = re.compile(r"(\s+)")
# Ways to cut a field into words and what stands between them. The second keeps base64 and UUIDs in one piece.
_WORDS = (re.compile(r"(\d+(?:\.\d+)?e-\d+\b|\d+\.\d+(?!\.\d)|[^\W_]+)"), re.compile(r"([\w+/=-]+)"))
_PART = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"-?\d{1,40}(\.\d+)?(e-\d+)?", re.ASCII)
_LARGE = 1e9  # Seconds since 1970, or a finer unit.
_DECADE = 3.2e8
_PLAIN = (str, int, float)
_MOST_PUNCTUATIONS = 4  # That one format takes, as a number does with and without a sign or a fraction.
_SHORTEST_ID = 8
_INPUTS = ("message", "state_delta", "state", "responses", "result", "actions", "answer")


def ignored_paths(ignore: Iterable[str] | str) -> list[re.Pattern[str]]:
    """Each matches the end of a path, from the start of a field. `*` is any text, and indexes may be left out."""
    patterns = []
    for name in [ignore] if isinstance(ignore, str) else ignore:
        if not isinstance(name, str) or not name.strip("*."):
            raise ValueError(f'ignore takes the names of fields, such as ["state.elapsed"], not {name!r}.')
        text = re.escape(name).replace(r"\[\*\]", r"\[\d+\]").replace(r"\*", ".*")
        patterns.append(re.compile(r"(?:^|\.)" + text.replace(r"\.", r"(?:\[\d+\])*\.") + "$"))
    return patterns


class Sameness:
    """Compares the values of one recorded run with those of its replay."""

    def __init__(self, recorded: RecordedRun, replayed: list[Json]) -> None:
        self.ignored: list[re.Pattern[str]] = []
        self.plays: list[dict[object, Any]] = []  # What each value of the replay was in each further play.
        self.has_varied = False
        self._recorded = recorded
        self._own_ids = _own_ids(recorded.lines) | _own_ids(replayed)

    def mismatches(self, path: str, recorded: Any, replayed: Any) -> Iterator[Mismatch]:
        return differences(recorded, replayed, path, self._is_excused)

    def learn(self, lines: list[Json], pairs: Iterable[tuple[Json, Json]]) -> None:
        """`lines` are of one more play. Each pair is a step of the replay, and that step in this play."""
        self._own_ids |= _own_ids(lines)
        self.plays.append({})

        def note(path: str, value: Any, other: Any) -> bool:
            if is_plain := type(value) in _PLAIN and type(other) in _PLAIN:
                self.plays[-1].setdefault(_key(path, value), other)
                self.has_varied |= self._as_text(value) != self._as_text(other)
            return is_plain

        for line, again in pairs:
            for name, value in line.items():
                list(differences(value, again.get(name), name, note))

    def _is_excused(self, path: str, recorded: Any, replayed: Any) -> bool:
        if any(each.search(path) for each in self.ignored):
            return True
        if replayed == {"text": NOT_RECORDED} and isinstance(recorded, dict):  # The contents of an artifact.
            return True
        # A Pydantic model in a tool's result is sent without its null fields.
        if recorded is ABSENT and replayed is None:
            field = f'"{path.rpartition(".")[2]}": null'
            return ".function_response." in path and self._came_from_outside(field)
        kinds = {type(recorded), type(replayed)}
        return (kinds == {str} or kinds <= {int, float}) and self._first_change(
            path, recorded, replayed
        ) is None

    def _as_text(self, value: object) -> str:
        """Without the ids that are known to be new in every play."""
        return _IDS.sub(lambda found: "id" if found[0] in self._own_ids else found[0], str(value))

    def words_before_change(self, path: str, recorded: str, replayed: str) -> tuple[str, str]:
        """How each of two texts begins, up to the first field that differs by more than chance."""
        count = self._first_change(path, recorded, replayed)
        old, new = ("".join(_FIELDS.split(each)[:count]) for each in (recorded, replayed))
        return old, new

    def _first_change(self, path: str, recorded: Any, replayed: Any) -> int | None:
        again = [play.get(_key(path, replayed), replayed) for play in self.plays]
        old, new, *others = (_FIELDS.split(self._as_text(each)) for each in (recorded, replayed, *again))
        alike = (each for each in others if len(each) == len(new))
        for at, field in enumerate(zip(old, new, *alike, strict=False)):
            if field[0] != field[1] and not any(self._are_renewed(*each) for each in _cut(*field)):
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
            is_near = abs(then - now) < 10 * (max(values) - min(values))
            return is_near or not (self._is_a_date(then) and self._is_a_date(now))
        lengths = {len(each) for each in (new, *others)}
        is_as_long = len(old) in lengths or len(lengths) > 1
        return is_as_long and _has_fixed_parts(old, new, *others) and not self._came_from_outside(old)

    def _is_a_date(self, number: float) -> bool:
        return any(abs(number / unit - self._recorded.wall_time) < _DECADE for unit in (1, 1e3, 1e6, 1e9))

    def _came_from_outside(self, word: str) -> bool:
        """An id from the user, a model or a tool is data, unless it only echoes one that the app made."""
        sources = (is_input for is_input, text in self._fields if word in text)
        return len(word) >= _SHORTEST_ID and next(sources, False)

    @cached_property
    def _fields(self) -> list[tuple[bool, str]]:
        fields = (each for line in self._recorded.lines for each in line.items())
        return [(name in _INPUTS, json.dumps(value)) for name, value in fields]


def _cut(*fields: str) -> Iterator[list[list[str]]]:
    """Ways to cut a field's versions into words. The first version is the recorded one."""
    yield from ([way.split(each) for each in fields] for way in _WORDS)
    # Its signs are random too.
    if len({_WORDS[1].sub("", each) for each in fields[1:]}) > _MOST_PUNCTUATIONS:
        start = min(shared_start(fields[1], each) for each in fields[2:])
        end = min(shared_start(fields[1][::-1], each[::-1]) for each in fields[2:])
        yield [[each[:start], each[start : len(each) - end], each[len(each) - end :]] for each in fields]


def _has_fixed_parts(old: str, *plays: str) -> bool:
    """Whether `old` has what every play wrote alike, such as the `order` of `order-7f3a` or `order7f3a`."""
    old, *again = (RANDOM_ID.sub("", each) for each in (old, *plays))  # A uuid1 has a part for its machine.
    fixed = set.intersection(*(set(_PART.findall(each)) for each in again))
    letters = takewhile(str.isalpha, again[0][: shared_start(min(again), max(again))])
    return fixed <= set(_PART.findall(old)) and old.startswith("".join(letters))


def _is_a_count(words: tuple[str, ...]) -> bool:
    """What changes by the same step in each play, or by none, is a plugin's memory. No clock moves so."""
    if len({re.sub(r"[\d.]+", "", word) for word in words}) > 1:
        return False
    digits = (word if _NUMBER.fullmatch(word) else re.sub("[^0-9]", "", word)[-40:] or "0" for word in words)
    steps = [later - earlier for earlier, later in pairwise(map(Decimal, digits))]
    return all(math.isclose(step, steps[0], rel_tol=1e-6) for step in steps)


def _key(path: str, value: Any) -> object:
    """A text is known by itself, since it may lie under a key that is new each time. Numbers are too alike."""
    return value if isinstance(value, str) or abs(value) > _LARGE else (path.rpartition(".")[2], value)


def calls_in(event: Json) -> list[Json]:
    parts = (event.get("content") or {}).get("parts") or ()
    return [part["function_call"] for part in parts if part.get("function_call")]


def _own_ids(lines: list[Json]) -> set[str]:
    """Those that the runtime gave to the run, its events and its calls."""
    events = [line["event"] for line in lines if "event" in line]
    calls = [call for event in events for call in calls_in(event)]
    return set(_IDS.findall(json.dumps([each.get("id") for each in (*lines[:1], *events, *calls)])))
