"""The contexts that agent, model and tool hooks get."""

from __future__ import annotations

from collections.abc import Mapping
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
)
from rxadk.data.internal import new_id, replace
from rxadk.models import BaseLlm
from rxadk.rx import Flowable

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent


class ReadonlyContext:
    """What instruction providers and toolsets get."""

    def __init__(self, invocation_context: InvocationContext) -> None:
        self._invocation = invocation_context

    @property
    def invocation_context(self) -> InvocationContext:
        return self._invocation

    @property
    def invocation_id(self) -> str:
        return self._invocation.invocation_id

    @property
    def agent(self) -> BaseAgent:
        return self._invocation.agent

    @property
    def agent_name(self) -> str:
        return self._invocation.agent.name

    @property
    def app_name(self) -> str:
        return self._invocation.session.app_name

    @property
    def user_id(self) -> str:
        return self._invocation.session.user_id

    @property
    def session_id(self) -> str:
        return self._invocation.session.id

    @property
    def session(self) -> Session:
        return self._invocation.session

    @property
    def events(self) -> list[Event]:
        return self._invocation.session.events

    @property
    def user_content(self) -> Content | None:
        return self._invocation.user_content

    @property
    def branch(self) -> str | None:
        return self._invocation.branch

    @property
    def node_path(self) -> str:
        return self._invocation.node_path

    @property
    def run_config(self) -> RunConfig:
        return self._invocation.run_config

    @property
    def state(self) -> Mapping[str, Any]:
        return MappingProxyType(self._invocation.session.state)


class Context(ReadonlyContext, StoreAccess):
    """One step: a model call, a tool call, or an agent's start or end. All of the step's hooks share it."""

    _actions: EventActions | None = None  # Made on first use, since most steps have none.
    _answered_by: str | None = None  # Known only while the dispatch record has a subscriber.
    _call_is_counted = False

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
        return self.actions

    @property
    def state(self) -> State:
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

    def call_model(self, model: BaseLlm, llm_request: LlmRequest) -> Flowable[LlmResponse]:
        """A cold call to `model`, such as a fallback. No hook runs, but it is recorded and counted.

        Each subscription sends its own copy of the request, and streams if the run does.
        """
        return Flowable.defer(
            lambda: model_source(self, model, replace(llm_request.clone(), model=model.model))
        )


CallbackContext = Context
ToolContext = Context
