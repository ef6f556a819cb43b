"""Our contexts over ADK's own, for rxadk plugins that run there."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

from google.adk.agents.context import Context as AdkContext
from google.adk.agents.invocation_context import InvocationContext as AdkInvocation
from google.adk.agents.run_config import RunConfig as AdkRunConfig

from rxadk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from rxadk.context import Context, InvocationContext
from rxadk.context.internal import AgentScope, Conversation, Journal, Run, RunState, ToolStep
from rxadk.data import Event, RunConfig, State, StreamingMode
from rxadk.hooks import PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.interop._services import ArtifactsFromAdk, MemoryFromAdk
from rxadk.interop._values import our_confirmation, our_session
from rxadk.text import Exit

_AGENT_KINDS = {kind.__name__: kind for kind in (LlmAgent, LoopAgent, ParallelAgent, SequentialAgent)}


class HostedAgent:
    """ADK's agent, standing in for ours. It passes for ours in `isinstance`, which a guard may well test."""

    def __init__(self, original: Any, app_name: str = "") -> None:
        self.original = original  # None at the top of a Workflow.
        self.name = getattr(original, "name", app_name)
        self.description = getattr(original, "description", "")
        self.callback_chains: dict[str, Any] = {}  # ADK calls them, out of the dispatch record's sight.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kinds = (_AGENT_KINDS.get(base.__name__) for base in type(self.original).__mro__)
        return next(filter(None, kinds), BaseAgent)

    @property
    def parent_agent(self) -> "HostedAgent | None":
        return HostedAgent(parent) if (parent := getattr(self.original, "parent_agent", None)) else None

    @property
    def sub_agents(self) -> tuple["HostedAgent", ...]:
        return tuple(map(HostedAgent, getattr(self.original, "sub_agents", ())))

    @property
    def root_agent(self) -> "HostedAgent":
        return parent.root_agent if (parent := self.parent_agent) else self

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("original"), name)

    def __eq__(self, other: object) -> bool:
        return type(other) is HostedAgent and other.name == self.name  # ADK copies its agents freely.

    def __hash__(self) -> int:
        return hash(self.name)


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
    adk: AdkInvocation

    def count_model_call(self, agent_name: str) -> None:
        try:
            self.adk.increment_llm_call_count()
        except Exception as error:
            self.fatal = error
            raise


@dataclass(eq=False)
class HostedScope(AgentScope):
    adk: AdkInvocation = None  # type: ignore[assignment]

    @classmethod
    def of_run(cls, theirs: AdkInvocation, plugins: PluginManager) -> "HostedScope":
        config = theirs.run_config or AdkRunConfig()
        session = our_session(theirs.session)
        run = _HostedRun(
            theirs.invocation_id,
            session,
            RunConfig(
                streaming_mode=StreamingMode.SSE
                if config.streaming_mode.name == "SSE"
                else StreamingMode.NONE,
                max_llm_calls=config.max_llm_calls,
                custom_metadata=config.custom_metadata,
            ),
            RunState(session.state),
            registry_of(plugins).gate,
            session_service=_NoSessionService(),  # type: ignore[arg-type]
            artifact_service=ArtifactsFromAdk(theirs.artifact_service) if theirs.artifact_service else None,
            memory_service=MemoryFromAdk(theirs.memory_service) if theirs.memory_service else None,
        )
        run.adk = theirs
        agent: Any = HostedAgent(theirs.agent, theirs.app_name)
        conversation, recorder = Conversation(session, Journal()), registry_of(plugins).recorder
        return cls(
            run,
            conversation,
            agent,
            plugins,
            recorder,
            run.id,
            theirs.user_content,
            theirs.branch,
            adk=theirs,
        )

    @cached_property
    def context(self) -> "HostedInvocation":
        return HostedInvocation(self)

    @property
    def own_step(self) -> "HostedStep":
        """One for all the agents of a conversation, which takes the writes that have no event yet."""
        unsaved: list[Any] = self.conversation.unsaved
        if not unsaved:
            unsaved.append(HostedStep(self, None))
        return unsaved[0]  # type: ignore[no-any-return]

    def attach_unsaved(self, event: Event) -> None:
        if (unsaved := self.own_step.given_actions) is not None:
            self.own_step.given_actions = None
            unsaved.merge(event.actions)
            event.actions = unsaved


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
        self._scope, self._adk = scope, scope.adk

    @property
    def end_invocation(self) -> bool:
        return self._adk.end_invocation

    @end_invocation.setter
    def end_invocation(self, value: bool) -> None:
        self._adk.end_invocation = value


class HostedContext(Context):
    """Its `actions` are ADK's own object, so nothing needs copying back."""

    asked_for_confirmation = False

    def __init__(self, scope: HostedScope, theirs: AdkContext) -> None:
        confirmation = our_confirmation(theirs.tool_confirmation) if theirs.tool_confirmation else None
        self._scope, self._adk = scope, theirs
        self._step = HostedStep(scope, theirs.function_call_id, confirmation)
        self._step.context = self
        self._step.given_actions = theirs.actions  # type: ignore[assignment]
        vars(theirs)["_rxadk"] = self
        if scope.exit.is_guarded:
            vars(theirs)["save_artifact"] = partial(_save_screened, scope.exit, theirs.save_artifact)

    def request_confirmation(self, hint: str = "", payload: Any = None) -> None:
        self._adk.request_confirmation(hint=hint, payload=payload)
        self.asked_for_confirmation = True


async def _save_screened(
    exit: Exit, save: Any, filename: str, artifact: Any, *args: Any, **named: Any
) -> Any:
    return await save(filename, await exit.screen(artifact, "agent"), *args, **named)
