"""What a model can call."""

from rxadk.tools._agent_tool import AgentTool
from rxadk.tools._base import BaseTool, BaseToolset
from rxadk.tools._built_in import exit_loop
from rxadk.tools._function import FunctionTool, LongRunningFunctionTool

__all__ = ["AgentTool", "BaseTool", "BaseToolset", "FunctionTool", "LongRunningFunctionTool", "exit_loop"]
