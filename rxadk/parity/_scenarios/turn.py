"""The parts of a scenario that script what a model says and how a tool call ends."""

# ruff: noqa: RUF012  (Pydantic copies these defaults)

import re
from typing import Annotated, Any, Literal, Self

from google.genai.types import Content, CustomMetadata, FinishReason, GenerateContentConfig
from pydantic import AfterValidator, BaseModel, Field, JsonValue, computed_field, model_validator
from pydantic.alias_generators import to_camel

from rxadk.data import LlmResponse
from rxadk.parity._scenarios.script import StrictModel, Ticks, ToolName, short_for
from rxadk.rx import Completable, Maybe, Single

Tokens = Annotated[int, Field(ge=0, lt=2**30)]
_ERROR_KIND = re.compile(
    "state|timeout|argument|io|api|(?!(Client|Server)Exception|Scripted)[A-Za-z0-9]{0,60}(Exception|Error)"
)
API_ERROR = re.compile(r"\A([45][0-9][0-9]) ([A-Z_]+)\. (.+)", re.DOTALL)
STORES = "$stores"  # The stand-in that scripts the run's artifact, memory and session services.
STORE_METHODS: dict[str, Any] = {
    **dict.fromkeys(("load_artifact", "get_session"), Maybe),
    **dict.fromkeys(("delete_artifact", "add_session_to_memory", "delete_session"), Completable),
    **dict.fromkeys(("save_artifact", "list_artifact_keys", "list_versions", "search_memory"), Single),
    **dict.fromkeys(("append_event", "create_session", "list_sessions"), Single),
}


class JavaResponse(LlmResponse):
    """A response as Java's JSON has it."""

    error_code: FinishReason | None = None
    custom_metadata: list[CustomMetadata] | None = None  # type: ignore[assignment]


def _json_of(kind: type[BaseModel]) -> AfterValidator:
    """Java would pass over a field in snake_case, or one that it does not know."""

    def check(raw: dict[str, JsonValue]) -> dict[str, JsonValue]:
        kind.model_validate(raw, by_name=False, extra="forbid")
        return raw

    return AfterValidator(check)


RawContent = Annotated[dict[str, JsonValue], _json_of(Content)]
RawResponse = Annotated[dict[str, JsonValue], _json_of(JavaResponse)]


class RequestScript(StrictModel):
    """What an earlier plugin sets in each request. The fields of `config` are laid over the agent's."""

    model: str | None = None
    contents: list[RawContent] | None = None
    config: Annotated[dict[str, JsonValue], _json_of(GenerateContentConfig)] = {}


class Failure(StrictModel):
    """An error's message and kind, and those of its cause. An empty message is null in Java.

    The arguments are for a class whose constructor takes others than a message, and are given in its place.
    """

    error: str | None = None
    error_kind: str = "state"
    error_args: list[JsonValue] | None = None
    cause: str | None = None
    cause_kind: str = "state"
    cause_args: list[JsonValue] | None = None

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        for kind, message in ((self.error_kind, self.error), (self.cause_kind, self.cause)):
            if not _ERROR_KIND.fullmatch(kind):
                raise ValueError(
                    "an error's kind is state, timeout, argument, io, api or a name such as QuotaException"
                )
            if kind == "api" and not API_ERROR.match(message or ""):
                raise ValueError('an error of kind "api" reads like "429 RESOURCE_EXHAUSTED. Slow down."')
        for args, message in ((self.error_args, self.error), (self.cause_args, self.cause)):
            if args is not None and message is None:
                raise ValueError('error_args needs "error": "" beside it, and cause_args needs "cause": ""')
        return self


class Outcome(Failure):
    """How one tool call ends."""

    result: dict[str, JsonValue] = {"status": "ok"}


class StandInScript(Failure):
    """What a stand-in's methods return in one scenario, or the error of its every call."""

    returns: dict[str, JsonValue] = {}
    only: str | None = None  # The one method that fails.
    # Of the calls that would fail, the one that does.
    nth: Annotated[int, Field(ge=1, le=10_000)] | None = None

    def fails(self, method: str) -> bool:
        return self.error is not None and self.only in (None, method)


class StoreResults(StrictModel):
    """What the stores may be scripted to find: an artifact's text, the artifacts' names, and memories."""

    load_artifact: str | None = None
    list_artifact_keys: list[str] | None = None
    search_memory: list[str] | None = None


class Confirmation(StrictModel):
    """A person's answer, which each tool call then carries."""

    confirmed: bool
    payload: JsonValue = None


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
    raw: RawResponse = {}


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
    raw: RawResponse = {}  # Laid over the response that the fields above make.
    delay: Ticks = 0

    def makes_no_event(self) -> bool:
        """Whether the call ends well, yet leaves nothing to store."""
        return self.text is None and self.error is None and not (self.parts or self.calls or self.error_code)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def responses(self) -> list[dict[str, Any]]:
        """The responses as JSON that both runtimes read."""
        chunks = [
            {"partial": True} | _content([{"text": c.text}]) | _usage(c.tokens) | c.raw for c in self.chunks
        ]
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
        whole |= self.raw
        return [*chunks, whole] if whole else chunks


def _content(parts: list[Any]) -> dict[str, Any]:
    return {"content": {"role": "model", "parts": parts}}


def _usage(tokens: int | None) -> dict[str, Any]:
    if tokens is None:
        return {}
    counts = {"promptTokenCount": tokens - tokens // 4, "candidatesTokenCount": tokens // 4}
    return {"usageMetadata": counts | {"totalTokenCount": tokens}}
