"""Agents that arrange other agents."""

import itertools
import logging
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from rxadk.agents._base import BaseAgent
from rxadk.context import InvocationContext
from rxadk.data import Event
from rxadk.rx import Flowable
from rxadk.rx.internal import enter_loop, interleaved, take_turns
from rxadk.tools.internal import Schema


class _InOrder(BaseAgent):
    @property
    def _input_schema(self) -> Schema | None:
        """As an `AgentTool`, it takes what its first step takes."""
        return _input_schema_of(self.sub_agents[0]) if self.sub_agents else None


class SequentialAgent(_InOrder):
    """Runs its sub-agents one after another."""

    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """The events of each step in turn, from the step that paused if this run resumes one."""
        return Flowable(
            lambda: _in_turn(self.sub_agents[_resume_index(self, ctx) :], ctx, until_escalation=False)
        )


class LoopAgent(_InOrder):
    """Repeats its sub-agents until an event escalates, as `exit_loop` does, or for `max_iterations` rounds."""

    def __init__(self, name: str, *, max_iterations: int | None = None, **options: Any) -> None:
        if max_iterations is not None and max_iterations < 0:
            raise ValueError(f"max_iterations of agent {name!r} cannot be negative. For no limit, pass None.")
        super().__init__(name, **options)
        self.max_iterations = max_iterations

    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """The events of each round in turn, from the step that paused if this run resumes one."""
        rounds = None if self.max_iterations is None else self.max_iterations * len(self.sub_agents)
        turns = itertools.islice(itertools.cycle(self.sub_agents), _resume_index(self, ctx), rounds)
        return Flowable(lambda: _in_turn(turns, ctx, until_escalation=True))


class ParallelAgent(BaseAgent):
    """Runs its sub-agents at once. They share state but not messages, and one's failure cancels the rest."""

    @property
    def _input_schema(self) -> Schema | None:
        """As an `AgentTool`, it gives every branch the same request."""
        schemas = {agent.name: schema for agent in self.sub_agents if (schema := _input_schema_of(agent))}
        first = next(iter(schemas.values()), None)
        if first and any(schema.json != first.json for schema in schemas.values()):
            logging.getLogger("rxadk").warning(
                "AgentTool(%r) sends one request to every branch, but %s differ in their input_schema, so it "
                "takes plain text. Give them the same one, or make each an AgentTool of its own.",
                self.name,
                ", ".join(schemas),
            )
            return None
        return first

    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """The events of all branches as they come, or of the branches that this run resumes."""
        fork = ctx._copy(branch=f"{ctx.branch}.{self.name}" if ctx.branch else self.name)
        agents = [agent for agent in self.sub_agents if agent.name in ctx._run.resuming] or self.sub_agents

        async def side_by_side() -> AsyncGenerator[Event, None]:
            await enter_loop()  # On a loop, blocking tools go to threads and so overlap.
            async with Flowable(
                lambda: interleaved([agent.run_async(fork) for agent in agents])
            ).open() as events:
                async for _, event in events:
                    escalates = event.actions.escalate
                    yield event
                    if escalates:
                        return

        return Flowable(side_by_side)


def _input_schema_of(agent: BaseAgent) -> Schema | None:
    return getattr(agent, "_input_schema", None)


def _resume_index(workflow: BaseAgent, ctx: InvocationContext) -> int:
    return next(
        (index for index, agent in enumerate(workflow.sub_agents) if agent.name in ctx._run.resuming), 0
    )


async def _in_turn(
    agents: Iterable[BaseAgent], ctx: InvocationContext, until_escalation: bool
) -> AsyncGenerator[Event, None]:
    for turn, agent in enumerate(agents):
        async with agent.run_async(ctx).open() as events:
            async for event in events:
                escalates = event.actions.escalate  # Read first: later hooks may edit the event.
                yield event
                if escalates and until_escalation:
                    return
        # An approval that a hook kept from its tool will be sent again, and the later steps must run only then.
        paused = [*ctx._run.awaiting, *(answer.agent_name for answer in ctx._run.approvals.values())]
        if any(agent.find_agent(name) for name in paused):
            return
        await take_turns(turn)
