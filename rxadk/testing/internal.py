"""What the other packages use of `rxadk.testing`. It is outside the compatibility promise."""

from rxadk.testing._check_plugin import PluginFaultError
from rxadk.testing.harness import ABSENT, Mismatch, Pattern, differences, mask, parse_pattern, shrink
from rxadk.testing.marbles import replay
from rxadk.testing.replay import RecordingError, recordings_at

__all__ = [
    "ABSENT",
    "Mismatch",
    "Pattern",
    "PluginFaultError",
    "RecordingError",
    "differences",
    "mask",
    "parse_pattern",
    "recordings_at",
    "replay",
    "shrink",
]
