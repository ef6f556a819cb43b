"""The plugin contract, the contexts that hooks get, and the record of who was asked."""

from rxadk.hooks._context import CallbackContext, Context, ReadonlyContext, ToolContext
from rxadk.hooks._invocation import InvocationContext, LlmCallsLimitExceededError
from rxadk.hooks._manager import PluginManager
from rxadk.hooks._plugin import BasePlugin, Plugin
from rxadk.hooks._records import (
    AgentRecord,
    ChunkRecord,
    EventRecord,
    HookRecord,
    ModelRecord,
    Outcome,
    Record,
    RunRecord,
    ToolRecord,
)
from rxadk.hooks._templates import inject_session_state

__all__ = [
    "AgentRecord",
    "BasePlugin",
    "CallbackContext",
    "ChunkRecord",
    "Context",
    "EventRecord",
    "HookRecord",
    "InvocationContext",
    "LlmCallsLimitExceededError",
    "ModelRecord",
    "Outcome",
    "Plugin",
    "PluginManager",
    "ReadonlyContext",
    "Record",
    "RunRecord",
    "ToolContext",
    "ToolRecord",
    "inject_session_state",
]
