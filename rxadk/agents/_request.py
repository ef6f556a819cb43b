"""Building an `LlmAgent`'s request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from google.genai import types

from rxadk.agents._history import contents_for
from rxadk.context import Context, InvocationContext, ReadonlyContext, inject_session_state
from rxadk.data import LlmRequest
from rxadk.data.internal import CopyOnRead, clone, maker, replace
from rxadk.models import BaseLlm
from rxadk.records.internal import record_moment, replaying
from rxadk.rx import Flowable
from rxadk.rx.internal import as_one_shot
from rxadk.tools import BaseTool, BaseToolset, FunctionTool
from rxadk.tools.internal import FinalAnswerTool, TransferTool

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent
    from rxadk.agents._llm import Instruction, LlmAgent

_request, _tool, _config = maker(LlmRequest()), maker(types.Tool()), maker(types.GenerateContentConfig())


async def build_request(agent: LlmAgent, model: BaseLlm, invocation: InvocationContext) -> LlmRequest:
    instructions = []
    for given in (getattr(agent.root_agent, "global_instruction", ""), agent.instruction):
        if given:
            instructions.append(await _text(given, invocation))
    instructions.append(_identity(agent))
    tools = await tools_of(agent, invocation)
    if targets := agent._transfer_targets():
        instructions.append(_transfer_instruction(agent, targets))
        _add(tools, TransferTool([target.name for target in targets]), agent)
    config = clone(agent.generate_content_config)
    changes: dict[str, object] = {}
    if agent.planner is not None:
        changes["thinking_config"] = clone(agent.planner.thinking_config)
    if schema := agent._output_schema:
        if tools and not model.supports_schema_with_tools:
            instructions.append(
                f"When you have your final answer, give it by calling {FinalAnswerTool.NAME}."
            )
            _add(tools, FinalAnswerTool(schema), agent)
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
        contents=contents_for(invocation, whole=agent.include_contents == "default"),
        config=replace(config, **changes) if config else _config(**changes),
        tools_dict=tools,
    )
    for tool in list(tools.values()):
        if tool._edit_request is not None:
            context = Context(invocation)
            context.actions = invocation.actions
            await as_one_shot(tool._edit_request(context, request))
    return request


async def tools_of(agent: LlmAgent, invocation: InvocationContext) -> dict[str, BaseTool]:
    tools: dict[str, BaseTool] = {}
    for entry in agent._tool_entries():
        for tool in await _listed(entry, invocation) if isinstance(entry, BaseToolset) else (entry,):
            _add(tools, tool, agent)
    return tools


def _add(tools: dict[str, BaseTool], tool: BaseTool, agent: LlmAgent) -> None:
    if tools.setdefault(tool.name, tool) is not tool:
        raise duplicate_tool(agent.name, tool.name)


def duplicate_tool(agent_name: str, tool_name: str) -> ValueError:
    return ValueError(
        f"Agent {agent_name!r} has two tools named {tool_name!r}. Rename one with FunctionTool(function, "
        "name=...), or leave one out with the toolset's tool_filter."
    )


async def _listed(toolset: BaseToolset, invocation: InvocationContext) -> list[BaseTool]:
    context = ReadonlyContext(invocation)
    replay = replaying.get()
    found = await Flowable.defer(
        lambda: replay.list_tools(toolset, context) if replay else toolset.get_tools(context)
    ).to_list()
    entries = [entry for item in found for entry in (item if isinstance(item, list | tuple) else (item,))]
    tools = [entry if isinstance(entry, BaseTool) else FunctionTool(entry) for entry in entries]
    record_moment("toolset", context, (toolset, tools))
    return [tool for tool in tools if toolset._offers(tool, context)]


def _identity(agent: LlmAgent) -> str:
    description = f' The description about you is "{agent.description}".' if agent.description else ""
    return f'You are an agent. Your internal name is "{agent.name}".{description}'


async def _text(instruction: Instruction, invocation: InvocationContext) -> str:
    if isinstance(instruction, str):
        if "{" not in instruction:
            return instruction
        return await inject_session_state(instruction, ReadonlyContext(invocation))
    text = await as_one_shot(instruction(ReadonlyContext(invocation)))
    if not isinstance(text, str | None):
        raise TypeError(
            f"The instruction provider of agent {invocation.agent_name!r} gave a {type(text).__name__}, not a str."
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
