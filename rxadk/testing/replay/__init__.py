"""Playing a recording through an app's present plugins and agents. Users reach it as `marbles.replay`."""

from rxadk.testing.replay._reading import RecordingError, recordings_at
from rxadk.testing.replay._report import Difference

__all__ = ["Difference", "RecordingError", "recordings_at"]
