"""Building and reading google-genai contents without paying for their validation."""

from typing import Any

from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from rxadk.data._copying import maker
from rxadk.data._value import new_id

# Marks the ids that we give to calls that came without one; adapters strip them before sending.
OWN_CALL_ID_PREFIX = "adk-"

_content, _part, _response = maker(Content()), maker(Part()), maker(FunctionResponse())


def new_call_id() -> str:
    """In ADK's shape, since a ported plugin may measure or parse it."""
    digits = new_id()
    return f"{OWN_CALL_ID_PREFIX}{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def content(role: str, parts: list[Part]) -> Content:
    return _content(role=role, parts=parts)


def text_part(text: str) -> Part:
    return _part(text=text)


def result_part(call: FunctionCall, result: dict[str, Any]) -> Part:
    return _part(function_response=_response(id=call.id, name=call.name, response=result))


def with_role(message: Content, default: str) -> Content:
    """A plain Content with a role, since one without is left out of every later request."""
    if message.role and type(message) is Content:
        return message
    return content(message.role or default, message.parts or [])


def parts_of(message: Content | None) -> list[Part]:
    return (message is not None and message.parts) or []


def text_of(message: Content | None) -> str:
    """What was said, without the model's thoughts."""
    return "".join([text for part in parts_of(message) if (text := part.text) and not part.thought])
