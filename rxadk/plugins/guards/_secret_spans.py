"""Where the secrets in a text are, read as it stands and with its JSON escapes decoded."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from rxadk.plugins.guards._detectors import CardNumbers
from rxadk.plugins.text._escapes import MAX_LEVELS, Positions, unescaped

Pattern = re.Pattern[str] | CardNumbers
Span = tuple[int, int]

_DECIMAL = re.compile(r"(?<!\d)(?<!\d\.)\d++\.(\d++)(?!\.\d)")  # Not part of an address such as 10.0.0.1.
_COMPUTED = 10  # Digits after the point. No one writes a price or a position with so many.


def secret_spans(patterns: list[Pattern], text: str, start: int = 0, levels: int = MAX_LEVELS) -> list[Span]:
    """From `start` on. They are in no order and may overlap. None begins or ends inside an escape."""
    found: list[Span] = []
    for pattern in patterns:
        if pattern.search(text, start):  # Most texts have none, and this is the quickest way to tell.
            found += _matches(pattern, text, start)
    if not levels or (decoded := unescaped(text)) is None:
        return found
    decoded_start = Positions(text[:start]).in_decoded(start)
    inner = secret_spans(patterns, decoded, decoded_start, levels - 1)
    if not (found or inner):
        return []
    positions, begins = Positions(text), {begin for begin, _ in inner}
    for begin, end in found:
        first = positions.in_decoded(begin)
        if (escape := positions.in_text(first)) < begin:
            if text[escape + 1] == "u":  # Its hexadecimal digits are no one's text.
                continue
            first += first + 1 in begins  # The n of \n is no part of a secret that begins just after it.
        inner.append((first, positions.in_decoded(end - 1) + 1))
    return [(positions.in_text(begin), positions.in_text(end)) for begin, end in inner if begin < end]


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with overlapping ones as one, so that no pattern uncovers part of another's secret."""
    result: list[Span] = []
    for begin, end in sorted(spans):
        if result and begin < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((begin, end))
    return result


def _matches(pattern: Pattern, text: str, start: int) -> Iterator[Span]:
    """The pattern's matches, except those that are only the digits of a fraction."""
    decimals: list[re.Match[str]] | None = None
    matches = pattern.finditer(text, start)
    while match := next(matches, None):
        if not match[0]:
            continue
        decimals = list(_DECIMAL.finditer(text)) if decimals is None else decimals
        index = bisect_right(decimals, match.start(), key=re.Match.start) - 1
        if index < 0 or not _is_fraction(match, decimals[index]):
            yield match.span()
        elif match.end() > decimals[index].end():  # It may have run on into a real secret.
            matches = pattern.finditer(text, decimals[index].end())


def _is_fraction(match: re.Match[str], decimal: re.Match[str]) -> bool:
    first, last = decimal.span(1)
    is_computed = last - first >= _COMPUTED
    if match.start() >= first:
        return match.start() < last and (match.end() <= last or is_computed)
    return is_computed and first < match.end() <= last
