"""The contexts that hooks, tools and custom agents get. Each is a view of a scope or a step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

from google.genai.types import Content

from rxadk.context import _model_call, _run, _step
from rxadk.context._journal import Journal
from rxadk.context._run_state import RunState
from rxadk.context._state_dict import StateDict
from rxadk.context._stores import ScreenedArtifacts, StoreAccess
from rxadk.context._transaction import Transaction
from rxadk.data import (
    Event,
    EventActions,
    LlmRequest,
    LlmResponse,
    RunConfig,
    Session,
    State,
    StepOutcome,
    ToolConfirmation,
    ToolProgress,
)
from rxadk.data.internal import json_safe, new_id, replace
from rxadk.models import BaseLlm
from rxadk.records.internal import Recorder, record_moment
from rxadk.rx import Completable, Flowable
from rxadk.services import BaseArtifactService, BaseMemoryService, BaseSessionService
from rxadk.text import Exit

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent
    from rxadk.app import App
    from rxadk.hooks import PluginManager
    from rxadk.hooks.internal import Gate


class ScopeView:
    """What every context shows."""

    _scope: _run.AgentScope

    @property
    def invocation_context(self) -> InvocationContext:
        """The run, from this agent's point of view."""
        return self._scope.context

    @property
    def invocation_id(self) -> str:
        """The id of the run, which all of its events carry."""
        return self._scope.run.id

    @property
    def agent(self) -> BaseAgent:
        """The agent that is running."""
        return self._scope.agent

    @property
    def agent_name(self) -> str:
        """The name of the agent that is running."""
        return self._scope.agent.name

    @property
    def app_name(self) -> str:
        """The name under which the app's sessions are stored."""
        return self._scope.run.session.app_name

    @property
    def user_id(self) -> str:
        """The user whose session this is."""
        return self._scope.run.session.user_id

    @property
    def session_id(self) -> str:
        """The id of the session."""
        return self._scope.run.session.id

    @property
    def session(self) -> Session:
        """The run's copy of the session. Editing it stores nothing."""
        session, call = self._scope.conversation.session, self._scope.call
        return replace(session, state=session.state | call.drafts()) if call and call.writes else session

    @property
    def events(self) -> list[Event]:
        """The session's events so far, oldest first."""
        return self._scope.conversation.session.events

    @property
    def user_content(self) -> Content | None:
        """The message that started the run, or an `AgentTool`'s request. A step that follows a wait has its turn's."""
        return self._scope.first_message or self._scope.user_content

    @property
    def branch(self) -> str | None:
        """The parallel branch, as `parent.child`, or None outside a `ParallelAgent`."""
        return self._scope.branch

    @property
    def node_path(self) -> str:
        """The agents that led here, as `root/child`."""
        return "/".join(self._scope.path) or self._scope.agent.name

    @property
    def run_config(self) -> RunConfig:
        """The settings of this run."""
        return self._scope.run.config


class ReadonlyContext(ScopeView):
    """What instruction providers and toolsets get."""

    def __init__(self, invocation_context: InvocationContext) -> None:
        self._scope = scope_of(invocation_context)

    @property
    def state(self) -> Mapping[str, Any]:
        """The session's state, to read. Its values are copies."""
        scope = self._scope
        state = Transaction(scope.run.state, dict, scope.address, scope.call, is_private=True)
        state.rewind({key: State.REMOVED for key in scope.run.missing_outputs if scope.withholder_of(key)})
        return MappingProxyType(state)


class InvocationContext(ScopeView, StoreAccess):
    """One run, from one agent's point of view. The run-level hooks get the outermost."""

    def __init__(
        self,
        *,
        session: Session,
        agent: BaseAgent,
        invocation_id: str | None = None,
        user_content: Content | None = None,
        branch: str | None = None,
        run_config: RunConfig | None = None,
        plugin_manager: PluginManager | None = None,
        session_service: BaseSessionService | None = None,
        artifact_service: BaseArtifactService | None = None,
        memory_service: BaseMemoryService | None = None,
        app: App | None = None,
    ) -> None:
        plugins, recorder, gate = Defaults.plugins(plugin_manager)
        run = _run.Run(
            invocation_id or f"e-{new_id()}",
            session,
            run_config or RunConfig(),
            RunState(session.state),
            gate,
            app,
            session_service,
            artifact_service,
            memory_service,
        )
        conversation = _run.Conversation(session, Journal(len(session.events)))
        self._scope = _run.AgentScope(
            run, conversation, agent, plugins, recorder, run.id, user_content, branch
        )
        self._scope.context = self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InvocationContext) and scope_of(other) is self._scope

    def __hash__(self) -> int:
        return hash(self._scope)

    @property
    def session(self) -> Session:
        """The run's copy of the session. In a custom agent's code, its `state` is this context's."""
        session, code = self._scope.conversation.session, self._scope.code
        if code is None:
            return session
        if code.state_dict is None:
            code.state_dict = StateDict(self._scope.own_step.state)
        code.state_dict.refresh()
        return replace(session, state=code.state_dict)

    @property
    def parent(self) -> InvocationContext | Context | None:
        """What started this agent, or its `AgentTool` call."""
        return None if self._scope.parent is None else self._scope.parent.context

    @property
    def plugin_manager(self) -> PluginManager:
        """The plugins that are asked for this agent."""
        return self._scope.plugins

    @property
    def session_service(self) -> BaseSessionService | None:
        """The runner's session store."""
        return self._scope.run.session_service

    @property
    def artifact_service(self) -> BaseArtifactService | None:
        """The runner's artifact store, if it has one."""
        store, exit = self._scope.run.artifact_service, self._scope.exit
        return (
            cast(BaseArtifactService, ScreenedArtifacts(store, exit)) if store and exit.is_guarded else store
        )

    @property
    def memory_service(self) -> BaseMemoryService | None:
        """The runner's memory, if it has one."""
        return self._scope.run.memory_service

    @property
    def exit(self) -> Exit:
        """The run's guards of text. An exporter passes what it writes through them."""
        return self._scope.exit

    @property
    def callback_context_data(self) -> dict[str, Any]:
        """For hooks' own use, until the run ends."""
        return self._scope.run.hook_data

    @property
    def actions(self) -> EventActions:
        """Actions for the next stored event."""
        return self._scope.own_step.actions

    @property
    def state(self) -> State:
        """The session's state. A write goes with the next stored event."""
        return self._scope.own_step.state

    @property
    def has_llm_calls_left(self) -> bool:
        """Whether `max_llm_calls` allows another model call. One past it fails the run."""
        run = self._scope.run
        return not 0 < run.config.max_llm_calls <= run.model_calls

    @property
    def last_outcome(self) -> StepOutcome:
        """For a custom agent: how the agent that it ran last has ended."""
        return self._scope.outcome

    @property
    def end_invocation(self) -> bool:
        """Set it to stop this agent before its next model call."""
        return self._scope.end_invocation

    @end_invocation.setter
    def end_invocation(self, value: bool) -> None:
        self._scope.end_invocation = value


class _InATool(InvocationContext):
    """The same with the attempt's state, so that no way to it escapes the transaction."""

    __slots__ = ("_attempt",)

    def __init__(self, attempt: _step.Step) -> None:
        self.__dict__ = attempt.scope.context.__dict__
        self._attempt = attempt

    @property
    def session(self) -> Session:
        return replace(self._scope.conversation.session, state=StateDict(self._attempt.state))

    @property
    def state(self) -> State:
        return self._attempt.state

    @property
    def actions(self) -> EventActions:
        return self._attempt.context.actions

    @property
    def artifact_service(self) -> BaseArtifactService | None:
        if self._attempt.has_failed:  # Its thread may have gone on, and would replace what a retry has saved.
            raise RuntimeError(f"Artifacts were used after {self._attempt.ended} had failed or timed out.")
        return super().artifact_service


class Context(ReadonlyContext, StoreAccess):
    """One step: a model call, a tool call, or an agent's start or end. All of the step's hooks share it.

    Each attempt at a tool call gets an equal context with its own `state` and `actions`.
    """

    _step: _step.Step

    def __init__(
        self,
        invocation_context: InvocationContext,
        *,
        function_call_id: str | None = None,
        tool_confirmation: ToolConfirmation | None = None,
    ) -> None:
        super().__init__(invocation_context)
        self._step = _step.ToolStep(self._scope, function_call_id, tool_confirmation)
        self._step.context = self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and other.event_id == self.event_id

    def __hash__(self) -> int:
        return hash(self.event_id)

    @property
    def session(self) -> Session:
        """The run's copy of the session. In a tool, its `state` is this context's."""
        return self.invocation_context.session if self._step.is_private else super().session

    @property
    def invocation_context(self) -> InvocationContext:
        """The run, from this agent's point of view. In a tool, its `state` is this context's."""
        return _InATool(self._step) if self._step.is_private else self._scope.context

    @property
    def event_id(self) -> str:
        """The id of the event that this step leads to."""
        return self._step.event_id

    @property
    def function_call_id(self) -> str | None:
        """The id of the tool call, if this step is one."""
        return self._step.call_id if isinstance(self._step, _step.ToolStep) else None

    @property
    def is_compaction(self) -> bool:
        """Whether this step is the model call that summarizes old events, and not one of the agent's own."""
        return self._step.on_summary is not None

    @property
    def tool_confirmation(self) -> ToolConfirmation | None:
        """The person's answer, when a call that asked for one is made again."""
        return self._step.confirmation if isinstance(self._step, _step.ToolStep) else None

    @property
    def state(self) -> State:
        """The session's state. A write is stored with this step's event."""
        return self._step.state

    @property
    def event_actions(self) -> EventActions:
        """ADK Java's name for `actions`."""
        return self.actions

    @property
    def actions(self) -> EventActions:
        """The actions of the event that this step leads to."""
        step = self._step
        if step.is_over and step.state.ended:
            return replace(step.actions, state_delta=step.state.frozen(step.actions.state_delta))
        return step.actions

    @actions.setter
    def actions(self, actions: EventActions) -> None:
        self._step.given_actions = actions

    def request_confirmation(self, hint: str = "", payload: Any = None) -> None:
        """Pause the run until a person approves this tool call. It is then made again, with `tool_confirmation` set."""
        if self.function_call_id is None:
            raise ValueError(
                "request_confirmation belongs to a tool call: use it in a tool or in before_tool_callback."
            )
        self.actions.requested_tool_confirmations[self.function_call_id] = ToolConfirmation(
            hint=hint, payload=payload
        )

    def report_progress(self, value: Any) -> Completable:
        """Send `value` to the caller now, as a partial event that is never stored or shown to the model.

        Call it from any thread. A worker thread waits until the caller has taken the event. An async tool
        does not wait, unless it awaits the result. Once the call is over, reports are dropped.
        """
        step = self._step
        if not isinstance(step, _step.ToolStep) or step.call_id is None:
            raise ValueError("report_progress belongs to a tool call: use it in a tool or in a tool hook.")
        try:
            plain = json_safe(value)
        except (ValueError, TypeError) as error:
            raise TypeError(
                f"The progress of tool {step.tool_name!r} cannot be sent to the caller: {error}. "
                "Report JSON values, dataclasses or Pydantic models."
            ) from error
        progress = ToolProgress(tool_name=step.tool_name, function_call_id=step.call_id, value=plain)
        return send_progress(step, self._scope.new_event(partial=True, progress=progress))

    @property
    def gated_model(self) -> BaseLlm | None:
        """In `gate_model`, the model that the call is for: the agent's, or a spare. None if it is google-adk's."""
        return self._step.gated_model

    def call_model(self, model: BaseLlm, llm_request: LlmRequest) -> Flowable[LlmResponse]:
        """A cold call to `model`, such as a fallback. It passes the gate alone, and is recorded and counted.

        Each subscription sends its own copy of the request, and streams if the run does.
        """
        return Flowable.defer(
            lambda: _model_call.model_source(
                self._step, model, replace(llm_request.clone(), model=model.model)
            )
        )


CallbackContext = Context
ToolContext = Context


class Defaults:
    """What a context that is built by hand needs from `hooks`, which imports this package and fills it in."""

    plugins: Callable[[PluginManager | None], tuple[PluginManager, Recorder, Gate]]


def send_progress(step: _step.ToolStep, event: Event) -> Completable:
    if step.send_progress is None or step.is_over:
        return Completable.complete()
    record_moment("progress", step, event)
    return step.send_progress(event)


def view_of_scope(scope: _run.AgentScope) -> InvocationContext:
    view = object.__new__(InvocationContext)
    view._scope = scope
    return view


def view_of_step(step: _step.Step) -> Context:
    view = object.__new__(Context)
    view._scope, view._step = step.scope, step
    return view


def scope_of(context: ScopeView) -> _run.AgentScope:
    return context._scope  # noqa: SLF001 - the runtime's one way from a view back to its scope.


def step_of(context: Context) -> _step.Step:
    return context._step  # noqa: SLF001 - and to its step.
