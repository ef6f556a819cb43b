"""The converted plugins of one of ADK's runners, and the cases in which they refuse to run there."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from google.adk.agents.base_agent import BaseAgent as AdkAgent
from google.adk.agents.invocation_context import InvocationContext as AdkInvocation
from google.adk.plugins.base_plugin import BasePlugin as AdkPlugin

from rxadk.hooks import PluginManager
from rxadk.hooks.internal import POINTS, registry_of
from rxadk.interop._to_run import Run
from rxadk.rx.internal import Signal

if TYPE_CHECKING:
    from rxadk.interop._to_plugin import PluginInAdk

# ADK has no such hooks, so the bridge calls them itself.
_CALLED_BY_THE_BRIDGE = {
    "wrap_model",
    "wrap_tool",
    "gate_model",
    "gate_tool",
    "screen_text",
    "before_persist",
    "on_run_end",
}


class Group:
    """The converted plugins of one runner."""

    def __init__(self, members: tuple[PluginInAdk, ...]) -> None:
        self.members = members
        self.plugins = PluginManager(member._own for member in members)
        self.plugins.observe_dispatch(registry_of(self.plugins).recorder.records)
        self._runs: dict[Run, Signal] = {}

    def run(self, theirs: AdkInvocation, *, at_message: bool = False) -> Run:
        # The one object that every copy of a run's context shares.
        runs: dict[Group, Run] = vars(theirs._abort_state).setdefault("_rxadk", {})
        if self not in runs:
            if theirs.live_request_queue is not None or (theirs.run_config and theirs.run_config.support_cfc):
                raise NotImplementedError(
                    f"Plugin {self.members[0].name!r} cannot keep its promises in a live run, where ADK skips "
                    "the model hooks. Use run_async without support_cfc, or leave the plugin out."
                )
            refuse_hooks_that_cannot_cross(self.plugins)  # A bundle may have gained a plugin since.
            runs[self] = Run(theirs, self.plugins, lambda run: self._runs.pop(run).set())
            self._runs[runs[self]] = Signal()
            if not (at_message or runs[self].is_nested):
                self._refuse_unvetted_message(theirs)
            if not isinstance(theirs.agent, AdkAgent):
                self._warn_of_workflow()
        return runs[self]

    def _warn_of_workflow(self) -> None:
        if guards := [plugin.get_name() for plugin in self.plugins.walk() if plugin.is_guard]:
            warnings.warn(
                f"ADK asks no hook before a Workflow's function node, so {', '.join(map(repr, guards))} can vet "
                "what such a node stores, but cannot stop it from running. Do guarded work in an agent or a tool.",
                stacklevel=1,
            )

    def _refuse_unvetted_message(self, theirs: AdkInvocation) -> None:
        last = theirs.session.events[-1] if theirs.session.events else None
        is_new = last and last.author == "user" and last.invocation_id == theirs.invocation_id
        chains = registry_of(self.plugins).chains
        hooks = chains["before_persist"].hooks or chains["screen_text"].hooks
        if is_new and hooks and theirs.plugin_manager.plugins[:1] != [self.members[0]]:
            raise RuntimeError(
                f"ADK stored the message before the {hooks[0]} could see it, because an earlier plugin "
                f"answered on_user_message_callback. Put {self.members[0].name!r} first in the App's plugins."
            )

    async def end_runs(self) -> None:
        for run, ended in self._runs.copy().items():
            await run.end(GeneratorExit())
            await ended


def refuse_hooks_that_cannot_cross(bundle: PluginManager) -> None:
    """Any other row of the table would never be asked on ADK's runner."""
    for plugin, hooks, _ in registry_of(bundle).members():
        for name in hooks.keys() - _CALLED_BY_THE_BRIDGE:
            method = POINTS[name].method
            only_dispatches = getattr(getattr(plugin, method), "__func__", None) is getattr(
                PluginManager, method
            )
            if not hasattr(AdkPlugin, method) and not only_dispatches:
                raise NotImplementedError(
                    f"Plugin {plugin.get_name()!r} has a {method} hook, which ADK's runner would never call. Run it "
                    "on rxadk's runner, or move that hook to a plugin of its own and convert the rest."
                )
        if isinstance(plugin, PluginManager):
            refuse_hooks_that_cannot_cross(plugin)
