"""What the other packages use of `rxadk.checks`. It is outside the compatibility promise."""

from rxadk.checks._order import RULES
from rxadk.checks._report import Report
from rxadk.checks._roles import CheckError, Observed

__all__ = ["RULES", "CheckError", "Observed", "Report"]
