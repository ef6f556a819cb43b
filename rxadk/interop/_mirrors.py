"""Contexts, agents, tools and requests as real ADK objects, for ADK code that runs here.

A context and its counterpart point at each other, as `_adk` and `_rxadk`, whichever side's runner made it.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

from google.genai.types import FunctionDeclaration

from rxadk.agents import BaseAgent, LlmAgent
from rxadk.context import Context, InvocationContext
from rxadk.data import LlmRequest
from rxadk.data.internal import CopyOnRead, clone, replace
from rxadk.interop import _adk as adk
from rxadk.interop._hosted import AttemptContext, HostedContext, HostedInvocation
from rxadk.interop._services import ArtifactsInAdk, MemoryInAdk, SessionsInAdk
from rxadk.interop._values import (
    follow,
    their_config,
    their_confirmation,
    their_response,
    their_session,
    update_actions,
)
from rxadk.interop._views import ToolFromAdk
from rxadk.models import BaseLlm
from rxadk.rx.internal import as_flowable, as_one_shot
from rxadk.tools import BaseTool


@contextmanager
def their_invocation(ours: InvocationContext) -> Iterator[adk.InvocationContext]:
    """ADK's view of `ours`, up to date. What the block does to it is then done to `ours`."""
    if isinstance(ours, HostedInvocation):
        yield ours._adk
        return
    mirrors = ours.callback_context_data.get(__name__) or _RunMirrors(ours)
    theirs = ours.callback_context_data.setdefault(__name__, mirrors).invocation(ours)
    try:
        yield theirs
    finally:
        if theirs.end_invocation or theirs.is_aborted:
            ours.end_invocation = True


@contextmanager
def their_context(ours: Context) -> Iterator[adk.Context]:
    """The same for a step's context."""
    if isinstance(ours, HostedContext):
        try:
            yield ours._adk
        finally:
            if isinstance(ours, AttemptContext):
                update_actions(ours.actions, ours._adk.actions)
        return
    with their_invocation(ours.invocation_context) as invocation:
        theirs = vars(ours).get("_adk") or _new_context(ours, invocation)
        update_actions(theirs.actions, ours.actions)
        try:
            yield theirs
        finally:
            update_actions(ours.actions, theirs.actions)
    if theirs.actions.requested_auth_configs:
        raise NotImplementedError("request_credential needs ADK's own runner: rxadk has no sign-in flow.")


def _new_context(ours: Context, invocation: adk.InvocationContext) -> adk.Context:
    update_actions(actions := adk.EventActions(), ours.actions)
    theirs = adk.Context(
        invocation,
        event_actions=actions,
        function_call_id=ours.function_call_id,
        tool_confirmation=their_confirmation(ours.tool_confirmation) if ours.tool_confirmation else None,
    )
    vars(ours)["_adk"], vars(theirs)["_rxadk"] = theirs, ours
    theirs._state = _StateInAdk(ours)
    return theirs


class _StateInAdk(adk.State):
    """Our transaction, which sees each read and so can tell a lost update."""

    def __init__(self, ours: Context) -> None:
        super().__init__({}, {})
        self._value = ours.state  # type: ignore[assignment]

    def __getitem__(self, key: str) -> Any:
        return self._value[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._value[key] = value

    def update(self, delta: dict[str, Any]) -> None:
        self._value.update(delta)

    def has_delta(self) -> bool:
        return bool(self._value.has_delta())  # type: ignore[attr-defined]


class _RunMirrors:
    """One run's, shared by all its ADK plugins. Each entry holds its original, so that no id is reused."""

    def __init__(self, run: InvocationContext) -> None:
        self._agents: dict[BaseAgent, adk.BaseAgent] = {}
        self._invocations: dict[InvocationContext, adk.InvocationContext] = {}
        self._sessions: dict[int, Any] = {}
        self._template = adk.InvocationContext.model_construct(
            invocation_id=run.invocation_id,
            session=None,
            session_service=run.session_service
            and SessionsInAdk(run.session_service, run._scope.run.session),
            artifact_service=run.artifact_service and ArtifactsInAdk(run.artifact_service),
            memory_service=run.memory_service and MemoryInAdk(run.memory_service),
            run_config=their_config(run.run_config),
        )

    def invocation(self, ours: InvocationContext) -> adk.InvocationContext:
        session = ours._scope.conversation.session  # `ours.session` may be a new view each time.
        if id(session) not in self._sessions:
            self._sessions[id(session)] = (their_session(session), session)
        if ours not in self._invocations:
            self._invocations[ours] = self._template.model_copy(update={"branch": ours.branch})
        theirs = self._invocations[ours]
        theirs.session = follow(self._sessions[id(session)][0], session)
        theirs.agent, theirs.user_content = self._agent(ours.agent), ours.user_content
        theirs.end_invocation = ours.end_invocation
        return theirs

    def _agent(self, ours: BaseAgent) -> adk.BaseAgent:
        if ours not in self._agents:
            self._tree(ours.root_agent)
        return self._agents[ours]

    def _tree(self, ours: BaseAgent) -> adk.BaseAgent:
        fields: dict[str, Any] = {"name": ours.name, "description": ours.description}
        fields["sub_agents"] = [self._tree(each) for each in ours.sub_agents]
        if isinstance(ours, LlmAgent):
            fields |= {
                "model": ModelInAdk(model=ours._model.model, original=ours._model) if ours._model else "",
                "instruction": ours.instruction if isinstance(ours.instruction, str) else "",
                "output_key": ours.output_key,
                "tools": [their_tool(each) for each in ours.tool_entries() if isinstance(each, BaseTool)],
            }
        kind = adk.LlmAgent if isinstance(ours, LlmAgent) else adk.BaseAgent
        return self._agents.setdefault(ours, kind.model_construct(**fields))


class ModelInAdk(adk.BaseLlm):
    original: BaseLlm

    async def generate_content_async(
        self, llm_request: adk.LlmRequest, stream: bool = False
    ) -> AsyncGenerator[adk.LlmResponse, None]:
        source = as_flowable(self.original.generate_content(our_request(llm_request), stream))
        async with source.open() as responses:
            async for response in responses:
                yield their_response(response)


class _ToolInAdk(adk.BaseTool):
    def __init__(self, original: BaseTool) -> None:
        super().__init__(
            name=original.name, description=original.description, is_long_running=original.is_long_running
        )
        self._original = original
        if hasattr(original, "func"):  # Where ADK's plugins look for a tool's code.
            self.func = original.func

    def _get_declaration(self) -> FunctionDeclaration | None:
        return self._original.declaration()

    async def run_async(self, *, args: dict[str, Any], tool_context: adk.Context) -> Any:
        return await as_one_shot(self._original.run_async(args, vars(tool_context)["_rxadk"]))


def their_tool(ours: BaseTool) -> adk.BaseTool:
    """Always the same object for one tool, as on ADK's runner, since plugins key on it."""
    if isinstance(ours, ToolFromAdk):
        return ours.original
    theirs: _ToolInAdk | None = vars(ours).get("_adk")
    if theirs is None or theirs._original is not ours:  # A copy of a tool has its original's attributes.
        theirs = vars(ours)["_adk"] = _ToolInAdk(ours)
    theirs.name, theirs.description = ours.name, ours.description
    return theirs


def our_tool(theirs: adk.BaseTool) -> BaseTool:
    """A toolset with a prefix gives copies under other names."""
    is_ours = isinstance(theirs, _ToolInAdk) and theirs.name == theirs._original.name
    return vars(theirs)["_original"] if is_ours else ToolFromAdk(theirs)


def their_request(ours: LlmRequest, like: adk.LlmRequest | None = None) -> adk.LlmRequest:
    """What only ADK's requests have, such as cache settings, comes from `like`."""
    update_request(theirs := adk.LlmRequest() if like is None else replace(like), ours)
    return theirs


def our_request(theirs: adk.LlmRequest) -> LlmRequest:
    """ADK's request shares values with its session and agent, which our hooks' edits must never change."""
    update_request(ours := LlmRequest(), theirs)
    return replace(ours, contents=CopyOnRead(ours.contents), config=clone(ours.config))


def update_request(target: LlmRequest | adk.LlmRequest, source: LlmRequest | adk.LlmRequest) -> None:
    convert: Any = their_tool if isinstance(target, adk.LlmRequest) else our_tool
    target.model, target.contents, target.config = source.model, source.contents, source.config
    target.tools_dict = {name: convert(tool) for name, tool in source.tools_dict.items()}
