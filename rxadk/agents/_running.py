"""One agent's part in a turn: its hooks round its work, and its outcome."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from google.genai.types import Content

from rxadk.agents._output import conclude
from rxadk.agents._work import halt_event, own, work_of
from rxadk.agents._wrapped import wrapped_work
from rxadk.context.internal import Activity, AgentScope, Step, is_inside, wound_down
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import REFUSED_BY, clone, with_role
from rxadk.hooks.internal import ask_agent, registry_of
from rxadk.records import AgentRecord, Outcome
from rxadk.records.internal import recorded
from rxadk.rx import Maybe
from rxadk.rx.internal import opened

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent


async def run_agent(agent: BaseAgent, parent: AgentScope) -> AsyncGenerator[Event, None]:
    if parent.running and not parent.agent.keeps_branches_apart:
        await wound_down(parent.running)
    scope, outcome, activity = parent.child(agent), None, Activity()
    conversation, plugins = scope.conversation, scope.plugins
    parent.running.add(activity)
    try:
        for event in conversation.take_stranded(scope.address):
            yield event
        if (outcome := _outcome_already(scope, parent)) is None:
            with recorded(AgentRecord, agent.name, scope) as record:
                try:
                    step = Step(scope)
                    answer = await _asked(
                        "before_agent", step, plugins.before_agent_callback(agent, step.context)
                    )
                    if first := _hook_event(step, answer):
                        if answer is not None:
                            record.update(outcome=Outcome.NEVER_ASKED, hidden_by=step.answered_by)
                            conclude(first, scope)
                        yield first
                    if answer is not None or (first and scope.end_invocation):
                        outcome = await _stored_outcome(scope)
                    else:
                        is_wrapped = registry_of(plugins).chains["wrap_agent"].hooks
                        async with opened(wrapped_work(scope) if is_wrapped else work_of(scope)) as events:
                            async for event in events:
                                yield own(event, scope)
                        if scope.run.was_cut_short:
                            return
                        if scope.running:
                            await wound_down(scope.running)
                        for event in conversation.take_stranded(scope.address):
                            yield event
                        outcome = await _stored_outcome(scope)
                        step = Step(scope)
                        answer = await _asked(
                            "after_agent", step, plugins.after_agent_callback(agent, step.context)
                        )
                        if last := _hook_event(step, answer):
                            yield last
                except Exception as error:
                    outcome = None
                    await _tell_of(error, scope)
                    raise
    finally:
        _end(scope, parent, outcome)
        parent.running.discard(activity)
        activity.end()
    if parent.is_custom and (parent.is_halted or scope.run.was_cut_short):
        yield halt_event(parent)


def _outcome_already(scope: AgentScope, parent: AgentScope) -> StepOutcome | None:
    """The outcome of a step that must not run: it is done, or it waits and the message is not for it."""
    run, address, journal = scope.run, scope.address, scope.conversation.journal
    if (outcome := journal.outcome(address)) is StepOutcome.DONE:
        return outcome
    if run.is_left:
        run.was_cut_short = True
        return StepOutcome.FAILED
    is_held = parent.is_halted or (
        outcome and any(wait.address == address for wait in journal.holding(address).values())
    )
    if is_held and not any(is_inside(step, address) for step in run.addressed):
        return StepOutcome.WAITING
    journal.outcomes.pop(address, None)
    run.addressed.add(address)  # So that a retry takes it up again, even if it has come to wait.
    if (key := getattr(scope.agent, "output_key", None)) and run.missing_outputs:
        run.missing_outputs.pop(key, None)
    return None


async def _stored_outcome(scope: AgentScope) -> StepOutcome:
    """The session has the last word, since a guard may have refused a reply on its way there."""
    journal = scope.conversation.journal
    if (stored := journal.outcome(scope.address)) is not None:
        return stored
    outcome = StepOutcome.FAILED if scope.outcome is StepOutcome.WAITING else scope.outcome
    await scope.mark({scope.address: outcome})
    return outcome


def _end(scope: AgentScope, parent: AgentScope, outcome: StepOutcome | None) -> None:
    scope.end(has_failed=outcome is None)
    parent.outcome = outcome or StepOutcome.FAILED
    if outcome is not StepOutcome.DONE:
        parent.take_back_address(scope.address)
    if outcome is StepOutcome.WAITING:
        parent.is_halted = parent.is_custom
    elif outcome is not StepOutcome.DONE and (key := getattr(scope.agent, "output_key", None)):
        scope.run.missing_outputs[key] = scope.agent.name


async def _asked(hook: str, step: Step, from_plugins: Maybe[Content]) -> Content | None:
    try:
        return await from_plugins.switch_if_empty(ask_agent(hook, step, step.context))
    except BaseException:
        step.fail(f"the {hook} hooks")
        raise
    finally:
        step.end(f"the {hook} hooks")


def _hook_event(step: Step, answer: Content | None) -> Event | None:
    if answer is None and not (step.has_writes or (step.given_actions and step.given_actions.escalate)):
        return None
    return step.new_event(
        content=answer and with_role(clone(answer), "model"),
        custom_metadata={REFUSED_BY: step.refused_by} if step.refused_by else None,
    )


async def _tell_of(error: Exception, scope: AgentScope) -> None:
    step = Step(scope)
    try:
        await scope.plugins.on_agent_error_callback(scope.agent, step.context, error)
    finally:
        step.finish("the on_agent_error hooks")
