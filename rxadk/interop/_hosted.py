"""Our contexts over ADK's own, for rxadk plugins that run there."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

from rxadk.context import Context, InvocationContext
from rxadk.context.internal import AgentScope, Conversation, Journal, Run, RunState, ToolStep
from rxadk.data import Event, EventActions, State
from rxadk.hooks import PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.interop import _adk as adk
from rxadk.interop._services import ArtifactsFromAdk, MemoryFromAdk
from rxadk.interop._values import follow, our_config, our_confirmation, our_session, update_actions
from rxadk.interop._views import AgentFromAdk


class _StateThatKeepsKeys(State):
    def __delitem__(self, key: str) -> None:
        """ADK's stores cannot remove a key; its own way is to set None."""
        if key not in self:
            raise KeyError(key)
        self[key] = None


class _NoSessionService:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"session_service.{name} does not cross to ADK. Read context.session and write context.state."
        )


class _HostedRun(Run):
    theirs: adk.InvocationContext

    def count_model_call(self, agent_name: str) -> None:
        try:
            self.theirs.increment_llm_call_count()
        except Exception as error:
            self.fatal = error
            raise


@dataclass(eq=False)
class HostedScope(AgentScope):
    theirs: adk.InvocationContext = None  # type: ignore[assignment]

    @classmethod
    def of_run(cls, theirs: adk.InvocationContext, plugins: PluginManager) -> "HostedScope":
        recorder = registry_of(plugins).recorder
        session = our_session(theirs.session, is_whole=bool(recorder.detailed))
        run = _HostedRun(
            theirs.invocation_id,
            session,
            our_config(theirs.run_config or adk.RunConfig(), is_whole=bool(recorder.detailed)),
            RunState(session.state),
            registry_of(plugins).gate,
            session_service=_NoSessionService(),  # type: ignore[arg-type]
            artifact_service=ArtifactsFromAdk(theirs.artifact_service) if theirs.artifact_service else None,
            memory_service=MemoryFromAdk(theirs.memory_service) if theirs.memory_service else None,
        )
        run.theirs = theirs
        agent: Any = AgentFromAdk(theirs.agent, theirs.app_name)
        conversation = Conversation(session, Journal())
        return cls(
            run,
            conversation,
            agent,
            plugins,
            recorder,
            run.id,
            theirs.user_content,
            theirs.branch,
            theirs=theirs,
        )

    @cached_property
    def context(self) -> "HostedInvocation":
        return HostedInvocation(self)

    def view(self) -> "HostedInvocation":
        """Its context, brought up to date with ADK's."""
        session, theirs = self.conversation.session, self.theirs
        session_id = self.run.session.id  # Also for an `AgentTool`'s child.
        follow(session, theirs.session, is_whole=bool(self.recorder.detailed)).id = session_id
        if self.parent is None and vars(self.agent)["original"] is not theirs.agent:
            self.agent = AgentFromAdk(theirs.agent, theirs.app_name)  # type: ignore[assignment]
        self.user_content = theirs.user_content
        return self.context

    def under(self, caller: "HostedContext", theirs: adk.InvocationContext) -> "HostedScope":
        """ADK gives an `AgentTool`'s child a run of its own. For our plugins it is part of the caller's."""
        conversation = Conversation(our_session(theirs.session), Journal())
        return replace(
            self, theirs=theirs, conversation=conversation, branch=theirs.branch, parent=caller._step
        )

    @property
    def own_step(self) -> "HostedStep":
        """One for all the agents of a conversation, which takes the writes that have no event yet."""
        unsaved: list[Any] = self.conversation.unsaved
        if not unsaved:
            unsaved.append(HostedStep(self, None))
        return unsaved[0]  # type: ignore[no-any-return]

    def attach_unsaved(self, event: Event) -> bool:
        """Whether there was anything to attach."""
        if (unsaved := self.own_step.given_actions) is not None:
            self.own_step.given_actions = None
            unsaved.merge(event.actions)
            event.actions = unsaved
        return unsaved is not None


class HostedStep(ToolStep):
    """ADK keeps the state, so a write goes straight into its session and its actions."""

    @property
    def state(self) -> State:  # type: ignore[override]
        return _StateThatKeepsKeys(self.scope.conversation.session.state, lambda: self.actions.state_delta)

    def flush(self) -> None:
        pass

    def publish(self) -> None:
        pass


class HostedInvocation(InvocationContext):
    def __init__(self, scope: HostedScope) -> None:
        self._scope, self._adk = scope, scope.theirs

    @property
    def end_invocation(self) -> bool:
        return self._adk.end_invocation

    @end_invocation.setter
    def end_invocation(self, value: bool) -> None:
        self._adk.end_invocation = value


class HostedContext(Context):
    """Its `actions` are ADK's own object, so nothing needs copying back."""

    _scope: HostedScope
    asked_for_confirmation = False

    def __init__(self, scope: HostedScope, theirs: adk.Context) -> None:
        confirmation = our_confirmation(theirs.tool_confirmation) if theirs.tool_confirmation else None
        self._scope, self._adk = scope, theirs
        self._step = HostedStep(scope, theirs.function_call_id, confirmation)
        self._step.context = self
        self._step.given_actions = theirs.actions  # type: ignore[assignment]
        vars(theirs)["_rxadk"] = self

    def request_confirmation(self, hint: str = "", payload: Any = None) -> None:
        self._adk.request_confirmation(hint=hint, payload=payload)
        self.asked_for_confirmation = True


class AttemptContext(HostedContext):
    """One attempt at a tool call. Its actions have our type, for a stand-in to write and a recording to read."""

    request_confirmation = Context.request_confirmation

    def __init__(self, call: HostedContext) -> None:
        self._scope, self._adk = call._scope, call._adk
        self._step = HostedStep(call._scope, call.function_call_id, call.tool_confirmation)
        self._step.context = self
        self._step.event_id = call.event_id
        self._step.given_actions = EventActions()
        update_actions(self.actions, self._adk.actions)
