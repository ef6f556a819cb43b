"""Building an `LlmAgent`'s request."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from google.genai import types

from rxadk.agents._histories import contents_for
from rxadk.context import ReadonlyContext, inject_session_state
from rxadk.context.internal import AgentScope, Step
from rxadk.data import LlmRequest
from rxadk.data.internal import CopyOnRead, clone, maker, replace
from rxadk.models import BaseLlm
from rxadk.records.internal import record_moment
from rxadk.rx import Flowable
from rxadk.rx.internal import as_one_shot
from rxadk.tools import BaseTool, BaseToolset, FunctionTool
from rxadk.tools.internal import FinalAnswerTool, TransferTool, offers, request_editor

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent
    from rxadk.agents._llm import Instruction, LlmAgent

_request, _tool, _config = maker(LlmRequest()), maker(types.Tool()), maker(types.GenerateContentConfig())


async def build_request(agent: LlmAgent, model: BaseLlm, scope: AgentScope) -> LlmRequest:
    instructions = []
    for given in (getattr(agent.root_agent, "global_instruction", ""), agent.instruction):
        if given:
            instructions.append(await _text(given, scope))
    instructions.append(_identity(agent))
    tools = await tools_of(agent, scope)
    if targets := agent.transfer_targets():
        instructions.append(_transfer_instruction(agent, targets))
    config = agent.generate_content_config and clone(agent.generate_content_config)
    changes: dict[str, object] = {}
    if agent.planner is not None:
        changes["thinking_config"] = clone(agent.planner.thinking_config)
    if schema := agent.canonical_output_schema:
        if FinalAnswerTool.NAME in tools:
            instructions.append(
                f"When you have your final answer, give it by calling {FinalAnswerTool.NAME}."
            )
        else:
            changes.update(response_mime_type="application/json", response_json_schema=clone(schema.json))
    changes["system_instruction"] = "\n\n".join(filter(None, instructions))
    if declarations := [declaration for tool in tools.values() if (declaration := tool.declaration())]:
        changes["tools"] = [
            *((config and config.tools) or ()),
            _tool(function_declarations=CopyOnRead(declarations)),
        ]
    request = _request(
        model=model.model,
        contents=contents_for(scope, whole=agent.include_contents == "default"),
        config=replace(config, **changes) if config else _config(changes),
        tools_dict=tools,
    )
    for tool in list(tools.values()):
        if edit := request_editor(tool):
            step = Step(scope)
            await as_one_shot(edit(step.context, request))
            step.finish(f"process_llm_request of tool {tool.name!r}")
    return request


async def tools_of(agent: LlmAgent, scope: AgentScope) -> dict[str, BaseTool]:
    """The agent's own, and those for a transfer and for a final answer."""
    tools: dict[str, BaseTool] = {}
    for entry in agent.tool_entries():
        for tool in (entry,) if isinstance(entry, BaseTool) else await _listed(entry, scope):
            _add(tools, tool, agent)
    if targets := agent.transfer_targets():
        _add(tools, TransferTool([target.name for target in targets], partial(_is_forbidden, agent)), agent)
    if (
        tools
        and (schema := agent.canonical_output_schema)
        and not agent.canonical_model.supports_schema_with_tools
    ):
        _add(tools, FinalAnswerTool(schema), agent)
    return tools


def _is_forbidden(agent: LlmAgent, target: BaseAgent) -> bool:
    """The flags also forbid going round them, to a grandparent or to an agent under a peer."""
    if agent.find_agent(target.name):
        return False
    if target.find_agent(agent.name):
        return agent.disallow_transfer_to_parent
    is_under_parent = agent.parent_agent and agent.parent_agent.find_agent(target.name)
    return agent.disallow_transfer_to_peers or (agent.disallow_transfer_to_parent and not is_under_parent)


def _add(tools: dict[str, BaseTool], tool: BaseTool, agent: LlmAgent) -> None:
    if tools.setdefault(tool.name, tool) is not tool:
        raise duplicate_tool(agent.name, tool.name)


def duplicate_tool(agent_name: str, tool_name: str) -> ValueError:
    return ValueError(
        f"Agent {agent_name!r} has two tools named {tool_name!r}. Rename one with FunctionTool(function, "
        "name=...), or leave one out with the toolset's tool_filter."
    )


async def _listed(toolset: BaseToolset, scope: AgentScope) -> list[BaseTool]:
    context = ReadonlyContext(scope.context)
    found = await Flowable.defer(lambda: scope.run.outside.list_tools(toolset, context)).to_list()
    entries = [entry for item in found for entry in (item if isinstance(item, list | tuple) else (item,))]
    tools = [entry if isinstance(entry, BaseTool) else FunctionTool(entry) for entry in entries]
    record_moment("toolset", scope, (toolset, tools))
    return [tool for tool in tools if offers(toolset, tool, context)]


def _identity(agent: LlmAgent) -> str:
    description = f' The description about you is "{agent.description}".' if agent.description else ""
    return f'You are an agent. Your internal name is "{agent.name}".{description}'


async def _text(instruction: Instruction, scope: AgentScope) -> str:
    if isinstance(instruction, str):
        if "{" not in instruction:
            return instruction
        return await inject_session_state(instruction, ReadonlyContext(scope.context))
    text = await as_one_shot(instruction(ReadonlyContext(scope.context)))
    if not isinstance(text, str | None):
        raise TypeError(
            f"The instruction provider of agent {scope.agent.name!r} gave a {type(text).__name__}, not a str."
        )
    return text or ""


def _transfer_instruction(agent: LlmAgent, targets: list[BaseAgent]) -> str:
    lines = [f"- {target.name}: {target.description or 'no description'}" for target in targets]
    way_back = agent.parent_agent in targets and agent.parent_agent
    return "\n".join(
        [
            "You can hand this conversation to one of these agents:",
            *lines,
            "Answer yourself if your own description fits best. Otherwise call transfer_to_agent with the "
            "name of the agent that does, and write nothing else.",
            *([f"If none fits, hand it back to {way_back.name}."] if way_back else []),
        ]
    )
