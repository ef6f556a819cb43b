"""What a hook may see and touch."""

from rxadk.context._context import CallbackContext, Context, ReadonlyContext, ToolContext
from rxadk.context._invocation import InvocationContext, LlmCallsLimitExceededError
from rxadk.context._templates import inject_session_state

__all__ = [
    "CallbackContext",
    "Context",
    "InvocationContext",
    "LlmCallsLimitExceededError",
    "ReadonlyContext",
    "ToolContext",
    "inject_session_state",
]
