"""What the other packages use of `rxadk.plugins`. It is outside the compatibility promise."""

from rxadk.plugins.recording._calls import enclosing_calls, is_agent_call
from rxadk.plugins.recording._capture import Capture
from rxadk.plugins.recording._format import LARGEST_FILE, Damage, Json, RecordedRun, Transcript, shared_start
from rxadk.plugins.recording._values import REFUSED, Values

__all__ = [
    "LARGEST_FILE",
    "REFUSED",
    "Capture",
    "Damage",
    "Json",
    "RecordedRun",
    "Transcript",
    "Values",
    "enclosing_calls",
    "is_agent_call",
    "shared_start",
]
