"""What a model can call."""

from rxadk.tools._agent_tool import AgentTool
from rxadk.tools._base import BaseTool, BaseToolset
from rxadk.tools._built_in import exit_loop
from rxadk.tools._function import FunctionTool, LongRunningFunctionTool
from rxadk.tools._mcp import McpToolset

__all__ = [
    "AgentTool",
    "BaseTool",
    "BaseToolset",
    "FunctionTool",
    "LongRunningFunctionTool",
    "McpToolset",
    "exit_loop",
]
