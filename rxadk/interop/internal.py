"""What the other packages use of `rxadk.interop`. It is outside the compatibility promise."""

from rxadk.interop._convert import app_from_adk, is_adks, watched_runner

__all__ = ["app_from_adk", "is_adks", "watched_runner"]
