"""What Gemini refuses, and the nearest request that it accepts."""

import logging
import re
from collections.abc import Iterator

from google.genai import types
from pydantic_core import to_json

from rxadk.data import LlmRequest
from rxadk.data.internal import content, jsonable, replace, text_part
from rxadk.models._conversation import (
    File,
    edit_parts,
    json_text,
    media_type,
    well_formed,
    without_unreadable_files,
)
from rxadk.models._gemini_tools import has_functions, with_accepted_name, with_accepted_tools
from rxadk.models._schemas import answer_schema

logger = logging.getLogger("rxadk")

# Google's stated value for the signature of a call that Gemini did not make.
NO_SIGNATURE = b"skip_thought_signature_validator"
# The key in a part's metadata under which `OpenAICompatible` keeps what only its own server may be sent.
OPENAI_METADATA = "openai"

_BEFORE_GEMINI_3 = re.compile(r"(^|/)gemini-[12]\b")
_READABLE = re.compile(
    r"(text|audio|video)/|image/(?!svg|xml)|application/(pdf|json|rtf|x-(java|type)script|x-python)"
)


def is_before_gemini_3(model: str) -> bool:
    """A name that tells no version, such as an alias or an endpoint, is taken for a current model."""
    return _BEFORE_GEMINI_3.search(model) is not None


def acceptable(request: LlmRequest, model: str, *, on_vertex: bool) -> LlmRequest:
    """The request as `model` accepts it. The given one is not changed."""
    is_old = is_before_gemini_3(model)
    request = replace(request, config=with_accepted_tools(request.config, can_flag=not (is_old or on_vertex)))
    if is_old and not on_vertex:
        _move_schema_to_instruction(request)
    history = request.peek_contents()
    if request.config.cached_content:
        history = _take_what_a_cache_forbids(request) + history
    conversation = without_unreadable_files(well_formed(history), _can_read)
    contents = [edit_parts(message, _acceptable_part) for message in conversation]
    return replace(request, contents=contents if is_old else list(map(_signed, contents)))


def _move_schema_to_instruction(request: LlmRequest) -> None:
    """An agent never gives an older model both a schema and tools, but a fallback may."""
    config = request.config
    if config.response_mime_type == "application/json" and has_functions(config):
        schema = answer_schema(config) or {}
        request.append_instructions(f"Give your final answer as JSON alone. Its schema: {json_text(schema)}")
        config.response_mime_type = config.response_schema = config.response_json_schema = None


def _take_what_a_cache_forbids(request: LlmRequest) -> list[types.Content]:
    """Gives the instruction as a message, since a plugin's rules in it cannot be in the cache."""
    config, instruction = request.config, request.instruction_text
    if config.tools:
        logger.warning(
            "Gemini refuses tools beside cached_content, so it knows only those declared in %s.",
            config.cached_content,
        )
    config.system_instruction = config.tools = config.tool_config = None
    return [content("user", [text_part(instruction)])] if instruction else []


def _can_read(file: File) -> bool:
    if isinstance(file, types.Blob | types.FunctionResponseBlob):
        return bool(file.data and _READABLE.match(media_type(file.mime_type)))
    return True  # Only the server knows what is behind a URI.


def _acceptable_part(part: types.Part) -> types.Part:
    if part.text:  # Most parts are, and only calls and results need anything.
        return part
    if (metadata := part.part_metadata) and OPENAI_METADATA in metadata:
        others = {key: value for key, value in metadata.items() if key != OPENAI_METADATA}
        part = replace(part, part_metadata=others or None)
    if (result := part.function_response) and _has_stray_reference(result):
        as_text = {"output": json_text(result.response)}
        part = replace(part, function_response=replace(result, response=as_text))
    return with_accepted_name(part)


def _has_stray_reference(result: types.FunctionResponse) -> bool:
    """Gemini reads a `$ref` at any depth as the name of one of the result's own files."""
    if b'"$ref"' not in to_json(result.response, bytes_mode="base64"):
        return False
    files = [part.inline_data or part.file_data for part in result.parts or ()]
    names = [file.display_name for file in files if file and file.display_name]
    return any(name not in names for name in _references(jsonable(result.response)))


def _references(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        if "$ref" in value:
            yield value["$ref"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _references(item)


def _signed(message: types.Content) -> types.Content:
    """Only the current turn is checked. Earlier ones are signed too, so that the cached prefix stays the same."""
    parts = message.parts or []
    for index, part in enumerate(parts):
        if part.function_call:
            if part.thought_signature:
                break
            signed = replace(part, thought_signature=NO_SIGNATURE)
            return replace(message, parts=[*parts[:index], signed, *parts[index + 1 :]])
    return message
