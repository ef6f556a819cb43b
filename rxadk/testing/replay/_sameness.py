"""Which values count as the same: all that are equal, new ids, new clock readings, and what the user names."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

from rxadk.plugins.internal import Json
from rxadk.testing.harness import Mismatch, differences

_ID = r"(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])"
_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_EPOCH = r"(?<![\d.])\d{10}(?:\d{3})?(?:\.\d+)?(?!\d)"
_VARYING = re.compile(f"({_ID}|{_DATE}|{_EPOCH})")
IDS = re.compile(_ID)

_SLACK = 60.0  # Seconds. A reading may be rounded to the minute.
_HOUR = 3600.0
# What came from outside. An id or a date in these is data, and a replay must keep it.
_INPUTS = ("message", "state_delta", "state", "responses", "result", "actions", "answer")


def ignored_paths(ignore: Iterable[str] | str) -> list[re.Pattern[str]]:
    """Each matches the end of a path, from the start of a field. `*` is any text, and indexes may be left out."""
    patterns = []
    for name in [ignore] if isinstance(ignore, str) else ignore:
        if not isinstance(name, str) or not name.strip("*."):
            raise ValueError(f'ignore takes the names of fields, such as ["state.elapsed"], not {name!r}.')
        text = (
            re.escape(name)
            .replace(r"\[\*\]", r"\[\d+\]")
            .replace(r"\*", ".*")
            .replace(r"\.", r"(?:\[\d+\])*\.")
        )
        patterns.append(re.compile(rf"(?:^|\.){text}$"))
    return patterns


class Sameness:
    """Compares the values of one recorded run with those of its replay."""

    def __init__(self, lines: list[Json], history: list[Json], ignored: list[re.Pattern[str]]) -> None:
        self._lines, self._history, self.ignored = lines, history, ignored
        self._starts, self._seconds = (lines[0]["time"], wall_time(lines)), lines[-1]["seconds"]
        self._began = time.time()

    def is_same(self, path: str, recorded: Any, replayed: Any) -> bool:
        return next(self.mismatches(path, recorded, replayed), None) is None

    def mismatches(self, path: str, recorded: Any, replayed: Any) -> Iterator[Mismatch]:
        return differences(recorded, replayed, path, self._is_excused)

    def _is_excused(self, path: str, recorded: Any, replayed: Any) -> bool:
        is_ignored = any(pattern.search(path) for pattern in self.ignored)
        return is_ignored or self._differ_only_in_ids_and_times(recorded, replayed)

    def _differ_only_in_ids_and_times(self, recorded: Any, replayed: Any) -> bool:
        kinds = {type(recorded), type(replayed)}
        if kinds != {str} and not kinds <= {int, float}:
            return False
        old, new = _VARYING.split(str(recorded)), _VARYING.split(str(replayed))
        return old[::2] == new[::2] and all(map(self._is_renewed, old[1::2], new[1::2]))

    def _is_renewed(self, old: str, new: str) -> bool:
        if old == new:
            return True
        if IDS.fullmatch(old) and IDS.fullmatch(new):
            return old not in self._given_ids and new not in self._given_ids
        was_now = any(_is_between(old, start, start + self._seconds) for start in self._starts)
        start = self._starts[0]
        # The virtual clock reads as it did then, but waits may be longer. The wall clock reads now.
        is_now = _is_between(new, start, start + self._seconds + _HOUR) or _is_between(
            new, self._began, time.time()
        )
        return was_now and is_now

    @cached_property
    def _given_ids(self) -> set[str]:
        given = [line[name] for line in self._lines for name in _INPUTS if name in line]
        own = [self._lines[0]["id"], *(line["event"] for line in self._lines if line["type"] == "stored")]
        # A tool may hand back an id of this very run, such as that of its own call.
        made_here = set(IDS.findall(json.dumps([_ids_in(each) for each in own])))
        return set(IDS.findall(json.dumps([given, self._history]))) - made_here


def wall_time(lines: list[Json]) -> float:
    """When a run began. Its own `time` is from its subscription's clock, which is virtual in a marble test."""
    stamps = (line["event"].get("timestamp") for line in lines if line["type"] == "stored")
    return float(next(stamps, None) or lines[0]["time"])


def _ids_in(event: Any) -> Any:
    if not isinstance(event, dict):
        return event
    parts = event.get("content", {}).get("parts", ())
    return [event.get("id"), *(part["function_call"].get("id") for part in parts if "function_call" in part)]


def _is_between(reading: str, start: float, end: float) -> bool:
    start, end = start - _SLACK, end + _SLACK
    try:
        if "-" not in reading:
            return start <= float(reading) <= end or start <= float(reading) / 1000 <= end
        if len(reading) == len("2000-01-01"):
            days = {
                datetime.fromtimestamp(each, zone).date() for each in (start, end) for zone in (None, UTC)
            }
            return date.fromisoformat(reading) in days
        moment = datetime.fromisoformat(reading)
        moments = [moment] if moment.tzinfo else [moment, moment.replace(tzinfo=UTC)]
        return any(start <= each.timestamp() <= end for each in moments)
    except (ValueError, OverflowError, OSError):
        return False
