"""What the other packages use of `rxadk.checks`. It is outside the compatibility promise."""

from rxadk.checks._order import RULES
from rxadk.checks._report import Report
from rxadk.checks._roles import CheckError
from rxadk.checks._tree import agents_under

__all__ = ["RULES", "CheckError", "Report", "agents_under"]
