"""What each plugin of an app does at each hook: as it declares, or else as it was seen to."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rxadk.agents import BaseAgent
from rxadk.checks._jobs import JOBS
from rxadk.hooks import Plugin, PluginManager
from rxadk.hooks.internal import POINTS, Combine, declared_answers, overrides
from rxadk.tools import AgentTool

_METHODS = {name: point.method for name, point in POINTS.items()} | {"dispatch record": "observe_dispatch"}
HOOKS = tuple(_METHODS)
WRAPS = frozenset(name for name, point in POINTS.items() if point.source)
# Every plugin is asked at the gate and the exit, so there an answer hides no one.
ORDERED = [name for name, point in POINTS.items() if point.combine not in (Combine.GATE, Combine.EXIT)]


class CheckError(ValueError):
    """The app cannot be checked as asked. The message says it all."""


class Observed(NamedTuple):
    """What running a plugin showed."""

    answers: frozenset[str] = frozenset()
    ran_whole: bool = False  # Whether all the code of its hooks was reached.
    faults: Sequence[str] = ()
    notes: Sequence[str] = ()  # What was not looked at.


Observe = Callable[[Plugin], Observed]


@dataclass(frozen=True)
class Role:
    """One plugin's part in an app."""

    plugin: Plugin
    name: str  # With the bundles that it is in, as `bundle/plugin`.
    hooks: frozenset[str]
    answers: frozenset[str]
    unknown: frozenset[str]  # Where it may answer, for all that is known.
    is_declared: bool
    is_guard: bool
    jobs: frozenset[str]
    observed: Observed

    @property
    def is_adks(self) -> bool:
        """Whether it was written for google-adk."""
        return hasattr(self.plugin, "stays_on_adk")

    @property
    def wraps(self) -> frozenset[str]:
        """Its wrap and gate hooks."""
        return self.hooks & WRAPS

    @property
    def needs_its_place(self) -> bool:
        """Whether it is a guard that others can hide. One that works at the gate or the exit holds in any order."""
        is_always_asked = not self.hooks.isdisjoint(POINTS.keys() - ORDERED)
        return self.is_guard and not (is_always_asked and self.answers.isdisjoint(ORDERED))

    @property
    def kind(self) -> str:
        """A word for the list of plugins."""
        if self.is_guard or not self.is_declared:
            return "guard" if self.is_guard else "undeclared"
        return "answers" if self.answers else "never answers"


def roles_of(
    plugins: Iterable[Plugin], observe: Observe, prefix: str = "", in_guard: bool = False
) -> list[Role]:
    """In the order in which they are asked, with bundles spliced in."""
    roles = []
    for plugin in plugins:
        name, is_guard = prefix + plugin.get_name(), in_guard or plugin.is_guard
        hooks = frozenset(hook for hook, method in _METHODS.items() if _implements(plugin, method))
        if hooks or not isinstance(plugin, PluginManager):
            jobs, declared, seen = _jobs(plugin), declared_answers(plugin), observe(plugin)
            answers = hooks & (seen.answers if declared is None else declared)
            possible = frozenset(hook for hook in hooks if hook in ORDERED and POINTS[hook].answer)
            unknown = possible - answers if declared is None and not seen.ran_whole else frozenset()
            roles.append(
                Role(plugin, name, hooks, answers, unknown, declared is not None, is_guard, jobs, seen)
            )
        if isinstance(plugin, PluginManager):
            roles += roles_of(plugin.plugins, observe, f"{name}/", is_guard)
    return roles


def callbacks_of(root: BaseAgent) -> dict[str, list[str]]:
    """By hook, the agents that have callbacks of their own there, and that the app's plugins apply to."""
    agents = list(root.walk())
    for agent in agents:
        tools = [each for each in getattr(agent, "tools", ()) if isinstance(each, AgentTool)]
        agents += [
            each for tool in tools if tool.include_plugins for each in tool.agent.walk() if each not in agents
        ]
    found = {
        hook: [agent.name for agent in agents if getattr(agent, POINTS[hook].method, None)]
        for hook in ORDERED
        if POINTS[hook].answer
    }
    return {hook: names for hook, names in found.items() if names}


def _jobs(plugin: Plugin) -> frozenset[str]:
    declared = getattr(plugin, "acts_as", None) or ()
    jobs = frozenset([declared] if isinstance(declared, str) else map(str, declared))
    for unknown in sorted(jobs.difference(JOBS)):
        similar = "".join(
            f" Did you mean {each!r}?" for each in difflib.get_close_matches(unknown, JOBS, n=1)
        )
        raise CheckError(
            f"Plugin {plugin.get_name()!r}: acts_as lists {unknown!r}, which is not a job.{similar} "
            f"Choose from: {', '.join(JOBS)}."
        )
    return jobs


def _implements(plugin: Plugin, method: str) -> bool:
    if isinstance(plugin, PluginManager):
        return getattr(type(plugin), method) is not getattr(PluginManager, method)
    return overrides(plugin, method)
