"""An ADK app as the instruments see it, and on ADK's own runner."""

import copy
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import ExitStack, aclosing
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from google.adk.agents.run_config import RunConfig as AdkRunConfig
from google.adk.apps.app import App as AdkApp
from google.adk.plugins.base_plugin import BasePlugin as AdkPlugin
from google.adk.plugins.plugin_manager import PluginManager as AdkPluginManager
from google.adk.runners import InMemoryRunner as AdkInMemoryRunner
from google.adk.runners import Runner as AdkRunner
from google.adk.sessions.base_session_service import BaseSessionService as AdkSessions
from google.adk.sessions.in_memory_session_service import InMemorySessionService as AdkInMemorySessions
from google.adk.workflow import BaseNode as AdkNode
from google.genai.types import Content

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.data import Event, RunConfig, Session
from rxadk.data.internal import clone, copy_event
from rxadk.hooks import BasePlugin, PluginManager
from rxadk.hooks.internal import POINTS, registry_of
from rxadk.interop._from_plugin import PluginFromAdk, overrides
from rxadk.interop._services import SessionsInAdk
from rxadk.interop._stand_ins import their_agent, their_plugin
from rxadk.interop._to_agents import CALLBACK_HOOKS, callback_names, watch
from rxadk.interop._to_plugin import ADK_HOOKS, PluginInAdk, group_of, take_over
from rxadk.interop._values import our_event, our_session, their_config, their_event
from rxadk.interop._views import AgentFromAdk
from rxadk.records import HookRecord
from rxadk.records.internal import Span, fields_for

_WATCHER = "rxadk"  # A plugin with no hooks, which carries the bridge into the runners of `AgentTool`s.

_watched: "WeakKeyDictionary[AdkRunner, WatchedRunner]" = WeakKeyDictionary()


class AppFromAdk(App):
    """To read, and to give to an instrument. Its plugins and agents are views of ADK's."""

    runtime = "google-adk"

    def __init__(self, target: Any) -> None:
        if isinstance(target, str | Path):
            target = _in_folder(Path(target))
        if isinstance(target, AdkRunner):
            target = target.app.model_copy(update={"plugins": list(target.plugin_manager.plugins)})
        elif isinstance(target, AdkNode):
            target = AdkApp.model_construct(name=target.name, root_agent=target)
        if not isinstance(target, AdkApp):
            raise TypeError(
                f"Expected an app, an agent or a runner, not google-adk's {type(target).__name__}."
            )
        self.original, self.name = target, target.name
        self.root_agent = AgentFromAdk(target.root_agent)  # type: ignore[assignment]
        self.plugins = [
            each.original if isinstance(each, PluginInAdk) else PluginFromAdk(each, stays_on_adk=True)
            for each in target.plugins
        ]


def _in_folder(folder: Path) -> Any:
    from google.adk.cli.utils.agent_loader import AgentLoader  # It brings ADK's whole command line.

    folder = folder.expanduser().resolve()
    return AgentLoader(str(folder.parent)).load_agent(folder.name)


class WatchedRunner:
    """ADK's `Runner`, with a dispatch record. What goes in and comes out has our types."""

    def __init__(self, runner: AdkRunner) -> None:
        self.runner = runner = copy.copy(runner)
        self.plugins = list(runner.plugin_manager.plugins)
        watcher = PluginInAdk(BasePlugin(_WATCHER))
        watcher.original.in_replay = "skipped"
        runner.plugin_manager = AdkPluginManager([watcher, *self.plugins])
        take_over(runner.plugin_manager, watcher)
        self.recorder = registry_of(group_of(watcher, runner.plugin_manager.plugins).plugins).recorder
        self._agents = AgentFromAdk(runner.agent).walk(into_tools=True)

    @classmethod
    def of(
        cls, target: Any, plugins: Iterable[Any] | None, store: Any, app_name: str | None
    ) -> "WatchedRunner":
        """Our own agents and plugins among these are converted."""
        if isinstance(target, AdkRunner) and plugins is None and store is None:
            if target not in _watched:  # So that it keeps its clock from test to test.
                _watched[target] = cls(target)
            return _watched[target]
        if isinstance(target, BaseAgent):
            target = their_agent(target)
        app = target if isinstance(target, AppFromAdk) else AppFromAdk(target)
        theirs = [
            each if isinstance(each, AdkPlugin) else their_plugin(each)
            for each in (*app.plugins, *(plugins or ()))
        ]
        runner = AdkInMemoryRunner(app=app.original.model_copy(update={"plugins": theirs}))
        runner.app_name = app_name or app.name
        if store is not None:
            runner.session_service = store if isinstance(store, AdkSessions) else SessionsInAdk(store)
        return cls(runner)

    def hooks_of(self, plugin: AdkPlugin) -> frozenset[str] | PluginManager:
        """The short names of an ADK plugin's hooks, or the bundle that holds a converted plugin."""
        if isinstance(plugin, PluginInAdk):
            return plugin.converted
        return frozenset(hook for hook in (*ADK_HOOKS, "close") if overrides(plugin, POINTS[hook].method))

    def idle_plugin(self) -> AdkPlugin:
        return AdkPlugin("no_plugin")

    def agent_lanes(self) -> set[str]:
        lanes = set()
        for agent in self._agents:
            lanes.add(f"agent.{agent.name}")
            lanes.update(f"{name}.{hook}" for hook in CALLBACK_HOOKS for name in callback_names(agent, hook))
            names = (getattr(each, "name", None) or getattr(each, "__name__", None) for each in agent.tools)
            lanes.update(f"tool.{name}" for name in names if name)
            if model := getattr(agent, "model", None):
                lanes.add(f"model.{getattr(model, 'model', model)}")
        return lanes

    async def session(self, user_id: str, session_id: str, state: Mapping[str, Any] | None) -> Session:
        store = self.runner.session_service
        key: dict[str, Any] = {"app_name": self.runner.app_name, "user_id": user_id, "session_id": session_id}
        if state is not None:
            await store.delete_session(**key)
        found = await store.get_session(**key)
        return our_session(found or await store.create_session(**key, state=dict(state or {})))

    async def restore(
        self, user_id: str, session_id: str, state: Mapping[str, Any], events: Sequence[Event]
    ) -> None:
        store = self.runner.session_service = AdkInMemorySessions()
        await self.session(user_id, session_id, clone(dict(state)))
        stored = store.sessions[self.runner.app_name][user_id][session_id]
        stored.events += (their_event(copy_event(each)) for each in events)

    async def events(
        self,
        user_id: str,
        session_id: str,
        message: Content,
        config: Any,
        state_delta: Mapping[str, Any] | None,
    ) -> AsyncGenerator[Event, None]:
        run = self.runner.run_async(
            user_id=user_id,
            session_id=session_id,
            new_message=message,
            run_config=config if isinstance(config, AdkRunConfig) else their_config(config or RunConfig()),
            state_delta=dict(state_delta) if state_delta else None,
        )
        with ExitStack() as borrowed:
            watch(
                [each.original for each in self._agents], borrowed
            )  # A Workflow's run does not show its agents.
            async with aclosing(run) as events:
                async for event in events:
                    yield our_event(event)

    async def close(self) -> None:
        """Each plugin's `close` is in the record, as its other hooks are."""
        manager = self.runner.plugin_manager
        watcher, *_ = manager.plugins
        manager.plugins = [*map(self._closing, self.plugins), watcher]  # The record ends with the watcher.
        try:
            await self.runner.close()
        finally:
            manager.plugins = [watcher, *self.plugins]

    def _closing(self, plugin: AdkPlugin) -> Any:
        async def close() -> None:
            fields = {"name": plugin.name, "hook": "close", "is_plugin": True, "arguments": {}}
            with Span(self.recorder, HookRecord, fields_for(None, fields)):
                await plugin.close()

        return SimpleNamespace(name=plugin.name, close=close) if overrides(plugin, "close") else plugin
