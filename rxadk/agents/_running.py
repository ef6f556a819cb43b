"""One agent's part in a turn: its hooks round its work, and its outcome."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING

from google.genai.types import Content

from rxadk.agents._custom import halt_event, work_of
from rxadk.agents._custom_way import first_message
from rxadk.agents._output import conclude, note_no_output, own, withhold_outputs
from rxadk.agents._wrapped import wrapped_work
from rxadk.context.internal import HOOK_EVENT, Activity, AgentScope, Step, is_inside, wound_down
from rxadk.data import Event, State, StepOutcome
from rxadk.data.internal import REFUSED_BY, clone, parts_of, peek_back, refused_by, with_role
from rxadk.hooks.internal import ask_agent, registry_of
from rxadk.records import AgentRecord, Outcome
from rxadk.records.internal import recorded
from rxadk.rx import Maybe
from rxadk.rx.internal import opened

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent


# One function, since each generator between an agent and the caller costs every event a step.
async def run_agent(agent: BaseAgent, parent: AgentScope) -> AsyncGenerator[Event, None]:  # noqa: C901
    if code := parent.code:
        await code.make_way(agent.name)
    elif parent.running and not parent.agent.keeps_branches_apart:
        await wound_down(parent.running)
    scope, outcome, activity = parent.child(agent), None, Activity()
    cut_by: BaseException | None = None
    conversation, plugins = scope.conversation, scope.plugins
    is_open = False  # Its work has begun, and `after_agent` has not been asked.
    parent.running.add(activity)
    try:
        for event in conversation.take_stranded(scope.address):
            yield event
        ending = await code.arrive_at(scope.address) if code else None
        outcome = None if ending else _outcome_already(scope, parent)
        is_done = outcome is StepOutcome.DONE
        for event in code.way.events_of(scope) if code and (is_done or ending) else ():
            yield event
        if ending:
            outcome = await ending.again(agent.name)
        is_unclosed = is_done and scope.address in scope.run.unclosed and _has_closing_hooks(scope)
        scope.run.unclosed.discard(scope.address)
        if outcome is None or is_unclosed:
            key = getattr(agent, "output_key", None)
            earlier_output = {key: scope.run.state.values.get(key, State.REMOVED)} if key else {}
            with recorded(AgentRecord, agent.name, scope) as record:
                try:
                    step = _first_step(scope)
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
                        is_open = _has_closing_hooks(scope)
                        async with opened(_work(scope, is_done)) as events:
                            async for event in events:
                                event = own(event, scope)
                                try:
                                    yield event
                                except GeneratorExit:
                                    activity.is_closing = True
                                    raise
                                if code:
                                    code.note_passed(event)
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
                        scope.run.has_closed_a_step |= is_open and parent.parent is not None
                        is_open = False
                        if last := _hook_event(step, answer):
                            yield last
                except Exception as error:
                    outcome = None
                    await _fail(scope, error, earlier_output)
                    raise
    except GeneratorExit:  # A custom agent may stop reading at a step's last event.
        outcome = conversation.journal.outcome(scope.address)
        raise
    except BaseException as error:
        cut_by = error
        raise
    finally:
        if code:
            code.way.note_end(scope, outcome, cut_by)
        cut_by = None  # Its traceback holds this frame.
        if is_open and conversation.journal.outcome(scope.address) is StepOutcome.DONE:
            scope.run.unclosed.add(scope.address)  # A check in `after_agent` must not be skipped.
        _end(scope, parent, outcome)
        parent.running.discard(activity)
        activity.end()
    if code and (code.is_halted or scope.run.was_cut_short):
        yield halt_event(parent)


def _work(scope: AgentScope, is_done: bool) -> object:
    """A step that is done has none left, but those inside it may have their closing hooks to come."""
    if is_done:
        return work_of(scope) if any(is_inside(each, scope.address) for each in scope.run.unclosed) else ()
    return wrapped_work(scope) if registry_of(scope.plugins).chains["wrap_agent"].hooks else work_of(scope)


def _has_closing_hooks(scope: AgentScope) -> bool:
    return bool(
        registry_of(scope.plugins).chains["after_agent"].hooks
        or scope.agent.callback_chains["after_agent"].hooks
    )


def _outcome_already(scope: AgentScope, parent: AgentScope) -> StepOutcome | None:
    """The outcome of a step that must not run: it is done, or it waits and the message is not for it."""
    run, address, journal = scope.run, scope.address, scope.conversation.journal
    if (outcome := journal.outcome(address)) is StepOutcome.DONE:
        return outcome
    is_for_another_branch = parent.agent.keeps_branches_apart and run.listener is not None
    if outcome and is_for_another_branch and not is_inside(run.listener, address):
        return outcome
    if run.is_left:
        run.was_cut_short = True
        return StepOutcome.FAILED
    holder = parent.address if parent.is_custom else address
    waits = journal.holding(holder).values()
    is_held = waits and (parent.is_custom or any(wait.address == address for wait in waits))
    if is_held and not any(is_inside(step, address) for step in run.addressed):
        return StepOutcome.WAITING
    journal.outcomes.pop(address, None)
    if not address.startswith(run.id) and address not in journal.event_counts and _is_an_answer(scope):
        scope.user_content = first_message(scope)  # The answer was for a step before it.
    run.addressed.add(address)  # So that a retry takes it up again, even if it has come to wait.
    if run.missing_outputs:
        run.missing_outputs.start_over(scope.agent.name, getattr(scope.agent, "output_key", None))
    return None


def _is_an_answer(scope: AgentScope) -> bool:
    return any(part.function_response for part in parts_of(scope.user_content))


async def _stored_outcome(scope: AgentScope) -> StepOutcome:
    """The session has the last word, since a guard may have refused a reply on its way there."""
    journal = scope.conversation.journal
    if (stored := journal.outcome(scope.address)) is not None:
        return stored
    outcome = StepOutcome.FAILED if scope.outcome is StepOutcome.WAITING else scope.outcome
    if outcome is StepOutcome.DONE and _ends_in_refusal(scope):
        outcome = StepOutcome.REFUSED
    await scope.mark({scope.address: outcome})
    return outcome


def _ends_in_refusal(scope: AgentScope) -> bool:
    """Reads back only as far as the step's own first event, so a long loop stays linear."""
    address = scope.address
    unread = scope.conversation.journal.event_counts.get(address, 0)
    for event in peek_back(scope.conversation.session.events):
        if not unread:
            break
        if event.content and is_inside(event.step, address):
            return event.step == address and bool(refused_by(event))
        unread -= event.step == address and event.author != "user" and not event.is_mark
    return False


def _end(scope: AgentScope, parent: AgentScope, outcome: StepOutcome | None) -> None:
    scope.end(has_failed=outcome is None)
    parent.outcome = outcome or StepOutcome.FAILED
    if outcome is not StepOutcome.DONE:
        parent.take_back_address(scope.address)
    if outcome is StepOutcome.WAITING:
        if parent.code:
            parent.code.is_halted = True
    elif outcome is not StepOutcome.DONE:
        withhold_outputs(scope)
    elif scope.end_invocation:
        note_no_output(scope)


def _first_step(scope: AgentScope) -> Step:
    """The hooks are asked again for a step that goes on, but must not undo what its finished work wrote."""
    step, journal = Step(scope), scope.conversation.journal

    def is_of_finished_work(key: str) -> bool:
        return any(
            key in event.actions.state_delta
            for event in peek_back(scope.conversation.session.events)
            if is_inside(event.step, scope.address)
            and event.author != "user"
            and not (event.step == scope.address and event.id.endswith(HOOK_EVENT))
        )

    if scope.address in journal.event_counts and (journal.waits or len(journal.event_ids) > 1):
        step.state.is_written_already = is_of_finished_work
    return step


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
        id=step.event_id + HOOK_EVENT,
        content=answer and with_role(clone(answer), "model"),
        custom_metadata={REFUSED_BY: step.refused_by} if step.refused_by else None,
    )


async def _fail(scope: AgentScope, error: Exception, earlier_output: dict[str, object]) -> None:
    step = Step(scope)
    try:
        # As when `after_agent` objects.
        if scope.conversation.journal.outcome(scope.address) is StepOutcome.DONE:
            with suppress(Exception):  # The first error is the one to report.
                await scope.mark({scope.address: StepOutcome.FAILED})
                step.state.update(earlier_output)
        await scope.plugins.on_agent_error_callback(scope.agent, step.context, error)
    finally:
        step.finish("the on_agent_error hooks")
