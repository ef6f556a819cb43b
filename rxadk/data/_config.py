"""How a run is configured, and how it can end."""

from enum import StrEnum
from typing import Any

from pydantic import ConfigDict

from rxadk.data._value import Value


class StreamingMode(StrEnum):
    """Whether a model's reply comes whole, or in chunks and then whole."""

    NONE = "none"
    SSE = "sse"


class ToolExecutionMode(StrEnum):
    """Whether the tool calls of one response run at once or in turn."""

    PARALLEL = "parallel"
    SEQUENTIAL = "sequential"


class RunOutcome(StrEnum):
    """How a run ended, as `on_run_end_callback` is told."""

    COMPLETED = "completed"
    WAITING = "waiting"  # For an approval, or for a long-running tool's result.
    FAILED = "failed"
    CANCELLED = "cancelled"


class ResumabilityConfig(Value):
    """With `is_resumable`, an agent says nothing until all its long-running calls have their results."""

    model_config = ConfigDict(frozen=True)

    is_resumable: bool = False


class RunConfig(Value):
    """Settings for one run. `max_llm_calls` of 0 or less means no limit."""

    model_config = ConfigDict(frozen=True)

    streaming_mode: StreamingMode = StreamingMode.NONE
    max_llm_calls: int = 500
    tool_execution_mode: ToolExecutionMode = ToolExecutionMode.PARALLEL
    custom_metadata: dict[str, Any] | None = None
