"""Responses, events and sessions in the other side's types. "Ours" is rxadk's and "theirs" is ADK's.

Contents are google-genai's on both sides, so a conversion shares them, and an edit inside one crosses by itself.
"""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from google.genai.types import Part
from pydantic import BaseModel

from rxadk.data import Event, EventActions, LlmResponse, RunConfig, Session, StreamingMode, ToolConfirmation
from rxadk.data.internal import CopyOnRead, clone, json_safe, peek, replace
from rxadk.interop import _adk as adk

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=LlmResponse)


def _on_both_sides(ours: type[BaseModel], theirs: type[BaseModel], *others: str) -> tuple[str, ...]:
    """The fields that cross as they are. One that only one side has, such as `progress`, stays there."""
    return tuple(name for name in ours.model_fields if name in theirs.model_fields and name not in others)


_RESPONSE_FIELDS = _on_both_sides(LlmResponse, adk.LlmResponse)
_EVENT_FIELDS = _on_both_sides(Event, adk.Event, "actions")
_ACTION_FIELDS = _on_both_sides(EventActions, adk.EventActions, "requested_tool_confirmations", "compaction")
_SESSION_FIELDS = _on_both_sides(Session, adk.Session, "events")
# What ADK needs in order to go on from a stored event, and ours have no field for. Credentials are left out.
_ADK_ONLY_KEY = "google_adk"
_ADK_ONLY: Any = dict.fromkeys(("output", "node_info", "isolation_scope"), True) | {
    "actions": {"agent_state", "compaction", "end_of_agent", "rewind_before_invocation_id", "route"}
}
_IN_REQUESTS = {"include_thoughts_from_other_agents", "labels", "model_input_context", "service_tier"}
_CONFIRMATION_FIELDS = _on_both_sides(ToolConfirmation, adk.ToolConfirmation)


def _assign(target: M, source: BaseModel, names: Iterable[str]) -> M:
    for name in names:
        if (value := getattr(source, name)) is not getattr(target, name):
            setattr(target, name, value)
    return target


def update_response(target: M, source: LlmResponse | adk.LlmResponse) -> M:
    """Give `target` every field of `source` that both sides have."""
    return _assign(target, source, _RESPONSE_FIELDS)


def update_actions(target: EventActions | adk.EventActions, source: EventActions | adk.EventActions) -> None:
    """The two then share their deltas."""
    convert: Callable[[Any], Any] = (
        their_confirmation if isinstance(target, adk.EventActions) else our_confirmation
    )
    asked = {call: convert(each) for call, each in source.requested_tool_confirmations.items()}
    _assign(target, source, _ACTION_FIELDS).requested_tool_confirmations = asked


def update_event(target: Event | adk.Event, source: Event | adk.Event) -> None:
    update_actions(_assign(target, source, _EVENT_FIELDS).actions, source.actions)


def our_confirmation(theirs: adk.ToolConfirmation) -> ToolConfirmation:
    return _assign(ToolConfirmation(), theirs, _CONFIRMATION_FIELDS)


def their_confirmation(ours: ToolConfirmation) -> adk.ToolConfirmation:
    return _assign(adk.ToolConfirmation(), ours, _CONFIRMATION_FIELDS)


def our_response(theirs: adk.LlmResponse) -> LlmResponse:
    return update_response(LlmResponse(), theirs)


def their_response(ours: LlmResponse, like: adk.LlmResponse | None = None) -> adk.LlmResponse:
    """What only ADK's responses have, such as cache metadata, comes from `like`."""
    if like is None:
        return update_response(adk.LlmResponse(), ours)
    return update_response(replace(like), _with_true_logprobs(ours, like))


def our_event(theirs: adk.Event) -> Event:
    update_event(ours := Event(author=""), theirs)
    return ours


def whole_event(theirs: adk.Event) -> Event:
    """One from which `their_event` can make ADK's again, as a replay must."""
    ours = our_event(theirs)
    rest = theirs.model_dump(mode="json", include=_ADK_ONLY, exclude_defaults=True, fallback=str)
    if rest:
        ours.custom_metadata = {**(ours.custom_metadata or {}), _ADK_ONLY_KEY: rest}
    return ours


def their_event(ours: Event, like: adk.Event | None = None) -> adk.Event:
    if like is None:
        metadata = dict(ours.custom_metadata or {})
        rest = metadata.pop(_ADK_ONLY_KEY, None)
        update_event(theirs := adk.Event(id=ours.id, **(rest or {})), ours)
        if rest is not None:
            theirs.custom_metadata = metadata or None
        return theirs
    theirs = replace(like, actions=replace(like.actions))
    identity = {"id": like.id, "invocation_id": like.invocation_id, "timestamp": like.timestamp}
    update_event(theirs, replace(_with_true_logprobs(ours, like), **identity))
    return theirs


def overlaid(event: adk.Event, answer: adk.Event) -> adk.Event:
    """ADK takes from an `on_event_callback` answer only the fields that it sets, and never a new identity."""
    changes = {
        name: getattr(answer, name) for name in answer.model_fields_set - {"id", "invocation_id", "timestamp"}
    }
    changes["author"] = answer.author or event.author
    changes["partial"] = event.partial if answer.partial is None else answer.partial
    return replace(event, **changes)


def _with_true_logprobs(ours: R, original: adk.LlmResponse) -> R:
    """Log probabilities spell out the text, so they stay with it, and go when a hook has changed it."""
    if ours.content != original.content:
        return replace(ours, logprobs_result=None)
    is_set = "logprobs_result" in ours.model_fields_set
    return ours if is_set else replace(ours, logprobs_result=original.logprobs_result)


def our_session(theirs: adk.Session, is_whole: bool = False) -> Session:
    view = Session.model_construct(id="", app_name="", user_id="", events=CopyOnRead())
    return follow(view, theirs, is_whole)


def their_session(ours: Session) -> adk.Session:
    return follow(adk.Session.model_construct(id="", app_name="", user_id="", events=CopyOnRead()), ours)


def follow(view: M, session: Session | adk.Session, is_whole: bool = False) -> M:
    """Bring `view` up to date. It shares the state of `session`, and converts each event once."""
    to_ours = whole_event if is_whole else our_event
    convert: Callable[[Any], Any] = to_ours if isinstance(session, adk.Session) else their_event
    events = vars(view)["events"]
    for event in peek(vars(session)["events"], len(events)):
        events.append_shared(convert(event))
    return _assign(view, session, _SESSION_FIELDS)


def our_result(value: object) -> dict[str, Any]:
    """A copy of what a tool returned, as our hooks expect it: a dict of JSON values and parts."""
    if isinstance(value, dict | None):
        return _plain(value or {})  # type: ignore[no-any-return]
    return {"result": _plain(value)}


def _plain(value: object) -> Any:
    match value:
        case Part():
            return clone(value)
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
    with suppress(ValueError, TypeError):  # What ADK makes of such a value is ADK's business.
        return json_safe(value)
    return value


def their_config(ours: RunConfig) -> adk.RunConfig:
    metadata = dict(ours.custom_metadata or {})
    rest = adk.RunConfig.model_validate_json(json.dumps(metadata.pop(_ADK_ONLY_KEY, {})))
    return replace(
        rest,
        streaming_mode=adk.StreamingMode[ours.streaming_mode.name],
        max_llm_calls=ours.max_llm_calls,
        custom_metadata=metadata or None,
    )


def our_config(theirs: adk.RunConfig, is_whole: bool) -> RunConfig:
    """A whole one has all that a replay needs to make ADK's requests again."""
    rest = is_whole and theirs.model_dump(mode="json", include=_IN_REQUESTS, exclude_defaults=True)
    metadata = {**(theirs.custom_metadata or {}), _ADK_ONLY_KEY: rest} if rest else theirs.custom_metadata
    return RunConfig(
        streaming_mode=StreamingMode.SSE if theirs.streaming_mode.name == "SSE" else StreamingMode.NONE,
        max_llm_calls=theirs.max_llm_calls,
        custom_metadata=metadata,
    )
