"""`ReflectAndRetryToolPlugin`."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from rxadk import BasePlugin, BaseTool, Context, Maybe
from rxadk.plugins import _options
from rxadk.plugins._locks import MEMORY_LOCK

RESPONSE_TYPE = "ERROR_HANDLED_BY_REFLECT_AND_RETRY_PLUGIN"

Json = dict[str, Any]


class TrackingScope(StrEnum):
    """Whose failures count together: one run's, or those of all runs and users."""

    INVOCATION = "invocation"
    GLOBAL = "global"


@dataclass(frozen=True)
class ToolReflectionContext:
    """What a guidance function is told about a failure."""

    tool_name: str
    tool_args: Json
    error: Any  # The exception, or what `extract_error_from_result` gave.
    error_details: str
    retry_count: int
    max_retries: int
    tool_context: Context
    default_guidance: str


Guidance = str | Callable[[ToolReflectionContext], Any] | None


class ReflectAndRetryToolPlugin(BasePlugin):
    """Turns a tool's failure into advice, so that the model can try again differently. It calls no tool itself.

    After more than `max_retries` failures of one tool in a row the run fails, or with
    `throw_exception_if_retry_exceeded=False` the model is told to give that tool up.
    """

    acts_as = ("tool_recovery",)

    def __init__(
        self,
        name: str = "reflect_retry_tool_plugin",
        max_retries: int = 3,
        throw_exception_if_retry_exceeded: bool = True,
        tracking_scope: TrackingScope | str = TrackingScope.INVOCATION,
        *,
        extract_error_from_result: Callable[..., Any] | None = None,
        reflection_guidance: Guidance = None,
        retry_exceeded_guidance: Guidance = None,
    ) -> None:
        super().__init__(name)
        own = "ReflectAndRetryToolPlugin's"
        if tracking_scope not in list(TrackingScope):
            raise ValueError(f"{own} tracking_scope is 'invocation' or 'global', not {tracking_scope!r}.")
        for guidance in (reflection_guidance, retry_exceeded_guidance):
            if not (isinstance(guidance, str | None) or callable(guidance)):
                raise TypeError(f"{own} guidance is a str or a function, not {guidance!r}.")
        if extract_error_from_result is not None:
            _options.function(f"{own} extract_error_from_result", extract_error_from_result)
        self.max_retries = _options.whole_number(f"{own} max_retries", max_retries, least=0)
        self.throw_exception_if_retry_exceeded = _options.switch(
            f"{own} throw_exception_if_retry_exceeded", throw_exception_if_retry_exceeded
        )
        self.scope = TrackingScope(tracking_scope)
        self.reflection_guidance, self.retry_exceeded_guidance = reflection_guidance, retry_exceeded_guidance
        self._extract = extract_error_from_result
        self._global_failures: Counter[str] = Counter()
        is_overridden = (
            type(self).extract_error_from_result is not ReflectAndRetryToolPlugin.extract_error_from_result
        )
        self.answers_in = (
            ("on_tool_error", "after_tool") if self._extract or is_overridden else ("on_tool_error",)
        )

    def extract_error_from_result(
        self, *, tool: BaseTool, tool_args: Json, tool_context: Context, result: Json
    ) -> Any:
        """The failure that `result` reports, or None. Override it, or pass a function; either may be `async`."""
        return self._extract and self._extract(
            tool=tool, tool_args=tool_args, tool_context=tool_context, result=result
        )

    def on_tool_error_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, error: Exception
    ) -> Maybe[Json]:
        """Answers a tool's error with advice for the model."""
        return Maybe.defer(lambda: self._advice(tool, tool_args, tool_context, error))

    def after_tool_callback(
        self, tool: BaseTool, tool_args: Json, tool_context: Context, result: Json
    ) -> Maybe[Json]:
        """The same for a result that reports a failure. Any other result resets the tool's count."""
        is_paused = tool_context.function_call_id in tool_context.actions.requested_tool_confirmations
        if is_paused or result.get("response_type") == RESPONSE_TYPE:
            return Maybe.empty()

        def succeeded() -> None:
            with MEMORY_LOCK:
                self._failures(tool_context).pop(tool.name, None)

        reported: Maybe[object] = Maybe.defer(
            lambda: self.extract_error_from_result(
                tool=tool, tool_args=tool_args, tool_context=tool_context, result=result
            )
        )
        failure = reported.filter(bool).do_on_complete(succeeded)
        return failure.flat_map(lambda error: self._advice(tool, tool_args, tool_context, error))

    def _failures(self, context: Context) -> Counter[str]:
        if self.scope is TrackingScope.GLOBAL:
            return self._global_failures
        run_data = context.invocation_context.callback_context_data
        failures: Counter[str] = run_data.setdefault(f"{self.name}:failures", Counter())
        return failures

    def _advice(self, tool: BaseTool, tool_args: Json, context: Context, error: object) -> Maybe[Json]:
        with MEMORY_LOCK:
            (failures := self._failures(context))[tool.name] += 1
            count = failures[tool.name]
        is_raised, is_exceeded = isinstance(error, Exception), count > self.max_retries
        if is_exceeded and self.throw_exception_if_retry_exceeded:
            if isinstance(error, Exception):
                raise error
            raise RuntimeError(f"Tool {tool.name!r} failed: {error}")
        count = min(count, self.max_retries)
        details = f"{type(error).__name__}: {error}" if is_raised else str(error)
        retry = None if is_exceeded else f"{count} of {self.max_retries}"
        default = _guidance(tool.name, tool_args, details, retry)
        given = self.retry_exceeded_guidance if is_exceeded else self.reflection_guidance
        failure = ToolReflectionContext(
            tool.name, tool_args, error, details, count, self.max_retries, context, default
        )

        def response(guidance: object) -> Json:
            if not isinstance(guidance, str):
                raise TypeError(f"The guidance function of plugin {self.name!r} must return a str.")
            return {
                "response_type": RESPONSE_TYPE,
                "error_type": type(error).__name__ if is_raised else "ToolError",
                "error_details": str(error),
                "retry_count": count,
                "reflection_guidance": guidance,
            }

        guidance: Maybe[object] = Maybe.defer(
            lambda: given(failure) if callable(given) else default if given is None else given
        )
        return guidance.default_if_empty(False).map(response).to_maybe()


def _guidance(tool: str, args: Json, details: str, retry: str | None) -> str:
    advice = (
        f"You may make retry {retry}, but the same call will fail the same way. Check the tool's name, and your "
        "arguments against its schema. Then see whether an earlier step is missing, or another tool fits better."
        if retry
        else f"The retry limit is exceeded. Do not call {tool} again for this task: find another way, or tell "
        "the user what could not be done."
    )
    arguments = json.dumps(args, ensure_ascii=False, default=str)
    return f"Your call to {tool} failed.\nArguments: {arguments}\nError: {details}\n{advice}"
