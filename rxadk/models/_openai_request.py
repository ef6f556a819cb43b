"""From an `LlmRequest` to the body of a chat completion request."""

import json
import logging
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from google.genai import types
from pydantic import TypeAdapter

from rxadk.data import LlmRequest
from rxadk.data.internal import jsonable, parts_of, peek, text_of
from rxadk.models._base import GO_ON

logger = logging.getLogger("rxadk")

Json = dict[str, Any]

_SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "seed": "seed",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}
_UNDERSTOOD = {
    *_SETTINGS,
    *("system_instruction", "tools", "tool_config", "http_options"),
    *("response_mime_type", "response_schema", "response_json_schema"),
}
_TOOL_CHOICES = {"ANY": "required", "NONE": "none"}
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def chat_body(request: LlmRequest) -> Json:
    config = request.config
    given = {name: value for name, value in config.__dict__.items() if value is not None}
    if ignored := sorted(given.keys() - _UNDERSTOOD):
        logger.warning("An OpenAI-compatible model has no %s, so that is not sent.", " or ".join(ignored))
    return {
        "messages": _messages(request),
        **{key: given[name] for name, key in _SETTINGS.items() if name in given},
        **_tools(config),
        **_response_format(config),
    }


def _messages(request: LlmRequest) -> list[Json]:
    messages: list[Json] = []
    if instruction := request.instruction_text:
        messages.append({"role": "system", "content": instruction})
    ids = _CallIds()
    for content in peek(request.contents):
        messages += _from_model(content, ids) if content.role == "model" else _from_user(content, ids)
    if not messages or messages[-1]["role"] in ("system", "assistant"):
        messages += _from_user(GO_ON, ids)
    return messages


class _CallIds:
    """This API pairs by id alone, so calls that have none get one, and their results take them in order."""

    def __init__(self) -> None:
        self._count = 0
        self._open: dict[str | None, deque[str]] = defaultdict(deque)

    def of_call(self, call: types.FunctionCall) -> str:
        if call.id:
            return call.id
        self._count += 1
        self._open[call.name].append(f"call{self._count:05}")
        return self._open[call.name][-1]

    def of_result(self, result: types.FunctionResponse) -> str:
        if not (result.id or self._open[result.name]):
            raise ValueError(f"The request has a result of tool {result.name!r} with no call before it.")
        return result.id or self._open[result.name].popleft()


def _from_model(content: types.Content, ids: _CallIds) -> Iterator[Json]:
    calls = [
        {
            "id": ids.of_call(call),
            "type": "function",
            "function": {"name": call.name, "arguments": _json(call.args)},
        }
        for part in parts_of(content)
        if (call := part.function_call)
    ]
    if calls:
        yield {"role": "assistant", "content": text_of(content) or None, "tool_calls": calls}
    elif text := text_of(content):
        yield {"role": "assistant", "content": text}


def _from_user(content: types.Content, ids: _CallIds) -> Iterator[Json]:
    """Results come first, since they must follow their calls directly. They can hold only text."""
    items: list[Json] = []
    for part in parts_of(content):
        if result := part.function_response:
            yield {"role": "tool", "tool_call_id": ids.of_result(result), "content": _json(result.response)}
            items += _attachments(result.parts or ())
        elif part.text and not part.thought:
            items.append({"type": "text", "text": part.text})
        else:
            items += _attachments([part])
    if items:  # Some servers take only a string from a model that cannot see.
        is_text = all(item["type"] == "text" for item in items)
        yield {"role": "user", "content": "\n".join(item["text"] for item in items) if is_text else items}


def _attachments(parts: Iterable[types.Part | types.FunctionResponsePart]) -> Iterator[Json]:
    for part in parts:
        if blob := part.inline_data:
            yield _inline(blob.mime_type or "", blob.data or b"", blob.display_name)
        elif file := part.file_data:
            is_image = (file.mime_type or "image/").lower().startswith("image/")
            if not (is_image and (file.file_uri or "").startswith(("http://", "https://", "data:"))):
                raise ValueError(
                    f"An OpenAI-compatible model can fetch only web images, and not {file.file_uri!r}. "
                    "Send the file with Part.from_bytes(...)."
                )
            yield {"type": "image_url", "image_url": {"url": file.file_uri}}


def _inline(mime_type: str, data: bytes, name: str | None) -> Json:
    kind, encoded = mime_type.partition(";")[0].strip().lower(), b64encode(data).decode()
    if kind.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{encoded}"}}
    if kind.startswith("text/") or kind == "application/json":
        return {"type": "text", "text": data.decode("utf-8-sig", "replace")}
    if kind in _AUDIO:
        return {"type": "input_audio", "input_audio": {"data": encoded, "format": _AUDIO[kind]}}
    if kind == "application/pdf":
        file = {"filename": name or "document.pdf", "file_data": f"data:{kind};base64,{encoded}"}
        return {"type": "file", "file": file}
    raise ValueError(
        f"An OpenAI-compatible model takes images, text, PDF, WAV and MP3, and not {mime_type!r}."
    )


def _tools(config: types.GenerateContentConfig) -> Json:
    calling = config.tool_config and config.tool_config.function_calling_config
    allowed = calling and calling.allowed_function_names
    tools = [
        {"type": "function", "function": _function(declaration)}
        for tool in config.tools or ()
        for declaration in _declarations(tool)
        if not allowed or declaration.name in allowed
    ]
    choice = calling and calling.mode and _TOOL_CHOICES.get(calling.mode.value)
    return {"tools": tools, **({"tool_choice": choice} if choice else {})} if tools else {}


def _declarations(tool: Any) -> list[types.FunctionDeclaration]:
    others = [name for name, value in vars(tool).items() if value and name != "function_declarations"]
    if others:
        raise ValueError(f"The tool {others[0]!r} is built into Gemini, and no other model can run it.")
    return peek(tool.function_declarations or [])


def _function(declaration: types.FunctionDeclaration) -> Json:
    parameters = declaration.parameters_json_schema or _json_schema(declaration.parameters)
    return {
        "name": declaration.name,
        "description": declaration.description or "",
        "parameters": parameters or {"type": "object", "properties": {}},
    }


def _response_format(config: types.GenerateContentConfig) -> Json:
    if schema := config.response_json_schema or _json_schema(config.response_schema):
        return {
            "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        }
    return (
        {"response_format": {"type": "json_object"}}
        if config.response_mime_type == "application/json"
        else {}
    )


def _json_schema(schema: Any) -> Json | None:
    """From Gemini's own dialect, or from a type."""
    if schema is None:
        return None
    if isinstance(schema, types.Schema | dict):
        converted = types.Schema.model_validate(schema).json_schema
        return converted.model_dump(mode="json", by_alias=True, exclude_none=True)
    return TypeAdapter(schema).json_schema()


def _json(value: Json | None) -> str:
    return json.dumps(jsonable(value or {}), ensure_ascii=False)
