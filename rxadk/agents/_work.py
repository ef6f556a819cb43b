"""An agent's own events, and what it takes for a custom agent to wait and go on as a workflow does."""

from collections.abc import AsyncGenerator
from typing import Any

from rxadk.agents._output import conclude_with_child
from rxadk.context.internal import AgentScope
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import outcome_of, replace, with_role
from rxadk.rx import Flowable
from rxadk.rx.internal import opened


def work_of(scope: AgentScope) -> Any:
    work = scope.agent.run_async_impl(scope.context)
    return Flowable(lambda: _custom_events(work, scope)) if scope.is_custom else work


def halt_event(scope: AgentScope) -> Event:
    """Goes up through a custom agent's code, so that it is stopped before that code goes on."""
    return scope.new_event(id=_halt_id(scope), partial=True)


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
        scope.run.state.adopt(event, scope.address)
    return event


async def _custom_events(work: Any, scope: AgentScope) -> AsyncGenerator[Event, None]:
    """When it goes on, its code runs from the top. Its finished steps and its stored events are passed over."""
    counts = scope.conversation.journal.event_counts
    has_had_steps = scope.address in counts and any(each.startswith(f"{scope.address}/") for each in counts)
    stored_already = counts[scope.address] if has_had_steps else 0
    async with opened(work) as events:
        async for made in events:
            if not isinstance(made, Event) or made.step is None:
                if scope.run.is_left:
                    scope.run.was_cut_short = True
                    return
                if stored_already and isinstance(made, Event):
                    stored_already -= not made.partial
                    continue
            elif made.id == _halt_id(scope):
                if not scope.running:
                    return
                continue
            else:
                stored_already = 0
                if len(scope.running) == 1 and StepOutcome.WAITING in (made.outcomes or {}).values():
                    conclude_with_child(made, scope, is_last_child=False)
            event = own(made, scope)
            if event.step == scope.address and event.is_final_response():
                scope.outcome = outcome_of(event)
            yield event


def _halt_id(scope: AgentScope) -> str:
    return f"{scope.address}-halt"
