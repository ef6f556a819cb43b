"""What the other packages use of `rxadk.agents`. It is outside the compatibility promise."""

from rxadk.agents._confirmation import CONFIRMATION
from rxadk.agents._events import new_event
from rxadk.agents._resuming import read_answers
from rxadk.agents._routing import agent_for_message, check_tree
from rxadk.agents._tool_call import AWAITING

__all__ = ["AWAITING", "CONFIRMATION", "agent_for_message", "check_tree", "new_event", "read_answers"]
