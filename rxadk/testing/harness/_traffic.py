"""What passed between a caller, the model, the tools and the store in one turn."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.genai.types import Content, FunctionCall

from rxadk.data import Event, LlmResponse, RunOutcome
from rxadk.testing.harness._scenario import Turn

# Short, and of letters alone, so that a plugin which masks numbers or long tokens leaves a tag whole.
TAG = re.compile(r"\b([a-z]+?)zq[a-z]+?qz")
CONFIRMATION = "adk_request_confirmation"
EDIT = "edited by another plugin"


class Request(NamedTuple):
    """One call as the model got it. `step` counts that agent's calls in the turn, a repeated one once."""

    agent: str
    step: int
    contents: list[Content]
    opening: str  # The text of the first message as it was then. `contents` shows later edits too.
    instruction: str
    has_settings: bool  # Whether the agent's own settings for the model were still there.
    reply: LlmResponse  # The whole response that the model gave.


class ToolUse(NamedTuple):
    """One call that a stand-in tool carried out."""

    call_id: str | None
    name: str
    args: dict[str, Any]
    result: Any
    writes: dict[str, Any]  # To the state.


@dataclass(eq=False)
class Exchange:
    """One turn of one run."""

    run: str
    user: str
    number: int
    turn: Turn
    message: Content
    asked: tuple[str, ...]  # All that its replies depend on, besides the agent.
    tags: Mapping[str, str]  # For each kind of tag that is not the run's own, the owner.
    requests: list[Request] = field(default_factory=list)
    tool_uses: list[ToolUse] = field(default_factory=list)
    stored: list[Event] = field(default_factory=list)
    delivered: list[Event] = field(default_factory=list)
    ended_calls: dict[str, set[str | None]] = field(default_factory=dict)  # By agent.
    failed_calls: set[str | None] = field(default_factory=set)
    outcome: RunOutcome | None = None
    error: Exception | None = None

    @property
    def whole(self) -> list[Event]:
        """What was delivered, without the chunks."""
        return [event for event in self.delivered if not event.partial]

    @property
    def calls(self) -> dict[str | None, FunctionCall]:
        return {call.id: call for event in self.whole for call in event.get_function_calls()}

    @property
    def questions(self) -> list[FunctionCall]:
        """The calls that ask a person for approval."""
        return [call for call in self.calls.values() if call.name == CONFIRMATION]

    @property
    def writes(self) -> list[tuple[str, Any]]:
        """To the state, as they were stored."""
        return [item for event in self.stored for item in event.actions.state_delta.items()]


def text_in(*values: Any) -> str:
    """All that messages, responses and plain values hold, as one text to search, in lower case."""
    return "\n".join(_pieces(values)).lower()


def tags_in(*values: Any) -> dict[str, str]:
    """Each tag, with its kind."""
    words = (word for word in text_in(*values).split() if "zq" in word)  # Far quicker than the pattern alone.
    return {found[0]: found[1] for found in TAG.finditer(" ".join(words))}


def _pieces(values: Iterable[Any]) -> list[str]:
    pieces: list[str] = []
    for value in filter(None, values):
        if (kind := type(value)) is str:
            pieces.append(value)
        elif kind is list or kind is tuple:
            pieces += _pieces(value)
        elif kind is bytes:
            pieces.append(value.decode("latin-1"))
        elif isinstance(value, dict):
            pieces += _pieces([*value, *value.values()])
        elif not hasattr(kind, "model_validate"):
            pieces.append(str(value))
        elif "custom_metadata" in (fields := vars(value)):
            pieces += _pieces([value.content, value.custom_metadata, value.error_message])
        else:
            pieces += _pieces(fields.values())
    return pieces
