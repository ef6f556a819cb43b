"""Everything that the bridges import from google-adk. `require_adk` checks the private names that they use."""

# ruff: noqa: F401
# mypy: implicit-reexport, disable-error-code="attr-defined"

from google.adk import agents
from google.adk.agents import BaseAgent, Context, InvocationContext, LlmAgent, RunConfig
from google.adk.agents._callback_metadata import _callback_scope
from google.adk.agents.invocation_context import _AbortState
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.agents.run_config import StreamingMode
from google.adk.apps.app import App
from google.adk.apps.llm_event_summarizer import BaseEventsSummarizer, LlmEventSummarizer
from google.adk.artifacts.base_artifact_service import ArtifactVersion, BaseArtifactService, ensure_part
from google.adk.events.event import Event
from google.adk.events.event_actions import EventActions, EventCompaction
from google.adk.flows.llm_flows.context._contents import _copy_content_for_request, _is_id_pairing_model
from google.adk.memory.base_memory_service import BaseMemoryService, MemoryEntry, SearchMemoryResponse
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.plugins.plugin_manager import _CALLBACK_TYPE_BY_NAME, PluginManager
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session, State
from google.adk.sessions.base_session_service import ListSessionsResponse
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.adk.workflow import BaseNode
