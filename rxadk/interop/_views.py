"""ADK's agents and tools as ours. They pass for ours in `isinstance`, which a guard may well test."""

from __future__ import annotations

from typing import Any

from google.adk.agents.base_agent import BaseAgent as AdkAgent
from google.adk.tools.agent_tool import AgentTool as AdkAgentTool
from google.adk.tools.base_tool import BaseTool as AdkTool
from google.adk.tools.function_tool import FunctionTool as AdkFunctionTool
from google.genai.types import FunctionDeclaration

from rxadk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from rxadk.context import Context
from rxadk.tools import AgentTool, BaseTool, FunctionTool

AGENT_KINDS = {kind.__name__: kind for kind in (LlmAgent, LoopAgent, ParallelAgent, SequentialAgent)}

# ADK's tools that only steer the run, or run one of its agents.
_STEERING = ("AgentTool", "FinishTaskTool", "NodeTool", "SetModelResponseTool", "TransferToAgentTool")


class AgentFromAdk:
    """An agent, or a `Workflow` with its agents as sub-agents."""

    def __init__(self, original: Any, app_name: str = "") -> None:
        self.original = original  # None at the top of a Workflow's run.
        self.name = getattr(original, "name", app_name)
        self.description = getattr(original, "description", "")
        self.callback_chains: dict[str, Any] = {}  # It is ADK that calls them.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kinds = (AGENT_KINDS.get(base.__name__) for base in type(self.original).__mro__)
        return next(filter(None, kinds), BaseAgent)

    @property
    def parent_agent(self) -> AgentFromAdk | None:
        return AgentFromAdk(parent) if (parent := getattr(self.original, "parent_agent", None)) else None

    @property
    def sub_agents(self) -> tuple[AgentFromAdk, ...]:
        nodes = getattr(getattr(self.original, "graph", None), "nodes", ())
        steps = [each for each in nodes if isinstance(each, AdkAgent) or hasattr(each, "graph")]
        return tuple(map(AgentFromAdk, [*getattr(self.original, "sub_agents", ()), *steps]))

    @property
    def root_agent(self) -> AgentFromAdk:
        return parent.root_agent if (parent := self.parent_agent) else self

    @property
    def tools(self) -> list[Any]:
        tools = getattr(self.original, "tools", ())
        return [ToolFromAdk(each) if isinstance(each, AdkAgentTool) else each for each in tools]

    def walk(self, *, into_tools: bool = False) -> list[AgentFromAdk]:
        agents = [self]
        for agent in agents:
            as_tools = [each.agent for each in agent.tools if isinstance(each, AgentTool) and into_tools]
            under: list[Any] = [*agent.sub_agents, *as_tools]
            for each in under:
                if not any(each.original is known.original for known in agents):
                    agents.append(each)
        return agents

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("original"), name)

    def __eq__(self, other: object) -> bool:
        return type(other) is AgentFromAdk and other.name == self.name  # ADK copies its agents freely.

    def __hash__(self) -> int:
        return hash(self.name)


class ToolFromAdk(BaseTool):
    def __init__(self, original: AdkTool) -> None:
        super().__init__(original.name, original.description, is_long_running=original.is_long_running)
        self.original = original
        self.include_plugins = getattr(original, "include_plugins", True)
        kind = type(original)
        is_adks = kind.run_async.__module__.startswith("google.adk.")
        steers = any(base.__name__ in _STEERING for base in kind.__mro__)
        self.runs_agent = is_adks and steers and self.include_plugins  # So no instrument stands in for it.
        if isinstance(original, AdkAgentTool):
            self.agent = AgentFromAdk(original.agent)
        elif isinstance(original, AdkFunctionTool):
            self.func = original.func

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return AgentTool if "agent" in vars(self) else FunctionTool if "func" in vars(self) else ToolFromAdk

    def declaration(self) -> FunctionDeclaration | None:
        return self.original._get_declaration()

    async def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        from rxadk.interop._mirrors import their_context  # Which makes ADK's agents, and so their tools.

        with their_context(tool_context) as context:
            return await self.original.run_async(args=args, tool_context=context)
