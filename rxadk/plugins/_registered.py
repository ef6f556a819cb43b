"""Finding the other plugins of a run."""

from typing import TypeVar

from rxadk import Context, InvocationContext, Plugin, PluginManager

P = TypeVar("P", bound=Plugin)


def registered(kind: type[P], context: Context | InvocationContext) -> list[P]:
    """The run's plugins of that class, also those in bundles."""
    return _members(kind, context.invocation_context.plugin_manager)


def _members(kind: type[P], manager: PluginManager) -> list[P]:
    found: list[P] = []
    for plugin in manager.plugins:
        if isinstance(plugin, kind):
            found.append(plugin)
        elif isinstance(plugin, PluginManager):
            found += _members(kind, plugin)
    return found
