"""One of ADK's runs, as all the converted plugins in it and the dispatch record see it."""

from __future__ import annotations

import asyncio
import dataclasses
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from rxadk.data import RunOutcome
from rxadk.hooks import PluginManager
from rxadk.interop import _adk as adk
from rxadk.interop._hosted import HostedContext, HostedScope
from rxadk.interop._seal import sealed
from rxadk.interop._services import ScreenedArtifacts
from rxadk.interop._tap import tap
from rxadk.interop._to_events import Events
from rxadk.interop._to_steps import ModelCall, ToolCall, calling_tool
from rxadk.interop._values import their_event
from rxadk.interop._views import AgentFromAdk
from rxadk.records import AgentRecord, Outcome, RunRecord
from rxadk.records.internal import recorded
from rxadk.rx import Completable
from rxadk.text import Refusal
from rxadk.text.internal import screened_error


def invocation_in(arguments: Iterable[Any]) -> Any:
    """That of the context among a hook's arguments."""
    contexts = (getattr(each, "_invocation_context", each) for each in arguments)
    return next((each for each in contexts if isinstance(each, adk.InvocationContext)), None)


def run_of(theirs: adk.InvocationContext) -> Run | None:
    """It is kept on the one object that every copy of a run's context shares."""
    return vars(theirs._abort_state).get("_rxadk")


class Run:
    def __init__(
        self, theirs: adk.InvocationContext, plugins: PluginManager, on_end: Callable[[Run], None]
    ) -> None:
        self._theirs, self._on_end = theirs, on_end
        self.calls: dict[HostedContext, ModelCall | ToolCall] = {}
        self.occasions: dict[HostedContext | None, Any] = {}  # The last of each step, and of the run itself.
        self.stored_deltas: dict[HostedContext, dict[str, Any]] = {}  # For each model step.
        self.state_delta: dict[str, Any] = {}  # The caller's, which ADK shows only with the stored message.
        self.borrowed = ExitStack()
        self.watched: dict[int, object] = {}  # The agents whose attributes are borrowed, by id.
        self.listings: dict[int, list[adk.BaseTool]] = {}  # By the id of a toolset that asks a server.
        self.is_over = False
        self.refusal: Refusal | None = None  # Of the message.
        self._callers_exception = sys.exception()  # A run may well start in an `except` block.
        self._agents: dict[int, HostedScope] = {}
        self._contexts: dict[int, HostedContext] = {}
        self._spans: dict[HostedScope, Any] = {}
        caller = calling_tool.get() if theirs._parent_invocation_id else None
        self.is_nested = caller is not None
        self.scope = caller._scope.under(caller, theirs) if caller else HostedScope.of_run(theirs, plugins)
        self.events = Events(self.scope)
        if not self.is_nested:
            self.borrowed.callback(tap(theirs.session_service, "append_event", theirs.session, self._store))
            self._spans[self.scope] = recorded(RunRecord, theirs.app_name, self.scope)
            if self.scope.exit.is_guarded and theirs.artifact_service:
                vars(theirs)["artifact_service"] = ScreenedArtifacts(theirs.artifact_service, self.scope.exit)
        theirs._abort_state.__class__ = _WatchedAbortState
        vars(theirs._abort_state)["_rxadk"] = self

    @property
    def is_watched(self) -> bool:
        return bool(self.scope.recorder.observers or sealed.get())

    def context(self, theirs: adk.Context) -> HostedContext:
        """ADK makes a context for each hook, but those of one step share their actions."""
        self.scope.view()
        if (key := id(theirs._event_actions)) not in self._contexts:
            self._contexts[key] = HostedContext(self.agent(theirs._invocation_context), theirs)
        return self._contexts[key]

    def agent(self, theirs: adk.InvocationContext) -> HostedScope:
        if id(theirs) not in self._agents:
            agent: Any = AgentFromAdk(theirs.agent, theirs.app_name)
            parents = (each for each in reversed(self._agents.values()) if agent.parent_agent == each.agent)
            parent = next(parents, self.scope)
            path = (*parent.path, agent.name)
            self._agents[id(theirs)] = dataclasses.replace(
                self.scope, theirs=theirs, agent=agent, branch=theirs.branch, parent=parent, path=path
            )
        return self._agents[id(theirs)]

    def tool_call(self, context: HostedContext, tool: adk.BaseTool, args: dict[str, Any]) -> ToolCall:
        """The same for all of one call's hooks, whichever comes first."""
        if not isinstance(call := self.calls.get(context), ToolCall):
            call = self.calls[context] = ToolCall(context, tool, args)
        return call

    def begin_agent(self, context: HostedContext) -> None:
        self._spans[context._scope] = recorded(AgentRecord, context.agent_name, context._scope)

    def end_agent(self, context: HostedContext, ending: BaseException | None = None) -> None:
        if span := self._spans.pop(context._scope, None):
            span.__exit__(None, ending, None)

    def skip_agent(self, context: HostedContext) -> None:
        if span := self._spans.get(context._scope):
            span.__enter__().update(outcome=Outcome.NEVER_ASKED, hidden_by=context._step.answered_by)
        self.end_agent(context)

    async def _store(self, append: Callable[..., Any], session: adk.Session, event: adk.Event) -> adk.Event:
        """ADK goes on to emit `event`, so that is made what the caller should get."""
        if event.partial:
            return await append(session=session, event=event)  # type: ignore[no-any-return]
        if (context := self._contexts.get(id(event.actions))) in self.stored_deltas:
            self.stored_deltas[context] = dict(event.actions.state_delta)
        if context in self.calls:
            self.calls[context].settle()
        if event.author == "user":
            final = await self._store_message(append, event)
        else:
            final = await self.events.deliver(await self.events.store(append, event))
        vars(event).update(vars(final))
        event.model_fields_set.update(final.model_fields_set)
        return event

    async def _store_message(self, append: Callable[..., Any], event: adk.Event) -> adk.Event:
        self.state_delta.update(event.actions.state_delta)
        try:
            stored = await self.events.store(append, event)
        except BaseException as ending:
            await self.fail_early(ending)
            raise
        if event.content is not None and event.content is self._theirs.user_content:
            self._theirs.user_content = stored.content
            # ADK hands a workflow's first node this very object, not what was stored.
            if stored.content != event.content and not hasattr(self._theirs.agent, "sub_agents"):
                event.content.parts = stored.content.parts if stored.content else []
        return stored

    def cancellation(self) -> BaseException | None:
        """Why ADK is unwinding, if it is calling because the run was cancelled or the caller left."""
        ending = sys.exception()
        is_new = ending is not self._callers_exception
        return ending if is_new and isinstance(ending, asyncio.CancelledError | GeneratorExit) else None

    async def complete(self) -> None:
        if self.is_nested or self.is_over:
            return await self.end(None)
        try:
            await self.scope.plugins.after_run_callback(self.scope.view())
            await self._store_unsaved()
        except BaseException as ending:
            await self.fail(ending)
            raise
        return await self.end(None)

    async def _store_unsaved(self) -> None:
        """Our hooks' writes that no event carried, as in `after_run` or on a chunk that only reports usage."""
        invocation = self.scope.view()
        for context, stored in self.stored_deltas.items():
            for key, value in context.actions.state_delta.items():
                if key not in stored or stored[key] is not value:
                    invocation.actions.state_delta[key] = invocation.state.get(key)
        self.borrowed.close()
        if invocation.actions.state_delta or invocation.actions.artifact_delta:
            append = self._theirs.session_service.append_event
            await self.events.store(append, their_event(self.scope.new_event()))

    async def screened(self, error: Exception) -> Exception:
        """ADK may have wrapped a guard's own failure, which must still say why."""
        is_a_guards = error.__cause__ in self.scope.exit.failures
        return error if is_a_guards else await screened_error(self.scope.exit, error)

    async def fail_early(self, ending: BaseException) -> None:
        """Unless it runs the root as a node, ADK tells no plugin of a run that ends before its message is stored."""
        if self._theirs._event_queue is None:
            await self.fail(ending)

    async def fail(self, ending: BaseException) -> None:
        scope = self.scope
        try:
            if isinstance(ending, Exception) and not (self.is_nested or self.is_over):
                ending = scope.run.error = await self.screened(ending)
                self._end_spans(ending)
                await scope.plugins.on_run_error_callback(scope.view(), ending).on_error_complete()
        finally:
            await self.end(ending)

    def end(self, ending: BaseException | None) -> Completable:
        """Only the first call counts."""
        if self.is_over:
            return Completable.complete()
        self.is_over, scope = True, self.scope
        self.borrowed.close()
        self._end_spans(ending)
        failed = RunOutcome.FAILED if isinstance(ending, Exception) else RunOutcome.CANCELLED
        outcome = RunOutcome.COMPLETED if ending is None else failed

        async def tell() -> None:
            if not self.is_nested:
                await scope.exit.close(may_wait=outcome is not RunOutcome.CANCELLED)
                await scope.plugins.on_run_end_callback(scope.view(), outcome)

        return Completable(tell).do_finally(lambda: self._on_end(self)).uncancellable()

    def _end_spans(self, ending: BaseException | None) -> None:
        for call in self.calls.values():
            call.settle()
        while self._spans:
            self._spans.popitem()[1].__exit__(None, ending, None)


class _WatchedAbortState(adk._AbortState):
    """ADK calls no run-level hook when the caller's task is cancelled. Setting this flag is all that it does."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        run: Run = vars(self)["_rxadk"]
        if name == "aborted" and value and (ending := run.cancellation()):  # Else after_run follows.
            run.end(ending).subscribe()
