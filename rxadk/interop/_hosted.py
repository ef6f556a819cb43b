"""Our contexts over ADK's own, for rxadk plugins that run there."""

from typing import Any, NoReturn

from google.adk.agents.context import Context as AdkContext
from google.adk.agents.invocation_context import InvocationContext as AdkInvocation
from google.adk.agents.run_config import RunConfig as AdkRunConfig

from rxadk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from rxadk.context import Context, InvocationContext
from rxadk.data import RunConfig, State, StreamingMode
from rxadk.hooks import PluginManager
from rxadk.interop._services import ArtifactsFromAdk, MemoryFromAdk
from rxadk.interop._values import our_confirmation, our_session

_AGENT_KINDS = {kind.__name__: kind for kind in (LlmAgent, LoopAgent, ParallelAgent, SequentialAgent)}


class HostedAgent:
    """ADK's agent, standing in for ours. It passes for ours in `isinstance`, which a guard may well test."""

    def __init__(self, original: Any, app_name: str = "") -> None:
        self.original = original  # None at the top of a Workflow.
        self.name = getattr(original, "name", app_name)
        self.description = getattr(original, "description", "")
        self._callbacks: dict[str, Any] = {}  # ADK calls them, out of the dispatch record's sight.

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


class HostedInvocation(InvocationContext):
    def __init__(self, theirs: AdkInvocation, plugins: PluginManager) -> None:
        self._adk = theirs.model_copy()  # So that setting up cannot change ADK's.
        config = theirs.run_config or AdkRunConfig()
        super().__init__(
            session=our_session(theirs.session),
            agent=HostedAgent(theirs.agent, theirs.app_name),  # type: ignore[arg-type]
            invocation_id=theirs.invocation_id,
            user_content=theirs.user_content,
            branch=theirs.branch,
            run_config=RunConfig(
                streaming_mode=StreamingMode.SSE
                if config.streaming_mode.name == "SSE"
                else StreamingMode.NONE,
                max_llm_calls=config.max_llm_calls,
                custom_metadata=config.custom_metadata,
            ),
            plugin_manager=plugins,
            session_service=_NoSessionService(),  # type: ignore[arg-type]
            artifact_service=ArtifactsFromAdk(theirs.artifact_service) if theirs.artifact_service else None,
            memory_service=MemoryFromAdk(theirs.memory_service) if theirs.memory_service else None,
        )
        self._adk = theirs

    @property
    def end_invocation(self) -> bool:
        return self._adk.end_invocation

    @end_invocation.setter
    def end_invocation(self, value: bool) -> None:
        self._adk.end_invocation = value

    @property
    def state(self) -> State:
        return _StateThatKeepsKeys(self.session.state, lambda: self.actions.state_delta)

    def _count_llm_call(self) -> None:
        self._adk.increment_llm_call_count()


class HostedContext(Context):
    """Its `actions` are ADK's own object, so nothing needs copying back."""

    asked_for_confirmation = False

    def __init__(self, invocation: InvocationContext, theirs: AdkContext) -> None:
        super().__init__(
            invocation,
            function_call_id=theirs.function_call_id,
            tool_confirmation=our_confirmation(theirs.tool_confirmation)
            if theirs.tool_confirmation
            else None,
        )
        self._adk, self._actions = theirs, theirs.actions  # type: ignore[assignment]
        vars(theirs)["_rxadk"] = self

    @property
    def state(self) -> State:
        return _StateThatKeepsKeys(self.session.state, lambda: self.actions.state_delta)

    def request_confirmation(self, hint: str = "", payload: Any = None) -> None:
        self._adk.request_confirmation(hint=hint, payload=payload)
        self.asked_for_confirmation = True
