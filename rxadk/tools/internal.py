"""What the other packages use of `rxadk.tools`. It is outside the compatibility promise."""

from rxadk.tools._arguments import faults_in
from rxadk.tools._base import cold, offers, request_editor, tool_result
from rxadk.tools._built_in import FinalAnswerTool, TransferTool, unknown_agent
from rxadk.tools._function import REJECTED
from rxadk.tools._schema import Schema
