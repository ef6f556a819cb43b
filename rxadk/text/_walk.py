"""Where text stands in messages and data. Each function gives back the very object if nothing in it changed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, TypeVar

from google.genai import types
from pydantic_core import to_jsonable_python

from rxadk.data import Event, LlmResponse, State
from rxadk.data.internal import REFUSED_BY, replace
from rxadk.text._edits import Edit, edited, edits_between, in_pieces, merged
from rxadk.text._files import File, read_file
from rxadk.text._screens import WITHHELD, Joined

Change = Callable[[str], str]
F = TypeVar("F", bound=File | types.FileData | types.FunctionResponseFileData)

CONFIRMATION = "adk_request_confirmation"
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
_TEXT_FIELDS: dict[type, tuple[str, ...]] = {
    types.Part: (
        "text",
        "function_call",
        "function_response",
        "inline_data",
        "file_data",
        "executable_code",
        "code_execution_result",
        "part_metadata",
        "tool_call",
        "tool_response",
        "audio_transcription",
    ),
    types.FunctionResponse: ("response", "parts"),
    types.FunctionResponsePart: ("inline_data", "file_data"),
    types.ToolCall: ("args",),
    types.ToolResponse: ("response",),
    types.ExecutableCode: ("code",),
    types.CodeExecutionResult: ("output",),
}
# These point into the text or spell it out, so an edited one would be wrong.
_TIED_TO_THE_TEXT = (types.GroundingMetadata, types.CitationMetadata, types.LogprobsResult)


def texts_in(value: Any) -> list[str]:
    """Each key, number and string, with no quotes or escapes."""
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    mapped(value, collect)
    return texts


def mapped(value: Any, change: Change) -> Any:
    if type(value) is str:
        return value if not value or (text := change(value)) == value else text
    if names := _TEXT_FIELDS.get(type(value)):
        return _fields(value, change, names)
    return _BY_TYPE.get(type(value), _other)(value, change)


def _fields(model: Any, change: Change, names: Iterable[str]) -> Any:
    values, changes = vars(model), {}
    for name in filter(values.get, names):
        if (new := mapped(values[name], change)) is not values[name]:
            changes[name] = new
    return replace(model, **changes) if changes else model


def _response(response: LlmResponse, change: Change) -> LlmResponse:
    names: Iterable[str] = RESPONSE_FIELDS
    if (metadata := response.custom_metadata) and metadata.keys() == {REFUSED_BY}:
        names = [name for name in names if name != "custom_metadata"]  # The runtime's mark is no one's words.
    clean: LlmResponse = _fields(response, change, names)
    if clean.content is not response.content:
        clean.logprobs_result = None  # Its tokens spell the secret, in pieces that no guard knows.
    return clean


def _content(message: types.Content, change: Change) -> types.Content:
    parts = given = message.parts or []
    if len(parts) > 1:
        for is_thought in (False, True):
            parts = _across(parts, is_thought, change)
    parts = _items(parts, change)
    return message if parts is given else replace(message, parts=parts)


def _across(parts: list[types.Part], is_thought: bool, change: Change) -> list[types.Part]:
    """Readers join a message's texts, so a secret may lie across two parts."""
    run = {at: part.text for at, part in enumerate(parts) if part.text and bool(part.thought) is is_thought}
    texts = list(run.values())
    if len(texts) < 2 or (clean := change(whole := Joined("".join(texts), texts))) == whole:
        return parts
    pieces, alone = in_pieces(clean, texts), list(map(change, texts))
    if alone != texts or "[REDACTED" in whole:  # A replay has only the mark, and must give the same.
        pieces = list(map(_own_secrets_first, texts, alone, pieces))
    parts = list(parts)
    for at, piece in zip(run, pieces, strict=True):
        parts[at] = replace(parts[at], text=piece or " ")  # Models refuse an empty part.
    return parts


def _own_secrets_first(text: str, alone: str, piece: str) -> str:
    """A secret that is whole in its part keeps its own mark. A word that touches it may be its rest, or not."""
    joint = []
    for start, end, mark in edits_between(text, piece):
        if start == 0 or end == len(text):  # On a line of its own, or the next door would join it again.
            mark = f"\n{WITHHELD}" if start == 0 else f"{WITHHELD}\n"
        joint.append(Edit(start, end, mark))
    return edited(text, merged(text, [*edits_between(text, alone), *joint]), [len(text)])[0]


def _call(call: types.FunctionCall, change: Change) -> Any:
    args = call.args or {}
    awaiting = args.get("originalFunctionCall") if call.name == CONFIRMATION else None
    if not isinstance(awaiting, dict):
        return _fields(call, change, ["args"])
    # It is resumed by its id and name, which may look like secrets.
    said = [awaiting.get("args"), args.get("toolConfirmation")]
    if (clean := mapped(said, change)) is said:
        return call
    changes = {"originalFunctionCall": awaiting | {"args": clean[0]}, "toolConfirmation": clean[1]}
    return replace(call, args=args | changes)


def _transcription(spoken: types.Transcription, change: Change) -> types.Transcription:
    text = mapped(spoken.text, change)
    return spoken if text is spoken.text else replace(spoken, text=text, words=None)


def _mapping(mapping: dict[Any, Any], change: Change) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    is_changed = False
    for key, item in mapping.items():
        name = mapped(key, change) if isinstance(key, (str, int)) else key
        clean = result[f"{name} {len(result)}" if name in result else name] = mapped(item, change)
        is_changed = is_changed or name is not key or clean is not item
    return result if is_changed else mapping


def _items(items: list[Any] | tuple[Any, ...], change: Change) -> Any:
    result = list(map(mapped, items, repeat(change)))
    return items if all(map(operator.is_, result, items)) else result


def _number(number: float, change: Change) -> Any:
    """A card is often given as a number. A fraction is changed only by a rule to which its point matters."""
    if not isinstance(number, float) or number.is_integer():
        digits = str(int(number) if abs(number) >= 1e16 else number)  # Such a float prints an exponent.
        return number if (clean := change(digits)) == digits else clean
    digits = f"{number:.12g}"  # The rest is the noise of arithmetic.
    if (clean := change(digits)) == digits:
        return number
    apart = digits.replace(".", " ")
    clean_apart = change(apart)
    return clean if clean_apart == apart or ("." not in clean and clean != clean_apart) else number


def _named(file: F, change: Change) -> F:
    """A name with a secret in it is dropped. Cleaned, it could be the name of another file."""
    name = file.display_name
    return file if mapped(name, change) is name else replace(file, display_name=None)


def _linked_file(file: types.FileData | types.FunctionResponseFileData, change: Change) -> Any:
    return _fields(_named(file, change), change, ["file_uri"])


def _file(file: File, change: Change) -> File:
    whole, charset = read_file(file)
    file = _named(file, change)
    text = whole.removeprefix("\ufeff")
    if (clean := mapped(text, change)) is text:
        return file
    return replace(file, data=(whole.removesuffix(text) + clean).encode(charset))


def _bytes(data: bytes, change: Change) -> bytes:
    try:
        text = data.decode()
    except UnicodeDecodeError:  # Not text, as an image is not.
        return data
    return data if (clean := mapped(text, change)) is text else clean.encode()


def _other(value: Any, change: Change) -> Any:
    if value is None or value is State.REMOVED or isinstance(value, bool):
        return value
    for kind in (types.Content, LlmResponse, dict, list):
        if isinstance(value, kind):
            return _BY_TYPE[kind](value, change)
    if isinstance(value, types.Part):
        return _fields(value, change, _TEXT_FIELDS[types.Part])
    if isinstance(value, str):
        data = str.__str__(value)
    else:
        data = to_jsonable_python(value, bytes_mode="base64", fallback=str)
    if (clean := mapped(data, change)) is data:
        return value
    return None if isinstance(value, _TIED_TO_THE_TEXT) else clean


_BY_TYPE: dict[type, Callable[[Any, Change], Any]] = {
    dict: _mapping,
    list: _items,
    tuple: _items,
    int: _number,
    float: _number,
    bytes: _bytes,
    Event: _response,
    LlmResponse: _response,
    types.Content: _content,
    types.FunctionCall: _call,
    types.Transcription: _transcription,
    types.Blob: _file,
    types.FunctionResponseBlob: _file,
    types.FileData: _linked_file,
    types.FunctionResponseFileData: _linked_file,
}
