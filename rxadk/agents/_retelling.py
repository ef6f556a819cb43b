"""Which parts of a message a model is shown, and how it is told what another agent said."""

import json

from google.genai.types import Content, Part

from rxadk.data.internal import content, parts_of, text_part

_PREFACE = text_part("For context:")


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
    return content("user", [_PREFACE, *told]) if told else None


def said_meanwhile(messages: list[Content]) -> Content | None:
    """What the user said in `messages`, and the replies, to go ahead of a call whose result came after them."""
    own = [message for message in messages if parts_of(message)[0] is not _PREFACE]
    if not any(message.role == "user" and not parts_of(message)[0].function_response for message in own):
        return None
    told = [retold("user" if each.role == "user" else "you", parts_of(each)) for each in own]
    parts = [part for each in told for part in parts_of(each)[1:]]
    return content(
        "user", [text_part("For context, this was said while the next call was waited for:"), *parts]
    )


def _json(value: object) -> str:
    return json.dumps(value or {}, ensure_ascii=False, separators=(",", ":"), default=str)
