"""Finding the other plugins of a run."""

from typing import TypeVar

from rxadk import Context, InvocationContext, Plugin, PluginManager

P = TypeVar("P", bound=Plugin)


def registered(kind: type[P], context: Context | InvocationContext) -> list[P]:
    """The run's plugins of that class, also those in bundles."""
    run = context.invocation_context
    known: dict[object, list[P]] = run.callback_context_data.setdefault("rxadk:plugins by class", {})
    if (key := (run.plugin_manager, kind)) not in known:  # Exporters ask for each row.
        known[key] = _members(kind, run.plugin_manager)
    return known[key]


def _members(kind: type[P], manager: PluginManager) -> list[P]:
    found: list[P] = []
    for plugin in manager.plugins:
        if isinstance(plugin, kind):
            found.append(plugin)
        elif isinstance(plugin, PluginManager):
            found += _members(kind, plugin)
    return found
