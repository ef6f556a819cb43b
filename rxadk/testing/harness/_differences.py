"""Where two JSON values differ, and hiding what differs from one run to the next by chance."""

import json
import re
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

_DAY = 86_400
# Each pattern starts with a character and looks behind only then, which makes it several times faster.
RANDOM_ID = re.compile(
    r"[0-9a-f](?<![0-9a-f].)(?:[0-9a-f]{31}|[0-9a-f]{7}(?:-[0-9a-f]{4}){4}[0-9a-f]{8})(?![0-9a-f])"
)
# Seconds since the epoch, or milli-, micro- or nanoseconds.
_EPOCH_TIME = re.compile(r"([12](?<![\d.].)\d{9})((?:\d{3}){0,3})(\.\d+)?(?!\d)", re.ASCII)
_ISO_TIME = re.compile(r"(2\d{3}-\d\d-\d\d)[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:\d\d)?", re.ASCII)


class _Absent:
    def __repr__(self) -> str:
        return "nothing"


ABSENT: Any = _Absent()

Excuse = Callable[[str, Any, Any], bool]


class Mismatch(NamedTuple):
    """A side that has no value at `path` is `ABSENT`."""

    path: str
    expected: Any
    actual: Any


def differences(
    expected: Any, actual: Any, path: str = "", excuse: Excuse = lambda *_: False
) -> Iterator[Mismatch]:
    """The innermost places that differ. `excuse(path, expected, actual)` accepts a value, or a renamed key."""
    if _is_equal(expected, actual) or excuse(path, expected, actual):
        return
    kinds = {type(expected), type(actual)}
    if dict in kinds and kinds <= {dict, _Absent}:
        yield from _in_dicts(expected, actual, path, excuse)
    elif kinds == {list}:
        yield from _in_lists(expected, actual, path, excuse)
    else:
        yield Mismatch(path, expected, actual)


def _in_dicts(expected: Any, actual: Any, path: str, excuse: Excuse) -> Iterator[Mismatch]:
    old = {} if expected is ABSENT else expected
    new = {} if actual is ABSENT else actual
    gone = [key for key in old if key not in new]
    added = [key for key in new if key not in old]
    renamed = {one: other for one, other in zip(gone, added, strict=False) if excuse("", one, other)}
    for key in [*old, *(key for key in added if key not in renamed.values())]:
        other = new.get(renamed.get(key, key), ABSENT)
        yield from differences(old.get(key, ABSENT), other, f"{path}.{key}", excuse)
    if not old and not new:
        yield Mismatch(path, expected, actual)


def _in_lists(expected: list[Any], actual: list[Any], path: str, excuse: Excuse) -> Iterator[Mismatch]:
    pairs = enumerate(zip(expected, actual, strict=False))
    inside = [differences(one, other, f"{path}[{index}]", excuse) for index, (one, other) in pairs]
    if len(expected) == len(actual):
        yield from (mismatch for each in inside for mismatch in each)
    else:
        start = next((index for index, each in enumerate(inside) if any(each)), len(inside))
        yield Mismatch(f"{path}[{start}:]", expected[start:], actual[start:])


def _is_equal(one: Any, other: Any) -> bool:
    """Python holds that True is 1, which JSON does not."""
    return one is other or (
        one == other and json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    )


def mask(text: str, start: float = 0) -> str:
    """Number the ids in order of first use, and make all times near now or `start` alike. JSON stays JSON."""
    numbers: dict[str, str] = {}

    def is_present(seconds: float) -> bool:
        return any(-2 * _DAY < seconds - now < 30 * _DAY for now in (start, time.time()))

    def epoch(found: re.Match[str]) -> str:
        """A number, since the time may be one. It keeps its unit, and whether it is whole."""
        if not is_present(int(found[1])):
            return found[0]
        return "1" * (10 + len(found[2])) + (".0" if found[3] else "")

    def iso(found: re.Match[str]) -> str:
        try:
            day = datetime.fromisoformat(found[1]).replace(tzinfo=UTC)
        except ValueError:
            return found[0]
        return "<time>" if is_present(day.timestamp()) else found[0]

    text = RANDOM_ID.sub(lambda found: numbers.setdefault(found[0], f"<id{len(numbers) + 1}>"), text)
    text = text.replace("adk-<id", "<id").replace("e-<id", "<id")
    return _ISO_TIME.sub(iso, _EPOCH_TIME.sub(epoch, text))
