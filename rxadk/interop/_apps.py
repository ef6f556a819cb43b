"""An ADK app as the instruments see it, and on ADK's own runner."""

import copy
import sys
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from google.genai.types import Content

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.data import Event, RunConfig, Session
from rxadk.data.internal import clone, copy_event
from rxadk.hooks import BasePlugin
from rxadk.hooks.internal import registry_of
from rxadk.interop import _adk as adk
from rxadk.interop._from_plugin import PluginFromAdk
from rxadk.interop._seal import Seal, is_providers, sealed
from rxadk.interop._services import SessionsInAdk
from rxadk.interop._stand_ins import their_agent, their_plugin
from rxadk.interop._to_agents import CALLBACK_HOOKS, callback_names
from rxadk.interop._to_plugin import PluginInAdk, group_of
from rxadk.interop._values import our_event, our_session, their_config, their_event
from rxadk.interop._views import AgentFromAdk, is_a, is_function, is_remote

# An idle plugin takes the place of each.
_IN_THE_CLOUD = ("BigQueryAgentAnalyticsPlugin", "ModelArmorPlugin")
_SERVICES = ("artifact_service", "credential_service", "memory_service", "session_service")

_folders: dict[str, Path] = {}  # The agent folder that was last loaded under each name.
_watched: "WeakKeyDictionary[adk.Runner, WatchedRunner]" = WeakKeyDictionary()


class AppFromAdk(App):
    """To read, and to give to an instrument. Its plugins and agents are views of ADK's."""

    runtime = "google-adk"

    def __init__(self, target: Any) -> None:
        if isinstance(target, str | Path):
            target = _in_folder(Path(target))
        if isinstance(target, adk.Runner):
            target = target.app.model_copy(update={"plugins": list(target.plugin_manager.plugins)})
        elif isinstance(target, adk.BaseNode):
            target = adk.App.model_construct(name=target.name, root_agent=target)
        if not isinstance(target, adk.App):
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
    loader = AgentLoader(str(folder.parent))
    if _folders.get(folder.name, folder) != folder:  # Python would give the other folder's modules.
        loader.remove_agent_from_cache(folder.name)
    sys.path[:] = dict.fromkeys([str(folder.parent), *sys.path])
    found = loader.load_agent(folder.name)
    homes = getattr(sys.modules.get(folder.name), "__path__", ())
    if folder not in [Path(each).resolve() for each in homes][:1]:
        raise ValueError(f"Cannot load {folder}, since another module named {folder.name!r} is imported.")
    _folders[folder.name] = folder
    return (
        found if isinstance(found, adk.App) else adk.App.model_construct(name=folder.name, root_agent=found)
    )


def watched(target: Any, plugins: Iterable[Any] | None, store: Any, app_name: str | None) -> "WatchedRunner":
    """The same for one of the user's runners, or a result's, so that it keeps its clock from turn to turn."""
    if not (isinstance(target, adk.Runner) and plugins is None and store is None):
        return WatchedRunner(target, plugins, store, app_name)
    known: WatchedRunner | None = vars(target).get("_rxadk_watched") or _watched.get(target)
    return known or _watched.setdefault(target, WatchedRunner(target, None, None, None))


def _watcher() -> PluginInAdk:
    """A plugin with no hooks, which brings the bridge into a runner."""
    plugin = BasePlugin("rxadk")
    plugin.in_replay = "skipped"
    return PluginInAdk(plugin)


class WatchedRunner:
    """ADK's `Runner`, with a dispatch record. What goes in and comes out has our types."""

    def __init__(self, target: Any, plugins: Iterable[Any] | None, store: Any, app_name: str | None) -> None:
        """Our own agents and plugins among these are converted."""
        target = their_agent(target) if isinstance(target, BaseAgent) else target
        app = target if isinstance(target, AppFromAdk) else AppFromAdk(target)
        given = [*app.plugins, *(plugins or ())]
        theirs = [each if isinstance(each, adk.BasePlugin) else their_plugin(each) for each in given]
        theirs = [adk.BasePlugin(each.name) if is_a(each, *_IN_THE_CLOUD) else each for each in theirs]
        self.app = AppFromAdk(app.original.model_copy(update={"plugins": theirs}))
        fresh = adk.InMemoryRunner(app=self.app.original)
        fresh.app_name = app_name or app.name
        self.runner = runner = copy.copy(target) if isinstance(target, adk.Runner) else fresh
        vars(runner)["_rxadk_watched"] = self  # As a value in `_watched`, this would keep its own key alive.
        for name in ("plugin_manager", *_SERVICES):  # A runner's own services are kept only if in memory.
            if not type(getattr(runner, name)).__name__.startswith(("InMemory", "NoneType")):
                setattr(runner, name, getattr(fresh, name))
        if store is not None:
            runner.session_service = (
                store if isinstance(store, adk.BaseSessionService) else SessionsInAdk(store)
            )
        runner.plugin_manager.plugins.insert(0, watcher := _watcher())
        self.recorder = registry_of(group_of(watcher, runner.plugin_manager.plugins).plugins).recorder
        self._agents = AgentFromAdk(runner.agent).walk(into_tools=True)

    def new_seal(self) -> Seal:
        models = [each.model for each in self._agents if getattr(each, "model", None)]
        return Seal(_watcher(), is_open=bool(models) and not any(map(is_providers, models)))

    def idle_plugin(self) -> adk.BasePlugin:
        return adk.BasePlugin("no_plugin")

    def agent_lanes(self) -> set[str]:
        lanes = set()
        for agent in self._agents:
            lanes.add(f"agent.{agent.name}")
            if is_function(agent.original) or is_remote(agent.original):
                lanes.add(f"tool.{agent.name}")
            lanes.update(f"{name}.{hook}" for hook in CALLBACK_HOOKS for name in callback_names(agent, hook))
            names = (getattr(each, "name", None) or getattr(each, "__name__", None) for each in agent.tools)
            prompt = getattr(getattr(agent, "instruction", None), "prompt_name", None)
            lanes.update(f"tool.{name}" for name in (*names, prompt) if name)
            if model := getattr(agent, "model", None):
                lanes.add(f"model.{getattr(model, 'model', model)}")
        return lanes

    def our_session(self, theirs: Any) -> Session:
        return our_session(theirs)

    async def restore(
        self, user_id: str, session_id: str, state: Mapping[str, Any], events: Sequence[Event]
    ) -> None:
        store = self.runner.session_service = adk.InMemorySessionService()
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
            run_config=config if isinstance(config, adk.RunConfig) else their_config(config or RunConfig()),
            state_delta=dict(state_delta) if state_delta else None,
        )
        sealed.set(seal)  # In the clock's own context, so nothing needs resetting.
        async with aclosing(run) as events:
            async for event in events:
                yield our_event(event)
