"""The parts of a scenario that script what a model says and how a tool call ends."""

# ruff: noqa: RUF012  (Pydantic copies these defaults)

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, computed_field, model_validator
from pydantic.alias_generators import to_camel

from rxadk.parity._scenarios.script import StrictModel, Ticks, ToolName, short_for

Tokens = Annotated[int, Field(ge=0, lt=2**30)]


class Failure(StrictModel):
    """An error's message, its kind, and the message of the error that caused it."""

    error: str | None = None
    error_kind: Literal["state", "timeout", "argument", "io"] = "state"
    cause: str | None = None


class Outcome(Failure):
    """How one tool call ends."""

    result: dict[str, JsonValue] = {"status": "ok"}


class StandInScript(Failure):
    """What a stand-in's methods return in one scenario, or the error of its every call."""

    returns: dict[str, JsonValue] = {}


class PartScript(StrictModel):
    """Text, a thought, or three bytes of a file of that MIME type."""

    text: str | None = None
    thought: bool = False
    mime_type: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.text is None) == (self.mime_type is None):
            raise ValueError("a part has text or a mime_type")
        return self

    def as_part(self) -> dict[str, Any]:
        if self.mime_type is not None:
            return {"inlineData": {"mimeType": self.mime_type, "data": "AQID"}}
        return {"text": self.text, "thought": True} if self.thought else {"text": self.text}


ShortPart = Annotated[PartScript, short_for("text")]


class ScriptedCall(StrictModel):
    name: ToolName
    args: dict[str, JsonValue] = {}


class Chunk(StrictModel):
    text: str
    tokens: Tokens | None = None


class Turn(Failure):
    """One model call: its chunks (when streaming), then a whole response, then an error."""

    chunks: list[Annotated[Chunk, short_for("text")]] = []
    text: str | None = None
    parts: list[ShortPart] = []
    calls: list[Annotated[ScriptedCall, short_for("name")]] = []
    tokens: Tokens | None = None
    usage: dict[Literal["prompt", "candidates", "thoughts", "cachedContent", "total"], Tokens] = {}
    finish_reason: Literal["STOP", "SAFETY", "MAX_TOKENS", "RECITATION"] | None = None
    no_parts: bool = False
    error_code: Literal["SAFETY", "MAX_TOKENS", "RECITATION"] | None = None
    error_message: str | None = None
    model_version: str | None = None
    turn_complete: bool | None = None
    delay: Ticks = 0

    def makes_no_event(self) -> bool:
        """Whether the call ends well, yet leaves nothing to store."""
        return self.text is None and self.error is None and not (self.parts or self.calls or self.error_code)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def responses(self) -> list[dict[str, Any]]:
        """The responses as JSON that both runtimes read."""
        chunks = [{"partial": True} | _content([{"text": c.text}]) | _usage(c.tokens) for c in self.chunks]
        parts: list[Any] = [] if self.text is None else [{"text": self.text}]
        parts += [part.as_part() for part in self.parts]
        parts += [{"functionCall": call.model_dump()} for call in self.calls]
        whole = (_content(parts) if parts or self.no_parts else {}) | _usage(self.tokens)
        if self.usage:
            whole["usageMetadata"] = {f"{kind}TokenCount": count for kind, count in self.usage.items()}
        as_given = {"finish_reason", "error_code", "error_message", "model_version", "turn_complete"}
        whole |= {
            to_camel(name): getattr(self, name)
            for name in sorted(as_given)
            if getattr(self, name) is not None
        }
        return [*chunks, whole] if whole else chunks


def _content(parts: list[Any]) -> dict[str, Any]:
    return {"content": {"role": "model", "parts": parts}}


def _usage(tokens: int | None) -> dict[str, Any]:
    if tokens is None:
        return {}
    counts = {"promptTokenCount": tokens - tokens // 4, "candidatesTokenCount": tokens // 4}
    return {"usageMetadata": counts | {"totalTokenCount": tokens}}
