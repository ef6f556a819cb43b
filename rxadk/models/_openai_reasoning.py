"""A model's reasoning, in each of the forms in which chat completions servers send it."""

from typing import Any

from google.genai.types import Part

from rxadk.data.internal import replace, text_part
from rxadk.models._schemas import Json

THINK, END_OF_THINK = "<think>", "</think>"
_FIELDS = ("reasoning_content", "reasoning")
_TEXT_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}


def thought_part(text: str) -> Part:
    return replace(text_part(text), thought=True)


class Reasoning:
    """Reads one reply's reasoning, and remembers how it came, since the server may want it back that way."""

    def __init__(self, *, streamed: bool) -> None:
        self.field: str | None = None  # The message's field that held it, or THINK for a block in the text.
        self.details: list[Json] = []  # OpenRouter's signed or encrypted blocks.
        self._streamed = streamed
        self._place = "start"  # Then "block" and "gap" if there is a think block, and last "answer".
        self._held = ""  # What may yet turn out to be a tag.

    def in_fields(self, message: Any) -> Part:
        given = {name: text for name in _FIELDS if isinstance(text := getattr(message, name, None), str)}
        name = max(given, key=lambda name: bool(given[name]), default=None)
        text = given[name] if name else ""
        if text or not self.field:
            self.field = name
        details = getattr(message, "reasoning_details", None)
        details = [each for each in details if isinstance(each, dict)] if isinstance(details, list) else []
        for detail in details:
            self._keep(detail)
        return thought_part(text or "".join(map(_text_of, details)))

    def in_text(self, text: str) -> list[Part]:
        """Only a block that opens the reply is reasoning. A later one is the model talking about the tag."""
        text, self._held = self._held + text, ""
        parts = []
        if self._place == "start":
            opening = text.lstrip()
            if opening.startswith(THINK):
                self._place, self.field = "block", self.field or THINK
                text = opening.removeprefix(THINK)
            elif THINK.startswith(opening):
                self._held = text
                return []
            else:
                self._place = "answer"
        if self._place == "block":
            thought, end, text = text.partition(END_OF_THINK)
            if end:
                self._place = "gap"
            elif (start := thought.rfind("<")) >= 0 and END_OF_THINK.startswith(thought[start:]):
                thought, self._held = thought[:start], thought[start:]
            parts.append(thought_part(thought))
        if self._place == "gap" and (text := text.lstrip()):
            self._place = "answer"
        return [*parts, text_part(text)]

    def rest(self) -> Part:
        """What was held back when the reply ended."""
        return thought_part(self._held) if self._place == "block" else text_part(self._held)

    def _keep(self, detail: Json) -> None:
        """A stream cuts a block's text into pieces, and the signature that follows them is of the whole."""
        key = _TEXT_OF_DETAIL.get(str(detail.get("type")))
        if self._streamed and key and self.details and _continues(detail, last := self.details[-1]):
            text = _text_of(last) + _text_of(detail)
            last.update({name: value for name, value in detail.items() if value}, **{key: text})
        else:
            self.details.append(dict(detail))


def _continues(detail: Json, last: Json) -> bool:
    is_same_block = all(detail.get(name) == last.get(name) for name in ("type", "index"))
    return is_same_block and not (last.get("signature") and _text_of(detail))


def _text_of(detail: Json) -> str:
    return str(detail.get("text") or detail.get("summary") or "")
