"""What the other packages use of `rxadk.agents`. It is outside the compatibility promise."""

from rxadk.agents._base import check_tree
from rxadk.agents._model_step import ModelStep
from rxadk.agents._output import ending_of, own, reconsider, restore_temp_outputs
from rxadk.agents._progress import ProgressChannel
from rxadk.agents._routing import Route, Router
from rxadk.agents._tool_call import AWAITING, ToolCall
from rxadk.agents._tool_step import uninterruptible_calls
from rxadk.context.internal import CONFIRMATION

__all__ = [
    "AWAITING",
    "CONFIRMATION",
    "ModelStep",
    "ProgressChannel",
    "Route",
    "Router",
    "ToolCall",
    "check_tree",
    "ending_of",
    "own",
    "reconsider",
    "restore_temp_outputs",
    "uninterruptible_calls",
]
