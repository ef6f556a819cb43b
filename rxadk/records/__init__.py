"""The dispatch record: who was asked, who answered, and who was never asked."""

from rxadk.records._records import (
    AgentRecord,
    ChunkRecord,
    EventRecord,
    HookRecord,
    ModelRecord,
    Outcome,
    Record,
    RunRecord,
    ToolRecord,
)

__all__ = [
    "AgentRecord",
    "ChunkRecord",
    "EventRecord",
    "HookRecord",
    "ModelRecord",
    "Outcome",
    "Record",
    "RunRecord",
    "ToolRecord",
]
