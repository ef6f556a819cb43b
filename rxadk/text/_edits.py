"""What a guard changed in a text, so that the change can be carried to the text's escapes or pieces."""

import operator
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, count, takewhile
from typing import NamedTuple

from rxadk.text._screens import WITHHELD

_WORD = re.compile(r"\w{2,}")
_PERCENT = re.compile("%[0-9a-fA-F]{2}")
_TOKEN = re.compile(r"\w+|\W")
_ANCHOR = 3  # Tokens in a row that show the two texts to be in step again.


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edits_between(old: str, new: str) -> list[Edit]:
    """Edits, in order, that make `new` of `old`. Unlike difflib, it takes linear time."""
    changed = _trimmed(old, 0, len(old), new)
    ours, theirs = _TOKEN.findall(old, changed.start, changed.end), _TOKEN.findall(changed.text)
    offsets = list(accumulate(map(len, ours), initial=changed.start))
    edits = []
    here = there = 0
    while here < len(ours) or there < len(theirs):
        if ours[here : here + 1] == theirs[there : there + 1]:
            here, there = here + 1, there + 1
            continue
        next_here, next_there = _in_step_again(ours, here, theirs, there)
        edits.append(_trimmed(old, offsets[here], offsets[next_here], "".join(theirs[there:next_there])))
        here, there = next_here, next_there
    return edits


def edited(text: str, edits: Iterable[Edit], ends: Sequence[int]) -> list[str]:
    """The edited text in pieces, which ended at `ends` before. An edit's text goes to the piece where it starts."""
    pieces, done = [], 0
    waiting = list(edits)[::-1]
    for end in ends:
        kept = []
        while waiting and (waiting[-1].start < end or waiting[-1].end == end):
            edit = waiting.pop()
            kept += [text[done : edit.start], edit.text]
            done = max(done, edit.end)
        pieces.append("".join(kept) + text[done:end])
        done = max(done, end)
    return pieces


def in_pieces(clean: str, pieces: Sequence[str]) -> list[str]:
    """`clean`, which was made of `pieces` joined, cut where they were."""
    whole = "".join(pieces)
    return edited(whole, edits_between(whole, clean), list(accumulate(map(len, pieces))))


def combined(text: str, versions: Iterable[str]) -> str:
    """`text` without all that any of its cleaned versions took out."""
    edits = [edit for version in versions for edit in edits_between(text, version)]
    return edited(text, merged(text, edits), [len(text)])[0]


def merged(text: str, edits: Iterable[Edit]) -> list[Edit]:
    """In order, with those that overlap as one. It has the text of the widest, or of the first of equals."""
    groups: list[list[Edit]] = []
    end = 0
    for edit in sorted(dict.fromkeys(edits), key=lambda each: each.start):
        if not groups or edit.start >= end:
            groups.append([])
        groups[-1].append(edit)
        end = max(end, edit.end)
    return [_as_one(text, group) for group in groups]


def _as_one(text: str, group: list[Edit]) -> Edit:
    """An edit that spans two secrets puts back the words between them, which may be part of a third."""
    taken = {
        word for each in group for word in _WORD.findall(text[each.start : each.end]) if word not in each.text
    }
    all_taken = " ".join(taken)

    def keeps_a_secret(edit: Edit) -> bool:
        words = _WORD.findall(_PERCENT.sub(" ", edit.text))  # The 20 of %20 is no part of a number.
        return len(group) > 1 and any(word in all_taken for word in words)

    widest_first = sorted(group, key=lambda each: each.start - each.end)
    mark = next((each.text for each in widest_first if not keeps_a_secret(each)), WITHHELD)
    return Edit(group[0].start, max(each.end for each in group), mark)


def _in_step_again(ours: list[str], here: int, theirs: list[str], there: int) -> tuple[int, int]:
    """The nearest places from which the two agree. Past their ends, they do."""
    in_ours: dict[tuple[str, ...], int] = {}
    in_theirs: dict[tuple[str, ...], int] = {}
    for step in count():
        our = tuple(ours[here + step : here + step + _ANCHOR])
        their = tuple(theirs[there + step : there + step + _ANCHOR])
        in_ours.setdefault(our, here + step)
        in_theirs.setdefault(their, there + step)
        if our in in_theirs or their in in_ours:
            break
    anchor = our if our in in_theirs else their
    return in_ours[anchor], in_theirs[anchor]


def _shared(one: str, other: str) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


def _trimmed(old: str, start: int, end: int, text: str) -> Edit:
    head = _shared(old[start:end], text)
    tail = _shared(old[start + head : end][::-1], text[head:][::-1])
    return Edit(start + head, end - tail, text[head : len(text) - tail])
