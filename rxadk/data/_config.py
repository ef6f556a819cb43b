"""How a run is configured, and how it can end."""

from enum import StrEnum
from typing import Any

from pydantic import ConfigDict

from rxadk.data._value import Value


class StreamingMode(StrEnum):
    NONE = "none"
    SSE = "sse"


class ToolExecutionMode(StrEnum):
    PARALLEL = "parallel"
    SEQUENTIAL = "sequential"


class RunOutcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class ResumabilityConfig(Value):
    """With `is_resumable`, an agent and the workflows around it wait for a long-running tool's result."""

    model_config = ConfigDict(frozen=True)

    is_resumable: bool = False


class RunConfig(Value):
    """Settings for one run. `max_llm_calls` of 0 or less means no limit."""

    model_config = ConfigDict(frozen=True)

    streaming_mode: StreamingMode = StreamingMode.NONE
    max_llm_calls: int = 500
    tool_execution_mode: ToolExecutionMode = ToolExecutionMode.PARALLEL
    custom_metadata: dict[str, Any] | None = None
