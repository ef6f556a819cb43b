"""What the other packages use of `rxadk.agents`. It is outside the compatibility promise."""

from rxadk.agents._base import check_tree
from rxadk.agents._output import reconsider
from rxadk.agents._routing import Route, Router
from rxadk.agents._tool_call import AWAITING
from rxadk.agents._tool_step import uninterruptible_calls
from rxadk.agents._work import own
from rxadk.context.internal import CONFIRMATION

__all__ = [
    "AWAITING",
    "CONFIRMATION",
    "Route",
    "Router",
    "check_tree",
    "own",
    "reconsider",
    "uninterruptible_calls",
]
