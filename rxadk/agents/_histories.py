"""Finding an agent's history: the run's own, or a copy of the one that is kept with the stored session."""

from __future__ import annotations

from typing import TYPE_CHECKING

from google.genai.types import Content

from rxadk.agents._history import History
from rxadk.context.internal import AgentScope
from rxadk.data import Event
from rxadk.data.internal import CopyOnRead

if TYPE_CHECKING:
    from rxadk.agents._base import BaseAgent

_KEPT_PER_SESSION = 16  # Histories. Each holds its own retelling of the other agents' messages.


def contents_for(scope: AgentScope, whole: bool) -> list[Content]:
    """The whole conversation, or only the current turn."""
    return history_of(scope, whole).contents()


def history_of(scope: AgentScope, whole: bool) -> History:
    histories, key = scope.conversation.histories, (scope.agent.name, scope.branch)
    events = scope.conversation.session.events
    if (history := histories.get(key)) is None:
        history = histories[key] = (
            _stored_history(scope.agent, scope.branch, events)
            if whole
            else History(scope.agent, scope.branch, 0)
        )
    if not whole and (start := history.new_turn_in(events)) is not None:
        history = histories[key] = History(scope.agent, scope.branch, start)
    history.catch_up(events)
    return history


def _stored_history(agent: BaseAgent, branch: str | None, events: list[Event]) -> History:
    """A copy of the one that is kept with the store's events, so that a turn reads only what is new."""
    start = events.unedited_start() if isinstance(events, CopyOnRead) and len(events) > 1 else None
    if start is None or not start[1]:
        return History(agent, branch)
    stored, count = start
    kept = stored.derived.pop((agent.name, branch), None)  # No other thread has it while it is extended.
    if kept is None or not kept.suits(agent, count):
        kept = History(agent, branch)
    kept.catch_up(stored, count)
    own: History = kept.copy()
    stored.derived[agent.name, branch] = kept
    for oldest in list(stored.derived)[:-_KEPT_PER_SESSION]:
        stored.derived.pop(oldest, None)
    return own
