"""An rxadk plugin on ADK's runner.

The first time that one is asked, it takes over the dispatches of that runner's `PluginManager`. Each converted
plugin is still asked at its own place in ADK's list. What ADK has no hook for (wrapping, the gate, the exit,
storing, the dispatch record, the run's end) is done once for all of them, so they compose as they do here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from google.adk.agents.invocation_context import InvocationContext as AdkInvocation
from google.adk.plugins.base_plugin import BasePlugin as AdkPlugin
from google.adk.plugins.plugin_manager import PluginManager as AdkPluginManager

from rxadk.hooks import BasePlugin, Plugin, PluginManager
from rxadk.hooks.internal import POINTS, logger, name_of, registry_of
from rxadk.interop._from_plugin import PluginFromAdk
from rxadk.interop._to_agents import watch
from rxadk.interop._to_dispatch import Converted, Dispatch
from rxadk.interop._to_occasion import Occasion
from rxadk.interop._to_run import Run, run_of
from rxadk.interop._to_summaries import watch_summaries
from rxadk.interop._views import AgentFromAdk
from rxadk.rx import fork_safe_lock
from rxadk.rx.internal import Signal

ADK_HOOKS = [name for name, point in POINTS.items() if hasattr(AdkPlugin, point.method) and name != "close"]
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
            setattr(self, POINTS[hook].method, partial(self._asked_directly, hook))

    def __repr__(self) -> str:
        return f"to_adk({type(self.original).__name__}(name={self.name!r}))"

    async def _asked_directly(self, hook: str, **theirs: Any) -> Any:
        """By a manager that is not taken over yet, by a plugin that holds this one, or after a cancellation."""
        if not isinstance(theirs.get("error", Exception()), Exception):
            return None
        invocation = _invocation_in(theirs)
        manager = invocation.plugin_manager
        if not is_taken_over(manager):
            take_over(manager, self)
            if hook == "on_user_message" and self in manager.plugins:
                # ADK's loop is under way, and only an answer keeps it from asking the later plugins again.
                later = manager.plugins[manager.plugins.index(self) :]
                return await _dispatch(self, hook, later, **theirs) or theirs["user_message"]
            return await _dispatch(self, hook, [self], **theirs)
        run = run_of(invocation)
        if run is None or self.converted not in run.scope.plugins.plugins:
            raise RuntimeError(
                "Converted plugins cannot share a run from inside another ADK plugin. Give each to the App "
                "directly, or convert them together: to_adk(PluginManager([...]))."
            )
        if hook == "after_agent" and run.cancellation():
            return None
        return await Occasion(run, hook, theirs).ask_converted(self.chain_in_place(run, hook))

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


def is_taken_over(manager: object) -> bool:
    return "run_before_run_callback" in vars(manager)


def take_over(manager: Any, first: PluginInAdk) -> None:
    for hook in ADK_HOOKS:
        vars(manager)[f"run_{POINTS[hook].method}"] = partial(_dispatch, first, hook, None)


async def _dispatch(first: PluginInAdk, hook: str, plugins: Sequence[Any] | None, /, **theirs: Any) -> Any:
    invocation = _invocation_in(theirs)
    everyone = invocation.plugin_manager.plugins
    if (
        hook == "on_run_error" and run_of(invocation) is None
    ):  # It was refused, and ADK's plugins must hear so.
        others = [each for each in plugins or everyone if not isinstance(each, PluginInAdk)]
        return await AdkPluginManager(others).run_on_run_error_callback(**theirs)
    run = run_of(invocation) or group_of(first, everyone).begin(invocation, hook == "on_user_message")
    dispatch = Dispatch(run, hook, theirs, everyone if plugins is None else plugins)
    method: Callable[[], Any] = getattr(dispatch, hook, dispatch.ask)
    return await method()


def _invocation_in(theirs: dict[str, Any]) -> AdkInvocation:
    step = theirs.get("callback_context", theirs.get("tool_context"))
    invocation: AdkInvocation = theirs["invocation_context"] if step is None else step._invocation_context
    return invocation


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

    def begin(self, theirs: AdkInvocation, is_at_message: bool) -> Run:
        _refuse_hooks_that_cannot_cross(self.plugins)  # A bundle may have gained a plugin since.
        self._refuse_unseen_calls(theirs)
        run = Run(theirs, self.plugins, lambda run: self._runs.pop(run).set())
        self._runs[run] = Signal()
        if run.scope.recorder.observers:
            watch([each.original for each in AgentFromAdk(theirs.agent).root_agent.walk()], run.borrowed)
        if run.scope.recorder.observers or run.scope.exit.is_guarded:
            watch_summaries(run)
        if not (is_at_message or run.is_nested):
            self._refuse_unseen_message(theirs)
        return run

    def _refuse_unseen_calls(self, theirs: AdkInvocation) -> None:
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

    def _refuse_unseen_message(self, theirs: AdkInvocation) -> None:
        last = theirs.session.events[-1] if theirs.session.events else None
        is_new = last and last.author == "user" and last.invocation_id == theirs.invocation_id
        if not is_new or self.everyone[0] is self.members[0]:
            return
        registry = registry_of(self.plugins)
        cause = "an earlier plugin answered on_user_message_callback"
        fix = f"Put {self.members[0].name!r} first in the App's plugins."
        if hooks := registry.chains["before_persist"].hooks or registry.chains["screen_text"].hooks:
            raise RuntimeError(
                f"ADK stored the message before the {hooks[0]} could see it, because {cause}. {fix}"
            )
        if registry.recorder.detailed:
            logger.error("The first run of this runner is not recorded, because %s. %s", cause, fix)

    async def end_runs(self) -> None:
        for run, ended in self._runs.copy().items():
            await run.end(GeneratorExit())
            await ended


def _named_like(theirs: AdkPlugin) -> Plugin:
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
