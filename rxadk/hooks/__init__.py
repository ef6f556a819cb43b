"""The plugin contract."""

from rxadk.hooks._manager import PluginManager
from rxadk.hooks._plugin import BasePlugin, Plugin

__all__ = ["BasePlugin", "Plugin", "PluginManager"]
