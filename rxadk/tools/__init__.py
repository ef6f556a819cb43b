"""What a model can call."""

from rxadk.tools._agent_tool import AgentTool
from rxadk.tools._base import BaseTool, BaseToolset
from rxadk.tools._built_in import exit_loop
from rxadk.tools._function import FunctionTool, LongRunningFunctionTool
from rxadk.tools._gemini import google_search, url_context
from rxadk.tools._load_artifacts import load_artifacts
from rxadk.tools._mcp import McpToolset

MCPToolset = McpToolset  # ADK's older spelling.

__all__ = [
    "AgentTool",
    "BaseTool",
    "BaseToolset",
    "FunctionTool",
    "LongRunningFunctionTool",
    "MCPToolset",
    "McpToolset",
    "exit_loop",
    "google_search",
    "load_artifacts",
    "url_context",
]
