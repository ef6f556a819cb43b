"""What the other packages use of `rxadk.agents`. It is outside the compatibility promise."""

from rxadk.agents._base import check_tree
from rxadk.agents._custom import CustomCode
from rxadk.agents._leftovers import has_leftovers, leftovers_mark, take_up_leftovers
from rxadk.agents._model_step import ModelStep
from rxadk.agents._output import ending_of, own, reconsider
from rxadk.agents._progress import ProgressChannel
from rxadk.agents._resends import RESENT, has_ended_well, missed_replies
from rxadk.agents._routing import Route, Router
from rxadk.agents._sent import FINGERPRINT, Sent, pieces_of
from rxadk.agents._tool_call import AWAITING, ToolCall
from rxadk.agents._tool_step import uninterruptible_calls
from rxadk.context.internal import CONFIRMATION
