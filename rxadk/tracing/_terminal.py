"""Making untrusted text safe for a terminal."""

import re

# Control codes but tab and newline, the marks that reorder text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with whatever a terminal would obey spelled out. Print it without rich's markup."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def printable(name: str) -> str:
    """A model can make up a tool's name, so none may steer a terminal or break a line."""
    return name if name.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
