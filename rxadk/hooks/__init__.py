"""The plugin contract, the contexts that hooks get, and the record of who was asked."""

from rxadk.context import (
    CallbackContext,
    Context,
    InvocationContext,
    LlmCallsLimitExceededError,
    ReadonlyContext,
    ToolContext,
    inject_session_state,
)
from rxadk.hooks._manager import PluginManager
from rxadk.hooks._plugin import BasePlugin, Plugin
from rxadk.records import (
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
