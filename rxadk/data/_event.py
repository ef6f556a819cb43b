"""`Event`, and the actions that it carries."""

import time
from typing import Any

from pydantic import Field

from rxadk.data._content import parts_of
from rxadk.data._copying import clone, replace
from rxadk.data._response import LlmResponse
from rxadk.data._state import storable
from rxadk.data._value import Value, new_id

REFUSED_BY = "refused_by"  # In `custom_metadata`, names the guard whose refusal this reply is.


class ToolConfirmation(Value):
    """A request for a person's approval of one tool call, and later the answer."""

    hint: str = ""
    confirmed: bool = False
    payload: Any = None


class ToolProgress(Value):
    """What a tool that is still running has to tell the caller. `value` holds only JSON's types."""

    tool_name: str
    function_call_id: str
    value: Any = None


class EventActions(Value):
    """What an event does, besides saying something."""

    state_delta: dict[str, Any] = Field(default_factory=dict)
    artifact_delta: dict[str, int] = Field(default_factory=dict)
    requested_tool_confirmations: dict[str, ToolConfirmation] = Field(default_factory=dict)
    transfer_to_agent: str | None = None
    escalate: bool | None = None
    skip_summarization: bool | None = None
    end_invocation: bool | None = None  # On a step's last event, keeps the agent from asking its model again.

    def _snapshot(self) -> "EventActions":
        copy = clone(replace(self, state_delta={}))
        copy.state_delta.update(self.state_delta | storable(self.state_delta))
        return copy

    def merge(self, later: "EventActions") -> None:
        """Take on `later`'s actions. For one key, `later` wins."""
        self.state_delta.update(later.state_delta)
        self.artifact_delta.update(later.artifact_delta)
        self.requested_tool_confirmations.update(later.requested_tool_confirmations)
        for name in ("transfer_to_agent", "escalate", "skip_summarization"):
            if (value := getattr(later, name)) is not None:
                setattr(self, name, value)
        if later.end_invocation:  # As in Java, no later call can take it back.
            self.end_invocation = True


class Event(LlmResponse):
    """One thing that happened in a conversation."""

    author: str
    invocation_id: str = ""
    branch: str | None = None
    actions: EventActions = Field(default_factory=EventActions)
    long_running_tool_ids: set[str] | None = None
    progress: ToolProgress | None = None  # Only on partial events, so it is never stored.
    id: str = Field(default_factory=new_id)
    timestamp: float = Field(default_factory=time.time)

    def is_final_response(self) -> bool:
        """Whether this is an agent's last word for the turn. An event that only carries state is not."""
        return ends_turn(self) and bool(parts_of(self.content) or self.error_code)


def refused_by(event: Event) -> str | None:
    return (event.custom_metadata or {}).get(REFUSED_BY)


def ends_turn(event: Event) -> bool:
    """Whether nothing in `event` calls for another model step."""
    if event.actions.skip_summarization or event.long_running_tool_ids:
        return not event.partial
    parts = parts_of(event.content)
    if event.partial or (parts and parts[-1].code_execution_result):
        return False
    for part in parts:  # noqa: SIM110 - a loop takes half the time of any(), and this runs for every event.
        if part.function_call or part.function_response:
            return False
    return True
