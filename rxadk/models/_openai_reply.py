"""From chat completions, whole or in deltas, to responses."""

from collections.abc import Iterator
from typing import Any

from google.genai.types import FinishReason, FunctionCall, GenerateContentResponseUsageMetadata, Part

from rxadk.data import LlmResponse
from rxadk.data.internal import text_part, to_json
from rxadk.models._failures import CONTEXT_WINDOW_EXCEEDED, INCOMPLETE_RESPONSE
from rxadk.models._gemini_rules import OPENAI_METADATA
from rxadk.models._openai_calls import SentCall, SentCalls, json_object
from rxadk.models._openai_reasoning import Reasoning, thought_part
from rxadk.models._openai_request import ChatRequest
from rxadk.models._reply import Reply
from rxadk.models._schemas import WRAPPED, Json

# Gateways pass on the words of the provider behind them.
_FINISHED = (
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "tool_use",
)
_WINDOW_IS_FULL = ("model_length", "model_context_window_exceeded")
_BROKE_OFF = ("error", "network_error", "abort", "insufficient_system_resource")
_FINISH_REASONS = {
    **dict.fromkeys(_FINISHED, FinishReason.STOP),
    **dict.fromkeys(("length", "max_tokens", *_WINDOW_IS_FULL), FinishReason.MAX_TOKENS),
    **dict.fromkeys(("content_filter", "safety", "sensitive", "refusal"), FinishReason.SAFETY),
}


def error_in(completion: Any) -> object:
    """The error that a server sent under status 200: beside the choices, in one, or as the whole body."""
    if getattr(completion, "object", None) == "error":
        return completion.model_extra
    places = [completion, *(completion.choices or ())]
    return next(filter(None, (getattr(each, "error", None) for each in places)), None)


class ChatReply(Reply):
    """Reads the SDK's objects, which it does not validate: a field that a server left out is None."""

    def __init__(self, request: ChatRequest, *, streamed: bool) -> None:
        super().__init__(streamed=streamed)
        self._request = request
        self._reasoning = Reasoning(streamed=streamed)
        self._calls = SentCalls(streamed=streamed)
        self._wrapped_answer: list[str] = []
        self._refusal: list[str] = []

    def read(self, completion: Any) -> LlmResponse | None:
        self.note(
            model_version=completion.model, usage_metadata=completion.usage and _usage(completion.usage)
        )
        if completion.choices is None and not self.streamed:  # A gateway's passing fault.
            self.note(error_code=INCOMPLETE_RESPONSE, error_message="The server's reply has no choices.")
        choice = next((each for each in completion.choices or () if not each.index), None)
        if choice is None:
            return None
        if choice.finish_reason:
            self._read_ending(str(choice.finish_reason).lower())
        if (message := choice.delta if self.streamed else choice.message) is None:
            return None
        self._refusal.append(message.refusal or "")
        for piece in message.tool_calls or ():
            self._calls.read(piece)
        return self.add(
            self._shown([self._reasoning.in_fields(message), *self._content_parts(message.content)])
        )

    def release_held_text(self) -> LlmResponse | None:
        """Text waits while it may be the start of a tag, or is inside an object that it must be taken out of."""
        parts = self._shown([self._reasoning.rest()])
        text = "".join(self._wrapped_answer)
        if (wrapper := json_object(text)) and wrapper.keys() == {WRAPPED}:
            text = to_json(wrapper[WRAPPED])
        return self.add([*parts, text_part(text)])

    def whole(self) -> LlmResponse:
        if refusal := "".join(self._refusal):
            self.note(error_code=FinishReason.SAFETY.value, error_message=refusal)
        reason = self.fields.get("finish_reason", None if self.streamed else FinishReason.STOP)
        for number, call in enumerate(self._calls.whole()):
            if (args := call.args) is not None and call.name:
                self.add([self._call_part(call, args, is_first=number == 0)])
            elif reason is FinishReason.STOP:  # Any other ending is the better explanation.
                self.finish(FinishReason.MALFORMED_FUNCTION_CALL)
                self.detail = (
                    f"The model's call to {call.name!r} lacks a name, or a JSON object of arguments."
                )
        return super().whole()

    def _read_ending(self, word: str) -> None:
        self.finish(reason := _FINISH_REASONS.get(word, FinishReason.OTHER))
        if word in _WINDOW_IS_FULL:
            self.note(error_code=CONTEXT_WINDOW_EXCEEDED, error_message="The model's context window is full.")
        elif reason is FinishReason.OTHER:
            code = INCOMPLETE_RESPONSE if word in _BROKE_OFF else reason.value
            self.note(error_code=code, error_message=f"The model stopped early, for the reason {word!r}.")

    def _content_parts(self, content: object, is_thought: bool = False) -> Iterator[Part]:
        """Content is a string, or a list of blocks, in which a thought's own content may be either again."""
        match content:
            case str():
                yield from [thought_part(content)] if is_thought else self._reasoning.in_text(content)
            case list():
                for each in content:
                    yield from self._content_parts(each, is_thought)
            case {"type": "thinking" | "reasoning" as kind, **block}:
                yield from self._content_parts(block.get(kind) or block.get("text"), is_thought=True)
            case {"refusal": str(refusal)}:
                self._refusal.append(refusal)
            case {"text": text}:
                yield from self._content_parts(text, is_thought)

    def _shown(self, parts: list[Part]) -> list[Part]:
        if not self._request.answer_is_wrapped:
            return parts
        self._wrapped_answer += [part.text or "" for part in parts if not part.thought]
        return [part for part in parts if part.thought]

    def _call_part(self, call: SentCall, sent_args: Json, is_first: bool) -> Part:
        """What the server wants back with the call is kept on the part, so it outlives the process."""
        name, args = self._request.tools.as_meant(call.name, sent_args)
        part = Part(function_call=FunctionCall(id=call.id, name=name, args=args))
        wanted = {
            "reasoning_field": self._reasoning.field,
            "reasoning_details": is_first and self._reasoning.details,
            "extra_content": call.extra_content,
        }
        if kept := {key: value for key, value in wanted.items() if value}:
            part.part_metadata = {OPENAI_METADATA: {"model": self._request.model, **kept}}
        return part


def _usage(usage: Any) -> GenerateContentResponseUsageMetadata:
    """OpenAI counts thoughts in the completion. xAI counts them beside it, and Gemini only in the total."""
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    details = usage.completion_tokens_details
    thoughts = _count(details, "reasoning_tokens") or _count(usage, "reasoning_tokens")
    least_output = completion + thoughts if thoughts > completion else completion
    output = max(least_output, (usage.total_tokens or 0) - prompt)
    if usage.completion_tokens is not None:
        thoughts = thoughts or output - completion
    cached = _count(usage.prompt_tokens_details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    return GenerateContentResponseUsageMetadata(
        prompt_token_count=prompt,
        candidates_token_count=output - thoughts,
        thoughts_token_count=thoughts or None,
        cached_content_token_count=cached or None,
        total_token_count=prompt + output,
    )


def _count(counts: object, name: str) -> int:
    return getattr(counts, name, None) or 0
