"""JSON's escapes. A model, or a program that parses a reply, reads `\\u00fc` as one letter and `\\n` as a line end."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

MAX_LEVELS = 4  # JSON in a string of JSON is two.

_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(rf'\\(?:["\\/bfnrt]|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}})')
_ESCAPES = re.compile(f"(?:{_ESCAPE.pattern})++")
_LONGEST_ESCAPE = 12


def unescaped(text: str) -> str | None:
    """`text` with one character for each escape, or None if it has none."""
    if "\\" not in text:
        return None
    # Half of a surrogate pair would fail a rule that sends the text on.
    decoded, count = _ESCAPES.subn(
        lambda run: json.loads(f'"{run[0]}"').encode(errors="replace").decode(), text
    )
    return decoded if count else None


def readings(text: str) -> Iterator[str]:
    """`text` as it stands, and then after each level of decoding."""
    yield text
    for _ in range(MAX_LEVELS):
        if (decoded := unescaped(text)) is None:
            return
        yield (text := decoded)


class Positions:
    """Translates positions between a text and its `unescaped` form."""

    def __init__(self, text: str) -> None:
        escapes = [match.span() for match in _ESCAPE.finditer(text)]
        self._ends = [end for _, end in escapes]
        self._extra = list(accumulate((end - begin - 1 for begin, end in escapes), initial=0))
        self._decoded = [begin - extra for (begin, _), extra in zip(escapes, self._extra, strict=False)]

    def in_text(self, decoded: int) -> int:
        return decoded + self._extra[bisect_left(self._decoded, decoded)]

    def in_decoded(self, position: int) -> int:
        """A position inside an escape gives that of the escape's character."""
        passed = bisect_right(self._ends, position)
        plain = position - self._extra[passed]
        return min(plain, self._decoded[passed]) if passed < len(self._decoded) else plain


def start_of_last(count: int, text: str, levels: int = MAX_LEVELS) -> int:
    """Where the last `count` characters begin, in every reading. It is never inside an escape."""
    if "\\" not in text:
        return max(0, len(text) - count)
    if "\\" in text[-_LONGEST_ESCAPE:]:  # The text may stop in the middle of one.
        count += _LONGEST_ESCAPE
    if not levels or (decoded := unescaped(text)) is None:
        return max(0, len(text) - count)
    return Positions(text).in_text(start_of_last(count, decoded, levels - 1))
