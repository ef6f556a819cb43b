"""What the other packages use of `rxadk.testing`. It is outside the compatibility promise."""

from rxadk.testing.replay import RecordingError, pytest_text, recordings_at, replay

__all__ = ["RecordingError", "pytest_text", "recordings_at", "replay"]
