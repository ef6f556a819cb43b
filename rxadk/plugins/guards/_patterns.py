"""Where a guard's patterns match, and how much of a text's end could still become a match."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

from rxadk.plugins.guards._detectors import CardNumbers, is_computed

Pattern = re.Pattern[str] | CardNumbers
Span = tuple[int, int]

_DECIMAL = re.compile(r"(?<!\d)(?<!\d\.)\d++\.(\d++)(?!\.\d)")  # Not part of an address such as 10.0.0.1.
_LIST_ITEM = re.compile(r"^[ \t]*[1-9]\d?\.\Z", re.MULTILINE)
_LONG_FRACTION = 10  # Digits after the point. No one writes a price with so many.
_PATIENCE = 0.1  # Seconds. A pattern that takes longer to try every way has all its text held back.


class Patterns:
    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self._patterns = list(patterns)
        self._beginnings: list[Any] = []

    def spans(self, text: str) -> list[Span]:
        """In no order, and they may overlap."""
        return [span for each in self._patterns if each.search(text) for span in _matches(each, text)]

    def unsettled(self, text: str) -> int:
        """How many characters at the end may be the start of a match."""
        if not self._beginnings:
            self._beginnings = [_beginning_of(each) for each in self._patterns]
        try:
            found = [each.search(text, partial=True, timeout=_PATIENCE) for each in self._beginnings]
        except TimeoutError:
            return len(text)
        return len(text) - min((match.start() for match in found if match), default=len(text))


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with overlapping ones as one, so that no pattern uncovers part of another's secret."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def _beginning_of(pattern: Pattern) -> Any:
    """It asks for a character past the end, so it matches only in part, wherever `pattern` reads to the end."""
    import regex  # Only streams need it. `re` has no partial matches.

    if isinstance(pattern, CardNumbers):
        pattern = pattern.outline
    flags = sum(getattr(regex, name) for name in "AIMSX" if pattern.flags & getattr(re, name))
    end_of_comment = "\n" if pattern.flags & re.VERBOSE else ""
    return regex.compile(rf"(?:{pattern.pattern}{end_of_comment})\Z(?s:.)", flags)


def _matches(pattern: Pattern, text: str) -> Iterator[Span]:
    """The pattern's matches, except those that take the digits of a fraction for a whole number."""
    if isinstance(pattern, CardNumbers):
        yield from (match.span() for match in pattern.finditer(text))
        return
    decimals = list(_DECIMAL.finditer(text))
    matches = pattern.finditer(text)
    while match := next(matches, None):
        index = bisect_right(decimals, match.start(), key=re.Match.start) - 1
        if index < 0 or not _is_fraction(match, decimals[index]):
            yield from [match.span()] if match[0] else []
        elif match.end() > decimals[index].end():  # It may have run on into a real secret.
            matches = pattern.finditer(text, decimals[index].end())


def _is_fraction(match: re.Match[str], decimal: re.Match[str]) -> bool:
    first, last = decimal.span(1)
    if match.start() >= last or _LIST_ITEM.search(match.string, max(0, first - 12), first):
        return False
    if last - first < _LONG_FRACTION:
        return first <= match.start() and match.end() <= last
    needs_the_point = match.start() < first and not match.re.search(match[0].replace(".", ""))
    is_inside = match.start() >= first or first < match.end() <= last
    return is_inside and is_computed(match.string, decimal.start()) and not needs_the_point
