"""Agents that arrange other agents. Each moves on only from a step that is done."""

import dataclasses
import itertools
from collections.abc import AsyncGenerator, Iterable
from functools import partial
from typing import Any

from rxadk.agents._base import BaseAgent, built_in
from rxadk.agents._output import conclude_with_child
from rxadk.agents._tool_step import uninterruptible_calls
from rxadk.context import InvocationContext
from rxadk.context.internal import AgentScope, addresses_of, agent_name_in, is_inside, scope_of
from rxadk.data import Event, StepOutcome
from rxadk.rx import Flowable
from rxadk.rx.internal import Opened, enter_loop, interleaved, take_turns
from rxadk.tools.internal import Schema

_WORST_FIRST = (StepOutcome.WAITING, StepOutcome.FAILED, StepOutcome.REFUSED, StepOutcome.DONE)


class _InOrder(BaseAgent):
    @property
    def canonical_input_schema(self) -> Schema | None:
        """As an `AgentTool`, it takes what its first step takes."""
        return self.sub_agents[0].canonical_input_schema if self.sub_agents else None

    def _in_turn(self, ctx: InvocationContext, turns: int | None) -> Flowable[Event]:
        scope = scope_of(ctx)
        return Flowable(
            lambda: self._events(scope, itertools.islice(itertools.cycle(self.sub_agents), turns), turns)
        )

    async def _events(
        self, scope: AgentScope, agents: Iterable[BaseAgent], turns: int | None
    ) -> AsyncGenerator[Event, None]:
        if is_loop := isinstance(self, LoopAgent):
            scope.run.loops.add(scope.address)
        for turn, agent in enumerate(agents, 1):
            async with agent.run_async(scope.context).open() as events:
                async for event in events:
                    ends_loop = is_loop and _ends_here(event, scope)  # First: later hooks may edit the event.
                    conclude_with_child(event, scope, is_last_child=turn == turns)
                    yield event
                    if ends_loop:
                        await uninterruptible_calls(scope.run, scope.address)
                        return
            if scope.outcome is not StepOutcome.DONE or (is_loop and _has_escalated(scope)):
                return
            await take_turns(turn)


class SequentialAgent(_InOrder):
    """Runs its sub-agents one after another."""

    @built_in
    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """The events of each step in turn. A step that is done already is passed over."""
        return self._in_turn(ctx, len(self.sub_agents))


class LoopAgent(_InOrder):
    """Repeats its sub-agents until an event escalates, as `exit_loop` does, or for `max_iterations` rounds."""

    def __init__(self, name: str, *, max_iterations: int | None = None, **options: Any) -> None:
        if max_iterations is not None and max_iterations < 0:
            raise ValueError(f"max_iterations of agent {name!r} cannot be negative. For no limit, pass None.")
        super().__init__(name, **options)
        self.max_iterations = max_iterations

    @built_in
    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """The events of each round in turn. A step that is done already is passed over, and counts."""
        return self._in_turn(
            ctx, None if self.max_iterations is None else self.max_iterations * len(self.sub_agents)
        )


class ParallelAgent(BaseAgent):
    """Runs its sub-agents at once. They share state but not messages, and an error in one cancels the rest."""

    keeps_branches_apart = True

    @property
    def canonical_input_schema(self) -> Schema | None:
        """As an `AgentTool`, it gives every branch the same request."""
        schemas = {
            agent.name: schema for agent in self.sub_agents if (schema := agent.canonical_input_schema)
        }
        first = next(iter(schemas.values()), None)
        if first and any(schema.json != first.json for schema in schemas.values()):
            raise ValueError(
                f"AgentTool({self.name!r}) sends one request to every branch, but {', '.join(schemas)} differ in "
                "their input_schema. Give them the same one, or make each an AgentTool of its own."
            )
        return first

    @built_in
    def run_async_impl(self, ctx: InvocationContext) -> Flowable[Event]:
        """The events of all branches as they come. A branch that is done already is passed over."""
        scope = scope_of(ctx)
        return Flowable(lambda: self._side_by_side(scope))

    async def _side_by_side(self, scope: AgentScope) -> AsyncGenerator[Event, None]:
        fork = dataclasses.replace(
            scope,
            branch=f"{scope.branch}.{self.name}" if scope.branch else self.name,
            is_custom=False,
            code=None,
        )
        addresses = {f"{scope.address}/{agent.name}" for agent in self.sub_agents}
        ended: dict[str, StepOutcome] = {}

        async def branch(agent: BaseAgent) -> AsyncGenerator[Event, None]:
            address = f"{scope.address}/{agent.name}"
            try:
                async with agent.run_async(fork.context).open() as events:
                    async for event in events:
                        yield event
            except Exception:
                await uninterruptible_calls(scope.run, scope.address)
                raise
            ended[address] = scope.conversation.journal.outcome(address) or StepOutcome.FAILED

        await enter_loop()  # On a loop, blocking tools go to threads and so overlap.
        branches = [Flowable(partial(branch, agent)) for agent in self.sub_agents]
        async with Opened(interleaved(branches)) as events:
            async for _, event in events:
                ends_all = _ends_here(event, scope)
                if not ends_all and event.outcomes and (said := addresses & event.outcomes.keys()):
                    _conclude_if_last(event, scope, addresses - said, {event.outcomes[each] for each in said})
                yield event
                if ends_all:
                    await uninterruptible_calls(scope.run, scope.address)
                    return
        scope.outcome = _worst(ended.values())


def _conclude_if_last(event: Event, scope: AgentScope, others: set[str], outcomes: set[StepOutcome]) -> None:
    journal = scope.conversation.journal
    for address in others:
        # A branch that waits may still be talking, so only a stored outcome counts as its end.
        if (outcome := journal.outcomes.get(address)) is None:
            return
        outcomes.add(outcome)
    event.outcomes = {**(event.outcomes or {}), scope.address: _worst(outcomes)}


def _worst(outcomes: Iterable[StepOutcome]) -> StepOutcome:
    return min(outcomes, key=_WORST_FIRST.index, default=StepOutcome.DONE)


def _ends_here(event: Event, scope: AgentScope) -> bool:
    """Whether `event` escalates to this workflow. If so, it ends every step on its way here."""
    if event.partial or not event.actions.escalate or not _reaches(event.step or "", scope):
        return False
    if event.actions.requested_tool_confirmations or scope.conversation.journal.holding(scope.address):
        return False  # The loop ends once that step is done.
    ended = [address for address in addresses_of(event.step or "") if is_inside(address, scope.address)]
    stored = filter(None, map(scope.conversation.journal.outcomes.get, ended))  # If `after_agent` escalates.
    event.outcomes = dict.fromkeys(ended, _worst([*(event.outcomes or {}).values(), *stored]))
    scope.outcome = event.outcomes[scope.address]
    return True


def _has_escalated(scope: AgentScope) -> bool:
    """Whether a step that this loop has just been through escalated before it had to wait."""
    steps = set(map(scope.address_of, scope.started))
    return any(
        steps.intersection(addresses_of(step)) and _reaches(step, scope)
        for step in scope.conversation.journal.escalations
    )


def _reaches(step: str, scope: AgentScope) -> bool:
    """An escalation ends the nearest loop round the step that made it, and goes no further."""
    between = [each for each in addresses_of(step) if each != step and each.startswith(f"{scope.address}/")]
    root = scope.agent.root_agent
    is_caught = any(
        each in scope.run.loops or isinstance(root.find_agent(agent_name_in(each)), LoopAgent)
        for each in between
    )
    return is_inside(step, scope.address) and not is_caught
