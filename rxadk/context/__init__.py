"""What a hook may see and touch."""

from rxadk.context._context import CallbackContext, Context, InvocationContext, ReadonlyContext, ToolContext
from rxadk.context._journal import step_outcomes
from rxadk.context._run import LlmCallsLimitExceededError
from rxadk.context._templates import inject_session_state

__all__ = [
    "CallbackContext",
    "Context",
    "InvocationContext",
    "LlmCallsLimitExceededError",
    "ReadonlyContext",
    "ToolContext",
    "inject_session_state",
    "step_outcomes",
]
