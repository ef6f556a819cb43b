"""Finding secrets in text, in the values that hold text, and in text that arrives in pieces."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

from google.genai import types
from google.genai.types import Part

from rxadk.data import State
from rxadk.plugins._readable import CONFIRMATION, TEXT_FIELDS, file_text, plain

Rule = re.Pattern[str] | Callable[[str], str]

AWAITING = "originalFunctionCall"


class Redactor:
    """Every method gives back the very object that it got if there is no secret in it, and else a copy."""

    def __init__(self, rules: list[Rule], replacement: str) -> None:
        self.replacement = replacement
        self.functions = [rule for rule in rules if callable(rule)]
        self._patterns = [rule for rule in rules if not callable(rule)]

    def spans(self, text: str, start: int = 0) -> list[tuple[int, int]]:
        """Where the secrets are. Overlapping ones are one, so that no pattern uncovers part of another's."""
        found = [match.span() for each in self._patterns for match in each.finditer(text, start) if match[0]]
        if found:  # Text is redacted at several points, and a mark must stay one mark.
            found += [mark.span() for mark in re.compile(re.escape(self.replacement)).finditer(text, start)]
        merged: list[tuple[int, int]] = []
        for begin, end in sorted(found):
            if merged and begin < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((begin, end))
        return merged

    def masked(self, text: str, spans: Iterable[tuple[int, int]], start: int, stop: int) -> str:
        kept = []
        for begin, end in spans:
            kept.append(text[start:begin])
            start = end
        result = self.replacement.join([*kept, text[start:stop]])
        for function in self.functions:
            if not isinstance(result := function(result), str):
                raise TypeError(
                    f"The redaction function {function!r} must return a str, not a {type(result).__name__}."
                )
        return result

    def text(self, text: str) -> str:
        if not self.functions and not any(each.search(text) for each in self._patterns):
            return text
        result = self.masked(text, self.spans(text), 0, len(text))
        return text if result == text else result

    def value(self, value: Any) -> Any:
        match value:
            case None | bool() | bytes() | State.REMOVED:
                return value
            case str():
                return self.text(value)
            case int() | float():  # A card number is often given as one.
                return value if (result := self.text(digits := str(value))) is digits else result
            case list() | tuple():
                items = [self.value(item) for item in value]
                return value if _same(items, value) else items
            case dict():
                return self._mapping(value)
        return self._object(value)

    def fields(self, model: Any, names: Iterable[str]) -> Any:
        """`model`, with the secrets gone from its fields `names`."""
        changes = {
            name: new
            for name in names
            if (old := getattr(model, name)) is not None and (new := self.value(old)) is not old
        }
        return model.model_copy(update=changes) if changes else model

    def _object(self, value: Any) -> Any:
        if type(value) is Part:  # The usual case, ahead of the slower tests.
            return self.fields(value, TEXT_FIELDS[Part])
        if isinstance(value, types.Content):
            parts = value.parts and self._parts(value.parts)
            return value if parts is value.parts else value.model_copy(update={"parts": parts})
        if isinstance(value, types.FunctionCall):
            return self._call(value)
        if isinstance(value, types.Blob):
            clean = self.text(text := file_text(value))
            return (
                value
                if clean is text
                else value.model_copy(update={"data": clean.encode(errors="surrogateescape")})
            )
        if names := TEXT_FIELDS.get(type(value)):
            return self.fields(value, names)
        if (clean := self.value(data := plain(value))) is data:
            return value
        # These point into the text by position, so an edited one would be wrong.
        return None if isinstance(value, types.GroundingMetadata | types.CitationMetadata) else clean

    def _mapping(self, mapping: dict[Any, Any]) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, item in mapping.items():
            name = self.value(key) if isinstance(key, str | int) else key
            result[f"{name} {len(result)}" if name in result else name] = self.value(item)
        return mapping if _same(result, mapping) and _same(result.values(), mapping.values()) else result

    def _call(self, call: types.FunctionCall) -> types.FunctionCall:
        result: types.FunctionCall = self.fields(call, ["args"])
        awaiting = (call.args or {}).get(AWAITING) if call.name == CONFIRMATION else None
        if (
            result is not call and awaiting and result.args
        ):  # It is resumed by its id and name, which may look like secrets.
            result.args[AWAITING] = awaiting | {"args": self.value(awaiting.get("args"))}
        return result

    def _parts(self, parts: list[Part]) -> list[Part]:
        """Readers join a message's texts, so a secret may lie across two parts."""
        for thought in (False, True) if len(parts) > 1 else ():
            run = {
                at: part.text for at, part in enumerate(parts) if part.text and bool(part.thought) is thought
            }
            if len(run) > 1 and (texts := self._pieces(list(run.values()))) != list(run.values()):
                parts = list(parts)
                for at, text in zip(run, texts, strict=True):
                    parts[at] = parts[at].model_copy(update={"text": text})
        clean: list[Part] = self.value(parts)
        return clean

    def _pieces(self, pieces: list[str]) -> list[str]:
        whole, clean, start = "".join(pieces), [], 0
        spans = self.spans(whole)
        begins, ends = [begin for begin, _ in spans], [end for _, end in spans]
        for stop in accumulate(map(len, pieces)):
            touching = spans[bisect_right(ends, start) : bisect_left(begins, stop)]
            inside = [(max(begin, start), min(end, stop)) for begin, end in touching]
            clean.append(self.masked(whole, inside, start, stop))
            start = stop
        if self.functions and (joined := self.text("".join(clean))) != "".join(clean):
            return [joined] + [" "] * (
                len(pieces) - 1
            )  # A function does not say where; models refuse empty parts.
        return clean


class Holdback:
    """Text that arrives in pieces, passed on once nothing that follows could make it part of a secret."""

    def __init__(self, redactor: Redactor, longest: int | None) -> None:
        self._redactor = redactor
        self._longest = longest and max(longest, len(redactor.replacement))
        self._passed = ""  # Its end, for patterns that look behind.
        self._held: list[str] = []
        self._wait = 0  # Characters. Searching a very long secret again for each piece would be quadratic.

    def push(self, piece: str) -> str:
        self._held.append(piece)
        self._wait -= len(piece)
        return self._release(self._longest) if self._longest and self._wait <= 0 else ""

    def flush(self) -> str:
        return self._release(0) if self._held else ""

    def _release(self, keep: int) -> str:
        text, start = self._passed + "".join(self._held), len(self._passed)
        cut, spans = max(start, len(text) - keep), self._redactor.spans(text, start)
        cut = next((begin for begin, end in spans if begin < cut < end), cut)
        self._passed, self._held = text[:cut][-(keep + 1) :], [text[cut:]]
        self._wait = len(text) - cut - 2 * keep
        return self._redactor.masked(text, [span for span in spans if span[1] <= cut], start, cut)


def _same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(one is other for one, other in zip(new, old, strict=True))
