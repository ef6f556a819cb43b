"""The dispatch record: who was asked, who answered, and who was never asked."""

from rxadk.records._edits import Edit
from rxadk.records._recorder import detailed
from rxadk.records._records import (
    AgentRecord,
    ChunkRecord,
    EventRecord,
    HookRecord,
    ModelRecord,
    MomentRecord,
    Outcome,
    Record,
    RunRecord,
    ToolRecord,
)

__all__ = [
    "AgentRecord",
    "ChunkRecord",
    "Edit",
    "EventRecord",
    "HookRecord",
    "ModelRecord",
    "MomentRecord",
    "Outcome",
    "Record",
    "RunRecord",
    "ToolRecord",
    "detailed",
]
