"""The dispatch record: who was asked, who answered, and who was never asked."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

from rxadk.data import Event, LlmRequest, LlmResponse
from rxadk.records._edits import Edit

if TYPE_CHECKING:
    from rxadk.context import Context, InvocationContext
    from rxadk.models import BaseLlm


class Outcome(StrEnum):
    """How a step ended."""

    PASSED = "passed"
    ANSWERED = "answered"
    FAILED = "failed"
    CANCELLED = "cancelled"
    NEVER_ASKED = "never_asked"


@dataclass(frozen=True, kw_only=True)
class Record:
    """Something that has just ended. Its values are the run's own objects: read them at once, or copy them."""

    name: str  # Of the plugin, callback, model, tool or agent; of an event's author.
    outcome: Outcome
    invocation_id: str
    agent_name: str
    start: float  # Seconds, on the subscription's clock.
    end: float
    start_order: int  # Most steps take no time, so these count through a runner's starts and ends.
    end_order: int
    hidden_by: str | None = None  # Whose answer or failure it was, if never asked.
    error: Exception | None = None
    context: Context | InvocationContext | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class HookRecord(Record):
    """One plugin, or one agent callback, at one hook."""

    hook: str  # The short name, such as "before_model".
    is_plugin: bool
    arguments: dict[str, Any] = field(repr=False)
    answer: Any = None
    # Filled in only while someone subscribes to `detailed(records)`:
    edits: tuple[Edit, ...] = ()
    subscriptions: int | None = None  # How often a wrap hook subscribed to its source.


@dataclass(frozen=True, kw_only=True)
class ModelRecord(Record):
    """One attempt at a model call, or a call that a hook answered instead."""

    request: LlmRequest = field(repr=False)
    response: LlmResponse | None = None  # The last one.
    llm: BaseLlm | None = field(default=None, repr=False, compare=False)  # The one called, if any was.
    waited: float = 0.0  # Seconds between the last ask for a response and the attempt's failure.


@dataclass(frozen=True, kw_only=True)
class ChunkRecord(Record):
    """One response of a model, partial or whole, as it arrives. Its attempt's `ModelRecord` comes later."""

    response: LlmResponse
    attempt_order: int  # That attempt's `start_order`.
    waited: float = 0.0  # Seconds since the model was asked for this response.


@dataclass(frozen=True, kw_only=True)
class ToolRecord(Record):
    """One attempt at a tool call, or a call that a hook answered instead."""

    args: dict[str, Any]
    result: dict[str, Any] | None = None
    is_bare: bool = False  # On ADK's runner: the tool gave no dict, and ADK's hooks saw its value as it was.


@dataclass(frozen=True, kw_only=True)
class EventRecord(Record):
    """One write to the session store."""

    event: Event


@dataclass(frozen=True, kw_only=True)
class AgentRecord(Record):
    """One agent's run, with its before- and after-agent hooks. Never asked if one of the first answered."""


@dataclass(frozen=True, kw_only=True)
class RunRecord(Record):
    """One invocation. Only the records of its `on_run_end` hooks follow."""


Moment = Literal["message", "toolset", "request", "tool_call", "progress", "delivery", "mark", "leaving"]


@dataclass(frozen=True, kw_only=True)
class MomentRecord(Record):
    """A value on its way into or out of the app. Only subscribers to `detailed(records)` get these.

    `name` says what `value` is:

    - `message`: the user's message and the caller's changes to state, before a run's first hook.
    - `toolset`: a toolset and the tools that it has listed.
    - `request`, `tool_call`: the request, or the tool and its arguments, as an attempt starts.
    - `progress`, `delivery`, `mark`: an event that a tool reports, the caller gets, or the runner stores itself.
    - `leaving`: None, as the caller leaves at the last reply.
    """

    name: Moment
    value: Any = field(repr=False)
    attempt_order: int | None = None  # For a request or a tool call, its attempt's `start_order`.
