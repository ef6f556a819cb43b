"""Playing a recording through an app's present plugins and agents. Users reach it as `marbles.replay`."""

from rxadk.testing.replay._pytest_text import pytest_text
from rxadk.testing.replay._reading import RecordingError, recordings_at
from rxadk.testing.replay._report import Difference
from rxadk.testing.replay._result import Replay, replay

__all__ = ["Difference", "RecordingError", "Replay", "pytest_text", "recordings_at", "replay"]
