"""An rxadk plugin on ADK's runner.

Importing this module puts the bridge in front of the dispatches of ADK's `PluginManager`, so that it is there
before a runner's first plugin is asked. A manager with no converted plugin passes straight through. Each converted
plugin is still asked at its own place in ADK's list. What ADK has no hook for (wrapping, the gate, the exit,
storing, the dispatch record, the run's end) is done once for all of them, so they compose as they do here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, name_of, registry_of
from rxadk.interop import _adk as adk
from rxadk.interop._from_plugin import PluginFromAdk
from rxadk.interop._seal import sealed
from rxadk.interop._to_agents import watch
from rxadk.interop._to_dispatch import ADK_HOOKS, ADKS_DISPATCH, Converted, Dispatch
from rxadk.interop._to_run import Run, invocation_in, run_of
from rxadk.interop._to_summaries import watch_summaries
from rxadk.interop._views import AgentFromAdk
from rxadk.rx import fork_safe_lock
from rxadk.rx.internal import Signal

# ADK has no such hooks, so the bridge calls them itself.
_OUR_HOOKS = {
    "wrap_model",
    "wrap_tool",
    "gate_model",
    "gate_tool",
    "screen_text",
    "before_persist",
    "on_run_end",
}

_lock = fork_safe_lock()


class PluginInAdk(Converted):
    def __init__(self, original: Plugin) -> None:
        super().__init__(name_of(original))
        self.original = original
        self.converted = PluginManager([original], name=self.name)
        self.groups: dict[tuple[int, ...], Group] = {}
        _refuse_hooks_that_cannot_cross(self.converted)
        for hook in ADK_HOOKS:
            setattr(self, POINTS[hook].method, self._asked_directly)

    def __repr__(self) -> str:
        return f"to_adk({type(self.original).__name__}(name={self.name!r}))"

    async def _asked_directly(self, **theirs: Any) -> None:
        """ADK does that only to tell of a cancellation."""
        if isinstance(theirs.get("error", Exception()), Exception):
            raise RuntimeError(
                f"{self!r} cannot work from inside another ADK plugin. Give it to the App directly. To bundle "
                "several, write to_adk(PluginManager([...]))."
            )

    async def close(self) -> None:
        groups, self.groups = list(self.groups.values()), {}
        try:
            for group in groups:
                await group.end_runs()
            await self.converted.close()
        finally:
            for group in groups:
                if group.members[-1] is self:
                    registry_of(group.plugins).recorder.complete()


def _dispatcher(hook: str) -> Callable[..., Any]:
    @wraps(ADKS_DISPATCH[hook])
    async def dispatch(manager: adk.PluginManager, **theirs: Any) -> Any:
        converted = (each for each in manager.plugins if isinstance(each, PluginInAdk))
        first = next(converted, None) or getattr(sealed.get(), "watcher", None)
        # A plugin may keep a manager of its own, whose dispatches are not the run's.
        if not first or (invocation := invocation_in(theirs.values())).plugin_manager is not manager:
            return await ADKS_DISPATCH[hook](manager, **theirs)
        if hook == "on_run_error" and run_of(invocation) is None:  # It was refused.
            others = [each for each in manager.plugins if not isinstance(each, PluginInAdk)]
            return await ADKS_DISPATCH[hook](adk.PluginManager(others), **theirs)
        run = run_of(invocation) or group_of(first, manager.plugins).begin(invocation)
        occasion = Dispatch(run, hook, theirs, manager.plugins)
        return await getattr(occasion, hook, occasion.ask)()

    return dispatch


for _hook in ADK_HOOKS:
    setattr(adk.PluginManager, f"run_{POINTS[_hook].method}", _dispatcher(_hook))


def group_of(first: PluginInAdk, everyone: Sequence[Any]) -> Group:
    key = tuple(map(id, everyone))
    with _lock:
        if key not in first.groups:
            group = Group(list(everyone) if first in everyone else [*everyone, first])
            for member in group.members:
                member.groups[key] = group
        return first.groups[key]


class Group:
    """The plugins of one runner. In `plugins`, each of ADK's own is there by its name and role alone."""

    def __init__(self, everyone: list[Any]) -> None:
        self.everyone = everyone  # Held, since a group is found by their ids.
        self.members = [each for each in everyone if isinstance(each, PluginInAdk)]
        names = {each.name for each in self.members}
        self.plugins = PluginManager(
            each.converted if isinstance(each, PluginInAdk) else _named_like(each)
            for each in everyone
            if isinstance(each, PluginInAdk) or each.name not in names
        )
        self.plugins.observe_dispatch(registry_of(self.plugins).recorder.records)
        self._runs: dict[Run, Signal] = {}

    def begin(self, theirs: adk.InvocationContext) -> Run:
        _refuse_hooks_that_cannot_cross(self.plugins)  # A bundle may have gained a plugin since.
        self._refuse_unseen_calls(theirs)
        run = Run(theirs, self.plugins, lambda run: self._runs.pop(run).set())
        self._runs[run] = Signal()
        if run.is_watched:
            watch(AgentFromAdk(theirs.agent).root_agent.original, run)
        if run.is_watched or run.scope.exit.is_guarded:
            watch_summaries(run)
        return run

    def _refuse_unseen_calls(self, theirs: adk.InvocationContext) -> None:
        if theirs.live_request_queue is not None or (theirs.run_config and theirs.run_config.support_cfc):
            raise NotImplementedError(
                f"Plugin {self.members[0].name!r} cannot keep its promises in a live run, where ADK skips "
                "the model hooks. Use run_async without support_cfc, or leave the plugin out."
            )
        guards = [each for each in registry_of(self.plugins).gate.model_hooks if each.is_guard]
        if guards and theirs.events_compaction_config:
            raise NotImplementedError(
                f"ADK compacts after its run, with a model call that the {guards[0]} would never see. Leave out "
                "events_compaction_config, or use rxadk's runner."
            )

    async def end_runs(self) -> None:
        for run, ended in self._runs.copy().items():
            await run.end(GeneratorExit())
            await ended


def _named_like(theirs: adk.BasePlugin) -> Plugin:
    plugin = BasePlugin(theirs.name)
    plugin.in_replay = PluginFromAdk(theirs).in_replay
    return plugin


def _refuse_hooks_that_cannot_cross(bundle: PluginManager) -> None:
    """Any other row of the table would never be asked on ADK's runner."""
    for plugin, hooks, _ in registry_of(bundle).members():
        for name in hooks.keys() - {*ADK_HOOKS, *_OUR_HOOKS, "close"}:
            method = POINTS[name].method
            if getattr(getattr(plugin, method), "__func__", None) is not getattr(PluginManager, method, 0):
                raise NotImplementedError(
                    f"Plugin {plugin.get_name()!r} has a {method} hook, which ADK's runner would never call. Run it "
                    "on rxadk's runner, or move that hook to a plugin of its own and convert the rest."
                )
        if isinstance(plugin, PluginManager):
            _refuse_hooks_that_cannot_cross(plugin)
