"""The contexts that agent, model and tool hooks get."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from google.genai.types import Content

from rxadk.context._invocation import InvocationContext
from rxadk.context._model_call import model_source
from rxadk.context._stores import StoreAccess
from rxadk.data import (
    Event,
    EventActions,
    LlmRequest,
    LlmResponse,
    RunConfig,
    Session,
    State,
    ToolConfirmation,
    ToolProgress,
)
from rxadk.data.internal import json_safe, new_id, replace
from rxadk.models import BaseLlm
from rxadk.records.internal import record_moment
from rxadk.rx import Completable, Flowable

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent


class ReadonlyContext:
    """What instruction providers and toolsets get."""

    def __init__(self, invocation_context: InvocationContext) -> None:
        self._invocation = invocation_context

    @property
    def invocation_context(self) -> InvocationContext:
        """The run, from this agent's point of view."""
        return self._invocation

    @property
    def invocation_id(self) -> str:
        """The id of the run, which all of its events carry."""
        return self._invocation.invocation_id

    @property
    def agent(self) -> BaseAgent:
        """The agent that is running."""
        return self._invocation.agent

    @property
    def agent_name(self) -> str:
        """The name of the agent that is running."""
        return self._invocation.agent.name

    @property
    def app_name(self) -> str:
        """The name under which the app's sessions are stored."""
        return self._invocation.session.app_name

    @property
    def user_id(self) -> str:
        """The user whose session this is."""
        return self._invocation.session.user_id

    @property
    def session_id(self) -> str:
        """The id of the session."""
        return self._invocation.session.id

    @property
    def session(self) -> Session:
        """The run's copy of the session. Editing it stores nothing."""
        return self._invocation.session

    @property
    def events(self) -> list[Event]:
        """The session's events so far, oldest first."""
        return self._invocation.session.events

    @property
    def user_content(self) -> Content | None:
        """The message that started the run, or an `AgentTool`'s request."""
        return self._invocation.user_content

    @property
    def branch(self) -> str | None:
        """The parallel branch, as `parent.child`, or None outside a `ParallelAgent`."""
        return self._invocation.branch

    @property
    def node_path(self) -> str:
        """The agents that led here, as `root/child`."""
        return self._invocation.node_path

    @property
    def run_config(self) -> RunConfig:
        """The settings of this run."""
        return self._invocation.run_config

    @property
    def state(self) -> Mapping[str, Any]:
        """The session's state, to read."""
        return MappingProxyType(self._invocation.session.state)


class Context(ReadonlyContext, StoreAccess):
    """One step: a model call, a tool call, or an agent's start or end. All of the step's hooks share it."""

    _actions: EventActions | None = None  # Made on first use, since most steps have none.
    _answered_by: str | None = None  # Known only while the dispatch record has a subscriber.
    _refused_by: str | None = None  # The guard whose answer stands in for this step.
    _call_is_counted = False
    # For a tool call that our runner makes:
    _tool_name = ""
    _send_progress: Callable[[Event], Completable | None] | None = None
    _parallel_state: State | None = None  # Notes what this call reads of its siblings' writes.
    _output_in: Callable[[dict[str, Any]], Any] | None = None  # Finds the agent's output in the result.

    def __init__(
        self,
        invocation_context: InvocationContext,
        *,
        function_call_id: str | None = None,
        tool_confirmation: ToolConfirmation | None = None,
    ) -> None:
        self._invocation = invocation_context
        self.event_id = new_id()
        self.function_call_id = function_call_id
        self.tool_confirmation = tool_confirmation

    @property
    def actions(self) -> EventActions:
        """The actions of the event that this step leads to."""
        if self._actions is None:
            self._actions = EventActions()
        return self._actions

    @actions.setter
    def actions(self, actions: EventActions) -> None:
        self._actions = actions

    @property
    def event_actions(self) -> EventActions:
        """ADK Java's name for `actions`."""
        return self.actions

    @property
    def state(self) -> State:
        """The session's state. A write is stored with this step's event."""
        if self._parallel_state is not None:
            return self._parallel_state
        return State(self._invocation.session.state, lambda: self.actions.state_delta)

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
        if self.function_call_id is None:
            raise ValueError("report_progress belongs to a tool call: use it in a tool or in a tool hook.")
        try:
            plain = json_safe(value)
        except (ValueError, TypeError) as error:
            raise TypeError(
                f"The progress of tool {self._tool_name!r} cannot be sent to the caller: {error}. "
                "Report JSON values, dataclasses or Pydantic models."
            ) from error
        progress = ToolProgress(
            tool_name=self._tool_name, function_call_id=self.function_call_id, value=plain
        )
        where: dict[str, Any] = {"invocation_id": self.invocation_id, "branch": self.branch}
        return self._send(Event(author=self.agent_name, partial=True, progress=progress, **where))

    def _send(self, event: Event) -> Completable:
        record_moment("progress", self, event)
        delivered = None if self._send_progress is None else self._send_progress(event)
        return Completable.complete() if delivered is None else delivered

    def call_model(self, model: BaseLlm, llm_request: LlmRequest) -> Flowable[LlmResponse]:
        """A cold call to `model`, such as a fallback. No hook runs, but it is recorded and counted.

        Each subscription sends its own copy of the request, and streams if the run does.
        """
        return Flowable.defer(
            lambda: model_source(self, model, replace(llm_request.clone(), model=model.model))
        )


CallbackContext = Context
ToolContext = Context
