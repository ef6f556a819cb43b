"""Mending a history into a conversation that a server accepts, whatever hooks and other agents made of it.

Nothing here changes its input. A message that needs no mending is passed on as the same object.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any

from google.genai import types
from google.genai.types import Content, FunctionCall, Part

from rxadk.data import LlmRequest
from rxadk.data.internal import content, parts_of, replace, result_part, text_part, to_json

# Servers answer only a user's turn, and a history may lack one, as in a loop agent's second round.
GO_ON = content("user", [text_part("Go on as your instructions say.")])

_NO_RESULT = {"error": "The result of this call is not available."}


def well_formed(history: Iterable[Any]) -> list[Content]:
    """No message is empty, calls follow a user's turn, and their results come next, in the calls' order.

    The last message is the user's.
    """
    mended: list[Content] = []
    calls: list[FunctionCall] = []
    for role, group in groupby(_by_speaker(history), key=attrgetter("role")):
        messages = list(group)
        if role == "user":
            messages, calls = _answering(calls, messages), []
        elif calls := [part.function_call for part in _parts(messages) if part.function_call]:
            mended = mended or [GO_ON]
            messages = messages if len(messages) == 1 else [content("model", _parts(messages))]
        mended += messages
    if calls:
        return mended + _answering(calls, [])
    return mended if mended and mended[-1].role == "user" else [*mended, GO_ON]


def edit_parts(message: Content, edit: Callable[[Part], Part]) -> Content:
    """The message with `edit` applied to each part; the same message if that changed none."""
    parts = message.parts or []
    for index, part in enumerate(parts):
        if (edited := edit(part)) is not part:
            return replace(message, parts=[*parts[:index], edited, *map(edit, parts[index + 1 :])])
    return message


def instruction_parts(request: LlmRequest) -> list[Part]:
    """The system instruction, whichever of the SDK's shapes it has."""
    instruction = request.config.system_instruction
    items = instruction if isinstance(instruction, list) else [instruction]
    return [part for item in items if item for part in parts_of(_as_content(item))]


def _parts(messages: list[Content]) -> list[Part]:
    if len(messages) == 1:
        return messages[0].parts or []
    return [part for message in messages for part in message.parts or ()]


def _by_speaker(history: Iterable[Any]) -> Iterator[Content]:
    """Only the model makes calls, and only the user's side has results, whatever role they were given."""
    for item in history:
        message = _as_content(item)
        role, parts = message.role, message.parts or ()
        if (role == "user" or role == "model") and parts and all(map(_fits, parts, repeat(role))):
            yield message
            continue
        role = "model" if (role or "").lower() in ("model", "assistant") else "user"
        kept = (each for part in parts for each in _one_kind_each(part) if _has_data(each))
        for speaker, run in groupby(kept, key=lambda part: _speaker(part, role)):
            yield content(speaker, list(run))


def _as_content(item: Any) -> Content:
    """A hook may have added any of the SDK's short forms, such as a string."""
    if isinstance(item, Content):
        return item
    is_message = isinstance(item, dict) and "parts" in item
    return Content.model_validate(item) if is_message else types.UserContent(item)


def _fits(part: Part, role: str) -> bool:
    call, result = part.function_call, part.function_response
    if not (call or result):
        return bool(part.text) or _has_data(part)
    if (call and result) or part.text or part.inline_data or part.file_data:
        return False
    return role == "model" and bool(call.name) if call else role == "user"


def _has_data(part: Part) -> bool:
    """Whether the part is more than an empty text."""
    return any(value not in (None, "", b"") for name, value in vars(part).items() if name != "thought")


def _speaker(part: Part, role: str) -> str:
    return "model" if part.function_call else "user" if part.function_response else role


def _one_kind_each(part: Part) -> Iterator[Part]:
    """A call or a result shares its part with no other data, and a call has a name."""
    call, result = part.function_call, part.function_response
    if not (call or result):
        yield part
        return
    yield Part(text=part.text, inline_data=part.inline_data, file_data=part.file_data)
    bare = replace(
        part, text=None, inline_data=None, file_data=None, function_call=None, function_response=None
    )
    if call:
        yield replace(bare, function_call=replace(call, name=call.name or "unnamed"))
    if result:
        yield replace(bare, function_response=result)


def _answering(calls: list[FunctionCall], messages: list[Content]) -> list[Content]:
    """The user's messages, led by exactly one result for each call."""
    results = [part for part in _parts(messages) if part.function_response]
    if not (calls or results):
        return messages
    leading = parts_of(messages[0])[: len(calls)] if messages else []
    if len(calls) == len(results) == len(leading) and all(map(_is_result_of, calls, leading)):
        return messages
    answers = [_take_result(call, results) for call in calls]
    rest = [[part for part in parts_of(each) if not part.function_response] for each in messages]
    return [content("user", parts) for parts in (answers, list(map(_retold, results)), *rest) if parts]


def _is_result_of(call: FunctionCall, part: Part) -> bool:
    result = part.function_response
    return bool(result and result.id == call.id and result.name == call.name and result.response is not None)


def _take_result(call: FunctionCall, results: list[Part]) -> Part:
    """Calls and results pair by id; where either has none, by name and order."""
    for index, part in enumerate(results):
        result = part.function_response
        if result and (result.id == call.id if result.id and call.id else result.name == call.name):
            del results[index]
            paired = replace(result, id=call.id, name=call.name, response=result.response or {})
            return replace(part, function_response=paired)
    return result_part(call, _NO_RESULT)


def _retold(part: Part) -> Part:
    """A result whose call is gone, as after trimming, is still worth reading."""
    result = part.function_response
    assert result is not None
    return text_part(f"For context: tool `{result.name}` returned {to_json(result.response or {})}")
