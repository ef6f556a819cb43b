"""ADK's agents and tools as ours. They pass for ours in `isinstance`, which a guard may well test."""

from __future__ import annotations

import inspect
from typing import Any

from google.genai.types import FunctionDeclaration
from google.genai.types import Schema as GenaiSchema

from rxadk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from rxadk.context import Context
from rxadk.interop import _adk as adk
from rxadk.interop._seal import refuse_if_shut_out
from rxadk.tools import AgentTool, BaseTool, FunctionTool
from rxadk.tools.internal import Schema

AGENT_KINDS = {kind.__name__: kind for kind in (LlmAgent, LoopAgent, ParallelAgent, SequentialAgent)}

# ADK's tools that only steer the run, or run one of its agents.
_STEERING = ("AgentTool", "FinishTaskTool", "NodeTool", "SetModelResponseTool", "TransferToAgentTool")
# Those that reach nothing but the run's own stores and its caller.
_HARMLESS = {"adk_request_input", "exit_loop", "get_user_choice", "transfer_to_agent"}
_HARMLESS |= {"load_artifacts", "load_memory"}
_LOCAL_AGENTS = {"BaseAgent", "BaseNode", *AGENT_KINDS}


def is_a(value: object, *kinds: str) -> bool:
    """By name, since most of ADK's classes are private or need an extra."""
    return any(kind.__name__ in kinds for kind in type(value).__mro__)


def is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def is_remote(node: object) -> bool:
    """Whether it is one of ADK's agents that work elsewhere, such as a `RemoteA2aAgent`."""
    adks = {kind.__name__ for kind in type(node).__mro__ if kind.__module__.startswith("google.adk.")}
    return "BaseAgent" in adks and "LlmAgent" not in adks and not adks <= _LOCAL_AGENTS


def is_function(node: object) -> bool:
    """Whether it is a node whose work no plugin sees, and not one that passes work on."""
    passes_on = is_a(node, "BaseAgent", "JoinNode", "Workflow", "_ParallelWorker", "_ToolNode")
    return not (passes_on or getattr(node, "parallel_worker", False))


class AgentFromAdk:
    """An agent or another node. A `Workflow` has its nodes as sub-agents."""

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
        return tuple(map(AgentFromAdk, getattr(self.original, "sub_agents", self._nodes())))

    def _nodes(self) -> list[Any]:
        return list(self.original._iter_static_children()) if self.original else []

    @property
    def root_agent(self) -> AgentFromAdk:
        return parent.root_agent if (parent := self.parent_agent) else self

    @property
    def canonical_output_schema(self) -> Schema | None:
        schema = getattr(self.original, "output_schema", None)
        if isinstance(schema, GenaiSchema):
            schema = schema.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
        return Schema(schema) if schema else None

    @property
    def tools(self) -> list[Any]:
        node = self.original
        tools = [node.tool] if is_a(node, "_ToolNode") else getattr(node, "tools", ())
        return [ToolFromAdk(each) if isinstance(each, adk.AgentTool) else each for each in tools]

    def walk(self, *, into_tools: bool = False) -> list[AgentFromAdk]:
        agents = [self]
        for agent in agents:
            as_tools = [each.agent for each in agent.tools if isinstance(each, AgentTool) and into_tools]
            under: list[Any] = [*map(AgentFromAdk, agent._nodes()), *as_tools]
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
    def __init__(self, original: adk.BaseTool) -> None:
        super().__init__(original.name, original.description, is_long_running=original.is_long_running)
        self.original = original
        self.include_plugins = getattr(original, "include_plugins", True)
        code = getattr(original, "func", type(original).run_async)
        is_adks = str(getattr(code, "__module__", "")).startswith("google.adk.")
        runs_a_node = is_generator(code) and type(original).run_async is adk.FunctionTool.run_async
        steers = runs_a_node or (is_adks and is_a(original, *_STEERING))
        self.runs_agent = steers and self.include_plugins  # So no instrument stands in for it.
        self.is_final_answer = is_adks and self.name == "set_model_response"
        self._is_harmless = steers or (is_adks and self.name in _HARMLESS)
        if isinstance(original, adk.AgentTool):
            self.agent = AgentFromAdk(original.agent)
        elif isinstance(original, adk.FunctionTool):
            self.func = original.func

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return AgentTool if "agent" in vars(self) else FunctionTool if "func" in vars(self) else ToolFromAdk

    def declaration(self) -> FunctionDeclaration | None:
        return self.original._get_declaration()

    async def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        from rxadk.interop._mirrors import their_context  # Which makes ADK's agents, and so their tools.

        if not self._is_harmless:
            refuse_if_shut_out("tool", self.name)
        with their_context(tool_context) as context:
            return await self.original.run_async(args=args, tool_context=context)
