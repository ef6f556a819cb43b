"""What the other packages use of `rxadk.tracing`. It is outside the compatibility promise."""

from rxadk.tracing._lanes import group_of, lane_names, tool_of
from rxadk.tracing._terminal import inert, printable
from rxadk.tracing._trace import PastTrace
