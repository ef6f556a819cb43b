"""The scenario format: what both runtimes are asked to play."""

# ruff: noqa: RUF012  (Pydantic copies these defaults)

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, computed_field, model_validator

from rxadk.parity._scenarios.script import (
    IN_MILLISECONDS,
    MAX_PAUSE,
    OBJECT,
    SUBJECT,
    AgentHook,
    Hook,
    Lack,
    Name,
    PluginScript,
    ShortHookScript,
    State,
    StrictModel,
    Ticks,
    ToolName,
    short_for,
    unique,
)
from rxadk.parity._scenarios.turn import (
    STORES,
    Confirmation,
    Outcome,
    RawContent,
    RequestScript,
    ShortPart,
    StandInScript,
    StoreResults,
    Turn,
)

_LONGEST_ID = 256  # That a session store takes.


class ToolScript(Outcome):
    """A tool. Its first calls end as `outcomes` says, and the rest with its own result or error."""

    name: ToolName
    kind: Literal["scripted", "function", "exit_loop", "agent"] = "scripted"
    outcomes: list[Outcome] = []
    failures: Annotated[int, Field(ge=1, le=1_000_000)] = 1_000_000
    delay: Ticks = 0
    state: State = {}
    escalate: bool = False
    skip_summarization: bool = False
    long_running: bool = False
    confirm: bool = False
    artifact: str | None = None  # The name of one that it reports having saved.
    agent: AgentScript | None = None
    include_plugins: Literal[False] | None = None  # None leaves each runtime its own default.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.kind == "agent") != (self.agent is not None):
            raise ValueError('"kind": "agent" and an "agent" go together')
        # Java takes these names from an annotation or from the agent.
        name = self.agent.name if self.agent else self.name if self.kind == "scripted" else self.kind
        if self.name != name:
            raise ValueError(f"a tool of kind {self.kind!r} must be named {name!r}")
        if self.name == "transfer_to_agent":
            raise ValueError("transfer_to_agent comes with sub_agents; do not list it")
        unused = {
            "scripted": {"include_plugins"},
            "function": {"delay", "long_running", "include_plugins"},
            "exit_loop": self.model_fields_set - {"name", "kind"},
            "agent": self.model_fields_set
            - {"name", "kind", "agent", "skip_summarization", "include_plugins"},
        }[self.kind] & self.model_fields_set
        if unused:
            raise ValueError(f"a tool of kind {self.kind!r} takes no {min(unused)}")
        return self


class ConfigScript(StrictModel):
    """Settings that an agent gives its model."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_output_tokens: int | None = Field(default=None, ge=1, lt=2**31, serialization_alias="maxOutputTokens")


class AgentScript(StrictModel):
    name: Name
    kind: Literal["llm", "sequential", "parallel", "loop"] = "llm"
    description: str = ""
    sub_agents: list[AgentScript] = []
    callbacks: dict[AgentHook, list[ShortHookScript]] = {}
    max_iterations: Annotated[int, Field(ge=1, le=100)] = 2
    instruction: str = ""
    turns: list[Annotated[Turn, short_for("text")]] = []
    tools: list[Annotated[ToolScript, short_for("name")]] = []
    config: ConfigScript = ConfigScript()
    output_key: str | None = None
    include_contents: Literal["default", "none"] = "default"
    disallow_transfer_to_parent: bool = False
    disallow_transfer_to_peers: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name == "user":
            raise ValueError("the agent name 'user' is kept for the user")
        unique("tools", (tool.name for tool in self.tools))
        for hook, steps in self.callbacks.items():
            for step in steps:
                step.check(hook)
        if self.kind != "loop" and "max_iterations" in self.model_fields_set:
            raise ValueError('max_iterations is for "kind": "loop"')
        shared = {"name", "kind", "description", "sub_agents", "callbacks", "max_iterations"}
        for_llm = (self.model_fields_set - shared) | (set(self.callbacks) - {"before_agent", "after_agent"})
        if self.kind != "llm" and for_llm:
            raise ValueError(f"a {self.kind} agent has no model, so it takes no {min(for_llm)}")
        return self

    def walk(self) -> Iterator[AgentScript]:
        """This agent and every agent under it, those behind tools included."""
        yield self
        for agent in [*self.sub_agents, *(tool.agent for tool in self.tools if tool.agent)]:
            yield from agent.walk()


class Message(StrictModel):
    """One run. A session is made, with the scenario's state, when a message first names it."""

    text: Annotated[str, Field(min_length=1)] | None = None
    parts: list[ShortPart] = []
    raw: RawContent | None = None
    request: RequestScript | None = None
    state_delta: State = {}
    delay: Annotated[float, Field(ge=0, le=MAX_PAUSE), IN_MILLISECONDS] = 0
    user: Annotated[str, Field(max_length=_LONGEST_ID)] = "user"
    session: Annotated[ToolName, Field(max_length=_LONGEST_ID)] = "session"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.text is None and not self.parts) == (self.raw is None):
            raise ValueError("a message needs text or parts, or else raw")
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def content(self) -> dict[str, Any]:
        """The message as JSON that both runtimes read."""
        if self.raw is not None:
            return self.raw
        said = [] if self.text is None else [{"text": self.text}]
        return {"role": "user", "parts": [*said, *(part.as_part() for part in self.parts)]}


class Scenario(StrictModel):
    """An agent tree with scripted models and tools, plugins, and the user's messages."""

    name: str = Field(min_length=1)
    agent: AgentScript
    plugins: list[PluginScript] = []
    messages: list[Annotated[Message, short_for("text")]] = Field(
        [Message(text="hi")], min_length=1, max_length=100
    )
    state: State = {}
    stand_ins: dict[str, StandInScript] = {}
    confirmation: Confirmation | None = None
    lacks: dict[Hook, list[Lack]] = {}
    streaming: bool = False
    tools_in_turn: bool = False
    max_llm_calls: Annotated[int, Field(ge=1, le=200)] = 50

    @model_validator(mode="after")
    def _check(self) -> Self:
        unique("agents", (agent.name for agent in self.agent.walk()))
        unique("plugins", [SUBJECT, *(plugin.name for plugin in self.scripted_plugins())])
        if stores := self.stand_ins.get(STORES):
            StoreResults.model_validate(stores.returns)
        return self

    def scripted_plugins(self) -> Iterator[PluginScript]:
        """Every plugin of the scenario, those in bundles included."""
        for plugin in self.plugins:
            yield from plugin.walk()

    def is_raw(self) -> bool:
        """Whether it holds values that only the types bound. A runtime may refuse those, so only Java plays it."""
        turns = [turn for agent in self.agent.walk() for turn in agent.turns]
        tools = [tool for agent in self.agent.walk() for tool in agent.tools]
        failures = (
            *turns,
            *tools,
            *(each for tool in tools for each in tool.outcomes),
            *self.stand_ins.values(),
        )
        has_own_error = any(each.error_args is not None or each.cause_args is not None for each in failures)
        has_raw_reply = any(turn.raw or any(chunk.raw for chunk in turn.chunks) for turn in turns)
        states = (self.state, *(each.state_delta for each in self.messages))
        has_object = any(
            isinstance(each, dict) and OBJECT in each for state in states for each in state.values()
        )
        has_raw_message = any(each.raw is not None or each.request or not each.user for each in self.messages)
        has_odd_context = bool(self.confirmation or self.lacks)
        return has_raw_reply or has_object or has_raw_message or has_own_error or has_odd_context

    def undeclared_tools(self) -> list[str]:
        """The names that a model calls though its agent has no such tool."""
        called = {
            call.name
            for agent in self.agent.walk()
            for turn in agent.turns
            for call in turn.calls
            if call.name not in {"transfer_to_agent", *(tool.name for tool in agent.tools)}
        }
        return sorted(called)

    def as_data(self) -> dict[str, Any]:
        """The scenario as a file holds it, without the fields that have their defaults."""
        return self.model_dump(exclude_defaults=True, round_trip=True)
