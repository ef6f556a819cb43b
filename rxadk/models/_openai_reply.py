"""From chat completions, whole or in deltas, to responses."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from google.genai.types import FinishReason, FunctionCall, GenerateContentResponseUsageMetadata, Part

from rxadk.data import LlmResponse
from rxadk.data.internal import replace, text_part
from rxadk.models._gemini_rules import OPENAI_METADATA
from rxadk.models._openai_request import ChatRequest
from rxadk.models._reply import Reply
from rxadk.models._schemas import WRAPPED

_FINISH_REASONS = {
    "stop": FinishReason.STOP,
    "tool_calls": FinishReason.STOP,
    "function_call": FinishReason.STOP,
    "eos": FinishReason.STOP,
    "eos_token": FinishReason.STOP,
    "length": FinishReason.MAX_TOKENS,
    "content_filter": FinishReason.SAFETY,
}
_REASONING_FIELDS = ("reasoning_content", "reasoning")


@dataclass
class _Call:
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: dict[str, Any] | None = None


class ChatReply(Reply):
    """Reads the SDK's objects, which it does not validate: a field that a server left out is None."""

    def __init__(self, request: ChatRequest, *, streamed: bool) -> None:
        super().__init__(streamed=streamed)
        self._request = request
        self._reasoning_field: str | None = None
        self._wrapped_answer: list[str] = []
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._refusal: list[str] = []

    def read(self, completion: Any) -> LlmResponse | None:
        self.note(
            model_version=completion.model, usage_metadata=completion.usage and _usage(completion.usage)
        )
        choice = next((each for each in completion.choices or () if not each.index), None)
        if choice is None:
            return None
        if choice.finish_reason:
            self.note(finish_reason=_FINISH_REASONS.get(choice.finish_reason, FinishReason.OTHER))
        if (message := choice.delta if self.streamed else choice.message) is None:
            return None
        self._refusal += [message.refusal or ""]
        for piece in message.tool_calls or ():
            self._read_call(piece)
        parts = [*self._thoughts(message), *_parts(message.content)]
        if self._request.answer_is_wrapped:
            self._wrapped_answer += [part.text or "" for part in parts if not part.thought]
            parts = [part for part in parts if part.thought]
        return self.add(parts)

    def release_answer(self) -> LlmResponse | None:
        """An answer that was asked for inside an object is held back until it can be taken out."""
        text = "".join(self._wrapped_answer)
        if (wrapper := _parsed(text)) and wrapper.keys() == {WRAPPED}:
            text = json.dumps(wrapper[WRAPPED], ensure_ascii=False)
        return self.add([text_part(text)])

    def _thoughts(self, message: Any) -> list[Part]:
        given = {
            name: text for name in _REASONING_FIELDS if isinstance(text := getattr(message, name, None), str)
        }
        if not given:
            return []
        name = max(given, key=lambda name: bool(given[name]))
        if given[name] or not self._reasoning_field:
            self._reasoning_field = name
        return list(_parts(given[name], thought=True))

    def _read_call(self, piece: Any) -> None:
        index = getattr(piece, "index", None)
        call = self._open_calls.get(index) if self.streamed else None
        if call is None or (piece.id and call.id and piece.id != call.id):  # Some give every call index 0.
            call = self._open_calls[index] = _Call(piece.id)
            self._calls.append(call)
        if isinstance(extra := getattr(piece, "extra_content", None), dict):
            call.extra_content = extra
        if function := piece.function:
            call.name = function.name or call.name
            arguments = function.arguments or ""
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def whole(self) -> LlmResponse:
        if refusal := "".join(self._refusal):
            self.note(error_code=FinishReason.SAFETY.value, error_message=refusal)
        reason = self.fields.get("finish_reason", None if self.streamed else FinishReason.STOP)
        for call in self._calls:
            if (args := _parsed("".join(call.arguments))) is not None and call.name:
                self.add([self._call_part(call, args)])
            elif reason is FinishReason.STOP:  # Any other ending is the better explanation.
                self.note(finish_reason=FinishReason.MALFORMED_FUNCTION_CALL)
                self.detail = (
                    f"The model's call to {call.name!r} lacks a name, or a JSON object of arguments."
                )
        return super().whole()

    def _call_part(self, call: _Call, sent_args: dict[str, Any]) -> Part:
        """What the server wants back with the call is kept on the part, so it outlives the process."""
        name, args = self._request.tools.as_meant(call.name, sent_args)
        part = Part(function_call=FunctionCall(id=call.id, name=name, args=args))
        wanted = {"reasoning_field": self._reasoning_field, "extra_content": call.extra_content}
        if kept := {key: value for key, value in wanted.items() if value}:
            part.part_metadata = {OPENAI_METADATA: {"model": self._request.model, **kept}}
        return part


def _parts(content: object, thought: bool = False) -> Iterator[Part]:
    """Content is a string, or a list of blocks, in which a thought's own content may be either again."""
    match content:
        case str():
            yield replace(text_part(content), thought=True) if thought else text_part(content)
        case list():
            for each in content:
                yield from _parts(each, thought)
        case {"type": "thinking" | "reasoning" as kind, **block}:
            yield from _parts(block.get(kind) or block.get("text"), thought=True)
        case {"text": text}:
            yield from _parts(text, thought)


def _parsed(arguments: str) -> dict[str, Any] | None:
    try:
        args = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return args if isinstance(args, dict) else None


def _usage(usage: Any) -> GenerateContentResponseUsageMetadata:
    """Gemini counts thoughts apart from the answer, and this API counts them in it."""
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    thoughts = getattr(usage.completion_tokens_details, "reasoning_tokens", None)
    return GenerateContentResponseUsageMetadata(
        prompt_token_count=prompt,
        candidates_token_count=max(0, completion - (thoughts or 0)),
        thoughts_token_count=thoughts,
        cached_content_token_count=getattr(usage.prompt_tokens_details, "cached_tokens", None),
        total_token_count=usage.total_tokens or prompt + completion,
    )
