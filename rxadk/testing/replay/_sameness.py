"""Which values count as the same: all that are equal, what is new in every run, and what the user names."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from rxadk.plugins.internal import Json
from rxadk.testing.harness import RANDOM_ID, Mismatch, differences
from rxadk.testing.replay._chance import Chance
from rxadk.testing.replay._transcript import RecordedRun

_IDS = re.compile(f"({RANDOM_ID.pattern})")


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
        self._own_ids = _own_ids(recorded.lines) | _own_ids(replayed)
        self.chance = Chance(recorded, self._with_own_ids_hidden)

    def is_same(self, recorded: Any, replayed: Any) -> bool:
        return next(self.mismatches("", recorded, replayed), None) is None

    def mismatches(self, path: str, recorded: Any, replayed: Any) -> Iterator[Mismatch]:
        return differences(recorded, replayed, path, self._is_excused)

    def note_ids(self, lines: list[Json]) -> None:
        self._own_ids |= _own_ids(lines)

    def _is_excused(self, path: str, recorded: Any, replayed: Any) -> bool:
        return any(each.search(path) for each in self.ignored) or self.chance.explains(
            path, recorded, replayed
        )

    def _with_own_ids_hidden(self, value: object) -> str:
        return _IDS.sub(lambda found: "id" if found[0] in self._own_ids else found[0], str(value))


def calls_in(event: Json) -> list[Json]:
    parts = (event.get("content") or {}).get("parts") or ()
    return [part["function_call"] for part in parts if part.get("function_call")]


def _own_ids(lines: list[Json]) -> set[str]:
    """Those that the runtime gave to the run, its events and its calls."""
    events = [line["event"] for line in lines if "event" in line]
    calls = [call for event in events for call in calls_in(event)]
    return set(_IDS.findall(json.dumps([each.get("id") for each in (*lines[:1], *events, *calls)])))
