"""`LlmAgent`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal

from google.genai.types import GenerateContentConfig

from rxadk.agents._base import BaseAgent, built_in
from rxadk.agents._llm_turn import LlmTurn
from rxadk.agents._request import duplicate_tool
from rxadk.context import InvocationContext, ReadonlyContext
from rxadk.context.internal import scope_of
from rxadk.data import Event
from rxadk.hooks.internal import CallbackField, Callbacks
from rxadk.models import BaseLlm, resolve_model
from rxadk.models.internal import DEFAULT_MODEL
from rxadk.planners import BuiltInPlanner
from rxadk.rx import Flowable
from rxadk.tools import BaseTool, BaseToolset, FunctionTool
from rxadk.tools.internal import Schema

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
        names = [tool.name for tool in self.tool_entries() if isinstance(tool, BaseTool)]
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

    @built_in
    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """Model calls, tool calls and transfers, until the turn ends or pauses."""
        scope = scope_of(ctx)
        return Flowable(lambda: LlmTurn(self, scope).events())

    @property
    def canonical_input_schema(self) -> Schema | None:
        """What it takes as an `AgentTool`, or None for text."""
        return self._input_schema

    @property
    def canonical_output_schema(self) -> Schema | None:
        """What its final reply must fit, if anything."""
        return self._output_schema

    def transfer_targets(self) -> list[BaseAgent]:
        """The agents that its model is offered."""
        targets, parent = list(self.sub_agents), self.parent_agent
        if isinstance(parent, LlmAgent):
            if not self.disallow_transfer_to_parent:
                targets.append(parent)
            if not self.disallow_transfer_to_peers:
                targets += [peer for peer in parent.sub_agents if peer is not self]
        return targets

    def tool_entries(self) -> list[BaseTool | BaseToolset]:
        """`tools`, with each function as a `FunctionTool`."""
        for index, entry in enumerate(self.tools):
            if type(entry) is not FunctionTool and not isinstance(entry, BaseTool | BaseToolset):
                if isinstance(entry, BaseAgent):
                    raise TypeError(f"To use agent {entry.name!r} as a tool, write AgentTool({entry.name}).")
                self.tools[index] = FunctionTool(entry)
        return self.tools

    def _resources(self) -> list[Any]:
        own_model = [self._model] if self._model and isinstance(self._given_model, str) else []
        return [*self.tool_entries(), *own_model, *self.sub_agents]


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
