"""Redacting text that arrives in pieces."""

from google.genai.types import Content, Part

from rxadk import LlmResponse
from rxadk.plugins.guards._redactor import Redactor
from rxadk.plugins.text._escapes import start_of_last

Texts = tuple[tuple[bool, str], ...]
"""A chunk's texts, each with whether it is a thought."""

_CONTEXT = 40  # Characters kept besides `longest`: enough to see that digits belong to a fraction.
# Copying these costs a third of what validating new ones does.
_PARTS = {False: Part(text=""), True: Part(text="", thought=True)}
_CONTENT = Content(role="model", parts=[])


class Holdback:
    """Passes text on once nothing that follows could make it part of a secret."""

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
        cut = max(start, start_of_last(keep, text)) if keep else len(text)
        if spans := self._redactor.spans(text, start):
            cut = next((begin for begin, end in spans if begin < cut < end), cut)
            spans = [span for span in spans if span[1] <= cut]
        self._passed, self._held = text[start_of_last(keep + _CONTEXT, text[:cut]) : cut], [text[cut:]]
        self._wait = len(text) - cut - 2 * keep
        return self._redactor.masked(text, spans, start, cut)


class RedactedStream:
    """One reply's chunks. Its thoughts and its words are two streams."""

    def __init__(self, redactor: Redactor, longest: int | None) -> None:
        self._held = {thought: Holdback(redactor, longest) for thought in (True, False)}

    def push(self, chunk: LlmResponse) -> Texts:
        return tuple(
            [
                (thought, clean)
                for thought, text in texts_of(chunk)
                if (clean := self._held[thought].push(text))
            ]
        )

    def flush(self) -> Texts:
        return tuple([(thought, clean) for thought, held in self._held.items() if (clean := held.flush())])


def texts_of(chunk: LlmResponse) -> Texts:
    parts = (chunk.content and chunk.content.parts) or ()
    return tuple([(bool(part.thought), part.text) for part in parts if part.text])


def content_of(texts: Texts) -> Content | None:
    parts = [_PARTS[thought].model_copy(update={"text": text}) for thought, text in texts]
    return _CONTENT.model_copy(update={"parts": parts}) if parts else None
