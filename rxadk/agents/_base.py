"""`BaseAgent`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from rxadk.agents._running import run_agent
from rxadk.context import InvocationContext
from rxadk.context.internal import scope_of
from rxadk.data import Event
from rxadk.hooks.internal import CallbackField, Callbacks, Chain
from rxadk.rx import Completable, Flowable
from rxadk.rx.internal import on_own_stack
from rxadk.tools import AgentTool
from rxadk.tools.internal import Schema

F = TypeVar("F", bound=Callable[..., Any])

_AGENTS_PER_STACK = 4
_VALID_NAME = re.compile(r"\w[\w-]*")


def built_in(run_async_impl: F) -> F:
    """Marks the work of our own agents, which go on from their stored outcomes by themselves."""
    vars(run_async_impl)["is_built_in"] = True
    return run_async_impl


class BaseAgent:
    """An agent. A subclass is one method, `run_async_impl`."""

    before_agent_callback = CallbackField()
    after_agent_callback = CallbackField()

    keeps_branches_apart = False
    """Whether its sub-agents run in branches that do not see each other's messages."""

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        sub_agents: Iterable[BaseAgent] = (),
        before_agent_callback: Callbacks = None,
        after_agent_callback: Callbacks = None,
    ) -> None:
        if name == "user" or not isinstance(name, str) or not _VALID_NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} cannot name an agent. Use letters, digits, '_' and '-', and not 'user'."
            )
        self.name = name
        self.description = description
        self.parent_agent: BaseAgent | None = None
        self.callback_chains: dict[str, Chain] = {}
        self.before_agent_callback = before_agent_callback
        self.after_agent_callback = after_agent_callback
        self._sub_agents = tuple(sub_agents)
        self._adopt_sub_agents()

    def run_async_impl(self, ctx: InvocationContext) -> Any:
        """The agent's events: return an observable, or write it as an async generator."""
        return self._run_async_impl(ctx)

    def _run_async_impl(self, ctx: InvocationContext) -> Any:
        """ADK Python's name for `run_async_impl`; override either."""
        raise NotImplementedError(
            f"Agent {self.name!r} has nothing to run. In {type(self).__name__}, write:\n"
            "    async def run_async_impl(self, ctx):\n        yield Event(author=self.name, ...)"
        )

    def run_async(self, parent_context: InvocationContext) -> Flowable[Event]:
        """This agent's events, with its hooks around them. This is how a custom agent runs a sub-agent."""
        parent = scope_of(parent_context)
        events = Flowable(lambda: run_agent(self, parent))
        return on_own_stack(events) if (len(parent.path) + 1) % _AGENTS_PER_STACK == 0 else events

    @property
    def sub_agents(self) -> tuple[BaseAgent, ...]:
        """Fixed when the agent is built, so a tree can have no cycle."""
        return self._sub_agents

    @property
    def root_agent(self) -> BaseAgent:
        """The top of this agent's tree."""
        return self.parent_agent.root_agent if self.parent_agent else self

    def find_agent(self, name: str) -> BaseAgent | None:
        """This agent or one under it."""
        return self if name == self.name else next((each for each in self.walk() if each.name == name), None)

    def walk(self, *, into_tools: bool = False) -> Iterator[BaseAgent]:
        """This agent and all under it, each once. With `into_tools`, the agents of their `AgentTool`s too."""
        seen, waiting = set(), [self]
        while waiting:
            if id(agent := waiting.pop()) not in seen:
                seen.add(id(agent))
                yield agent
                waiting += reversed(_agents_of(agent) if into_tools else agent.sub_agents)

    @property
    def is_custom(self) -> bool:
        """Whether code of your own decides what it does, and not one of rxadk's agents."""
        return not hasattr(self.run_async_impl, "is_built_in")

    @property
    def canonical_input_schema(self) -> Schema | None:
        """What it takes as an `AgentTool`, or None for text."""
        return None

    @property
    def canonical_output_schema(self) -> Schema | None:
        """What its final reply must fit, if anything."""
        return None

    def close(self) -> Completable:
        """Close the tools and models of this agent and those under it."""
        return Flowable.from_iterable(self._resources()).concat_map_completable_delay_error(
            lambda each: each.close()
        )

    def _resources(self) -> list[Any]:
        return list(self._sub_agents)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def _adopt_sub_agents(self) -> None:
        for agent in self._sub_agents:
            if not isinstance(agent, BaseAgent):
                raise TypeError(f"The sub_agents of {self.name!r} must be agents, and {agent!r} is not.")
            if agent.parent_agent is not None:
                raise ValueError(
                    f"Agent {agent.name!r} already belongs to {agent.parent_agent.name!r}, so {self.name!r} "
                    "cannot have it too. Build a second agent with another name, or use AgentTool."
                )
        name, count = Counter(agent.name for agent in self.walk()).most_common(1)[0]
        if count > 1:
            raise ValueError(f"The tree under {self.name!r} has duplicate agents named {name!r}. Rename one.")
        for agent in self._sub_agents:
            agent.parent_agent = self


def _agents_of(agent: BaseAgent) -> list[BaseAgent]:
    as_tools = [tool.agent for tool in getattr(agent, "tools", ()) if isinstance(tool, AgentTool)]
    return [*agent.sub_agents, *as_tools]


def check_tree(agent: BaseAgent, path: tuple[BaseAgent, ...] = ()) -> None:
    """Refuse an agent that is, through sub-agents and AgentTools, its own tool."""
    if not isinstance(agent, BaseAgent):
        raise TypeError(f"Expected an agent, such as LlmAgent(...), not {agent!r}.")
    if agent in path:
        cycle = " -> ".join(each.name for each in (*path[path.index(agent) :], agent))
        raise ValueError(f"These agents form a cycle: {cycle}. Remove one of the AgentTools.")
    for child in _agents_of(agent):
        check_tree(child, (*path, agent))
