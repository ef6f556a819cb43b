"""`Event`, and the actions that it carries."""

import time
from enum import StrEnum
from typing import Any, ClassVar

from google.genai.types import Content, FinishReason
from pydantic import Field

from rxadk.data._content import parts_of
from rxadk.data._copying import clone, replace
from rxadk.data._response import LlmResponse
from rxadk.data._state import storable
from rxadk.data._value import Value, new_id

REFUSED_BY = "refused_by"  # In `custom_metadata`, names the guard whose refusal this reply is.
USED_MARK = "-used"  # After a question's id, makes the id of the event which says that its tool started.
OUTCOME_MARK = "-outcome"  # Ends the id of an event that only says how steps ended.
SUMMARY_MARK = "-summary"  # Ends the id of an event that holds a summary of earlier ones.

_WHOLE = (None, FinishReason.STOP, FinishReason.FINISH_REASON_UNSPECIFIED)
_BLOCKED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "JAILBREAK")


class StepOutcome(StrEnum):
    """How one agent's part in a turn ended. A workflow moves on only from `DONE`."""

    DONE = "done"
    WAITING = "waiting"
    REFUSED = "refused"
    FAILED = "failed"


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


class EventCompaction(Value):
    """A summary. In requests it stands for the events in `event_ids`, and for the summary that it `builds_on`."""

    start_timestamp: float
    end_timestamp: float
    compacted_content: Content
    event_ids: list[str]
    builds_on: str | None = None  # The id of that summary's event.
    only_for: str | None = None  # An agent that sees one turn alone. Else it serves all agents of its branch.
    version: int = 1

    PREFACE: ClassVar[str] = "For context, this is a summary of earlier messages and of work already done:\n"
    """How the message begins that carries a summary in a request."""


class EventActions(Value):
    """What an event does, besides saying something."""

    state_delta: dict[str, Any] = Field(default_factory=dict)
    artifact_delta: dict[str, int] = Field(default_factory=dict)
    requested_tool_confirmations: dict[str, ToolConfirmation] = Field(default_factory=dict)
    transfer_to_agent: str | None = None
    escalate: bool | None = None
    skip_summarization: bool | None = None
    end_invocation: bool | None = None  # On a step's last event, keeps the agent from asking its model again.
    compaction: EventCompaction | None = None  # Only the runner sets it.

    def merge(self, later: "EventActions") -> None:
        """Take on `later`'s actions. For one state key `later` wins, and for one artifact the newer version."""
        self.state_delta.update(later.state_delta)
        for name, version in later.artifact_delta.items():
            self.artifact_delta[name] = max(version, self.artifact_delta.get(name, version))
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
    step: str | None = None  # Whose event it is: the turn's id and the agents that led here, joined by "/".
    outcomes: dict[str, StepOutcome] | None = None  # The steps that end with this event.
    id: str = Field(default_factory=new_id)
    timestamp: float = Field(default_factory=time.time)

    @property
    def is_mark(self) -> bool:
        """Whether this is only the runner's own note, which is stored and which no hook or caller gets."""
        return self.id.endswith((USED_MARK, OUTCOME_MARK, SUMMARY_MARK))

    def is_final_response(self) -> bool:
        """Whether this is an agent's last word for the turn. An event that only carries state is not."""
        return ends_turn(self) and bool(parts_of(self.content) or self.error_code)


def copy_actions(actions: EventActions) -> EventActions:
    """A deep copy, but for `temp:` values, which may be objects that cannot be copied."""
    copy = clone(replace(actions, state_delta={}))
    copy.state_delta.update(actions.state_delta | storable(actions.state_delta))
    return copy


def copy_event(event: Event) -> Event:
    """The same for a whole event."""
    return replace(clone(replace(event, actions=None)), actions=copy_actions(event.actions))


def refused_by(reply: LlmResponse) -> str | None:
    return reply.custom_metadata.get(REFUSED_BY) if reply.custom_metadata else None


def outcome_of(reply: LlmResponse) -> StepOutcome:
    """The outcome of a step whose last word is `reply`."""
    if refused_by(reply):
        return StepOutcome.REFUSED
    if not reply.error_code and reply.finish_reason in _WHOLE:
        return StepOutcome.DONE
    reason = reply.error_code or reply.finish_reason or ""
    return StepOutcome.REFUSED if reason.endswith(_BLOCKED) else StepOutcome.FAILED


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
