"""ADK Java's plugin contract in Python, on RxPY, with an agent runtime under it."""

from rxadk.agents import (
    Agent,
    BaseAgent,
    EventsCompactionConfig,
    LlmAgent,
    LlmEventSummarizer,
    LoopAgent,
    ParallelAgent,
    SequentialAgent,
)
from rxadk.app import App
from rxadk.context import (
    CallbackContext,
    Context,
    InvocationContext,
    ReadonlyContext,
    ToolContext,
    step_outcomes,
)
from rxadk.data import (
    Event,
    EventActions,
    LiveRequest,
    LiveRequestQueue,
    LlmRequest,
    LlmResponse,
    ResumabilityConfig,
    RunConfig,
    RunOutcome,
    Session,
    State,
    StateConflictError,
    StepOutcome,
    StreamingMode,
)
from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.models import BaseLlm, Gemini
from rxadk.runner import InMemoryRunner, Runner
from rxadk.rx import Completable, Flowable, Maybe, Single
from rxadk.services import DatabaseSessionService, InMemorySessionService
from rxadk.text import Refusal
from rxadk.tools import AgentTool, BaseTool, BaseToolset, FunctionTool, LongRunningFunctionTool, exit_loop

__version__ = "0.2.0"


__all__ = [
    "Agent",
    "AgentTool",
    "App",
    "BaseAgent",
    "BaseLlm",
    "BasePlugin",
    "BaseTool",
    "BaseToolset",
    "CallbackContext",
    "Completable",
    "Context",
    "DatabaseSessionService",
    "Event",
    "EventActions",
    "EventsCompactionConfig",
    "Flowable",
    "FunctionTool",
    "Gemini",
    "InMemoryRunner",
    "InMemorySessionService",
    "InvocationContext",
    "LiveRequest",
    "LiveRequestQueue",
    "LlmAgent",
    "LlmEventSummarizer",
    "LlmRequest",
    "LlmResponse",
    "LongRunningFunctionTool",
    "LoopAgent",
    "Maybe",
    "ParallelAgent",
    "Plugin",
    "PluginManager",
    "ReadonlyContext",
    "Refusal",
    "ResumabilityConfig",
    "RunConfig",
    "RunOutcome",
    "Runner",
    "SequentialAgent",
    "Session",
    "Single",
    "State",
    "StateConflictError",
    "StepOutcome",
    "StreamingMode",
    "ToolContext",
    "exit_loop",
    "step_outcomes",
]
