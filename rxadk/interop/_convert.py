"""The ways into the bridges. Each imports google-adk only when it is called."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, overload

from rxadk.app import App
from rxadk.hooks import Plugin
from rxadk.interop._adk_names import require_adk
from rxadk.models import BaseLlm
from rxadk.tools import BaseTool

if TYPE_CHECKING:
    from rxadk.interop import _adk as adk
    from rxadk.interop._apps import WatchedRunner


def to_adk(plugin: Plugin) -> adk.BasePlugin:
    """An rxadk plugin, or a whole `PluginManager`, as a plugin for google-adk's runner."""
    require_adk("to_adk")
    from rxadk.interop import _adk as adk
    from rxadk.interop._from_plugin import PluginFromAdk
    from rxadk.interop._to_plugin import PluginInAdk

    if isinstance(plugin, PluginFromAdk):
        return plugin.original
    if isinstance(plugin, adk.BasePlugin):
        raise TypeError(f"{plugin.name!r} is a google-adk plugin already: give it to ADK's App as it is.")
    if isinstance(plugin, list | tuple):
        raise TypeError("to_adk takes one plugin. For several, write to_adk(PluginManager([...])).")
    return PluginInAdk(plugin)


@overload
def from_adk(original: adk.BasePlugin) -> Plugin: ...
@overload
def from_adk(original: adk.BaseLlm) -> BaseLlm: ...
def from_adk(original: adk.BasePlugin | adk.BaseLlm) -> Plugin | BaseLlm:
    """An unmodified google-adk plugin or model, for rxadk's runner."""
    require_adk("from_adk")
    from rxadk.interop import _adk as adk
    from rxadk.interop._from_plugin import PluginFromAdk
    from rxadk.interop._models import ModelFromAdk
    from rxadk.interop._to_plugin import PluginInAdk

    if isinstance(original, PluginInAdk):
        return original.original
    if isinstance(original, adk.BasePlugin):
        return PluginFromAdk(original)
    if isinstance(original, adk.BaseLlm):
        return ModelFromAdk(original)
    if isinstance(original, type):
        raise TypeError(f"from_adk takes an instance, not the class: write from_adk({original.__name__}()).")
    advice = " It is rxadk's already: use it as it is." if isinstance(original, Plugin | BaseLlm) else ""
    raise TypeError(f"from_adk takes a google-adk plugin or model, not a {type(original).__name__}.{advice}")


def is_adks(value: object) -> bool:
    """Whether it is one of google-adk's objects, or `app_from_adk`'s view of one."""
    is_view = isinstance(value, App) and hasattr(value, "original")
    return is_view or any(kind.__module__.startswith("google.adk.") for kind in type(value).__mro__)


def app_from_adk(target: object) -> App:
    """A view of google-adk's app, agent or runner, or of the agent folder at a path."""
    require_adk("A google-adk app")
    from rxadk.interop._apps import AppFromAdk

    return target if isinstance(target, AppFromAdk) else AppFromAdk(target)


def tool_from_adk(tool: Any) -> BaseTool:
    """A view of google-adk's tool, or of a function as ADK would call it."""
    from rxadk.interop import _adk as adk
    from rxadk.interop._mirrors import our_tool

    return our_tool(tool if is_adks(tool) else adk.FunctionTool(tool))


def watched_runner(
    target: object, plugins: Iterable[Any] | None, store: Any, app_name: str | None
) -> WatchedRunner:
    """`target` on ADK's runner."""
    require_adk("A google-adk app")
    from rxadk.interop._apps import watched

    return watched(target, plugins, store, app_name)
