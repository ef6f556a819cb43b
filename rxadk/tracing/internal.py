"""What the other packages use of `rxadk.tracing`. It is outside the compatibility promise."""

from rxadk.tracing._steps import group_of
from rxadk.tracing._terminal import inert, printable

__all__ = ["group_of", "inert", "printable"]
