"""Making a step's events, without validating again what is known to be right."""

import time
from typing import Any

from rxadk.data import Event, EventActions
from rxadk.data._copying import assemble
from rxadk.data._value import new_id
from rxadk.hooks import InvocationContext

_EVENT, _ACTIONS = Event(author=""), EventActions()
_ALWAYS_SET = {"author", "invocation_id", "branch", "actions", "id", "timestamp"}


def new_event(invocation: InvocationContext, /, **fields: Any) -> Event:
    values = _EVENT.__dict__.copy()
    values["author"], values["branch"] = invocation.agent.name, invocation.branch
    values["invocation_id"], values["timestamp"] = invocation.invocation_id, time.time()
    values["id"] = values["actions"] = None
    values.update(fields)
    values["id"] = values["id"] or new_id()
    if values["actions"] is None:
        empty = {"state_delta": {}, "artifact_delta": {}, "requested_tool_confirmations": {}}  # type: ignore[var-annotated]
        values["actions"] = assemble(_ACTIONS, _ACTIONS.__dict__ | empty, set(empty))
    return assemble(_EVENT, values, _ALWAYS_SET.union(fields))
