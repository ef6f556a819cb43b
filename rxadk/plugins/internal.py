"""What the other packages use of `rxadk.plugins`. It is outside the compatibility promise."""

from rxadk.plugins.recording._calls import enclosing_calls, is_agent_call
from rxadk.plugins.recording._capture import Capture
from rxadk.plugins.recording._format import (
    FORMAT_VERSION,
    LARGEST_FILE,
    SAME,
    Json,
    as_text,
    check_of,
    key_of,
)
from rxadk.plugins.recording._messages import LastRequests, shared_start
from rxadk.plugins.recording._values import NOT_RECORDED, REFUSED, Values
