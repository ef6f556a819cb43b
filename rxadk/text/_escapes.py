"""JSON's escapes and percent-encoding. Whoever reads a text takes `\\u00fc` for a letter and `%3D` for a sign."""

import functools
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

from rxadk.text._edits import Edit, edited, edits_between, in_pieces, merged
from rxadk.text._screens import WITHHELD
from rxadk.text._walk import mapped

_LEVELS = 4  # JSON in a string of JSON is two.
_ESCAPE = re.compile(
    r"""\\["\\/bfnrt] | \\u(?i:d[89ab]H{2})\\u(?i:d[c-f]H{2}) | \\u(?i:(?!d[89a-f])H{4})
    | %(?i:[0-7]H | [cd]H%[89ab]H | eH(?:%[89ab]H){2} | f[0-7](?:%[89ab]H){3})""".replace("H", "[0-9a-f]"),
    re.VERBOSE,
)
_MARK_OR_CHARACTER = re.compile(r"\[?REDACTED(?::\w+)?]?|.", re.DOTALL)
_SCALAR = re.compile(r"""("(?:[^"\\]|\\.)*+"|[\w.+-]+)""")
_QUERY_NAME = re.compile(r"[?&][\w.-]+=\Z")
_LONGEST_NAME = 64
_UNFINISHED = re.compile(r"[\\%][\\%u0-9a-fA-F]{0,10}\Z")


def cleaned(value: Any, clean: Callable[[str], str]) -> Any:
    """Text, a message or data, with `clean` applied to each text as the exit does it. If none changes, `value`."""
    return mapped(value, lambda text: cleaned_text(text, clean))


def readings(text: str) -> Iterator[str]:
    """`text` as it stands, and then after each level of decoding."""
    yield text
    for _ in range(_LEVELS):
        if (decoded := _decoded(text)) == text:
            return
        yield (text := decoded)


def cleaned_text(text: str, clean: Callable[[str], str]) -> str:
    """`clean` is given each reading. No escape is cut in two, and JSON stays valid."""
    result = _in_each_reading(text, clean)
    if result == text or not _is_document(text) or _is_json(result):
        return result
    return _cleaned_json(text, result, clean)


def _in_each_reading(text: str, clean: Callable[[str], str], levels: int = _LEVELS) -> str:
    if not levels or (decoded := _decoded(text)) == text:
        return clean(text)
    inner, outer = _in_each_reading(decoded, clean, levels - 1), clean(text)
    if inner == decoded and outer == text:
        return text
    escapes = _Escapes(text)
    inner_edits = escapes.spelled(edits_between(decoded, inner))
    # What looks like an escape may be part of a password, so the text as it stands wins a tie, unless it is sure.
    sure = _surely_encoded(text, inner_edits) if levels == _LEVELS else []
    edits = merged(text, [*sure, *escapes.widened(edits_between(text, outer), inner_edits), *inner_edits])
    result = edited(text, edits, [len(text)])[0]
    # An edit to the text as it stands may have put back what the decoded reading took out.
    return result if set(inner_edits) <= set(edits) else _in_each_reading(result, clean, levels - 1)


def _surely_encoded(text: str, edits: list[Edit]) -> list[Edit]:
    """Those that are in a URL's query, or that have only JSON's escapes and are in JSON."""
    is_json = _is_document(text)
    return [
        edit
        for edit in edits
        if (
            _QUERY_NAME.search(text, max(0, edit.start - _LONGEST_NAME), edit.start)
            if any(each[0] == "%" for each in _ESCAPE.findall(text, edit.start, edit.end))
            else is_json
        )
    ]


def _cleaned_json(text: str, broken: str, clean: Callable[[str], str]) -> str:
    """Changes only keys and values. It still cleans them as one text, since a rule may know a value by its key."""
    pieces = _SCALAR.split(text)  # Keys and values are at the odd places.
    apart = {}
    for at, left in enumerate(in_pieces(broken, pieces)):
        piece = pieces[at]
        if not piece.startswith('"') or left.endswith('"'):
            continue
        is_key = pieces[at + 1].lstrip().startswith(":")  # It stays, since it may be the label of a secret.
        if not is_key and _runs_to_a_space(piece, clean):
            apart[at] = json.dumps(cleaned_text(json.loads(piece), clean), ensure_ascii=False)
            pieces[at] = '"x"'  # Not empty, so that a rule about its key still finds a value.
    edited_pieces = in_pieces(_in_each_reading("".join(pieces), clean), pieces)
    for at in range(1, len(pieces), 2):
        if (new := edited_pieces[at]) == pieces[at]:
            pieces[at] = apart.get(at, new)
        elif at in apart:
            pieces[at] = json.dumps(WITHHELD)
        elif new.startswith('"') and _is_json(new):
            pieces[at] = new
        else:
            inside = new.strip('"') or WITHHELD  # Its escapes must not be escaped again.
            pieces[at] = f'"{inside}"' if _is_json(f'"{inside}"') else json.dumps(inside, ensure_ascii=False)
    return "".join(pieces)


def _runs_to_a_space(string: str, clean: Callable[[str], str]) -> bool:
    """Whether a match takes the closing quote only for want of a space. One that goes further may mean to."""
    result = clean(f"{string[1:]}, x")
    return result.endswith(" x") and not result.endswith(", x")


def _is_document(text: str) -> bool:
    return text.lstrip().startswith(("{", "[")) and _is_json(text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def open_from(text: str, hold_back: Callable[[str], int], levels: int = _LEVELS) -> int:
    """Where the end that `hold_back` counts begins, in whichever reading that is earliest."""
    start = max(0, len(text) - hold_back(text))
    if not levels or ("\\" not in text and "%" not in text):
        return start
    escapes = _Escapes(text)
    if unfinished := _UNFINISHED.search(text, escapes.ends[-1] if escapes.ends else 0):
        text = text[: unfinished.start()]
    inner = open_from(_decoded(text), hold_back, levels - 1)
    return escapes.in_text(min(inner, escapes.in_decoded(start)))


def _decoded(text: str) -> str:
    return _ESCAPE.sub(lambda escape: _character(escape[0]), text) if "\\" in text or "%" in text else text


@functools.lru_cache(maxsize=4096)
def _character(escape: str) -> str:
    return unquote(escape)[0] if escape[0] == "%" else str(json.loads(f'"{escape}"'))


class _Escapes:
    """Translates positions between a text and its decoded form."""

    def __init__(self, text: str) -> None:
        spans = [match.span() for match in _ESCAPE.finditer(text)]
        self.ends = [end for _, end in spans]
        self._text = text
        self._extra = list(accumulate((end - start - 1 for start, end in spans), initial=0))
        self._decoded = [start - extra for (start, _), extra in zip(spans, self._extra, strict=False)]

    def in_text(self, decoded: int) -> int:
        return decoded + self._extra[bisect_left(self._decoded, decoded)]

    def in_decoded(self, position: int) -> int:
        """A position inside an escape gives that of the escape's character."""
        passed = bisect_right(self.ends, position)
        plain = position - self._extra[passed]
        return min(plain, self._decoded[passed]) if passed < len(self._decoded) else plain

    def spelled(self, decoded_edits: list[Edit]) -> list[Edit]:
        """The same edits to the text as it stands. A character that one puts back is spelled as it was."""
        edits = []
        for edit in decoded_edits:
            start, end = self.in_text(edit.start), self.in_text(edit.end)
            spellings = {_character(each): each for each in _ESCAPE.findall(self._text, start, end)}
            written = _MARK_OR_CHARACTER.findall(edit.text)
            edits.append(Edit(start, end, "".join(spellings.get(each, each) for each in written)))
        return edits

    def widened(self, edits: list[Edit], known: list[Edit]) -> Iterator[Edit]:
        """Each takes in the escapes that it touches. The digits inside one are no one's text."""
        starts = {edit.start for edit in known}
        for edit in edits:
            first, last = self.in_decoded(edit.start), self.in_decoded(edit.end - 1)
            start = self.in_text(first)
            if start < edit.start and self.in_text(first + 1) in starts:  # The n of a \n before a secret.
                yield Edit(self.in_text(first + 1), self.in_text(last + 1), edit.text)
            elif start == edit.start or first != last:
                yield Edit(start, self.in_text(last + 1), edit.text)
