"""`BaseAgent`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any

from google.genai.types import Content

from rxadk.agents._events import new_event
from rxadk.agents._output import save_reply
from rxadk.agents._wrapped import wrapped_work
from rxadk.context import Context, InvocationContext
from rxadk.data import Event
from rxadk.data.internal import REFUSED_BY, clone, replace, with_role
from rxadk.hooks.internal import CallbackField, Callbacks, Chain
from rxadk.records import AgentRecord, Outcome
from rxadk.records.internal import recorded
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.rx.internal import EMPTY, opened

_VALID_NAME = re.compile(r"\w[\w-]*")


class BaseAgent:
    """An agent. A subclass is one method, `run_async_impl`."""

    before_agent_callback = CallbackField()
    after_agent_callback = CallbackField()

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
        self._callbacks: dict[str, Chain] = {}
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
        return Flowable(lambda: self._run(parent_context))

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
        return next((agent for agent in self._tree() if agent.name == name), None)

    def close(self) -> Completable:
        """Close the tools and models of this agent and those under it."""
        return Flowable.from_iterable(self._resources()).concat_map_completable_delay_error(
            lambda each: each.close()
        )

    def _resources(self) -> list[Any]:
        return list(self._sub_agents)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def _tree(self) -> Iterator[BaseAgent]:
        yield self
        for agent in self._sub_agents:
            yield from agent._tree()

    def _adopt_sub_agents(self) -> None:
        for agent in self._sub_agents:
            if not isinstance(agent, BaseAgent):
                raise TypeError(f"The sub_agents of {self.name!r} must be agents, and {agent!r} is not.")
            if agent.parent_agent is not None:
                raise ValueError(
                    f"Agent {agent.name!r} already belongs to {agent.parent_agent.name!r}, so {self.name!r} "
                    "cannot have it too. Build a second agent with another name, or use AgentTool."
                )
        name, count = Counter(agent.name for agent in self._tree()).most_common(1)[0]
        if count > 1:
            raise ValueError(f"The tree under {self.name!r} has duplicate agents named {name!r}. Rename one.")
        for agent in self._sub_agents:
            agent.parent_agent = self

    async def _run(self, parent: InvocationContext) -> AsyncGenerator[Event, None]:
        invocation = parent._copy(
            agent=self,
            branch=parent.branch and f"{parent.branch}.{self.name}",
            parent=parent,
            _path=(*parent._path, self.name),
        )
        invocation._run.resuming.discard(self.name)
        plugins = invocation.plugin_manager
        with recorded(AgentRecord, self.name, invocation) as record:
            try:
                context = Context(invocation)
                answer = await plugins.before_agent_callback(self, context).switch_if_empty(
                    self._ask("before_agent", context, context)
                )
                if event := _hook_event(context, answer):
                    if answer is not None:
                        record.update(outcome=Outcome.NEVER_ASKED, hidden_by=context._answered_by)
                        save_reply(event, invocation)
                    yield event
                    if answer is not None or invocation.end_invocation:
                        return
                is_wrapped = plugins._at["wrap_agent"].hooks
                work = wrapped_work(invocation) if is_wrapped else self.run_async_impl(invocation)
                async with opened(work) as events:
                    async for event in events:
                        yield self._own(event, invocation)
                context = Context(invocation)
                answer = await plugins.after_agent_callback(self, context).switch_if_empty(
                    self._ask("after_agent", context, context)
                )
                if event := _hook_event(context, answer):
                    yield event
            except Exception as error:
                await plugins.on_agent_error_callback(self, Context(invocation), error)
                raise

    def _ask(self, hook: str, context: Context, *args: object) -> Maybe[Any]:
        """This agent's own callbacks at `hook`."""
        chain = self._callbacks[hook]
        return (
            chain.first_answer(context._invocation.plugin_manager._recorder, args) if chain.hooks else EMPTY
        )

    def _own(self, event: object, invocation: InvocationContext) -> Event:
        """Fill in what a custom agent left out."""
        if type(event) is not Event and not isinstance(event, Event):
            raise TypeError(
                f"Agent {self.name!r} gave a {type(event).__name__}. Write Event.from_text(text, author=self.name)."
            )
        is_whole = event.invocation_id and (event.branch or not invocation.branch)
        if is_whole and (event.content is None or event.content.role):
            return event
        return replace(
            event,
            invocation_id=event.invocation_id or invocation.invocation_id,
            branch=event.branch or invocation.branch,
            content=event.content and with_role(event.content, "model"),
        )


def _hook_event(context: Context, answer: Content | None) -> Event | None:
    actions = context._actions
    if answer is None and not (
        actions and (actions.state_delta or actions.artifact_delta or actions.escalate)
    ):
        return None
    return new_event(
        context.invocation_context,
        content=answer and with_role(clone(answer), "model"),
        actions=context.actions,
        custom_metadata={REFUSED_BY: context._refused_by} if context._refused_by else None,
    )
