"""Where text stands in messages and data: what the guardrail reads, and redaction edits."""

from collections.abc import Iterator
from typing import Any

from google.genai import types
from pydantic_core import to_jsonable_python

from rxadk import Event, LlmResponse
from rxadk.data import State
from rxadk.plugins.text._files import read_file

CONFIRMATION = "adk_request_confirmation"
REFUSED_BY = "refused_by"  # In the `custom_metadata` of a refusal: the name of the guard that gave it.
RESPONSE_FIELDS = (
    "content",
    "error_message",
    "custom_metadata",
    "grounding_metadata",
    "citation_metadata",
    "logprobs_result",
    "input_transcription",
    "output_transcription",
)

# Their other fields are ids, names, enums and signatures, which must stay as they are.
TEXT_FIELDS: dict[type, tuple[str, ...]] = {
    types.Part: (
        "text",
        "function_call",
        "function_response",
        "inline_data",
        "executable_code",
        "code_execution_result",
    ),
    types.FunctionCall: ("args",),
    types.FunctionResponse: ("response", "parts"),
    types.FunctionResponsePart: ("inline_data",),
    types.Transcription: ("text",),
    types.ExecutableCode: ("code",),
    types.CodeExecutionResult: ("output",),
}


def readable(value: object) -> str:
    """All the text in `value`. Each key, number and string of data is a line, with no quotes or escapes."""
    return "\n".join(filter(None, _texts(value)))


def is_chunk(event: Event) -> bool:
    """Whether it is a piece of a reply. An `AgentTool` streams its child's whole events as partial ones too."""
    return bool(event.partial) and not (event.turn_complete and "@" in (event.branch or ""))


def without_live_objects(state_delta: dict[str, Any]) -> dict[str, Any]:
    """A `temp:` value may be any object, even one that reading would use up, so only plain ones are read."""
    return {
        key: value
        for key, value in state_delta.items()
        if not key.startswith(State.TEMP_PREFIX) or isinstance(value, str | int | float | None)
    }


def plain(value: object) -> Any:
    """Any object in JSON's types."""
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def _texts(value: Any) -> Iterator[str]:
    match value:
        case None | bool() | bytes() | State.REMOVED:
            return
        case str() | int() | float():
            yield str(value)
        case types.Blob() | types.FunctionResponseBlob():
            yield read_file(value).text
        case types.Content():
            for thought in (True, False):  # Joined as a reader joins them.
                yield "".join(part.text or "" for part in value.parts or () if bool(part.thought) is thought)
            yield from _texts([part for part in value.parts or () if not part.text])
        case _:
            for item in _inside(value):
                yield from _texts(item)


def _inside(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.items()
    names = RESPONSE_FIELDS if isinstance(value, LlmResponse) else TEXT_FIELDS.get(type(value))
    if names is None:
        return [plain(value)]
    fields = {name: each for name in names if (each := getattr(value, name)) is not None}
    if REFUSED_BY in (metadata := fields.get("custom_metadata", ())):  # A guard's own mark is no one's words.
        fields["custom_metadata"] = {key: each for key, each in metadata.items() if key != REFUSED_BY}
    return fields.values()
