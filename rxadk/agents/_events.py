"""Making a step's events, without validating again what is known to be right."""

import time
from typing import Any

from rxadk.data import Event, EventActions
from rxadk.data._copying import replace
from rxadk.data._value import new_id
from rxadk.hooks import Context, InvocationContext

_EVENT, _ACTIONS = Event(author=""), EventActions()


def new_event(context: Context | InvocationContext, /, **fields: Any) -> Event:
    invocation = context.invocation_context
    origin = {
        "author": invocation.agent.name,
        "invocation_id": invocation.invocation_id,
        "branch": invocation.branch,
        "id": new_id(),
        "timestamp": time.time(),
    }
    if fields.get("actions") is None:
        fields["actions"] = replace(
            _ACTIONS, state_delta={}, artifact_delta={}, requested_tool_confirmations={}
        )
    return replace(_EVENT, **(origin | fields))
