"""What it takes for a custom agent to wait and go on as a workflow does.

Its code cannot be resumed, so it runs again from the top. It gets its first message and its finished steps' events
as it did then, and what it says or writes on the way is passed over.
"""

from collections.abc import AsyncGenerator
from typing import Any

from rxadk.agents._output import conclude_with_child, own
from rxadk.context.internal import AgentScope, is_inside
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import copy_event, outcome_of, peek
from rxadk.rx import Flowable
from rxadk.rx.internal import opened


def work_of(scope: AgentScope) -> Any:
    """The agent's own events."""
    if scope.is_custom:
        _begin_again(scope)
    work = scope.agent.run_async_impl(scope.context)
    return Flowable(lambda: _events(work, scope)) if scope.is_custom else work


def halt_event(scope: AgentScope) -> Event:
    """Goes up through a custom agent's code, so that it is stopped before that code goes on."""
    return scope.new_event(id=f"{scope.address}-halt", partial=True)


def stored_events(scope: AgentScope) -> list[Event]:
    """A finished step's events, for the code of the custom agent that runs it again."""
    events = peek(scope.conversation.session.events)
    return [
        copy_event(event)
        for event in events
        if is_inside(event.step, scope.address) and event.author != "user" and not event.is_mark
    ]


def may_start(address: str, parent: AgentScope) -> bool:
    """Note that a custom agent's code has come to a step. False if that is not the way it went before."""
    if parent.steps_to_pass and address not in parent.steps_to_pass:
        parent.is_halted = True
        return False
    parent.steps_to_pass.discard(address)
    if parent.conversation.journal.outcome(address) is not StepOutcome.DONE:
        parent.steps_to_pass.clear()
    if not parent.steps_to_pass and parent.first_message is not None:
        parent.own_step.state.writes_only_temp = False
    return True


def _begin_again(scope: AgentScope) -> None:
    journal = scope.conversation.journal
    if scope.address not in journal.event_counts:
        return
    steps = {each for each in journal.event_counts if each.rpartition("/")[0] == scope.address}
    has_own_wait = any(wait.address == scope.address for wait in journal.waits.values())
    if not steps or has_own_wait:  # The answer to its own call is for its code to read.
        return
    turn = scope.address.partition("/")[0]
    events = peek(scope.conversation.session.events)
    first = (event.content for event in events if event.author == "user" and event.invocation_id == turn)
    scope.first_message = next(first, scope.user_content)
    scope.steps_to_pass = steps
    scope.own_step.state.writes_only_temp = True


async def _events(work: Any, scope: AgentScope) -> AsyncGenerator[Event, None]:
    stored_after_steps = _count_after_steps(scope) if scope.first_message else 0
    async with opened(work) as events:
        async for made in events:
            if isinstance(made, Event) and made.step is not None:
                if made.id == halt_event(scope).id and not scope.running:
                    break
                if made.id.endswith("-halt") or _was_stored_before(made, scope):
                    continue
                stored_after_steps = 0
                _conclude_with_step(made, scope)
            elif scope.run.is_left:
                scope.run.was_cut_short = True
                return
            elif scope.steps_to_pass or stored_after_steps:
                stored_after_steps -= not (scope.steps_to_pass or getattr(made, "partial", False))
                continue
            event = own(made, scope)
            if event.step == scope.address and event.is_final_response():
                scope.outcome = outcome_of(event)
            yield event
    for step in _steps_not_reached(scope):
        async with step.open() as events:
            async for event in events:
                if not event.id.endswith("-halt"):
                    yield event


def _was_stored_before(event: Event, scope: AgentScope) -> bool:
    return scope.first_message is not None and event.id in scope.conversation.journal.event_ids


def _count_after_steps(scope: AgentScope) -> int:
    """How many events of its own it had stored since the last of its steps' events."""
    count = 0
    for event in peek(scope.conversation.session.events):
        if event.author != "user" and not event.is_mark and is_inside(event.step, scope.address):
            count = count + 1 if event.step == scope.address and not event.outcomes else 0
    return count


def _conclude_with_step(event: Event, scope: AgentScope) -> None:
    """It is stopped when a step waits. After any other outcome, only its code knows whether more follows."""
    if len(scope.running) == 1:
        is_waiting = StepOutcome.WAITING in (event.outcomes or {}).values()
        conclude_with_child(event, scope, is_last_child=False, is_certain=is_waiting)


def _steps_not_reached(scope: AgentScope) -> list[Flowable[Event]]:
    """If its code has gone another way, the unfinished steps are run without it, so that no answer is lost."""
    journal, steps = scope.conversation.journal, []
    unfinished = [
        each for each in sorted(scope.steps_to_pass) if journal.outcome(each) is not StepOutcome.DONE
    ]
    scope.steps_to_pass, scope.is_halted = set(), False
    for address in unfinished:
        name, _, count = address.rpartition("/")[2].partition("#")
        if (agent := scope.agent.root_agent.find_agent(name)) is None:
            raise RuntimeError(
                f"Agent {scope.agent.name!r} ran again to go on with {name!r}, and did not come to it. Have its "
                f"code take the same way each time, or list {name!r} in its sub_agents."
            )
        scope.started[name] = int(count or 1) - 1
        steps.append(agent.run_async(scope.context))
    return steps
