"""`InvocationContext`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from google.genai.types import Content

from rxadk.context._stores import StoreAccess
from rxadk.data import Event, EventActions, RunConfig, Session, State
from rxadk.data.internal import new_id
from rxadk.services import BaseArtifactService, BaseMemoryService, BaseSessionService

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent
    from rxadk.app import App
    from rxadk.context._context import Context
    from rxadk.hooks import PluginManager

_DEFAULT_CONFIG = RunConfig()


class LlmCallsLimitExceededError(RuntimeError):
    """A run reached `RunConfig.max_llm_calls`."""


@dataclass(slots=True)
class RunState:
    """What all agents of one conversation share during a run. An `AgentTool`'s child has its own."""

    session: Session  # The stored one, also under an AgentTool.
    llm_calls: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    app: App | None = None
    unsaved: EventActions | None = None  # Made with no event to carry them: the next stored one does.
    error: Exception | None = None  # What the run failed with, for hooks that run after that.
    is_nested: bool = False  # Under an AgentTool, where nothing can pause.
    approvals: dict[str, Any] = field(
        default_factory=dict
    )  # Answered confirmations by id, until each is used.
    answered: list[str] = field(default_factory=list)  # The paused agents that this run's message is for.
    resuming: set[str] = field(default_factory=set)  # Those agents and their ancestors, until each starts.
    awaiting: set[str] = field(default_factory=set)  # Agents that wait for a confirmation or a tool's result.

    @property
    def is_resumable(self) -> bool:
        config = self.app and self.app.resumability_config
        return bool(config and config.is_resumable)


class InvocationContext(StoreAccess):
    """One run, from one agent's point of view. The run-level hooks get the outermost."""

    _new_plugin_manager: ClassVar[Callable[[], PluginManager]]  # Set by `hooks`, which imports this package.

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
        self.session = session
        self.agent = agent
        self.invocation_id = invocation_id or f"e-{new_id()}"
        self.user_content = user_content
        self.branch = branch
        self.run_config = run_config or _DEFAULT_CONFIG
        self.plugin_manager = plugin_manager or InvocationContext._new_plugin_manager()
        self.session_service = session_service
        self.artifact_service = artifact_service
        self.memory_service = memory_service
        self.end_invocation = False  # Set it to stop this agent before its next model call.
        self.callback_context_data: dict[str, Any] = {}  # For hooks' own use, until the run ends.
        self.parent: InvocationContext | Context | None = (
            None  # What started this agent, or its AgentTool call.
        )
        self._path: tuple[str, ...] = ()
        self._run = RunState(session, app=app)
        self._histories: dict[tuple[str, str | None], Any] = {}  # Of `session`, by agent and branch.

    @property
    def invocation_context(self) -> InvocationContext:
        """Itself, so that code can take any kind of context."""
        return self

    @property
    def agent_name(self) -> str:
        """The name of the agent that is running."""
        return self.agent.name

    @property
    def app_name(self) -> str:
        """The name under which the app's sessions are stored."""
        return self.session.app_name

    @property
    def user_id(self) -> str:
        """The user whose session this is."""
        return self.session.user_id

    @property
    def session_id(self) -> str:
        """The id of the session."""
        return self.session.id

    @property
    def events(self) -> list[Event]:
        """The session's events so far, oldest first."""
        return self.session.events

    @property
    def node_path(self) -> str:
        """The agents that led here, as `root/child`."""
        return "/".join(self._path) or self.agent.name

    @property
    def actions(self) -> EventActions:
        """Actions for the next stored event."""
        if self._run.unsaved is None:
            self._run.unsaved = EventActions()
        return self._run.unsaved

    @property
    def state(self) -> State:
        """The session's state. A write goes with the next stored event."""
        return State(self.session.state, lambda: self.actions.state_delta)

    def _copy(self, **changes: Any) -> InvocationContext:
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | changes
        return copy

    def _count_llm_call(self) -> None:
        if 0 < (limit := self.run_config.max_llm_calls) < next(self._run.llm_calls):
            raise LlmCallsLimitExceededError(
                f"Max number of llm calls limit of {limit} exceeded, in agent {self.agent.name!r}. "
                "If the agent is not stuck in a loop, raise RunConfig(max_llm_calls=...)."
            )

    def _attach_unsaved(self, event: Event) -> None:
        if (unsaved := self._run.unsaved) is not None:
            self._run.unsaved = None
            unsaved.merge(event.actions)
            event.actions = unsaved
