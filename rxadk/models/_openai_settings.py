"""A request's settings under their chat completion names. One that has no counterpart is an error."""

from collections.abc import Iterator
from typing import Any

from google.genai import types

from rxadk.models._schemas import Json

_COUNTERPARTS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "seed": "seed",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}
# These are sent some other way, or ask for what the agent does anyway.
_APPLIED = {
    *_COUNTERPARTS,
    "system_instruction",
    "tools",
    "response_schema",
    "response_json_schema",
    "automatic_function_calling",
    "http_options.extra_body",
    "http_options.headers",
    "http_options.timeout",
    "thinking_config.include_thoughts",
    "thinking_config.thinking_level",
    "tool_config.function_calling_config.allowed_function_names",
}
_APPLIED_IF_ONE_OF: dict[str, tuple[Any, ...]] = {
    "candidate_count": (1,),
    "response_mime_type": ("text/plain", "application/json"),
    "response_modalities": (["TEXT"],),
    "thinking_config.thinking_budget": (0, -1),
    "tool_config.function_calling_config.mode": ("MODE_UNSPECIFIED", "AUTO", "ANY", "NONE"),
}
_GROUPS = {"http_options", "thinking_config", "tool_config", "tool_config.function_calling_config"}


def chat_settings(config: types.GenerateContentConfig, model: str) -> Json:
    given = dict(_given(config))
    refused = [
        name
        for name, value in given.items()
        if name not in _APPLIED and value not in _APPLIED_IF_ONE_OF.get(name, ())
    ]
    if refused:
        raise ValueError(
            f"The OpenAI-compatible model {model!r} cannot apply {' or '.join(refused)}. Take that out of "
            'generate_content_config. A server\'s own settings go in {"http_options": {"extra_body": {...}}}.'
        )
    settings = {key: given[name] for name, key in _COUNTERPARTS.items() if name in given}
    if "top_k" in settings:
        settings["top_k"] = int(settings["top_k"])  # The SDK holds it as a float, which servers refuse.
    level = given.get("thinking_config.thinking_level")
    if level and level != types.ThinkingLevel.THINKING_LEVEL_UNSPECIFIED:
        settings["reasoning_effort"] = level.lower()
    elif given.get("thinking_config.thinking_budget") == 0:
        settings["reasoning_effort"] = "none"
    return settings


def _given(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting that asks for something, by its dotted name. A hook may have set a group as a dict."""
    for name, value in dict(settings).items():
        if value is None or value is False or value in ([], {}):
            continue
        if prefix + name in _GROUPS:
            yield from _given(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
