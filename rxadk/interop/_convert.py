"""`to_adk` and `from_adk`."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from rxadk._extras import needs_extra
from rxadk.hooks import Plugin
from rxadk.models import BaseLlm

if TYPE_CHECKING:
    from google.adk.models.base_llm import BaseLlm as AdkLlm
    from google.adk.plugins.base_plugin import BasePlugin as AdkPlugin


def to_adk(plugin: Plugin) -> AdkPlugin:
    """An rxadk plugin, or a whole `PluginManager`, as a plugin for google-adk's runner."""
    with needs_extra("adk", "to_adk"):
        from google.adk.plugins.base_plugin import BasePlugin as AdkPlugin

        from rxadk.interop._from_plugin import PluginFromAdk
        from rxadk.interop._to_plugin import PluginInAdk
    if isinstance(plugin, PluginFromAdk):
        return plugin.original
    if isinstance(plugin, AdkPlugin):
        raise TypeError(f"{plugin.name!r} is a google-adk plugin already: give it to ADK's App as it is.")
    if isinstance(plugin, list | tuple):
        raise TypeError("to_adk takes one plugin. For several, write to_adk(PluginManager([...])).")
    return PluginInAdk(plugin)


@overload
def from_adk(original: AdkPlugin) -> Plugin: ...
@overload
def from_adk(original: AdkLlm) -> BaseLlm: ...
def from_adk(original: AdkPlugin | AdkLlm) -> Plugin | BaseLlm:
    """An unmodified google-adk plugin or model, for rxadk's runner."""
    with needs_extra("adk", "from_adk"):
        from google.adk.models.base_llm import BaseLlm as AdkLlm
        from google.adk.plugins.base_plugin import BasePlugin as AdkPlugin

        from rxadk.interop._from_plugin import PluginFromAdk
        from rxadk.interop._models import ModelFromAdk
        from rxadk.interop._to_plugin import PluginInAdk
    if isinstance(original, PluginInAdk):
        return original.original
    if isinstance(original, AdkPlugin):
        return PluginFromAdk(original)
    if isinstance(original, AdkLlm):
        return ModelFromAdk(original)
    if isinstance(original, type):
        raise TypeError(f"from_adk takes an instance, not the class: write from_adk({original.__name__}()).")
    advice = " It is rxadk's already: use it as it is." if isinstance(original, Plugin | BaseLlm) else ""
    raise TypeError(f"from_adk takes a google-adk plugin or model, not a {type(original).__name__}.{advice}")
