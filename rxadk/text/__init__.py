"""The exit: all text that leaves a run passes the plugins that have `screen_text`."""

from rxadk.text._edits import in_pieces
from rxadk.text._escapes import cleaned
from rxadk.text._exit import Exit
from rxadk.text._screens import WITHHELD, Joined, Origin, Refusal

__all__ = ["WITHHELD", "Exit", "Joined", "Origin", "Refusal", "cleaned", "in_pieces"]
