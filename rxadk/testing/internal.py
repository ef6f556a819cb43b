"""What the other packages use of `rxadk.testing`. It is outside the compatibility promise."""

from rxadk.testing.replay import pytest_text, recordings_at

__all__ = ["pytest_text", "recordings_at"]
