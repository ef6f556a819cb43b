"""How a run is configured, and how it can end."""

from enum import StrEnum
from typing import Any

from google.genai import types
from pydantic import ConfigDict, Field

from rxadk.data._value import Value


class StreamingMode(StrEnum):
    """Whether a model's reply comes whole, or in chunks and then whole."""

    NONE = "none"
    SSE = "sse"
    BIDI = "bidi"  # ADK's mark of a live run. `run_live` does not need it.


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


def _transcription() -> types.AudioTranscriptionConfig:
    return types.AudioTranscriptionConfig.model_construct()


class RunConfig(Value):
    """Settings for one run. `max_llm_calls` of 0 or less means no limit.

    Those from `response_modalities` on are for `run_live`, and mean what they do in the Live API.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    streaming_mode: StreamingMode = StreamingMode.NONE
    max_llm_calls: int = 500
    tool_execution_mode: ToolExecutionMode = ToolExecutionMode.PARALLEL
    custom_metadata: dict[str, Any] | None = None
    response_modalities: list[types.Modality] | None = None
    speech_config: types.SpeechConfig | None = None
    avatar_config: types.AvatarConfig | None = None
    input_audio_transcription: types.AudioTranscriptionConfig | None = Field(default_factory=_transcription)
    output_audio_transcription: types.AudioTranscriptionConfig | None = Field(default_factory=_transcription)
    realtime_input_config: types.RealtimeInputConfig | None = None
    explicit_vad_signal: bool | None = None
    translation_config: types.TranslationConfig | None = None
    enable_affective_dialog: bool | None = None
    proactivity: types.ProactivityConfig | None = None
    history_config: types.HistoryConfig | None = None
    context_window_compression: types.ContextWindowCompressionConfig | None = None
    # It is always on. This can give a handle.
    session_resumption: types.SessionResumptionConfig | None = None
    save_live_blob: bool = False  # Keep each turn's sound as artifacts.
