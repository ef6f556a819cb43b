"""The one seam between the instruments and a runtime."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from rxadk.agents import LlmAgent
from rxadk.context import Context, ReadonlyContext
from rxadk.context.internal import Outside, outside
from rxadk.data import Event, LlmRequest, RunConfig, Session
from rxadk.hooks import PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.interop.internal import is_adks
from rxadk.models import BaseLlm
from rxadk.runner import Message, Runner
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.rx.internal import as_one_shot
from rxadk.services import InMemorySessionService
from rxadk.testing.harness._director import Director
from rxadk.tools import BaseTool, BaseToolset
from rxadk.tools.internal import tool_result


class Member(NamedTuple):
    """One plugin of an app, as its author wrote it."""

    name: str  # As in the dispatch record.
    plugin: Any
    hooks: frozenset[str]  # The short names of those that it has.


class RxadkHost:
    """One app on our runner. A subclass has another runtime's, and all that goes in or out keeps our types."""

    runtime = "rxadk"  # It picks the wording of fixes.

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.records = runner.dispatch_records
        self.order = registry_of(runner.plugin_manager).recorder.order  # It numbers their starts and ends.
        if any(is_adks(member.plugin) for member in self.members()):
            self.runtime = "google-adk"  # The plugin's author has only ADK's hooks, wherever it runs.

    def without_plugins(self) -> list[Any]:
        """What to give `host_for` as the plugins, to get this runtime with no hooks."""
        return []

    def stand_ins(self, tools: Sequence[Any]) -> list[Any]:
        """Takes what the user gave as `tools=` beside an app, and gives those that stand in for its tools."""
        return list(tools)

    def raise_if_refused(self) -> None:
        """Called after a play, in which the app may have reached for something real that has no stand-in."""

    def members(self) -> list[Member]:
        """The plugins in the order in which they are asked, each bundle followed by what is in it."""
        return list(members_of(self.runner.plugin_manager))

    def lanes(self) -> set[str]:
        """The lane of each hook, agent, model and tool, so that a misspelt one cannot pass by staying empty."""
        lanes = {f"{member.name}.{hook}" for member in self.members() for hook in member.hooks}
        for agent in self.runner.agent.walk(into_tools=True):
            lanes.add(f"agent.{agent.name}")
            lanes.update(
                f"{hook.name}.{name}" for name, chain in agent.callback_chains.items() for hook in chain.hooks
            )
            tools = agent.tool_entries() if isinstance(agent, LlmAgent) else []
            lanes.update(f"tool.{tool.name}" for tool in tools if isinstance(tool, BaseTool))
            if model := getattr(agent, "model", None):
                lanes.add(f"model.{model.model if isinstance(model, BaseLlm) else model}")
        config = self.runner.app.events_compaction_config
        if config and config.summarizer and config.summarizer.llm:
            lanes.add(f"model.{config.summarizer.llm.model}")
        return lanes

    def session(
        self, user_id: str, session_id: str, state: Mapping[str, Any] | None = None
    ) -> Maybe[Session]:
        """The session as it is stored. It is created if it does not exist, and afresh if `state` is given."""
        store = self.runner.session_service
        key: dict[str, Any] = {"app_name": self.runner.app_name, "user_id": user_id, "session_id": session_id}

        async def found_or_new() -> Any:
            if state is not None:
                await as_one_shot(store.delete_session(**key))
            found = await as_one_shot(store.get_session(**key))
            return found or await as_one_shot(store.create_session(**key, state=state))

        return Maybe(found_or_new)

    def restore(
        self, user_id: str, session_id: str, state: Mapping[str, Any], events: Sequence[Event]
    ) -> Completable:
        """Have the store hold this session alone. The events' writes are in `state` already. It needs `swap`."""
        store = self.runner.session_service
        assert isinstance(store, RestorableStore)
        return Completable(partial(store.restore, self.runner.app_name, user_id, session_id, state, events))

    def send(
        self,
        user_id: str,
        session_id: str,
        message: Message,
        run_config: RunConfig | None,
        state_delta: Mapping[str, Any] | None,
    ) -> Flowable[Event]:
        """One run, as its caller gets it. Disposal cancels it."""
        return self.runner.run_async(
            user_id=user_id,
            session_id=session_id,
            new_message=message,
            run_config=run_config,
            state_delta=state_delta,
        )

    def directed(self, director: Director) -> AbstractContextManager[object]:
        """For this long, each model call, tool call and write to the session goes through `director`."""
        return self.standing_in(_Directed(director, outside.get()))

    @contextmanager
    def standing_in(self, world: Outside) -> Iterator[None]:
        """For this long, `world` takes the place of the models, the tools and the servers of toolsets."""
        token = outside.set(world)
        try:
            yield
        finally:
            outside.reset(token)

    def close(self) -> Completable:
        return Completable.defer(self.runner.close)


class RestorableStore(InMemorySessionService):
    async def restore(
        self, app_name: str, user_id: str, session_id: str, state: Mapping[str, Any], events: Sequence[Event]
    ) -> None:
        super().__init__()
        await self.create_session(app_name=app_name, user_id=user_id, session_id=session_id, state=state)
        self._sessions[app_name, user_id, session_id].events.extend(events)


class _Directed(Outside):
    """The same world, reached when and if the schedule says so."""

    def __init__(self, director: Director, world: Outside) -> None:
        self._director, self._world = director, world

    def call_model(self, model: BaseLlm, request: LlmRequest, stream: bool, context: Context) -> Any:
        call = partial(self._world.call_model, model, request, stream, context)
        return Flowable(lambda: self._director.call_model(call))

    def call_tool(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Any:
        return Maybe(
            lambda: self._director.call(
                "tool", lambda: tool_result(self._world.call_tool(tool, args, context))
            )
        )

    def list_tools(self, toolset: BaseToolset, context: ReadonlyContext) -> Any:
        return self._world.list_tools(toolset, context)

    def append_event(
        self, store: Any, session: Session, event: Event, expected: Mapping[str, Any] | None
    ) -> Any:
        write = partial(self._world.append_event, store, session, event, expected)
        return Maybe(lambda: self._director.call("store", lambda: as_one_shot(write())))


def members_of(manager: PluginManager) -> Iterator[Member]:
    for member in registry_of(manager).members():
        plugin = member.plugin
        name = next((hook.name for hook in member.hooks.values()), plugin.get_name())
        is_converted = type(plugin).__module__.startswith("rxadk.interop")
        yield Member(name, vars(plugin)["original"] if is_converted else plugin, frozenset(member.hooks))
        if isinstance(plugin, PluginManager):
            yield from members_of(plugin)
