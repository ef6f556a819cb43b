"""An ADK app as the instruments see it, and on ADK's own runner."""

import copy
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from google.adk.agents.run_config import RunConfig as AdkRunConfig
from google.adk.apps.app import App as AdkApp
from google.adk.artifacts import InMemoryArtifactService
from google.adk.auth.credential_service.in_memory_credential_service import InMemoryCredentialService
from google.adk.memory import InMemoryMemoryService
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
from rxadk.interop._seal import Seal, is_providers, sealed
from rxadk.interop._services import SessionsInAdk
from rxadk.interop._stand_ins import their_agent, their_plugin
from rxadk.interop._to_agents import CALLBACK_HOOKS, callback_names
from rxadk.interop._to_plugin import ADK_HOOKS, PluginInAdk, group_of
from rxadk.interop._values import our_event, our_session, their_config, their_event
from rxadk.interop._views import AgentFromAdk, is_a, is_function, is_remote
from rxadk.records import HookRecord
from rxadk.records.internal import Span, fields_for

_IN_THE_CLOUD = (
    "BigQueryAgentAnalyticsPlugin",
    "ModelArmorPlugin",
)  # An idle plugin takes the place of each.
_IN_MEMORY: dict[str, Any] = {
    "artifact_service": InMemoryArtifactService,
    "credential_service": InMemoryCredentialService,
    "memory_service": InMemoryMemoryService,
    "session_service": AdkInMemorySessions,
}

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


def _watcher() -> PluginInAdk:
    """A plugin with no hooks, which brings the bridge into a runner."""
    plugin = BasePlugin("rxadk")
    plugin.in_replay = "skipped"
    return PluginInAdk(plugin)


class WatchedRunner:
    """ADK's `Runner`, with a dispatch record. What goes in and comes out has our types."""

    def __init__(self, runner: AdkRunner, store: Any = None) -> None:
        self.runner = runner = copy.copy(runner)
        for name, kind in _IN_MEMORY.items():
            if not isinstance(getattr(runner, name), kind | None):
                setattr(runner, name, kind())
        if store is not None:
            runner.session_service = store if isinstance(store, AdkSessions) else SessionsInAdk(store)
        self.plugins = [
            AdkPlugin(each.name) if is_a(each, *_IN_THE_CLOUD) else each
            for each in runner.plugin_manager.plugins
        ]
        watcher = _watcher()
        runner.plugin_manager = AdkPluginManager([watcher, *self.plugins])
        self.recorder = registry_of(group_of(watcher, runner.plugin_manager.plugins).plugins).recorder
        self._agents = AgentFromAdk(runner.agent).walk(into_tools=True)
        models = [each.model for each in self._agents if getattr(each, "model", None)]
        self.is_a_tests_own = bool(models) and not any(map(is_providers, models))

    def new_seal(self) -> Seal:
        return Seal(_watcher(), is_open=self.is_a_tests_own)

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
        return cls(runner, store)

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
            if is_function(agent.original) or is_remote(agent.original):
                lanes.add(f"tool.{agent.name}")
            lanes.update(f"{name}.{hook}" for hook in CALLBACK_HOOKS for name in callback_names(agent, hook))
            names = (getattr(each, "name", None) or getattr(each, "__name__", None) for each in agent.tools)
            lanes.update(f"tool.{name}" for name in names if name)
            if model := getattr(agent, "model", None):
                lanes.add(f"model.{getattr(model, 'model', model)}")
        return lanes

    def our_session(self, theirs: Any) -> Session:
        return our_session(theirs)

    async def restore(
        self, user_id: str, session_id: str, state: Mapping[str, Any], events: Sequence[Event]
    ) -> None:
        store = self.runner.session_service = AdkInMemorySessions()
        await store.create_session(
            app_name=self.runner.app_name, user_id=user_id, session_id=session_id, state=clone(dict(state))
        )
        stored = store.sessions[self.runner.app_name][user_id][session_id]
        stored.events += (their_event(copy_event(each)) for each in events)

    async def events(
        self,
        seal: Seal,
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
        sealed.set(seal)  # In the clock's own context, so nothing needs resetting.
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
