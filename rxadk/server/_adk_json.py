"""Events and sessions in ADK's JSON. Only ADK's fields are named, so one that is ours alone never leaves."""

import json
from collections.abc import Iterable
from typing import Any

from fastapi import Response
from pydantic_core import to_json, to_jsonable_python

from rxadk.data import Event, Session, State
from rxadk.data.internal import same_value
from rxadk.server._log import Status

_ACTIONS = """artifact_delta escalate requested_tool_confirmations skip_summarization transfer_to_agent"""
_EVENT = """author avg_logprobs branch citation_metadata content custom_metadata error_code error_message
finish_reason go_away grounding_metadata id input_transcription interrupted invocation_id
live_session_resumption_update logprobs_result long_running_tool_ids model_version output_transcription partial
timestamp turn_complete usage_metadata"""
_FIELDS: dict[str, Any] = dict.fromkeys(_EVENT.split(), True) | {"actions": set(_ACTIONS.split())}


def plain(value: object) -> Any:
    """As JSON's types. What has no such form, as a store in memory may hold, is shown as its type's name."""
    return to_jsonable_python(
        value, exclude_none=True, bytes_mode="base64", inf_nan_mode="null", fallback=_type_name
    )


def text(value: object) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(text(value), status, headers, "application/json")


def event_json(event: Event) -> dict[str, Any]:
    data = event.model_dump(
        mode="json", by_alias=True, exclude_none=True, include=_FIELDS, fallback=_type_name
    )
    data["actions"]["stateDelta"] = {
        key: None if is_removal(value) else plain(value)
        for key, value in event.actions.state_delta.items()
        if not key.startswith(State.TEMP_PREFIX)
    }
    if event.progress:
        data.setdefault("customMetadata", {})["progress"] = plain(event.progress)
    return data


def session_json(session: Session) -> dict[str, Any]:
    return {
        "id": session.id,
        "appName": session.app_name,
        "userId": session.user_id,
        "state": plain(session.state),
        "events": [event_json(event) for event in session.events if not event.is_mark],
        "lastUpdateTime": session.last_update_time,
    }


def changes(state: dict[str, Any], sent: dict[str, Any]) -> dict[str, Any]:
    """What a client sent, without the values that only repeat what it was shown of `state`."""
    shown = _through_javascript(plain({key: state[key] for key in sent if key in state}))
    given = _through_javascript(sent)
    return {key: sent[key] for key in sent if not (key in shown and same_value(given[key], shown[key]))}


def _through_javascript(value: object) -> Any:
    """JavaScript has only floats, so it gives 1.0 back as 1, and a long integer rounded."""
    return json.loads(text(value), parse_int=float)


def is_removal(value: object) -> bool:
    return isinstance(value, str) and value == State.REMOVED


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"


class Frames:
    """One run as lines of JSON, for ADK's clients. They read each as an event, unless it has an "error"."""

    @staticmethod
    def failure(message: str, error_id: str) -> str:
        return text({"error": message, "errorId": error_id, "status": "failed"})

    def opening(self) -> Iterable[str]:
        return ()

    def of(self, event: Event) -> Iterable[str]:
        return [text(event_json(event))]

    def closing(self, status: Status) -> Iterable[str]:
        return [text({"error": "The run was cancelled.", "status": status})] if status == "cancelled" else ()
