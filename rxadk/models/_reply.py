"""Gathering a model's chunks into its whole response, and saying what went wrong with it."""

from collections.abc import Iterable
from typing import Any

from google.genai.types import FinishReason, Part

from rxadk.data import LlmResponse
from rxadk.data.internal import clone, content, new_call_id, replace
from rxadk.models._failures import EMPTY_RESPONSE, INCOMPLETE_RESPONSE

_RESPONSE = LlmResponse()
_PLAIN_TEXT = {"text", "thought"}
_ANNOTATIONS = {"thought", "thought_signature"}
_ADVICE = {
    FinishReason.MAX_TOKENS: "The reply was cut at the token limit. Raise max_output_tokens.",
    FinishReason.CONTINUATION: (
        "The reply was cut at the server's limit for one request. To get the rest, send the request again "
        "with the continuation_token of this response's custom_metadata."
    ),
}


class Reply:
    """One call's reply so far. `fields` are those of the whole response, such as its usage."""

    def __init__(self, *, streamed: bool) -> None:
        self.fields: dict[str, Any] = {}
        self.detail: str | None = None  # The server's own word on how it ended.
        self.streamed = streamed
        self._parts: list[tuple[Part, list[str] | None]] = []  # With its pieces, if it is plain text.

    def note(self, **fields: Any) -> None:
        """The latest value that is not None wins."""
        self.fields.update((name, value) for name, value in fields.items() if value is not None)

    def finish(self, reason: FinishReason) -> None:
        """A bad ending stays, since some servers put a plain stop on the chunks that follow it."""
        if self.fields.get("finish_reason") in (None, FinishReason.STOP):
            self.note(finish_reason=reason)

    def add(self, parts: Iterable[Part]) -> LlmResponse | None:
        """Take in new parts, and give the chunk that shows them, if the reply is streamed."""
        new = [part for part in parts if self._keep(part)]
        if not (new and self.streamed):
            return None
        return replace(_RESPONSE, content=content("model", new), partial=True)

    def _keep(self, part: Part) -> bool:
        filled = _filled(part)
        if filled <= {"thought"}:
            return False
        if part.function_call and not part.function_call.id:
            part.function_call.id = new_call_id()
        # A part with anything more, such as a signature, must go back to the model as it came.
        pieces = [part.text] if self.streamed and part.text and filled <= _PLAIN_TEXT else None
        last, last_pieces = self._parts[-1] if self._parts else (part, None)
        if pieces and last_pieces and bool(last.thought) == bool(part.thought):
            last_pieces += pieces
        else:
            self._parts.append((clone(part) if self.streamed else part, pieces))  # Hooks may edit the chunk.
        return True

    def whole(self) -> LlmResponse:
        """The last response, which alone has the usage."""
        parts = [replace(part, text="".join(pieces)) if pieces else part for part, pieces in self._parts]
        if "error_code" not in self.fields and (fault := self._fault(parts)):
            self.note(error_code=fault[0], error_message=self.detail or fault[1])
        if "error_code" in self.fields:  # No tool runs on the word of a reply that failed.
            parts = [part for part in parts if not part.function_call]
        return replace(_RESPONSE, content=content("model", parts) if parts else None, **self.fields)

    def _fault(self, parts: list[Part]) -> tuple[str, str] | None:
        reason: FinishReason | None = self.fields.get("finish_reason")
        if reason is None and self.streamed:
            return INCOMPLETE_RESPONSE, "The stream ended before the model had finished."
        if reason not in (None, FinishReason.STOP):
            stopped = f"The model stopped early, for the reason {reason.value}."
            return reason.value, _ADVICE.get(reason, stopped)
        if not any(not part.thought and _filled(part) - _ANNOTATIONS for part in parts):
            return EMPTY_RESPONSE, "The model gave no answer."
        return None


def _filled(part: Part) -> set[str]:
    return {name for name, value in part.__dict__.items() if value is not None and value != ""}
