"""The `content` and `content_parts` columns, in the shapes that queries on ADK's table expect."""

import json
from typing import Any

from google.genai.types import Content, Part

from rxadk.data import LlmRequest
from rxadk.plugins.telemetry._delivery import Row
from rxadk.plugins.telemetry._masking import Masker


def content_columns(value: object, masker: Masker) -> tuple[Any, list[Row]]:
    parts: list[Row] = []
    if isinstance(value, Content):
        return {"text_summary": _summary(value, parts, masker)}, parts
    if isinstance(value, LlmRequest):
        prompt = [
            {"role": each.role, "content": _summary(each, parts, masker)} for each in value.peek_contents()
        ]
        return {"prompt": prompt, "system_prompt": masker.text(value.instruction_text)}, parts
    return masker.mask(value), parts


def response_text(parts: list[Part]) -> str:
    return " | ".join(map(_mention, parts))


def _mention(part: Part) -> str:
    if part.text:
        return f"text: '{part.text}'"
    if part.function_call:
        return f"call: {part.function_call.name}"
    return f"resp: {part.function_response.name}" if part.function_response else "other"


def _summary(content: Content, into: list[Row], masker: Masker) -> str:
    """The content's text. Its parts are added to `into`."""
    texts: list[Any] = []
    for index, part in enumerate(content.parts or ()):
        into.append(row := _BLANK_PART | _part_fields(part, masker) | {"part_index": index})
        if part.text or part.function_response:
            texts.append(row["text"])
    return " | ".join(texts)


_BLANK_PART: Row = {
    "mime_type": "application/json",
    "uri": None,
    "text": None,
    "part_attributes": "{}",
    "storage_mode": "INLINE",
}


def _part_fields(part: Part, masker: Masker) -> Row:
    if part.text is not None:
        return {"mime_type": "text/plain", "text": masker.text(part.text)}
    if blob := part.inline_data:
        return {"mime_type": masker.mask(blob.mime_type), "text": "[BINARY DATA]"}
    if file := part.file_data:
        uri, mime_type = masker.mask([file.file_uri, file.mime_type])
        return {"mime_type": mime_type, "uri": uri, "storage_mode": "EXTERNAL_URI"}
    if call := part.function_call:
        attributes = json.dumps({"function_name": call.name})
        return {"text": masker.text(f"Function: {call.name}"), "part_attributes": attributes}
    result = part.function_response
    text = result and masker.text(f"Function response: {result.name}")
    return {"text": text, "part_attributes": json.dumps(masker.mask(part))}
