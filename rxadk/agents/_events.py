"""Making a step's events, without validating again what is known to be right."""

import time
from typing import Any

from rxadk.context import InvocationContext
from rxadk.data import Event, EventActions
from rxadk.data.internal import maker, new_id

_event, _actions = maker(Event(author="")), maker(EventActions())


def new_event(
    invocation: InvocationContext,
    /,
    author: str | None = None,
    id: str | None = None,
    actions: EventActions | None = None,
    **fields: Any,
) -> Event:
    return _event(
        author=author or invocation.agent.name,
        invocation_id=invocation.invocation_id,
        branch=invocation.branch,
        id=id or new_id(),
        timestamp=time.time(),
        actions=actions or _actions(state_delta={}, artifact_delta={}, requested_tool_confirmations={}),
        **fields,
    )
