"""Our values as the attributes of OpenTelemetry's GenAI semantic conventions."""

import json
from typing import Any

from google.genai.types import Content, Part

from rxadk.data import LlmRequest, LlmResponse
from rxadk.plugins.telemetry._masking import Masker
from rxadk.records import ModelRecord, Record, ToolRecord

Attributes = dict[str, Any]

_PROVIDERS = {"gemini": "gcp.gen_ai", "claude": "anthropic"} | dict.fromkeys(
    ("gpt", "o1", "o3", "o4"), "openai"
)
_FINISH_REASONS = {"MAX_TOKENS": "length", "MALFORMED_FUNCTION_CALL": "error"} | dict.fromkeys(
    ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY"), "content_filter"
)
_SETTINGS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "top_k": "gen_ai.request.top_k",
    "max_output_tokens": "gen_ai.request.max_tokens",
    "seed": "gen_ai.request.seed",
    "stop_sequences": "gen_ai.request.stop_sequences",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
}


def provider_of(model: str) -> str:
    return _PROVIDERS.get(model.rpartition("/")[2].partition("-")[0], "unknown")


def call_attributes(request: LlmRequest, response: LlmResponse | None) -> Attributes:
    """Settings, finish reason and tokens. What is unknown is None."""
    attributes = {name: getattr(request.config, setting) for setting, name in _SETTINGS.items()}
    if response and response.finish_reason:
        attributes["gen_ai.response.finish_reasons"] = [response.finish_reason.value.lower()]
    if response and (usage := response.usage_metadata):
        # Gemini counts thoughts and tool results apart. The conventions include them.
        attributes |= {
            "gen_ai.usage.input_tokens": _sum(usage.prompt_token_count, usage.tool_use_prompt_token_count),
            "gen_ai.usage.output_tokens": _sum(usage.candidates_token_count, usage.thoughts_token_count),
            "gen_ai.usage.cache_read.input_tokens": usage.cached_content_token_count,
            "gen_ai.usage.reasoning.output_tokens": usage.thoughts_token_count,
        }
    return attributes


def content_attributes(record: Record, masker: Masker) -> Attributes:
    """What a model or a tool was given, and what it gave back."""
    values: Attributes = {}
    if isinstance(record, ToolRecord):
        values["gen_ai.tool.call.arguments"] = masker.screened(record.args)
        values["gen_ai.tool.call.result"] = masker.screened(record.result, "tool")
    elif isinstance(record, ModelRecord):
        values["gen_ai.input.messages"] = [
            _message(masker.screened(each)) for each in record.request.peek_contents()
        ]
        if instruction := masker.screened(record.request.instruction_text, "instruction"):
            values["gen_ai.system_instructions"] = [{"type": "text", "content": instruction}]
        if (response := masker.screened(record.response)) and response.content:
            reason = response.finish_reason.value if response.finish_reason else "STOP"
            finish = {"finish_reason": _FINISH_REASONS.get(reason, reason.lower())}
            values["gen_ai.output.messages"] = [_message(response.content) | finish]
    return {
        name: json.dumps(masker.mask(each), ensure_ascii=False)
        for name, each in values.items()
        if each is not None
    }


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None and second is None else (first or 0) + (second or 0)


def _message(content: Content) -> Attributes:
    parts = content.parts or []
    role = "assistant" if content.role == "model" else "user"
    is_results = any(part.function_response for part in parts)
    return {"role": "tool" if is_results else role, "parts": [_part(part) for part in parts]}


def _part(part: Part) -> Attributes:
    if call := part.function_call:
        return {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.args}
    if result := part.function_response:
        return {"type": "tool_call_response", "id": result.id, "response": result.response}
    if part.text is not None:
        return {"type": "reasoning" if part.thought else "text", "content": part.text}
    return {"type": "other", "content": part}
