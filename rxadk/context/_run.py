"""The owners of a run's state. The runtime passes these round, and hooks get views of them."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from google.genai.types import Content

from rxadk.context import _context
from rxadk.context._activity import Activity
from rxadk.context._call_state import CallState
from rxadk.context._journal import Journal, agent_name_in, is_inside
from rxadk.context._missing_outputs import MissingOutput, MissingOutputs
from rxadk.context._outside import Outside, outside
from rxadk.context._run_state import RunState
from rxadk.context._step import Step, ToolStep, made_once
from rxadk.data import Event, EventActions, RunConfig, Session, StepOutcome
from rxadk.data.internal import OUTCOME_MARK, maker, new_id, replace
from rxadk.records.internal import Recorder, record_screening
from rxadk.services import BaseArtifactService, BaseMemoryService, BaseSessionService
from rxadk.text import Exit
from rxadk.text.internal import UNGUARDED

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent
    from rxadk.agents.internal import CustomCode
    from rxadk.app import App
    from rxadk.hooks import PluginManager
    from rxadk.hooks.internal import Gate

Write = Callable[[Event], Awaitable[object]]

_event, _actions = maker(Event(author="")), maker(EventActions())


class LlmCallsLimitExceededError(RuntimeError):
    """A run reached `RunConfig.max_llm_calls`."""


@dataclass(frozen=True)
class Unfinished:
    """Where a failed `AgentTool` call had got to."""

    events: list[Event]
    state: CallState
    # None if no model is to be told of it, as when it was made in an earlier run.
    call: ToolStep | None = None

    @property
    def address(self) -> str:
        return self.state.address

    @property
    def can_go_on(self) -> bool:
        """A model that was told of the failure asks afresh."""
        return not (self.call and self.call.is_answered)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Run:
    """What all the agents of one run share."""

    id: str
    session: Session  # The stored one, also under an `AgentTool`.
    config: RunConfig
    state: RunState
    gate: Gate
    app: App | None = None
    session_service: BaseSessionService | None = None
    artifact_service: BaseArtifactService | None = None
    memory_service: BaseMemoryService | None = None
    outside: Outside = field(default_factory=outside.get)
    write_mark: Write | None = None  # The runner's way to the store, past the hooks.
    cleaned: Callable[[Event], Awaitable[Event]] | None = None  # For an event that a mark is to hold.
    exit: Exit | None = None
    hook_data: dict[str, Any] = field(default_factory=dict)
    model_calls: int = 0
    tool_calls: dict[ToolStep, Activity] = field(default_factory=dict)  # Those in flight.
    approvals: dict[str, list[Any]] = field(default_factory=dict)  # By address, the answers in the message.
    addressed: set[str] = field(default_factory=set)  # The steps that go on although they wait.
    listener: str | None = None  # The waiting step that must answer a message of text.
    missing_outputs: MissingOutputs = field(default_factory=MissingOutputs)
    fatal: Exception | None = None  # A limit was passed. Sources then end empty, so that no retry can spin.
    error: Exception | None = None  # What the run failed with, for hooks that run after that.
    perhaps_last: tuple[str, str] = ("", "")  # An event's id, and a step that may end with it.
    loops: set[str] = field(default_factory=set)  # The addresses of those that have run.
    long_running_ids: set[str | None] = field(default_factory=set)  # Also of calls that are not stored yet.
    # By the calling step, the tool's name and the child's address.
    unfinished_agents: dict[tuple[str, ...], Unfinished] = field(default_factory=dict)
    has_closed_a_step: bool = False
    unclosed: set[str] = field(default_factory=set)  # Steps that were done, and cut off before `after_agent`.
    is_left: bool = False  # The caller left at the last reply, so no new work starts.
    was_cut_short: bool = False  # That reply was not the last after all.
    is_over: bool = False

    @property
    def is_resumable(self) -> bool:
        config = self.app and self.app.resumability_config
        return bool(config and config.is_resumable)

    def count_model_call(self, agent_name: str) -> None:
        self.model_calls += 1
        if 0 < (limit := self.config.max_llm_calls) < self.model_calls:
            self.fatal = LlmCallsLimitExceededError(
                f"Max number of llm calls limit of {limit} exceeded, in agent {agent_name!r}. "
                "If the agent is not stuck in a loop, raise RunConfig(max_llm_calls=...)."
            )
        self.raise_if_fatal()

    def raise_if_fatal(self) -> None:
        if self.fatal is not None:
            raise self.fatal


@dataclass(eq=False, slots=True)
class Conversation:
    """The events that some agents see: the stored session's, an `AgentTool`'s, or those that a hook holds back."""

    session: Session
    read_so_far: Journal
    write_mark: Write | None = None
    histories: dict[tuple[str, str | None], Any] = field(default_factory=dict)  # By agent and branch.
    unsaved: list[Step] = field(default_factory=list)  # Their writes go with the next stored event.
    stranded: list[Event] = field(default_factory=list)  # Finished work whose way to the store was cut.
    model_step: Callable[..., Any] | None = None  # Stands in for `ModelStep` in a live run.

    @property
    def journal(self) -> Journal:
        self.read_so_far.catch_up(self.session.events)
        return self.read_so_far

    def attach_unsaved(self, event: Event) -> None:
        for step in list(self.unsaved):
            step.attach_to(event)
            if step.is_over:
                self.unsaved.remove(step)

    def flush_unsaved(self) -> None:
        """Let the steps see what hooks have changed inside values through an `InvocationContext`."""
        for step in list(self.unsaved):
            if step.transaction is not None:
                step.transaction.flush()

    def take_stranded(self, address: str | None = None) -> Iterator[Event]:
        """Those of a step and the steps inside it, or all. Each stays listed until the next is asked for."""
        for event in list(self.stranded):
            if address is None or is_inside(event.step, address):
                if event.id not in self.journal.event_ids:
                    yield event
                self.stranded[:] = [each for each in self.stranded if each.id != event.id]


@dataclass(eq=False)
class AgentScope:
    """One agent's part in a run. The outermost is the run's own."""

    run: Run
    conversation: Conversation
    agent: BaseAgent
    plugins: PluginManager
    recorder: Recorder
    address: str
    user_content: Content | None = None
    branch: str | None = None
    parent: AgentScope | Step | None = None  # What started this agent, or its `AgentTool` call.
    path: tuple[str, ...] = ()
    call: CallState | None = None  # Of the `AgentTool` call that it is inside.
    end_invocation: bool = False
    outcome: StepOutcome = StepOutcome.DONE  # Of what it did last.
    started: dict[str, int] = field(default_factory=dict)  # How often it has run each agent.
    # Its agents, or the attempts at its work, that run now.
    running: set[Activity] = field(default_factory=set)
    is_custom: bool = False  # Its own code decides what runs next.
    code: CustomCode | None = None  # Set once that code runs.
    first_message: Content | None = None  # Set if that code runs again, for a turn that goes on.

    @made_once
    def context(self) -> _context.InvocationContext:
        return _context.view_of_scope(self)

    @made_once
    def exit(self) -> Exit:
        """The run's. The outermost scope is the first to ask for it, so the guards get that one's context."""
        if self.run.exit is None:
            screens, tell = self.run.gate.screens, partial(record_screening, self)
            self.run.exit = Exit(screens, self.context, tell, self.run.is_over) if screens.all else UNGUARDED
        return self.run.exit

    @made_once
    def own_step(self) -> Step:
        """Takes the writes that are made through the `InvocationContext`."""
        step = Step(self)
        if self.run.is_over:
            step.end("the run")
        self.conversation.unsaved.append(step)
        return step

    def end(self, has_failed: bool) -> None:
        if (step := vars(self).pop("own_step", None)) is not None:
            (step.fail if has_failed else step.end)(f"agent {self.agent.name!r}")
        self.code = None
        self.drop_view()

    def adopt(self, event: Event) -> None:
        """Take the delta of an event that the agent's own code made. A key that it has read may clash."""
        if event.actions.state_delta and (step := vars(self).get("own_step")) is not None:
            step.state.update(event.actions.state_delta)
            event.actions = replace(event.actions, state_delta={})
            self.run.state.seal(event, step.take_changes())
        self.run.state.adopt(event, self.address, self.call)

    def withhold(self, key: str) -> None:
        """This agent's work has ended without that output, so no instruction may use what the key holds."""
        last_write = self.run.state.last_writes.get(key)
        missing = MissingOutput(self.agent.name, self.address, last_write, self.call is not None)
        self.run.missing_outputs[key] = missing

    def withholder_of(self, key: str) -> str | None:
        """The agent that should have written `key`, if no one has since and that binds this one."""
        missing, call = self.run.missing_outputs.get(key), self.call
        if missing is None or self.run.state.last_writes.get(key) is not missing.last_write:
            return None
        # Its model has that failure as the result of its own call.
        is_its_caller = missing.is_unstored and self.parent and is_inside(missing.address, self.address)
        is_of_another_call = call and call.own_write(key) and not is_inside(missing.address, call.address)
        return None if is_its_caller or is_of_another_call else missing.agent

    def drop_view(self) -> None:
        """The two refer to each other, which would keep the session until a collection. A later use makes another."""
        vars(self).pop("context", None)
        if self.parent is None and self.run.is_over:  # The exit has the view too.
            self.run.exit = None
            vars(self).pop("exit", None)

    def child(self, agent: BaseAgent) -> AgentScope:
        return AgentScope(
            self.run,
            self.conversation,
            agent,
            self.plugins,
            self.recorder,
            self.next_address(agent.name),
            self.user_content,
            self.branch and f"{self.branch}.{agent.name}",
            self,
            (*self.path, agent.name),
            self.call,
            self.end_invocation,
            is_custom=agent.is_custom,
        )

    def next_address(self, agent_name: str) -> str:
        self.started[agent_name] = self.started.get(agent_name, 0) + 1
        return self.address_of(agent_name)

    def address_of(self, agent_name: str, ahead: int = 0) -> str:
        """Of the last time that it ran this agent, or of a later time."""
        count = self.started.get(agent_name, 0) + ahead
        return f"{self.address}/{agent_name}" if count == 1 else f"{self.address}/{agent_name}#{count}"

    def take_back_address(self, address: str) -> None:
        """A step that is not done keeps its address, so running it again goes on from what it has stored."""
        if self.address_of(name := agent_name_in(address)) == address:
            self.started[name] -= 1

    def start_at(self, address: str) -> None:
        """Have the next step of that name be the one at `address`."""
        self.address, _, last = address.rpartition("/")
        name, _, count = last.partition("#")
        self.started = {name: int(count or 1) - 1}

    def new_event(
        self,
        author: str | None = None,
        id: str | None = None,
        actions: EventActions | None = None,
        **fields: Any,
    ) -> Event:
        """Without validating again what is known to be right."""
        fields.setdefault("step", self.address)
        fields["author"] = author or self.agent.name
        fields["invocation_id"] = self.run.id
        fields["branch"] = self.branch
        fields["id"] = id or new_id()
        fields["timestamp"] = time.time()
        fields["actions"] = actions or _actions(
            state_delta={}, artifact_delta={}, requested_tool_confirmations={}
        )
        return _event(fields)

    def new_mark(self, **fields: Any) -> Event:
        return self.new_event(id=new_id() + OUTCOME_MARK, **fields)

    async def mark(self, outcomes: dict[str, StepOutcome]) -> None:
        """Store how steps ended, where no event of theirs says so."""
        if (write := self.conversation.write_mark) is not None:
            await write(self.new_mark(outcomes=outcomes))
