"""What the other packages use of `rxadk.interop`. It is outside the compatibility promise."""

from rxadk.interop._convert import app_from_adk, is_adks, tool_from_adk, watched_runner
