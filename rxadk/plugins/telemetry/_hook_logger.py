"""What the two logging plugins share: each hook, as a call to one method."""

import functools
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from rxadk import BasePlugin, Plugin
from rxadk.plugins import _options
from rxadk.plugins.resilience._reflect_and_retry import RESPONSE_TYPE
from rxadk.plugins.telemetry._exporter import masker_for
from rxadk.plugins.telemetry._nesting import AnyContext
from rxadk.text import Origin

F = TypeVar("F", bound=Callable[..., Any])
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


_RENAMED = {
    "user_message": "content",
    "llm_request": "request",
    "llm_response": "response",
    "tool_args": "args",
}
_SAID: dict[str, Origin] = {
    "content": "user",
    "args": "agent",
    "response": "agent",
    "result": "tool",
    "failure": "tool",
}


def logged(declared: F) -> F:
    """A hook like `declared`, which hands its arguments to `HookLogger.log`."""
    hook = declared.__name__.removesuffix("_callback")
    names = list(inspect.signature(declared).parameters)[1:]

    @functools.wraps(declared)
    def log(self: "HookLogger", *args: Any, **named: Any) -> Any:
        self.log(hook, dict(zip(names, args, strict=False)) | named)
        return declared(self, *args, **named)

    log.__doc__ = "Logs this hook, and carries on."
    return cast(F, log)


class HookLogger(BasePlugin, ABC):
    """Hands each hook's values to `_log_hook`, and never answers."""

    answers_in = ()
    in_replay = "skipped"
    acts_as = ("log",)

    on_user_message_callback = logged(Plugin.on_user_message_callback)
    before_run_callback = logged(Plugin.before_run_callback)
    on_event_callback = logged(Plugin.on_event_callback)
    on_run_error_callback = logged(Plugin.on_run_error_callback)
    before_agent_callback = logged(Plugin.before_agent_callback)
    after_agent_callback = logged(Plugin.after_agent_callback)
    before_model_callback = logged(Plugin.before_model_callback)
    after_model_callback = logged(Plugin.after_model_callback)
    on_model_error_callback = logged(Plugin.on_model_error_callback)
    before_tool_callback = logged(Plugin.before_tool_callback)
    after_tool_callback = logged(Plugin.after_tool_callback)
    on_tool_error_callback = logged(Plugin.on_tool_error_callback)

    def __init__(self, name: str, tool_result_classifier: Classifier | None) -> None:
        super().__init__(name)
        if tool_result_classifier is not None:
            _options.plain_function(f"{type(self).__name__}'s tool_result_classifier", tool_result_classifier)
        self._classifier = tool_result_classifier

    @abstractmethod
    def _log_hook(self, hook: str, context: AnyContext, values: Json) -> None:
        """`values` have passed the exit, and are not yet masked."""

    def log(self, hook: str, arguments: Json) -> None:
        """Logs one hook. An observer never fails a run."""
        context = next(value for name, value in arguments.items() if name.endswith("_context"))
        try:
            values = self._values(hook, context, arguments)
            context.invocation_context.exit.when_judged(
                lambda: self._log_hook(hook, context, _screened(context, values))
            )
        except Exception as error:  # Its text may quote content.
            logger.warning("[%s] Could not log %s: %s.", self.name, hook, type(error).__name__)

    def _values(self, hook: str, context: Any, arguments: Json) -> Json:
        values = {"branch": context.branch} if hook == "before_agent" else {}
        if tool := arguments.get("tool"):
            values = {"tool_name": tool.name, "function_call_id": context.function_call_id}
        for name, value in arguments.items():
            if not name.endswith(("_context", "agent", "tool")):
                values[_RENAMED.get(name, name)] = value
        if hook == "after_tool":
            del values["args"]
            values["failure"] = self._failure(**arguments)
        elif hook == "on_model_error":
            values = {"model": values["request"].model, "error": values["error"]}
        elif hook == "before_persist":  # It has not yet passed the exit.
            values = {"event_id": values["event"].id, "author": values["event"].author}
        return values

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


def _screened(context: AnyContext, values: Json) -> Json:
    """Events and chunks come to a hook through the exit. The rest may come from a hook before it."""
    masker = masker_for(context, None)
    clean: Json = {}
    for name, value in values.items():
        if isinstance(value, Exception):
            clean |= {"error_type": type(value).__name__, "error_message": masker.screened(str(value))}
        elif name in _SAID and not getattr(value, "partial", None):
            clean[name] = masker.screened(value, _SAID[name])
        else:
            clean[name] = masker.request(value) if name == "request" else value
    return clean
