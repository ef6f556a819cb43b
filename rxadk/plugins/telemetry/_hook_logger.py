"""What the two logging plugins share: each hook, as a call to one method."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from google.genai.types import Content

from rxadk import (
    BaseAgent,
    BasePlugin,
    BaseTool,
    Completable,
    Context,
    Event,
    InvocationContext,
    LlmRequest,
    LlmResponse,
    Maybe,
)
from rxadk.plugins import _options
from rxadk.plugins.resilience._reflect_and_retry import RESPONSE_TYPE

Json = dict[str, Any]

logger = logging.getLogger("rxadk.plugins")


@dataclass(frozen=True)
class ToolResultClassification:
    """What a `tool_result_classifier` makes of a result."""

    status: Literal["OK", "ERROR"]
    error_message: str | None = None

    def __post_init__(self) -> None:
        if self.status not in ("OK", "ERROR"):
            raise ValueError(f"A ToolResultClassification's status is 'OK' or 'ERROR', not {self.status!r}.")


Classifier = Callable[..., ToolResultClassification | None]


class HookLogger(BasePlugin, ABC):
    """Hands each hook's values to `_log_hook`, and never answers."""

    answers_in = ()
    in_replay = "skipped"
    acts_as = ("log",)

    def __init__(self, name: str, tool_result_classifier: Classifier | None) -> None:
        super().__init__(name)
        if tool_result_classifier is not None:
            _options.plain_function(f"{type(self).__name__}'s tool_result_classifier", tool_result_classifier)
        self._classifier = tool_result_classifier

    @abstractmethod
    def _log_hook(self, hook: str, context: Context | InvocationContext, **values: Any) -> None:
        """`values` are the run's own objects, which later hooks may edit."""

    def _log_and_pass(self, hook: str, context: Context | InvocationContext, **values: Any) -> Maybe[Any]:
        try:
            self._log_hook(hook, context, **values)
        except Exception as error:  # An observer never fails a run. The error's text may quote content.
            logger.warning("[%s] Could not log %s: %s.", self.name, hook, type(error).__name__)
        return Maybe.empty()

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        """Logs the user's message."""
        return self._log_and_pass("on_user_message", invocation_context, content=user_message)

    def before_run_callback(self, invocation_context: InvocationContext) -> Maybe[Content]:
        """Logs the run's start."""
        return self._log_and_pass("before_run", invocation_context)

    def on_event_callback(self, invocation_context: InvocationContext, event: Event) -> Maybe[Event]:
        """Logs an event on its way to the caller."""
        return self._log_and_pass("on_event", invocation_context, event=event)

    def on_run_error_callback(self, invocation_context: InvocationContext, error: Exception) -> Completable:
        """Logs the run's error."""
        return self._log_and_pass("on_run_error", invocation_context, error=error).ignore_element()

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        """Logs an agent's start."""
        return self._log_and_pass("before_agent", callback_context, branch=callback_context.branch)

    def after_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        """Logs an agent's end."""
        return self._log_and_pass("after_agent", callback_context)

    def before_model_callback(self, callback_context: Context, llm_request: LlmRequest) -> Maybe[LlmResponse]:
        """Logs the request."""
        return self._log_and_pass("before_model", callback_context, request=llm_request)

    def after_model_callback(
        self, callback_context: Context, llm_response: LlmResponse
    ) -> Maybe[LlmResponse]:
        """Logs a response or a chunk."""
        return self._log_and_pass("after_model", callback_context, response=llm_response)

    def on_model_error_callback(
        self, callback_context: Context, llm_request: LlmRequest, error: Exception
    ) -> Maybe[LlmResponse]:
        """Logs the model's error."""
        return self._log_and_pass("on_model_error", callback_context, model=llm_request.model, error=error)

    def before_tool_callback(self, tool: BaseTool, tool_args: Json, tool_context: Context) -> Maybe[Json]:
        """Logs the call and its arguments."""
        return self._log_and_pass("before_tool", tool_context, **_call(tool, tool_context), args=tool_args)

    def after_tool_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, result: Json
    ) -> Maybe[Json]:
        """Logs the result, and whether it reports a failure."""
        failure = self._failure(tool=tool, tool_args=tool_args, tool_context=tool_context, result=result)
        return self._log_and_pass(
            "after_tool", tool_context, **_call(tool, tool_context), result=result, failure=failure
        )

    def on_tool_error_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, error: Exception
    ) -> Maybe[Json]:
        """Logs the tool's error."""
        return self._log_and_pass(
            "on_tool_error", tool_context, **_call(tool, tool_context), args=tool_args, error=error
        )

    def _failure(self, **call: Any) -> str | None:
        """The failure that a result reports without raising: as advice to retry, by the classifier, or in MCP's way."""
        result, plain = call["result"], "The tool's result reports an error."
        if result.get("response_type") == RESPONSE_TYPE:
            return str(result.get("error_details") or plain)
        try:
            if verdict := self._classifier and self._classifier(**call):
                return (verdict.error_message or plain) if verdict.status == "ERROR" else None
        except Exception as error:
            logger.warning("[%s] tool_result_classifier failed: %s.", self.name, type(error).__name__)
        return plain if result.get("isError") is True or result.get("is_error") is True else None


def _call(tool: BaseTool, context: Context) -> Json:
    return {"tool_name": tool.name, "function_call_id": context.function_call_id}
