"""Names for tools whose own names a provider refuses."""

import re
from zlib import crc32

# Every provider takes a name of this length that has only these characters, and starts with a letter or `_`.
_LONGEST = 64
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]|^(?=[0-9-])")


def sent_name(name: str, accepted: re.Pattern[str]) -> str:
    """The checksum keeps `a.b` apart from `a_b`, and gives a tool the same name in every request."""
    if accepted.fullmatch(name):
        return name
    checksum = f"_{crc32(name.encode()):08x}"
    return _UNSAFE.sub("_", name)[: _LONGEST - len(checksum)] + checksum
