"""Taking secrets out of text, and out of the values that hold text."""

import json
import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import Any

from google.genai import types
from google.genai.types import Part

from rxadk import LlmResponse
from rxadk.data import State
from rxadk.plugins.guards._secret_spans import Pattern, Span, merged, secret_spans
from rxadk.plugins.text._escapes import MAX_LEVELS
from rxadk.plugins.text._files import read_file
from rxadk.plugins.text._readable import CONFIRMATION, RESPONSE_FIELDS, TEXT_FIELDS, plain

Rule = Pattern | Callable[[str], str]

AWAITING = "originalFunctionCall"
_JSON_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"?')
# These point into the text or spell it out, so an edited one would be wrong.
_TIED_TO_THE_TEXT = (types.GroundingMetadata, types.CitationMetadata, types.LogprobsResult)


class Redactor:
    """Every method gives back the very object that it got if there is no secret in it, and else a copy.

    If `is_strict`, a file whose declared charset does not fit is an error.
    """

    def __init__(self, rules: list[Rule], replacement: str, *, is_strict: bool = True) -> None:
        self.replacement = replacement
        self.functions = [rule for rule in rules if callable(rule)]
        self._patterns = [rule for rule in rules if not callable(rule)]
        self._mark = re.compile(re.escape(replacement))
        self._is_strict = is_strict
        self._by_type: dict[type, Callable[[Any], Any]] = {
            **{kind: partial(self.fields, names=names) for kind, names in TEXT_FIELDS.items()},
            types.FunctionCall: self._call,
            types.Content: self._content,
            dict: self._mapping,
        }

    def spans(self, text: str, start: int = 0) -> list[Span]:
        """Where the secrets are, in order."""
        if not (found := secret_spans(self._patterns, text, start)):
            return found
        # Text is redacted at several points, and a mark must stay one mark.
        return merged(found + [mark.span() for mark in self._mark.finditer(text, start)])

    def masked(self, text: str, spans: Iterable[Span], start: int, stop: int) -> str:
        kept = []
        for begin, end in spans:
            kept.append(text[start:begin])
            start = end
        result = self.replacement.join([*kept, text[start:stop]])
        return self._through_functions(result) if self.functions else result

    def text(self, text: str) -> str:
        if not (spans := self.spans(text)) and not self.functions:
            return text
        result = self.masked(text, spans, 0, len(text))
        return text if result == text else result

    def value(self, value: Any) -> Any:
        if read := self._by_type.get(type(value)):
            return read(value)
        match value:
            case None | bool() | bytes() | State.REMOVED:
                return value
            case str():
                return self.text(value)
            case float() if not value.is_integer():
                return value
            case int() | float():  # A card number is often given as one.
                digits = str(
                    int(value) if abs(value) >= 1e16 else value
                )  # From there on, a float has an exponent.
                return value if (result := self.text(digits)) is digits else result
            case list() | tuple():
                items = [self.value(item) for item in value]
                return value if _same(items, value) else items
            case dict():
                return self._mapping(value)
        return self._object(value)

    def fields(self, model: Any, names: Iterable[str]) -> Any:
        """`model`, with the secrets gone from its fields `names`."""
        values = vars(model)
        changes = {
            name: new
            for name in names
            if (old := values[name]) is not None and (new := self.value(old)) is not old
        }
        return model.model_copy(update=changes) if changes else model

    def response(self, response: LlmResponse) -> LlmResponse:
        clean: LlmResponse = self.fields(response, RESPONSE_FIELDS)
        if clean.content is not response.content:
            clean.logprobs_result = None  # Its tokens spell the secret, in pieces that no pattern knows.
        return clean

    def _through_functions(self, text: str, levels: int = MAX_LEVELS) -> str:
        def redact_decoded(string: re.Match[str]) -> str:
            try:
                decoded = json.loads(string[0]) if "\\" in string[0] else None
            except ValueError:  # The quotes were those of prose.
                decoded = None
            if decoded is None or (clean := self._through_functions(decoded, levels - 1)) == decoded:
                return string[0]
            return json.dumps(clean, ensure_ascii=string[0].isascii())

        if levels and "\\" in text:  # A function does not say where a secret is, so it gets each JSON string.
            text = _JSON_STRING.sub(redact_decoded, text)
        for function in self.functions:
            if not isinstance(text := function(text), str):
                raise TypeError(
                    f"The redaction function {function!r} must return a str, not a {type(text).__name__}."
                )
        return text

    def _object(self, value: Any) -> Any:
        if isinstance(value, types.Content):
            return self._content(value)
        if isinstance(value, types.Blob | types.FunctionResponseBlob):
            file = read_file(value, is_strict=self._is_strict)
            clean = self.text(file.text)
            return value if clean is file.text else value.model_copy(update={"data": file.encode(clean)})
        if (clean := self.value(data := plain(value))) is data:
            return value
        return None if isinstance(value, _TIED_TO_THE_TEXT) else clean

    def _content(self, message: types.Content) -> types.Content:
        parts = message.parts and self._parts(message.parts)
        return message if parts is message.parts else message.model_copy(update={"parts": parts})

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
        clean = list(map(self.value, parts))
        return parts if _same(clean, parts) else clean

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


def _same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(map(operator.is_, new, old))
