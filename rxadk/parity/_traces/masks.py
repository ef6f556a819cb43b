"""What is hidden before two traces are compared: random ids, the present time, and fields that the user names."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

_DAY = 86_400
# Each pattern starts with a character and looks behind only then, which makes it several times faster.
_RANDOM_ID = re.compile(
    r"[0-9a-f](?<![0-9a-f].)(?:[0-9a-f]{31}|[0-9a-f]{7}(?:-[0-9a-f]{4}){4}[0-9a-f]{8})(?![0-9a-f])"
)
# Seconds since the epoch, or milli-, micro- or nanoseconds.
_EPOCH_TIME = re.compile(r"([12](?<![\d.].)\d{9})((?:\d{3}){0,3})(\.\d+)?(?!\d)", re.ASCII)
_ISO_TIME = re.compile(r"(2\d{3}-\d\d-\d\d)[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_HARNESS_PACKAGE = re.compile(r"rxadk\.parity\.(_player\.errors\.)?(?=Scripted)")
# The departures are recognised by these, so they are always compared.
_KEPT = {("at",), ("by",), ("hook",), ("agent",), ("tool",), ("event",), ("value",), ("event", "author")}
_KEPT_IN_PARTS = {(part, field) for part in ("call", "result") for field in ("id", "name", "response")}


@dataclass(frozen=True)
class Masks:
    """`start` is when the scripted clock starts. `ignore` holds fields' names, or the ends of dotted paths."""

    start: int = 0
    ignore: tuple[str, ...] = ()

    def hide(self, text: str) -> str:
        """Number the ids in order of first use, and make every present time the same. JSON stays JSON."""
        numbers: dict[str, str] = {}
        text = _RANDOM_ID.sub(lambda id_: numbers.setdefault(id_[0], f"<id{len(numbers) + 1}>"), text)
        text = text.replace("adk-<id", "<id").replace("e-<id", "<id")
        return _HARNESS_PACKAGE.sub("", _ISO_TIME.sub(self._iso, _EPOCH_TIME.sub(self._epoch, text)))

    def _epoch(self, found: re.Match[str]) -> str:
        """A number, since the time may be one. It keeps its unit, and whether it is whole."""
        if not self._is_present(int(found[1])):
            return found[0]
        return "1" * (10 + len(found[2])) + (".0" if found[3] else "")

    def _iso(self, found: re.Match[str]) -> str:
        try:
            day = datetime.fromisoformat(found[1]).replace(tzinfo=UTC)
        except ValueError:
            return found[0]
        return "<time>" if self._is_present(day.timestamp()) else found[0]

    def _is_present(self, seconds: float) -> bool:
        return any(-2 * _DAY < seconds - now < 30 * _DAY for now in (self.start, time.time()))

    def without_ignored(self, trace: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self._pruned(line, ()) for line in trace] if self.ignore else trace

    def _pruned(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [self._pruned(item, path) for item in value]
        if not isinstance(value, dict):
            return value
        inner = {key: (*path, key) for key in value}
        return {key: self._pruned(value[key], at) for key, at in inner.items() if not self._is_ignored(at)}

    def _is_ignored(self, path: tuple[str, ...]) -> bool:
        in_content = "content" in path[:-2] or "contents" in path[:-2]
        if path in _KEPT or (in_content and path[-2:] in _KEPT_IN_PARTS):
            return False
        return any(f".{'.'.join(path)}".endswith(f".{name}") for name in self.ignore)
