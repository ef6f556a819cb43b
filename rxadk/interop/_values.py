"""Responses, events and sessions in the other side's types. "Ours" is rxadk's and "theirs" is ADK's.

Contents are google-genai's on both sides, so a conversion shares them, and an edit inside one crosses by itself.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from google.adk.events.event import Event as AdkEvent
from google.adk.events.event_actions import EventActions as AdkActions
from google.adk.models.llm_response import LlmResponse as AdkResponse
from google.adk.sessions.session import Session as AdkSession
from google.adk.tools.tool_confirmation import ToolConfirmation as AdkConfirmation
from pydantic import BaseModel

from rxadk.data import Event, EventActions, LlmResponse, Session, ToolConfirmation
from rxadk.data.internal import CopyOnRead, peek, replace

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=LlmResponse)


def _on_both_sides(ours: type[BaseModel], theirs: type[BaseModel], converted: str = "") -> tuple[str, ...]:
    """The fields that cross as they are. One that only one side has, such as `progress`, stays there."""
    return tuple(name for name in ours.model_fields if name in theirs.model_fields and name != converted)


_RESPONSE_FIELDS = _on_both_sides(LlmResponse, AdkResponse)
_EVENT_FIELDS = _on_both_sides(Event, AdkEvent, converted="actions")
_ACTION_FIELDS = _on_both_sides(EventActions, AdkActions, converted="requested_tool_confirmations")
_SESSION_FIELDS = _on_both_sides(Session, AdkSession, converted="events")
_CONFIRMATION_FIELDS = _on_both_sides(ToolConfirmation, AdkConfirmation)


def _assign(target: M, source: BaseModel, names: Iterable[str]) -> M:
    for name in names:
        if (value := getattr(source, name)) is not getattr(target, name):
            setattr(target, name, value)
    return target


def update_response(target: M, source: LlmResponse | AdkResponse) -> M:
    """Give `target` every field of `source` that both sides have."""
    return _assign(target, source, _RESPONSE_FIELDS)


def update_actions(target: EventActions | AdkActions, source: EventActions | AdkActions) -> None:
    """The two then share their deltas."""
    convert: Callable[[Any], Any] = their_confirmation if isinstance(target, AdkActions) else our_confirmation
    asked = {call: convert(each) for call, each in source.requested_tool_confirmations.items()}
    _assign(target, source, _ACTION_FIELDS).requested_tool_confirmations = asked


def update_event(target: Event | AdkEvent, source: Event | AdkEvent) -> None:
    update_actions(_assign(target, source, _EVENT_FIELDS).actions, source.actions)


def our_confirmation(theirs: AdkConfirmation) -> ToolConfirmation:
    return _assign(ToolConfirmation(), theirs, _CONFIRMATION_FIELDS)


def their_confirmation(ours: ToolConfirmation) -> AdkConfirmation:
    return _assign(AdkConfirmation(), ours, _CONFIRMATION_FIELDS)


def our_response(theirs: AdkResponse) -> LlmResponse:
    return update_response(LlmResponse(), theirs)


def their_response(ours: LlmResponse, like: AdkResponse | None = None) -> AdkResponse:
    """What only ADK's responses have, such as cache metadata, comes from `like`."""
    if like is None:
        return update_response(AdkResponse(), ours)
    return update_response(replace(like), _with_true_logprobs(ours, like))


def our_event(theirs: AdkEvent) -> Event:
    update_event(ours := Event(author=""), theirs)
    return ours


def their_event(ours: Event, like: AdkEvent | None = None) -> AdkEvent:
    if like is None:
        update_event(theirs := AdkEvent(id=ours.id), ours)
        return theirs
    theirs = replace(like, actions=replace(like.actions))
    identity = {"id": like.id, "invocation_id": like.invocation_id, "timestamp": like.timestamp}
    update_event(theirs, replace(_with_true_logprobs(ours, like), **identity))
    return theirs


def _with_true_logprobs(ours: R, original: AdkResponse) -> R:
    """Log probabilities spell out the text, so they stay with it, and go when a hook has changed it."""
    if ours.content != original.content:
        return replace(ours, logprobs_result=None)
    is_set = "logprobs_result" in ours.model_fields_set
    return ours if is_set else replace(ours, logprobs_result=original.logprobs_result)


def our_session(theirs: AdkSession) -> Session:
    return follow(Session.model_construct(id="", app_name="", user_id="", events=CopyOnRead()), theirs)


def their_session(ours: Session) -> AdkSession:
    return follow(AdkSession.model_construct(id="", app_name="", user_id="", events=CopyOnRead()), ours)


def follow(view: M, session: Session | AdkSession) -> M:
    """Bring `view` up to date. It shares the state of `session`, and converts each event once."""
    convert: Callable[[Any], Any] = our_event if isinstance(session, AdkSession) else their_event
    events = vars(view)["events"]
    for event in peek(vars(session)["events"], len(events)):
        events.append_shared(convert(event))
    return _assign(view, session, _SESSION_FIELDS)
