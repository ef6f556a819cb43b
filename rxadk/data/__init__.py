"""The values that pass through a run. `Content` and `Part` are google-genai's own."""

from rxadk.data._config import ResumabilityConfig, RunConfig, RunOutcome, StreamingMode, ToolExecutionMode
from rxadk.data._conflict import StateConflictError
from rxadk.data._event import (
    Event,
    EventActions,
    EventCompaction,
    StepOutcome,
    ToolConfirmation,
    ToolProgress,
)
from rxadk.data._live import LiveRequest, LiveRequestQueue
from rxadk.data._request import LlmRequest
from rxadk.data._response import LlmResponse
from rxadk.data._session import Session
from rxadk.data._state import State

__all__ = [
    "Event",
    "EventActions",
    "EventCompaction",
    "LiveRequest",
    "LiveRequestQueue",
    "LlmRequest",
    "LlmResponse",
    "ResumabilityConfig",
    "RunConfig",
    "RunOutcome",
    "Session",
    "State",
    "StateConflictError",
    "StepOutcome",
    "StreamingMode",
    "ToolConfirmation",
    "ToolExecutionMode",
    "ToolProgress",
]
