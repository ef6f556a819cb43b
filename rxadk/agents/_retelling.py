"""Which parts of a message a model is shown, and how it is told what another agent said."""

import json

from google.genai.types import Content, Part

from rxadk.data.internal import content, text_part


def is_shown(part: Part) -> bool:
    if part.thought_signature or part.tool_call or part.tool_response:
        return True
    return not part.thought and bool(part.text or _is_attachment(part))


def _is_attachment(part: Part) -> bool:
    return bool(part.inline_data or part.file_data or part.executable_code or part.code_execution_result)


def retold(author: str, parts: list[Part]) -> Content | None:
    """Another agent's message, as context from the user's side."""
    told = []
    for part in parts:
        if part.thought:
            continue
        if part.text and part.text.strip():
            told.append(text_part(f"[{author}] said: {part.text}"))
        elif call := part.function_call:
            told.append(
                text_part(f"[{author}] called tool `{call.name}` with parameters: {_json(call.args)}")
            )
        elif result := part.function_response:
            told.append(
                text_part(f"[{author}] `{result.name}` tool returned result: {_json(result.response)}")
            )
        elif _is_attachment(part):
            told.append(part)
    return content("user", [text_part("For context:"), *told]) if told else None


def _json(value: object) -> str:
    return json.dumps(value or {}, ensure_ascii=False, separators=(",", ":"), default=str)
