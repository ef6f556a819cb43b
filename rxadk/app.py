"""`App`."""

from collections.abc import Iterable
from datetime import timedelta

from rxadk.agents import BaseAgent, EventsCompactionConfig
from rxadk.agents.internal import check_tree
from rxadk.data import ResumabilityConfig
from rxadk.hooks import Plugin, PluginManager

__all__ = ["App"]


class App:
    """An agent tree and the plugins, in order, that apply to all of it.

    `resumability_config` makes agents wait for the results of long-running tools. `max_approval_age` is how
    long after its question a confirmation may still be approved, in seconds or as a `timedelta`.
    `events_compaction_config` has old messages summarized, so that requests stay inside the model's window.
    """

    def __init__(
        self,
        *,
        name: str,
        root_agent: BaseAgent,
        plugins: Iterable[Plugin] = (),
        resumability_config: ResumabilityConfig | None = None,
        max_approval_age: float | timedelta | None = None,
        events_compaction_config: EventsCompactionConfig | None = None,
    ) -> None:
        if not name or not isinstance(name, str):
            raise ValueError(
                'An app needs a name, under which its sessions are stored: App(name="support", ...).'
            )
        if not isinstance(resumability_config, ResumabilityConfig | None):
            raise TypeError(
                f"App {name!r}: write resumability_config=rxadk.ResumabilityConfig(is_resumable=True), "
                f"not {resumability_config!r}."
            )
        if not isinstance(events_compaction_config, EventsCompactionConfig | None):
            raise TypeError(
                f"App {name!r}: write events_compaction_config=rxadk.EventsCompactionConfig(token_threshold=..., "
                f"event_retention_size=...), not {events_compaction_config!r}."
            )
        check_tree(root_agent)
        self.name = name
        self.root_agent = root_agent
        # Registered here, so that mistakes show where they were made.
        self.plugins = PluginManager(plugins).plugins
        self.resumability_config = resumability_config
        self.events_compaction_config = events_compaction_config
        self.max_approval_age = None if max_approval_age is None else _seconds(max_approval_age)

    def __repr__(self) -> str:
        names = [plugin.get_name() for plugin in self.plugins]
        return f"App(name={self.name!r}, root_agent={self.root_agent!r}, plugins={names})"


def _seconds(age: object) -> float:
    seconds = age.total_seconds() if isinstance(age, timedelta) else age
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError(
            f"max_approval_age is a positive number of seconds, a timedelta, or None for no limit, not {age!r}."
        )
    return seconds
