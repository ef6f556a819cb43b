"""Texts on which a pattern and its likely mistranslations disagree.

Matching a text costs a thousandth of playing it, so many are drawn and few are kept.
"""

import re
import warnings
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial

from rxadk import java
from rxadk.parity._search.values import Values

_DRAWS = 3_000  # For all patterns together.
_LONGEST = 80  # On a long text, a careless pattern may take for ever.
_MOST_PATTERNS = 40

_Spans = list[tuple[int, int]]


def telling_texts(values: Values) -> dict[str, list[str]]:
    """For each pattern, a short text for each way in which another reading of it gives another result."""
    vocabulary = values.vocabulary
    readings = {source: _readings(source) for source in list(vocabulary.patterns)[:_MOST_PATTERNS]}
    readings = {source: each for source, each in readings.items() if each}
    others = [*(each[0] for each in readings.values()), *vocabulary.compiled[:_MOST_PATTERNS]]
    found = {}
    for source, own in readings.items():
        shortest: dict[Hashable, str] = {}
        for _ in range(min(500, _DRAWS // len(readings))):
            text = values.around(vocabulary.patterns[source])
            for trait in _traits(text, own, others) if len(text) <= _LONGEST else ():
                shortest[trait] = min(shortest.get(trait, text), text, key=len)
        found[source] = list(dict.fromkeys(shortest.values()))
    return found


def _readings(source: str) -> list[re.Pattern[str]]:
    """Java's first. Then it with a flag gained or lost, and Python's."""
    bare, made = re.sub(r"\A\(\?[imsU]+\)", "", source), []
    flags = (0, re.IGNORECASE, re.DOTALL, re.MULTILINE)
    in_java = [partial(java.pattern, source), *(partial(java.pattern, bare, flag) for flag in flags)]
    in_python = [partial(re.compile, source), partial(re.compile, bare, re.IGNORECASE)]
    for make in (*in_java, *in_python):
        with warnings.catch_warnings(action="ignore"), suppress(re.error):
            made.append(make())
    return list(dict.fromkeys(made))


def _traits(text: str, own: list[re.Pattern[str]], others: list[re.Pattern[str]]) -> Iterator[Hashable]:
    spans, *variants = (_spans(pattern, text) for pattern in own)
    if spans:
        yield spans[0][0] == 0, spans[-1][1] == len(text), len(spans) > 1
    for number, each in enumerate(variants):
        if each != spans:
            yield "reading", number, len(each) > len(spans)
    for number, pattern in enumerate(others):
        if (theirs := _spans(pattern, text)) != spans:
            yield "other", number, bool(spans), bool(theirs), _overlap(spans, theirs)


def _spans(pattern: re.Pattern[str], text: str) -> _Spans:
    return [match.span() for match in pattern.finditer(text)]


def _overlap(spans: _Spans, others: _Spans) -> bool:
    """Then it shows which of two patterns is applied first."""
    return any(
        start < other_end and other_start < end for start, end in spans for other_start, other_end in others
    )
