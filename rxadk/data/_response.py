"""`LlmResponse`."""

from typing import Any, Self, TypeVar

from google.genai import types

from rxadk.data._content import content, parts_of, text_of, text_part
from rxadk.data._copying import clone, replace
from rxadk.data._value import Value


class LlmResponse(Value):
    """A model's reply, or one streamed chunk of it if `partial`."""

    content: types.Content | None = None
    partial: bool | None = None
    turn_complete: bool | None = None
    finish_reason: types.FinishReason | None = None
    error_code: str | None = None
    error_message: str | None = None
    usage_metadata: types.GenerateContentResponseUsageMetadata | None = None
    grounding_metadata: types.GroundingMetadata | None = None
    citation_metadata: types.CitationMetadata | None = None
    model_version: str | None = None
    custom_metadata: dict[str, Any] | None = None
    interrupted: bool | None = None
    avg_logprobs: float | None = None
    logprobs_result: types.LogprobsResult | None = None
    input_transcription: types.Transcription | None = None
    output_transcription: types.Transcription | None = None

    @classmethod
    def from_text(cls, text: str, **fields: Any) -> Self:
        """A response in which the model says `text`."""
        return cls(content=content("model", [text_part(text)]), **fields)

    @property
    def text(self) -> str:
        """The content's text, without the model's thoughts."""
        return text_of(self.content)

    def clone(self) -> Self:
        """An independent copy, made several times quicker than by `copy.deepcopy`."""
        return clone(self)

    def get_function_calls(self) -> list[types.FunctionCall]:
        """The tool calls in the content, in order."""
        return [call for part in parts_of(self.content) if (call := part.function_call)]

    def get_function_responses(self) -> list[types.FunctionResponse]:
        """The tool results in the content, in order."""
        return [part.function_response for part in parts_of(self.content) if part.function_response]


R = TypeVar("R", bound=LlmResponse)


def replacement(original: R, answer: R | None) -> R:
    """A hook's answer for a chunk is a chunk too, or each would be stored as a message."""
    if answer is None:
        return original
    return replace(answer, partial=True) if original.partial and answer.partial is None else answer
