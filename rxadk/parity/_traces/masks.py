"""What is hidden before two traces are compared: random ids, the present time, and fields that the user names."""

import re
from dataclasses import dataclass
from typing import Any

from rxadk.testing.internal import mask

_ERRORS_PACKAGE = re.compile(r"rxadk\.parity\.(_player\.errors\.)?(?=[A-Z])|com\.google\.genai\.errors\.")
# A reading of the scripted clock, which the two languages spell differently.
_SCRIPTED_TIME = re.compile(r"(202[01]-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d)?(\.\d+)?(?:Z|\+00:00)?", re.ASCII)
# What each language says of a use of null, as JSON has it.
_NULL_USED = re.compile(
    r'Cannot (?:invoke|read field) \\"[^"]*" because (?:the return value of )?\\"[^"]*" is null'
    r"|'NoneType' object (?:has no attribute '\w+'|is not iterable|is not subscriptable)"
    r"|object of type 'NoneType' has no len\(\)"
)
# The departures are recognised by these, so they are always compared.
_KEPT = {("at",), ("by",), ("hook",), ("agent",), ("tool",), ("event",), ("value",), ("event", "author")}
_KEPT_IN_PARTS = {(part, field) for part in ("call", "result") for field in ("id", "name", "response")}


def _respelled(time: re.Match[str]) -> str:
    fraction = (time[4] or "").rstrip("0").removesuffix(".")
    return f"{time[1]}T{time[2]}{time[3] or ':00'}{fraction}"


@dataclass(frozen=True)
class Masks:
    """`played_at` is when Java was traced. `ignore` holds fields' names, or the ends of dotted paths."""

    played_at: int = 0
    ignore: tuple[str, ...] = ()
    objects: tuple[frozenset[str], ...] = ()  # The fields of each class that both plugins have.

    def hide(self, text: str) -> str:
        """Number the ids in order of first use, and make every present time the same. JSON stays JSON."""
        text = _ERRORS_PACKAGE.sub("", mask(text, self.played_at))
        text = _NULL_USED.sub("<a null was used>", text)
        return _SCRIPTED_TIME.sub(_respelled, text)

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
