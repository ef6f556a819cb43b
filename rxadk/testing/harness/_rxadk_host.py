"""An app on rxadk's runner."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.data import Event, RunConfig, Session
from rxadk.hooks import PluginManager
from rxadk.models import BaseLlm
from rxadk.runner import InMemoryRunner, Message, Runner
from rxadk.rx import Completable, Flowable, Maybe, Single
from rxadk.rx.internal import as_one_shot
from rxadk.testing.harness._director import Director
from rxadk.testing.harness._host import Host, Member
from rxadk.tools import AgentTool, BaseTool
from rxadk.tools.internal import tool_result


def host_for(target: object, plugins: Iterable[Any] | None = None, store: Any = None) -> Host:
    """Put an agent with its plugins, an app or a runner on the runtime that it was written for."""
    if isinstance(target, BaseAgent):
        return RxadkHost(InMemoryRunner(target, app_name="app", plugins=plugins, session_service=store))
    if isinstance(target, App) and plugins is None:
        return RxadkHost(InMemoryRunner(app=target, session_service=store))
    if isinstance(target, Runner) and plugins is None and store is None:
        return RxadkHost(target)
    if isinstance(target, App | Runner):
        raise TypeError("An App has its own plugins, and a Runner its own store too. Pass the agent instead.")
    raise TypeError(
        f"marbles.run takes an agent, an App or a Runner, not a {type(target).__name__}. "
        "The rest goes by name: marbles.run(plugins=[...], message=...)."
    )


class RxadkHost(Host):
    runtime = "rxadk"
    runner: Runner

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.records = runner.dispatch_records
        self.order = runner.plugin_manager._recorder.order

    def members(self) -> list[Member]:
        return list(_members(self.runner.plugin_manager))

    def lanes(self) -> set[str]:
        lanes = {f"{member.name}.{hook}" for member in self.members() for hook in member.hooks}
        for agent in self._agents():
            lanes.add(f"agent.{agent.name}")
            lanes.update(
                f"{hook.name}.{name}" for name, chain in agent._callbacks.items() for hook in chain.hooks
            )
            lanes.update(f"tool.{tool.name}" for tool in agent._resources() if isinstance(tool, BaseTool))
            if model := getattr(agent, "model", None):
                lanes.add(f"model.{model.model if isinstance(model, BaseLlm) else model}")
        return lanes

    def session(
        self, user_id: str, session_id: str, state: Mapping[str, Any] | None = None
    ) -> Maybe[Session]:
        store = self.runner.session_service
        key: dict[str, Any] = {"app_name": self.runner.app_name, "user_id": user_id, "session_id": session_id}

        async def found_or_new() -> Any:
            if state is not None:
                await as_one_shot(store.delete_session(**key))
            found = await as_one_shot(store.get_session(**key))
            return found or await as_one_shot(store.create_session(**key, state=state))

        return Maybe(found_or_new)

    def send(
        self,
        user_id: str,
        session_id: str,
        message: Message,
        run_config: RunConfig | None,
        state_delta: Mapping[str, Any] | None,
    ) -> Flowable[Event]:
        return self.runner.run_async(
            user_id=user_id,
            session_id=session_id,
            new_message=message,
            run_config=run_config,
            state_delta=state_delta,
        )

    @contextmanager
    def directed(self, director: Director) -> Iterator[None]:
        def model(call: Any) -> Any:
            return lambda *args, **named: Flowable(lambda: director.call_model(partial(call, *args, **named)))

        def tool(call: Any) -> Any:
            return lambda *args: director.call("tool", lambda: tool_result(call(*args)))

        def write(call: Any) -> Any:
            return lambda *args, **named: Single(
                lambda: director.call("store", lambda: as_one_shot(call(*args, **named)))
            )

        agents = self._agents()
        models = [getattr(agent, "_model", None) for agent in agents]
        tools = [each for agent in agents for each in agent._resources()]
        with ExitStack() as wrapped:
            for owners, kind, name, wrapper in (
                (models, BaseLlm, "generate_content", model),
                (tools, BaseTool, "_run_tool", tool),
                ([self.runner.session_service], object, "append_event", write),
            ):
                for owner in {id(each): each for each in owners if isinstance(each, kind)}.values():
                    wrapped.enter_context(_replaced(owner, name, wrapper(getattr(owner, name))))
            yield

    def close(self) -> Completable:
        return Completable.defer(self.runner.close)

    def _agents(self) -> list[BaseAgent]:
        agents = [self.runner.agent]
        for agent in agents:
            under = [each.agent if isinstance(each, AgentTool) else each for each in agent._resources()]
            agents += [each for each in under if isinstance(each, BaseAgent) and each not in agents]
        return agents


def _members(manager: PluginManager) -> Iterator[Member]:
    for member in manager._members():
        plugin = member.plugin
        name = next((hook.name for hook in member.hooks.values()), plugin.get_name())
        is_converted = type(plugin).__module__.startswith("rxadk.interop")
        yield Member(name, vars(plugin)["original"] if is_converted else plugin, frozenset(member.hooks))
        if isinstance(plugin, PluginManager):
            yield from _members(plugin)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
