"""What a run that did not finish its turn knows and its events do not say. A mark hands it to the run that goes on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from rxadk.agents._output import has_text
from rxadk.context.internal import (
    AgentScope,
    CallState,
    Change,
    MissingOutput,
    Unfinished,
    is_inside,
)
from rxadk.data import Event, EventActions, StepOutcome
from rxadk.data.internal import copy_event, is_temp, peek, peek_back, storable

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent

_KEY = "rxadk_leftovers"  # In the mark's `custom_metadata`.
_VERSION = 1


def has_leftovers(scope: AgentScope) -> bool:
    run = scope.run
    return bool(run.unclosed or run.has_closed_a_step or run.missing_outputs or run.unfinished_agents)


async def leftovers_mark(scope: AgentScope, has_failed_late: bool) -> Event | None:
    """A late failure is one that the outcomes do not show, since the turn is done or waits."""
    run, tools = scope.run, []
    unfinished = {key: left for key, left in run.unfinished_agents.items() if left.can_go_on}
    with_effects = [left.address for left in unfinished.values() if any(map(_has_taken_effect, left.events))]
    for key, left in unfinished.items():
        # A call round one of those must come back at its address, or the inner one is not found.
        if run.cleaned and any(is_inside(each, left.address) for each in with_effects):
            needed = [each for each in left.events if each.content or each.is_mark or _has_taken_effect(each)]
            events = [await held_in_a_mark(each, run.cleaned) for each in needed]
            drafts = await state_for_a_mark(storable(left.state.drafts()), scope, run.cleaned)
            tools.append({"key": list(key), "address": left.address, "events": events, "drafts": drafts})
    known = {
        "has_failed_late": has_failed_late,
        "unclosed": sorted(run.unclosed),
        "withheld": _still_withheld(scope),
        "agent_tools": tools,
    }
    # With no mark after a step's last event, the next run takes it that the process died there.
    if not (any(known.values()) or (run.has_closed_a_step and _ended_steps(_last_of_agents(scope)))):
        return None
    known |= {"version": _VERSION, "turn": scope.address.partition("/")[0]}
    return scope.new_mark(step=None, custom_metadata={_KEY: known})


async def held_in_a_mark(event: Event, cleaned: Callable[[Event], Awaitable[Event]]) -> str:
    """As JSON, past the hooks and guards that a stored event passes. Another event has stored its writes."""
    copy = copy_event(event)
    copy.actions.state_delta = {}
    return (copy if copy.is_mark else await cleaned(copy)).model_dump_json()


async def state_for_a_mark(
    values: dict[str, Any], scope: AgentScope, cleaned: Callable[[Event], Awaitable[Event]]
) -> dict[str, Any]:
    """`values`, past the same hooks and guards."""
    if not values:
        return {}
    return (await cleaned(scope.new_event(actions=EventActions(state_delta=values)))).actions.state_delta


def failed_late(event: Event) -> bool:
    """Whether this is the mark of such a failure."""
    return bool(_leftovers_in(event).get("has_failed_late"))


def take_up_leftovers(scope: AgentScope, root: BaseAgent, turn: str) -> None:
    run = scope.run
    _restore_temp_outputs(scope, root, turn)
    last = _last_of_agents(scope)
    ended = [step for step in _ended_steps(last) if is_inside(step, turn)]
    if all(step.count("/") > 1 for step in ended):  # Else the whole turn is over.
        run.unclosed.update(ended)
    if last is None or (known := _leftovers_in(last)).get("turn") != turn:
        return
    run.unclosed.update(known["unclosed"])
    run.missing_outputs.update({key: MissingOutput(agent) for key, agent in known["withheld"].items()})
    for tool in known["agent_tools"]:
        events = [Event.model_validate_json(each) for each in tool["events"]]
        run.unfinished_agents[tuple(tool["key"])] = Unfinished(events, state := CallState(tool["address"]))
        for key, value in tool.get("drafts", {}).items():
            state.note(Change(key, value, state, is_draft=True))


def _has_taken_effect(event: Event) -> bool:
    return bool(event.outcomes or event.actions.state_delta or event.get_function_responses())


def _last_of_agents(scope: AgentScope) -> Event | None:
    return next((event for event in peek_back(scope.run.session.events) if event.author != "user"), None)


def _ended_steps(event: Event | None) -> list[str]:
    outcomes = (event and event.outcomes) or {}
    return [step for step, outcome in outcomes.items() if outcome is StepOutcome.DONE]


def _still_withheld(scope: AgentScope) -> dict[str, str]:
    """Those whose step will not run again when the turn goes on."""
    journal = scope.conversation.journal
    return {
        key: each.agent
        for key, each in scope.run.missing_outputs.items()
        if scope.withholder_of(key) and (each.is_unstored or journal.is_in_a_done_step(each.address))
    }


def _leftovers_in(event: Event) -> dict[str, Any]:
    return (event.custom_metadata or {}).get(_KEY, {}) if event.is_mark else {}


def _restore_temp_outputs(scope: AgentScope, root: BaseAgent, turn: str) -> None:
    """A `temp:` output ended with its run, but a turn that goes on can have it again from the stored reply."""
    agents = {each.name: each for each in root.walk() if is_temp(getattr(each, "output_key", None) or "")}
    for event in peek(scope.conversation.session.events) if agents else ():
        outcome = (event.outcomes or {}).get(event.step or "")
        agent = agents.get(event.author)
        if agent and outcome is StepOutcome.DONE and is_inside(event.step, turn) and has_text(event):
            schema = agent.canonical_output_schema
            scope.context.state[vars(agent)["output_key"]] = (
                schema.parse(event.text) if schema else event.text
            )
