"""What Gemini refuses, and the nearest request that it accepts."""

import re
from collections.abc import Iterator
from typing import TypeVar

from google.genai import types

from rxadk.data import LlmRequest
from rxadk.data.internal import content, jsonable, replace, to_json
from rxadk.models._conversation import edit_parts, instruction_parts, well_formed
from rxadk.models._files import (
    File,
    InlineFile,
    declared_charset,
    is_text,
    media_type,
    text_in,
    without_unreadable_files,
)
from rxadk.models._gemini_tools import has_functions, with_accepted_name, with_accepted_tools
from rxadk.models._schemas import answer_schema, asking_for_json

P = TypeVar("P", types.Part, types.FunctionResponsePart)

# Google's stated value for the signature of a call that Gemini did not make.
NO_SIGNATURE = b"skip_thought_signature_validator"
# The key in a part's metadata under which `OpenAICompatible` keeps what only its own server may be sent.
OPENAI_METADATA = "openai"

_BEFORE_GEMINI_3 = re.compile(r"(^|/)gemini-[12]\b")
# These take neither a system instruction nor JSON mode.
_TAKES_ONLY_MESSAGES = re.compile(r"(^|/)(gemma-[123]n?\b|gemini-1\.0|gemini-2\.0.*-image-generation)")
_READABLE = re.compile(
    r"(text|audio|video)/|image/(?!svg|xml)|application/(pdf|json|rtf|x-(java|type)script|x-python)"
)


def is_before_gemini_3(model: str) -> bool:
    """A name that tells no version, such as an alias or an endpoint, is taken for a current model."""
    return _BEFORE_GEMINI_3.search(model) is not None


def acceptable(request: LlmRequest, model: str, *, on_vertex: bool) -> LlmRequest:
    """The request as `model` accepts it. The given one is not changed."""
    _refuse_what_cannot_be_done(request.config)
    is_old = is_before_gemini_3(model)
    takes_only_messages = _TAKES_ONLY_MESSAGES.search(model) is not None
    request = replace(request, config=with_accepted_tools(request.config, can_flag=not (is_old or on_vertex)))
    # An agent never gives an older model both a schema and tools, but a fallback may.
    if takes_only_messages or (is_old and not on_vertex and has_functions(request.config)):
        _move_schema_to_instruction(request)
    history = request.peek_contents()
    if takes_only_messages or request.config.cached_content:
        history = [content("user", instruction_parts(request)), *history]
        request.config.system_instruction = None
    conversation = without_unreadable_files(well_formed(history), _can_read)
    contents = [edit_parts(message, _acceptable_part) for message in conversation]
    return replace(request, contents=contents if is_old else list(map(_signed, contents)))


def _refuse_what_cannot_be_done(config: types.GenerateContentConfig) -> None:
    if config.cached_content and (config.tools or config.tool_config):
        raise ValueError(
            "Gemini refuses tools and tool_config beside cached_content. Leave one of them out. Or declare the "
            "tools in the cache, and set llm_request.config.tools = None in a before_model_callback."
        )
    if (config.candidate_count or 1) > 1:
        raise ValueError("A response holds one candidate. Leave candidate_count unset.")
    if config.automatic_continuation:
        raise ValueError(
            "automatic_continuation would send requests that no hook sees. Leave it unset, and go on from a "
            "response whose error_code is CONTINUATION."
        )


def _move_schema_to_instruction(request: LlmRequest) -> None:
    config = request.config
    if config.response_mime_type == "application/json":
        request.append_instructions(asking_for_json(answer_schema(config)))
        config.response_mime_type = config.response_schema = config.response_json_schema = None


def _can_read(file: File) -> bool:
    if not isinstance(file, InlineFile):
        return True  # Only the server knows what is behind a URI.
    try:
        return bool(_in_utf8(file).data and _READABLE.match(media_type(file.mime_type)))
    except ValueError:
        return False


def _in_utf8(file: InlineFile) -> InlineFile:
    """Gemini's types have no charset."""
    if not (is_text(file) and declared_charset(file)):
        return file
    return replace(file, data=text_in(file).encode(), mime_type=media_type(file.mime_type))


def _with_file_in_utf8(part: P) -> P:
    return replace(part, inline_data=_in_utf8(part.inline_data)) if part.inline_data else part


def _acceptable_part(part: types.Part) -> types.Part:
    if part.text:  # Most parts are, and need nothing.
        return part
    if part.inline_data:
        return _with_file_in_utf8(part)
    if (result := part.function_response) and result.parts:
        files = list(map(_with_file_in_utf8, result.parts))
        part = replace(part, function_response=replace(result, parts=files))
    if (metadata := part.part_metadata) and OPENAI_METADATA in metadata:
        others = {key: value for key, value in metadata.items() if key != OPENAI_METADATA}
        part = replace(part, part_metadata=others or None)
    if (result := part.function_response) and _has_stray_reference(result):
        as_text = {"output": to_json(result.response)}
        part = replace(part, function_response=replace(result, response=as_text))
    return with_accepted_name(part)


def _has_stray_reference(result: types.FunctionResponse) -> bool:
    """Gemini reads a `$ref` at any depth as the name of one of the result's own files."""
    if '"$ref"' not in to_json(result.response):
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
