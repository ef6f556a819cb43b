"""The contexts that agent, model and tool hooks get."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from google.genai.types import Content

from rxadk.data import (
    Event,
    EventActions,
    LlmRequest,
    LlmResponse,
    RunConfig,
    Session,
    State,
    StreamingMode,
    ToolConfirmation,
)
from rxadk.data._value import new_id
from rxadk.hooks._hook import note_origin
from rxadk.hooks._invocation import InvocationContext
from rxadk.hooks._recorder import recorded
from rxadk.hooks._records import ChunkRecord, ModelRecord, Outcome
from rxadk.hooks._stores import StoreAccess
from rxadk.models import BaseLlm
from rxadk.rx import Flowable
from rxadk.rx._flowable import opened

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

        def attempt() -> AsyncGenerator[LlmResponse, None]:
            self._count_call()
            return self._model_responses(model, llm_request, model.model)

        return Flowable.defer(lambda: Flowable(attempt))

    def _count_call(self) -> None:
        # A step's first call is counted before its hooks run, as in Java.
        if self._call_is_counted:
            self._call_is_counted = False
        else:
            self._invocation._count_llm_call()

    async def _model_responses(
        self, model: BaseLlm, llm_request: LlmRequest, model_name: str | None
    ) -> AsyncGenerator[LlmResponse, None]:
        request = llm_request.clone()
        request.__dict__["model"] = model_name
        stream = self._invocation.run_config.streaming_mode is StreamingMode.SSE
        try:
            with recorded(ModelRecord, model_name or model.model, self, request=llm_request) as record:
                async with opened(model.generate_content(request, stream=stream)) as responses:
                    async for response in responses:
                        if not isinstance(response, LlmResponse):
                            raise TypeError(
                                f"{model!r} gave a {type(response).__name__}. Write LlmResponse.from_text(...)."
                            )
                        if record:
                            self._record_chunk(record, response)
                        yield response
        except Exception as error:
            note_origin(error, f"model {model.model!r} of agent {self.agent_name!r}")
            raise

    def _record_chunk(self, attempt: dict[str, Any], response: LlmResponse) -> None:
        attempt.update(response=response, outcome=Outcome.ANSWERED)
        with recorded(ChunkRecord, attempt["name"], self, attempt_order=attempt["start_order"]) as chunk:
            chunk.update(response=response, outcome=Outcome.ANSWERED)


CallbackContext = Context
ToolContext = Context
