"""From chat completions, whole or in deltas, to responses."""

import json
from dataclasses import dataclass, field
from typing import Any

from google.genai.types import FinishReason, FunctionCall, GenerateContentResponseUsageMetadata, Part

from rxadk.data import LlmResponse
from rxadk.data.internal import replace, text_part
from rxadk.models._reply import Reply

_FINISH_REASONS = {
    "stop": FinishReason.STOP,
    "tool_calls": FinishReason.STOP,
    "function_call": FinishReason.STOP,
    "eos": FinishReason.STOP,
    "eos_token": FinishReason.STOP,
    "length": FinishReason.MAX_TOKENS,
    "content_filter": FinishReason.SAFETY,
}


@dataclass
class _Call:
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class ChatReply(Reply):
    """Reads the SDK's objects, which it does not validate: a field that a server left out is None."""

    def __init__(self, *, streamed: bool) -> None:
        super().__init__(streamed=streamed)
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
        thought = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
        thoughts = [replace(text_part(thought), thought=True)] if isinstance(thought, str) else []
        return self.add([*thoughts, text_part(message.content or "")])

    def _read_call(self, piece: Any) -> None:
        index = getattr(piece, "index", None)
        call = self._open_calls.get(index) if self.streamed else None
        if call is None or (piece.id and call.id and piece.id != call.id):  # Some give every call index 0.
            call = self._open_calls[index] = _Call(piece.id)
            self._calls.append(call)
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
                self.add([Part(function_call=FunctionCall(id=call.id, name=call.name, args=args))])
            elif reason is FinishReason.STOP:  # Any other ending is the better explanation.
                self.note(finish_reason=FinishReason.MALFORMED_FUNCTION_CALL)
                self.detail = (
                    f"The model's call to {call.name!r} lacks a name, or a JSON object of arguments."
                )
        return super().whole()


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
