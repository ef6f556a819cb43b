"""`App`."""

from collections.abc import Iterable

from rxadk.agents import BaseAgent
from rxadk.agents.internal import check_tree
from rxadk.hooks import Plugin, PluginManager

__all__ = ["App"]


class App:
    """An agent tree and the plugins, in order, that apply to all of it."""

    def __init__(self, *, name: str, root_agent: BaseAgent, plugins: Iterable[Plugin] = ()) -> None:
        if not name or not isinstance(name, str):
            raise ValueError(
                'An app needs a name, under which its sessions are stored: App(name="support", ...).'
            )
        check_tree(root_agent)
        self.name = name
        self.root_agent = root_agent
        self.plugins = PluginManager(
            plugins
        ).plugins  # Registered here, so that mistakes show where they were made.

    def __repr__(self) -> str:
        names = [plugin.get_name() for plugin in self.plugins]
        return f"App(name={self.name!r}, root_agent={self.root_agent!r}, plugins={names})"
