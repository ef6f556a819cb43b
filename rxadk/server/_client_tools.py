"""The tools that an AG-UI client declares and runs. To an agent each is a long-running tool."""

from typing import Any

from ag_ui.core import Tool
from fastapi import HTTPException
from google.genai.types import FunctionDeclaration

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.context import Context, ReadonlyContext
from rxadk.server._messages import CONFIRMATION
from rxadk.tools import BaseTool, BaseToolset

AG_UI = "ag_ui"  # The key of `RunConfig.custom_metadata` that has the request's tools and forwardedProps.


class ClientTool(BaseTool):
    def __init__(self, declared: Tool) -> None:
        super().__init__(declared.name, declared.description, is_long_running=True)
        self._parameters = declared.parameters

    def declaration(self) -> FunctionDeclaration:
        return FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._parameters
        )

    def run_async(self, args: dict[str, Any], tool_context: Context) -> None:
        """The client sees the call, and sends its result with the next request."""


class ClientTools(BaseToolset):
    """Those of the run that asks, so one client's tools never reach another's run."""

    def get_tools(self, readonly_context: ReadonlyContext) -> list[BaseTool]:
        sent = (readonly_context.invocation_context.run_config.custom_metadata or {}).get(AG_UI, {})
        return [ClientTool(Tool.model_validate(declared)) for declared in sent.get("tools", ())]


def offer_client_tools(root: BaseAgent, tools: list[Tool]) -> None:
    """To every agent that can pause, which one under an `AgentTool` cannot."""
    agents = [agent for agent in root.walk() if isinstance(agent, LlmAgent)]
    taken = {tool.name for agent in agents for tool in agent.tools if isinstance(tool, BaseTool)}
    taken |= {CONFIRMATION, "transfer_to_agent"}
    for index, tool in enumerate(tools):
        if not tool.name or tool.name in taken:
            raise HTTPException(422, f"tools[{index}].name is empty, or is the name of another tool.")
        if not isinstance(tool.parameters, dict | None):
            raise HTTPException(422, f"tools[{index}].parameters must be a JSON Schema.")
        taken.add(tool.name)
    for agent in agents if tools else ():
        if not any(isinstance(tool, ClientTools) for tool in agent.tools):
            agent.tools.append(ClientTools())
