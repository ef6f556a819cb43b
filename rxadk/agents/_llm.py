"""`LlmAgent`."""

from __future__ import annotations

import itertools
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, Literal

from google.genai.types import GenerateContentConfig

from rxadk.agents._base import BaseAgent
from rxadk.agents._model_step import ModelStep
from rxadk.agents._output import save_reply
from rxadk.agents._request import build_request, duplicate_tool, tools_of
from rxadk.agents._tool_call import ToolCall
from rxadk.agents._tool_step import run_tools
from rxadk.context import InvocationContext, ReadonlyContext
from rxadk.data import Event
from rxadk.data.internal import ends_turn
from rxadk.hooks.internal import CallbackField, Callbacks
from rxadk.models import BaseLlm, resolve_model
from rxadk.models.internal import DEFAULT_MODEL
from rxadk.planners import BuiltInPlanner
from rxadk.rx import Flowable, Single
from rxadk.rx.internal import take_turns
from rxadk.tools import BaseTool, BaseToolset, FunctionTool
from rxadk.tools.internal import Schema, unknown_agent

MAX_NESTING = 100

Instruction = str | Callable[[ReadonlyContext], Any]


class LlmAgent(BaseAgent):
    """An agent that asks a model, runs the tools that it calls, and asks again until it has an answer."""

    before_model_callback = CallbackField()
    after_model_callback = CallbackField()
    on_model_error_callback = CallbackField()
    before_tool_callback = CallbackField(answer=object)  # ADK Python wraps what is not a dict.
    after_tool_callback = CallbackField()
    on_tool_error_callback = CallbackField()

    def __init__(
        self,
        name: str,
        *,
        model: str | BaseLlm | None = None,
        description: str = "",
        instruction: Instruction = "",
        global_instruction: Instruction = "",
        tools: Iterable[Callable[..., Any] | BaseTool | BaseToolset] = (),
        sub_agents: Iterable[BaseAgent] = (),
        output_key: str | None = None,
        output_schema: Any = None,
        input_schema: Any = None,
        include_contents: Literal["default", "none"] = "default",
        generate_content_config: GenerateContentConfig | dict[str, Any] | None = None,
        planner: BuiltInPlanner | None = None,
        disallow_transfer_to_parent: bool = False,
        disallow_transfer_to_peers: bool = False,
        before_agent_callback: Callbacks = None,
        after_agent_callback: Callbacks = None,
        before_model_callback: Callbacks = None,
        after_model_callback: Callbacks = None,
        on_model_error_callback: Callbacks = None,
        before_tool_callback: Callbacks = None,
        after_tool_callback: Callbacks = None,
        on_tool_error_callback: Callbacks = None,
    ) -> None:
        if include_contents not in ("default", "none"):
            raise ValueError(
                f"include_contents of agent {name!r} is 'default' or 'none', not {include_contents!r}."
            )
        for argument, value in {"instruction": instruction, "global_instruction": global_instruction}.items():
            if not (isinstance(value, str) or callable(value)):
                raise TypeError(
                    f"The {argument} of agent {name!r} must be a str, or a function of the context."
                )
        if planner is not None and not isinstance(planner, BuiltInPlanner):
            raise TypeError(
                f"The planner of agent {name!r} must be rxadk.planners.BuiltInPlanner(thinking_config=...), "
                f"not a {type(planner).__name__}."
            )
        self.name = name
        self.model = model
        self.instruction = instruction
        self.global_instruction = global_instruction
        self.planner = planner
        self.tools: list[Any] = list(tools)
        self.output_key = output_key
        self.output_schema = output_schema
        self._input_schema = None if input_schema is None else Schema(input_schema)
        self.include_contents = include_contents
        self.generate_content_config = _checked_config(name, generate_content_config)
        self.disallow_transfer_to_parent = disallow_transfer_to_parent
        self.disallow_transfer_to_peers = disallow_transfer_to_peers
        names = [tool.name for tool in self._tool_entries() if isinstance(tool, BaseTool)]
        if len(set(names)) < len(names):
            raise duplicate_tool(name, max(names, key=names.count))
        super().__init__(
            name,
            description=description,
            sub_agents=sub_agents,
            before_agent_callback=before_agent_callback,
            after_agent_callback=after_agent_callback,
        )
        self.before_model_callback = before_model_callback
        self.after_model_callback = after_model_callback
        self.on_model_error_callback = on_model_error_callback
        self.before_tool_callback = before_tool_callback
        self.after_tool_callback = after_tool_callback
        self.on_tool_error_callback = on_tool_error_callback

    @property
    def model(self) -> str | BaseLlm | None:
        """As given. With none, the agent uses its nearest ancestor's."""
        return self._given_model

    @model.setter
    def model(self, model: str | BaseLlm | None) -> None:
        self._given_model, self._model = model, resolve_model(model) if model else None

    @property
    def canonical_model(self) -> BaseLlm:
        """The model that is asked: this agent's own, or its nearest ancestor's."""
        agent: BaseAgent | None = self
        while agent is not None:
            if model := getattr(agent, "_model", None):
                return model  # type: ignore[no-any-return]
            agent = agent.parent_agent
        raise ValueError(f'Agent {self.name!r} has no model. Write LlmAgent(..., model="{DEFAULT_MODEL}").')

    @property
    def output_schema(self) -> Any:
        """As given: the type or JSON schema that the final reply must fit."""
        return self._given_output_schema

    @output_schema.setter
    def output_schema(self, schema: Any) -> None:
        self._given_output_schema, self._output_schema = schema, None if schema is None else Schema(schema)

    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """Model calls, tool calls and transfers, until the turn ends or pauses."""
        return Flowable(lambda: self._steps(ctx))

    async def _steps(self, ctx: InvocationContext) -> AsyncGenerator[Event, None]:
        run = ctx._run
        delegate, step = None, None
        if run.answered:
            delegate = next((agent for agent in self.sub_agents if agent.name in run.resuming), None)
            step = delegate.run_async(ctx) if delegate else self._answered_calls(ctx)
        for steps in itertools.count():
            if step is None:
                if self.name in run.awaiting:
                    return
                request = await build_request(self, model := self.canonical_model, ctx)
                if ctx.end_invocation:
                    return
                step = Flowable(ModelStep(ctx, model, request).events)
            is_over, target = delegate is None, None
            async with step.open() as events:
                async for event in events:
                    # Decided first, since hooks and the caller may edit the event.
                    is_over = event.partial or event.actions.end_invocation or ends_turn(event)
                    if delegate is None:
                        target = event.actions.transfer_to_agent or target
                        if self.output_key:
                            save_reply(event, ctx)
                    yield event
            is_paused = self.name in run.awaiting or (delegate and run.awaiting)
            if is_paused or (target is None and is_over):
                return
            delegate = None if target is None else self._transfer_target(target, ctx)
            step = delegate.run_async(ctx) if delegate else None
            await take_turns(steps)

    def _answered_calls(self, ctx: InvocationContext) -> Flowable[Event] | None:
        """The first step, if the message answers confirmations that this agent asked for."""
        if not (answers := [each for each in ctx._run.approvals.values() if each.agent_name == self.name]):
            return None

        async def calls() -> list[ToolCall]:
            tools = await tools_of(self, ctx)
            return [ToolCall(ctx, tools, each.call, each) for each in answers]

        return Single(calls).flat_map_publisher(lambda again: run_tools(ctx, again))

    def _transfer_targets(self) -> list[BaseAgent]:
        targets, parent = list(self.sub_agents), self.parent_agent
        if isinstance(parent, LlmAgent):
            if not self.disallow_transfer_to_parent:
                targets.append(parent)
            if not self.disallow_transfer_to_peers:
                targets += [peer for peer in parent.sub_agents if peer is not self]
        return targets

    def _transfer_target(self, name: str, ctx: InvocationContext) -> BaseAgent:
        if (target := self.root_agent.find_agent(name)) is None:
            raise unknown_agent(name, self)
        if len(ctx._path) > MAX_NESTING:
            raise RuntimeError(
                f"Agents have handed this run on {MAX_NESTING} times, last {self.name!r} to {name!r}. Give them "
                "clearer descriptions, or set disallow_transfer_to_parent or disallow_transfer_to_peers."
            )
        return target

    def _tool_entries(self) -> list[BaseTool | BaseToolset]:
        for index, entry in enumerate(self.tools):
            if type(entry) is not FunctionTool and not isinstance(entry, BaseTool | BaseToolset):
                if isinstance(entry, BaseAgent):
                    raise TypeError(f"To use agent {entry.name!r} as a tool, write AgentTool({entry.name}).")
                self.tools[index] = FunctionTool(entry)
        return self.tools

    def _resources(self) -> list[Any]:
        own_model = [self._model] if self._model and isinstance(self._given_model, str) else []
        return [*self._tool_entries(), *own_model, *self.sub_agents]


def _checked_config(
    name: str, given: GenerateContentConfig | dict[str, Any] | None
) -> GenerateContentConfig | None:
    if given is None:
        return None
    config = GenerateContentConfig.model_validate(given)
    misplaced = {
        "instruction": config.system_instruction,
        "output_schema": config.response_schema or config.response_json_schema,
        "tools": [
            tool
            for tool in config.tools or ()
            if callable(tool) or getattr(tool, "function_declarations", None)
        ],
    }
    for argument, value in misplaced.items():
        if value:
            raise ValueError(
                f"Agent {name!r}: move that part of generate_content_config to LlmAgent({argument}=...)."
            )
    return config
