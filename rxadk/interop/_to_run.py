"""One of ADK's runs, as all the converted plugins in it see it."""

from __future__ import annotations

import asyncio
import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from google.adk.agents.context import Context as AdkContext
from google.adk.agents.invocation_context import InvocationContext as AdkInvocation
from google.adk.agents.invocation_context import _AbortState
from google.adk.events.event import Event as AdkEvent
from google.adk.sessions.session import Session as AdkSession
from google.adk.tools.base_tool import BaseTool as AdkTool
from google.genai.types import Content, Part

from rxadk.context import InvocationContext
from rxadk.context.internal import AgentScope, Conversation, Journal
from rxadk.data import Event, RunOutcome
from rxadk.data.internal import copy_event, replace
from rxadk.hooks import PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.interop._hosted import HostedAgent, HostedContext, HostedScope
from rxadk.interop._tap import tap
from rxadk.interop._to_steps import ModelCall, ToolCall, calling_tool, our_result
from rxadk.interop._values import follow, our_event, our_session, their_event
from rxadk.records import AgentRecord, EventRecord, Outcome, RunRecord
from rxadk.records.internal import recorded
from rxadk.rx import Completable
from rxadk.text import Refusal
from rxadk.text.internal import Delivery, screen_event, screened_error, screened_result


class Run:
    def __init__(self, theirs: AdkInvocation, plugins: PluginManager, on_end: Callable[[Run], None]) -> None:
        self.plugins, self._theirs, self._on_end = plugins, theirs, on_end
        self.calls: dict[HostedContext, ModelCall | ToolCall] = {}
        self.stored_deltas: dict[HostedContext, dict[str, Any]] = {}  # For each model step.
        self.is_over = False
        self.refusal: Refusal | None = None  # Of the message.
        self._callers_exception = sys.exception()  # A run may well start in an `except` block.
        self._agents: dict[int, HostedScope] = {}
        self._contexts: dict[int, HostedContext] = {}
        self._spans: dict[AgentScope, Any] = {}
        # ADK gives an AgentTool's child a run of its own. For our plugins it is part of the caller's.
        caller = calling_tool.get() if theirs._parent_invocation_id else None
        self.is_nested = caller is not None
        if caller is None:
            self._scope = HostedScope.of_run(theirs, plugins)
            self._untap = tap(theirs.session_service, "append_event", theirs.session, self._store)
            self._begin(RunRecord, theirs.app_name, self._scope)
        else:
            self._scope, self._untap = _child_of(caller, theirs), lambda: None
        self.exit = self._scope.exit
        self._delivery = Delivery(self.exit)
        _WatchedAbortState.watch(theirs, self._aborted)

    @property
    def invocation(self) -> InvocationContext:
        """The run's own context, up to date."""
        ours, theirs = self._scope, self._theirs
        session = ours.conversation.session
        session_id = session.id
        follow(session, theirs.session).id = session_id
        if vars(ours.agent)["original"] is not theirs.agent and not self.is_nested:
            ours.agent = HostedAgent(theirs.agent, theirs.app_name)  # type: ignore[assignment]
        ours.user_content = theirs.user_content
        return ours.context

    def context(self, theirs: AdkContext) -> HostedContext:
        """ADK makes a context for each hook, but those of one step share their actions."""
        _, key = self.invocation, id(theirs._event_actions)
        if key not in self._contexts:
            self._contexts[key] = HostedContext(self._agent(theirs._invocation_context), theirs)
        return self._contexts[key]

    def _agent(self, theirs: AdkInvocation) -> HostedScope:
        if id(theirs) not in self._agents:
            agent: Any = HostedAgent(theirs.agent, theirs.app_name)
            parents = (each for each in reversed(self._agents.values()) if agent.parent_agent == each.agent)
            parent = next(parents, self._scope)
            self._agents[id(theirs)] = dataclasses.replace(
                self._scope,
                adk=theirs,
                agent=agent,
                branch=theirs.branch,
                parent=parent,
                path=(*parent.path, agent.name),
            )
        return self._agents[id(theirs)]

    def tool_call(self, context: HostedContext, tool: AdkTool, args: dict[str, Any]) -> ToolCall:
        """The same for all of one call's hooks, whichever comes first."""
        if not isinstance(call := self.calls.get(context), ToolCall):
            call = self.calls[context] = ToolCall(context, tool, args)
        return call

    def begin_agent(self, context: HostedContext) -> None:
        self._begin(AgentRecord, context.agent_name, context._scope)

    def end_agent(self, context: HostedContext, ending: BaseException | None = None) -> None:
        self._end_span(context._scope, ending)

    def skip_agent(self, context: HostedContext) -> None:
        if span := self._spans.get(context._scope):
            span.__enter__().update(outcome=Outcome.NEVER_ASKED, hidden_by=context._step.answered_by)
        self.end_agent(context)

    def _begin(self, kind: Any, name: str, scope: AgentScope) -> None:
        self._spans[scope] = recorded(kind, name, scope)

    def _end_span(self, scope: AgentScope, ending: BaseException | None) -> None:
        if span := self._spans.pop(scope, None):
            span.__exit__(None, ending, None)

    async def _store(self, append: Callable[..., Any], session: AdkSession, event: AdkEvent) -> AdkEvent:
        """Our runner's order: before_persist, the write, on_event. ADK then emits `event`, so that is edited."""
        if event.partial:
            return await append(session=session, event=event)  # type: ignore[no-any-return]
        if (context := self._contexts.get(id(event.actions))) in self.stored_deltas:
            self.stored_deltas[context] = dict(event.actions.state_delta)
        if context in self.calls:
            self.calls[context].settle()
        try:
            stored = await self._persist(append, event)
        except BaseException as ending:
            # Under some root agents, ADK tells no plugin of a run that ends while the message is stored.
            if event.author == "user":
                await self.fail(ending)
            raise
        if event.author == "user":
            self._take_message(event, stored)
        else:
            stored = await self.shown(stored)
        vars(event).update(vars(stored))
        event.model_fields_set.update(stored.model_fields_set)
        return event

    async def _persist(self, append: Callable[..., Any], event: AdkEvent) -> AdkEvent:
        invocation, ours = self.invocation, copy_event(our_event(event))
        self._scope.attach_unsaved(ours)
        ours = await self.plugins.before_persist_callback(invocation, ours) or ours
        if self.exit.is_guarded:
            await screen_event(self.exit, ours)
        stored = their_event(ours, event)
        if event.output is not None:
            stored.output = await self._vetted_output(ours, event.output)
        with recorded(EventRecord, ours.author, self._scope, event=ours):
            await append(session=self._theirs.session, event=stored)
        return stored

    async def _vetted_output(self, event: Event, output: object) -> object:
        """Our events have no field for a workflow node's output, so hooks see it as a tool's result."""
        shown = Part.from_function_response(name=event.author, response=our_result([output]))
        event = self._scope.new_event(author=event.author, content=Content(role="user", parts=[shown]))
        event = await self.plugins.before_persist_callback(self.invocation, event) or event
        result = next((each.response for each in event.get_function_responses()), None) or {}
        result = await screened_result(self.exit, result)
        return output if result == our_result([output]) else next(iter(result.get("result") or ()), None)

    def _take_message(self, given: AdkEvent, stored: AdkEvent) -> None:
        if given.content is not None and given.content is self._theirs.user_content:
            self._theirs.user_content = stored.content
            # ADK hands a workflow's first node this very object, not what was stored.
            if stored.content != given.content and not hasattr(self._theirs.agent, "sub_agents"):
                given.content.parts = stored.content.parts if stored.content else []

    async def shown(self, event: AdkEvent) -> AdkEvent:
        """What the caller gets in place of `event`."""
        if not (self.exit.is_guarded or registry_of(self.plugins).chains["on_event"].hooks):
            return event
        ours = copy_event(our_event(event))
        ours = await self.plugins.on_event_callback(self.invocation, ours) or ours
        ours = replace(ours, partial=event.partial if ours.partial is None else ours.partial)
        if self.exit.is_guarded:  # ADK takes one event for one, so a chunk that is held back goes out empty.
            ours = (await self._delivery.push(ours) or [self._scope.new_event(ours.author, partial=True)])[-1]
        return their_event(ours, event)

    def cancellation(self) -> BaseException | None:
        """Why ADK is unwinding, if it is calling because the run was cancelled or the caller left."""
        ending = sys.exception()
        is_new = ending is not self._callers_exception
        return ending if is_new and isinstance(ending, asyncio.CancelledError | GeneratorExit) else None

    def _aborted(self) -> None:
        if ending := self.cancellation():  # Else it is ADK's abort(), and after_run follows.
            self.end(ending).subscribe()

    async def complete(self) -> None:
        if self.is_nested or self.is_over:
            return await self.end(None)
        try:
            await self.plugins.after_run_callback(self.invocation)
            await self._store_unsaved()
        except BaseException as ending:
            await self.fail(ending)
            raise
        return await self.end(None)

    async def _store_unsaved(self) -> None:
        """Writes that no event carried, as in `after_run` or on a chunk that only reports usage."""
        invocation = self.invocation
        for context, stored in self.stored_deltas.items():
            for key, value in context.actions.state_delta.items():
                if key not in stored or stored[key] is not value:
                    invocation.actions.state_delta[key] = invocation.state.get(key)
        self._untap()
        if invocation.actions.state_delta or invocation.actions.artifact_delta:
            await self._persist(
                self._theirs.session_service.append_event, their_event(self._scope.new_event())
            )

    async def fail(self, ending: BaseException) -> None:
        try:
            if isinstance(ending, Exception) and not (self.is_nested or self.is_over):
                self._scope.run.error = await screened_error(self.exit, ending)
                self._end_spans(ending)
                await self.plugins.on_run_error_callback(self.invocation, ending).on_error_complete()
        finally:
            await self.end(ending)

    def end(self, ending: BaseException | None) -> Completable:
        """Only the first call counts."""
        if self.is_over:
            return Completable.complete()
        self.is_over = True
        self._untap()
        self._end_spans(ending)
        failed = RunOutcome.FAILED if isinstance(ending, Exception) else RunOutcome.CANCELLED
        outcome = RunOutcome.COMPLETED if ending is None else failed
        told = (
            Completable.complete()
            if self.is_nested
            else Completable(lambda: self.exit.close(may_wait=outcome is not RunOutcome.CANCELLED)).and_then(
                self.plugins.on_run_end_callback(self.invocation, outcome)
            )
        )
        return told.do_finally(lambda: self._on_end(self)).uncancellable()

    def _end_spans(self, ending: BaseException | None) -> None:
        for call in self.calls.values():
            call.settle()
        for scope in reversed(list(self._spans)):
            self._end_span(scope, ending)


def _child_of(caller: HostedContext, theirs: AdkInvocation) -> HostedScope:
    parent = caller._scope
    assert isinstance(parent, HostedScope)
    conversation = Conversation(replace(our_session(theirs.session), id=caller.session_id), Journal())
    return dataclasses.replace(
        parent, adk=theirs, conversation=conversation, branch=theirs.branch, parent=caller._step
    )


class _WatchedAbortState(_AbortState):
    """ADK calls no run-level hook when the caller's task is cancelled. Setting this flag is all that it does."""

    _on_abort: Callable[[], object]

    @classmethod
    def watch(cls, theirs: AdkInvocation, on_abort: Callable[[], object]) -> None:
        theirs._abort_state.__class__ = cls
        vars(theirs._abort_state)["_on_abort"] = on_abort

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "aborted" and value:
            self._on_abort()
