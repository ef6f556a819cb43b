"""What the other packages use of `rxadk.plugins`. It is outside the compatibility promise."""

from rxadk.plugins.recording._calls import enclosing_calls, is_agent_call
from rxadk.plugins.recording._capture import Capture, plugins_in
from rxadk.plugins.recording._files import FORMAT_VERSION, LARGEST_FILE, REPEATED, SAME
from rxadk.plugins.recording._values import REFUSED, Json, shared_start

__all__ = [
    "FORMAT_VERSION",
    "LARGEST_FILE",
    "REFUSED",
    "REPEATED",
    "SAME",
    "Capture",
    "Json",
    "enclosing_calls",
    "is_agent_call",
    "plugins_in",
    "shared_start",
]
