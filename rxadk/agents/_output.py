"""What an agent's events carry: their step, the outcome that they decide, and the output that they save."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from rxadk.context.internal import AgentScope, ToolStep, is_inside
from rxadk.data import Event, LlmResponse, StepOutcome
from rxadk.data.internal import REFUSED_BY, clone, outcome_of, peek_back, private_copy, replace, with_role

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent

_BREAKS_SCHEMA = "OUTPUT_SCHEMA"


def own(event: object, scope: AgentScope) -> Event:
    """Fill in what a custom agent or a wrap hook left out."""
    if type(event) is not Event and not isinstance(event, Event):
        raise TypeError(
            f"Agent {scope.agent.name!r} gave a {type(event).__name__}. Write Event.from_text(text, author=self.name)."
        )
    if event.step and (event.content is None or event.content.role):
        return event
    event = replace(
        event,
        invocation_id=event.invocation_id or scope.run.id,
        branch=event.branch or scope.branch,
        step=event.step or scope.address,
        content=event.content and with_role(event.content, "model"),
    )
    if not event.partial:
        scope.adopt(event)
    return event


def conclude(
    event: Event, scope: AgentScope, call: ToolStep | None = None, answered: Collection[str | None] = ()
) -> None:
    """`event` ends the agent's turn. If it holds results, `call` is the one that answers in the agent's place.

    `answered` has the ids of calls whose results are on their way to the store.
    """
    waits = scope.conversation.journal.holding(scope.address).values()
    if event.long_running_tool_ids or (waits and any(wait.call.id not in answered for wait in waits)):
        scope.outcome = StepOutcome.WAITING
    elif call is not None:
        scope.outcome = _save_result(event, scope, call)
    else:
        scope.outcome = save_reply(event, scope)
    if not event.actions.transfer_to_agent:
        event.outcomes = {scope.address: scope.outcome}
    if scope.outcome is StepOutcome.FAILED and outcome_of(event) is StepOutcome.DONE and call is None:
        event.error_code = _BREAKS_SCHEMA
        event.error_message = f"This reply does not fit the output_schema of agent {scope.agent.name!r}."


def conclude_with_child(
    event: Event, scope: AgentScope, is_last_child: bool, is_certain: bool = True
) -> None:
    """If `event` ends a child and the agent with it, have it say so. That saves storing a mark.

    If that is not certain, the run only notes it, for a caller who leaves at this event.
    """
    run = scope.run
    if not event.outcomes and run.perhaps_last[0] != event.id:
        return

    def own_child(address: str) -> bool:
        return address.rpartition("/")[0] == scope.address

    for address, outcome in list((event.outcomes or {}).items()):
        if own_child(address) and not is_certain:
            run.perhaps_last = (event.id, scope.address)
        elif own_child(address) and (is_last_child or outcome is not StepOutcome.DONE):
            waits = scope.conversation.journal.holding(scope.address).values()
            is_waiting = any(wait.address == scope.address for wait in waits)  # The child ran meanwhile.
            ending = StepOutcome.WAITING if is_waiting and outcome is StepOutcome.DONE else outcome
            event.outcomes = {**(event.outcomes or {}), scope.address: ending}
    if (
        run.perhaps_last[0] == event.id
        and own_child(run.perhaps_last[1])
        and (is_last_child or not is_certain)
    ):
        run.perhaps_last = (event.id, scope.address)


def save_reply(event: Event, scope: AgentScope) -> StepOutcome:
    """Save the text of a final reply under the agent's `output_key`, if it is whole and well formed."""
    if (outcome := outcome_of(event)) is not StepOutcome.DONE:
        return outcome
    if (text := event.text).strip():
        return _save(event, scope, text)
    # A tool that ends the turn, as `exit_loop` does, lets the output stand.
    if not event.get_function_responses():
        note_no_output(scope)
    return outcome


def note_no_output(scope: AgentScope) -> None:
    """The step is done, although its reply is no output."""
    if (key := getattr(scope.agent, "output_key", None)) and not _is_from_this_turn(key, scope):
        scope.withhold(key)


def _is_from_this_turn(key: str, scope: AgentScope) -> bool:
    """A step that did not try to replace such a value leaves it good."""
    turn, events = scope.address.partition("/")[0], peek_back(scope.run.session.events)
    return key in scope.run.state.last_writes or any(
        key in event.actions.state_delta for event in events if is_inside(event.step, turn)
    )


def withhold_outputs(scope: AgentScope) -> None:
    """The step is not done. If it is a workflow, nor are those of its steps that it did not come to."""
    # A workflow round it is done if another branch has escalated, and then nothing has gone wrong.
    is_needed = not scope.conversation.journal.is_in_a_done_step(scope.address.rpartition("/")[0])
    if is_needed and (key := getattr(scope.agent, "output_key", None)):
        scope.withhold(key)
    else:
        for key in _outputs_owed(scope.agent):
            if not (scope.withholder_of(key) or _is_from_this_turn(key, scope)):
                scope.withhold(key)


def _outputs_owed(agent: BaseAgent) -> Iterator[str]:
    """An `LlmAgent`'s sub-agents owe nothing, since it need never transfer to them."""
    if not hasattr(agent, "output_key"):
        for step in agent.sub_agents:
            yield from _outputs_owed(step)
    elif agent.output_key:
        yield agent.output_key


def has_text(reply: LlmResponse) -> bool:
    return bool(reply.text.strip())


def _save_result(event: Event, scope: AgentScope, call: ToolStep) -> StepOutcome:
    if call.refused_by:
        event.custom_metadata = {REFUSED_BY: call.refused_by}
    result = next((each.response for each in event.get_function_responses() if each.id == call.call_id), None)
    if call.outcome is not StepOutcome.DONE:
        return call.outcome
    if (outcome := ending_of(event)) is not StepOutcome.DONE or call.output_in is None:
        return outcome
    if not result:
        note_no_output(scope)
        return outcome
    return _save(event, scope, clone(call.output_in(result)))


def _save(event: Event, scope: AgentScope, output: Any) -> StepOutcome:
    if schema := scope.agent.canonical_output_schema:
        try:
            output = schema.parse(output if isinstance(output, str) else json.dumps(output))
        except ValidationError:
            return StepOutcome.FAILED
    if key := getattr(scope.agent, "output_key", None):
        scope.run.state.write_output(event, key, private_copy(key, output), scope.address, scope.call)
    return StepOutcome.DONE


def ending_of(event: Event) -> StepOutcome:
    """`outcome_of`, also for results that end a turn: nothing but errors is a failure."""
    if (outcome := outcome_of(event)) is StepOutcome.DONE and event.actions.skip_summarization:
        results = [each.response or {} for each in event.get_function_responses()]
        if results and all(list(result) == ["error"] for result in results):
            return StepOutcome.FAILED
    return outcome


def reconsider(event: Event, output_key: str | None) -> None:
    """A hook or a guard has had `event`. If it is now a refusal or a failure, no step ends well with it."""
    if event.outcomes and (outcome := ending_of(event)) is not StepOutcome.DONE:
        event.outcomes = {
            address: outcome if was == StepOutcome.DONE else was for address, was in event.outcomes.items()
        }
        event.actions.state_delta.pop(output_key or "", None)
