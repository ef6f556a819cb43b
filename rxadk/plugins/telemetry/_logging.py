"""`LoggingPlugin`."""

import json
import logging
from collections.abc import Iterator
from typing import Any

from google.genai.types import Content, Part

from rxadk import Completable, Event, LlmRequest, LlmResponse, Plugin, RunOutcome
from rxadk.plugins import _options
from rxadk.plugins.telemetry._hook_logger import Classifier, HookLogger, Json, logged
from rxadk.plugins.telemetry._masking import masked
from rxadk.plugins.telemetry._nesting import AnyContext

logger = logging.getLogger("rxadk.plugins.logging")

_Fields = Iterator[tuple[str, object]]
_TEXT = ("text", "instruction", "error_message")
_JSON = ("args", "result")


class LoggingPlugin(HookLogger):
    """Logs one line for each hook to `rxadk.plugins.logging`: failures at WARNING, the rest at INFO.

    Each record has the line's fields as a dict in `record.rxadk`. With `include_content=False` they are ids,
    names, counts and types of error, and nothing that a user, model or tool said. A text is cut at
    `max_content_length`, and a tool's arguments or result at `max_args_length`; None keeps all. A result with
    MCP's `isError` is logged as a failure.
    """

    before_persist_callback = logged(Plugin.before_persist_callback)
    on_agent_error_callback = logged(Plugin.on_agent_error_callback)
    after_run_callback = logged(Plugin.after_run_callback)
    on_run_end_callback = logged(Plugin.on_run_end_callback)

    def __init__(
        self,
        name: str = "logging_plugin",
        *,
        include_content: bool = True,
        max_content_length: int | None = 200,
        max_args_length: int | None = 300,
        tool_result_classifier: Classifier | None = None,
    ) -> None:
        super().__init__(name, tool_result_classifier)
        self.include_content = _options.switch("LoggingPlugin's include_content", include_content)
        self._max_text = _options.limit("LoggingPlugin's max_content_length", max_content_length, least=0)
        self._max_json = _options.limit("LoggingPlugin's max_args_length", max_args_length, least=0)

    def close(self) -> Completable:
        """Logs that the runner is closing."""
        return Completable.from_action(lambda: self._log(logging.INFO, "close", {}))

    def _log_hook(self, hook: str, context: AnyContext, values: Json) -> None:
        level = logging.WARNING if "error_type" in values or values.get("failure") else logging.INFO
        if not logger.isEnabledFor(level):
            return
        fields: dict[str, object] = {"invocation_id": context.invocation_id, "agent": context.agent_name}
        if hook in ("on_user_message", "before_run"):
            fields |= {"app": context.app_name, "user_id": context.user_id, "session_id": context.session_id}
        for name, value in (field for item in values.items() for field in _fields(*item)):
            if value not in (None, "", []) and (self.include_content or name not in (*_TEXT, *_JSON)):
                fields[name] = self._cut(name, value)
        self._log(level, hook, fields)

    def _cut(self, name: str, value: Any) -> object:
        if name not in (*_TEXT, *_JSON):
            return masked(value, 200)  # A model makes up the names of tools.
        text = json.dumps(masked(value), ensure_ascii=False) if name in _JSON else masked(value)
        limit = self._max_json if name in _JSON else self._max_text
        return text if limit is None or len(text) <= limit else text[:limit] + "..."

    def _log(self, level: int, hook: str, fields: dict[str, object]) -> None:
        line = "".join(f" {name}={value!r}" for name, value in fields.items())  # repr escapes control codes.
        logger.log(level, "[%s] %s%s", self.name, hook, line, extra={"rxadk": {"hook": hook} | fields})


def _fields(name: str, value: Any) -> _Fields:
    match value:
        case LlmRequest():
            yield "model", value.model
            yield "messages", len(value.peek_contents())
            yield "tools", list(value.tools_dict)
            yield "instruction", value.instruction_text
        case LlmResponse():
            yield from _response_fields(value)
        case Content():
            yield "parts", [_kind(part) for part in value.parts or ()]
            yield "text", "".join(part.text for part in value.parts or () if part.text and not part.thought)
        case RunOutcome():
            yield name, value.value
        case str() if name == "failure":
            yield from {"failed": True, "error_message": value}.items()
        case _:
            yield name, value


def _response_fields(response: LlmResponse) -> _Fields:
    if isinstance(response, Event):
        yield "event_id", response.id
        yield "author", response.author
        yield "final", response.is_final_response()
    elif usage := response.usage_metadata:
        yield "input_tokens", usage.prompt_token_count
        yield "output_tokens", usage.candidates_token_count
        yield "total_tokens", usage.total_token_count
    for name in ("partial", "finish_reason", "error_code", "error_message", "content"):
        yield from _fields(name, getattr(response, name))


def _kind(part: Part) -> str:
    kinds = ("thought", "function_call", "function_response", "inline_data", "file_data", "text")
    return next((kind for kind in kinds if getattr(part, kind)), "other")
