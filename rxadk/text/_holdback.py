"""Screening text that arrives in pieces."""

from bisect import bisect_right
from itertools import accumulate

from rxadk.text._edits import Edit, edited, edits_between
from rxadk.text._escapes import open_from
from rxadk.text._exit import Exit
from rxadk.text._screens import WITHHELD, Origin, Refusal

_CONTEXT = 100  # Characters that have gone out and are read again, for rules that look behind.


class Holdback:
    """Passes text on once nothing that follows could make it part of a secret.

    It raises `Refusal`. With `keeps_pieces` it gives one piece for each that it got, cuts none in two, and
    withholds those that are refused.
    """

    def __init__(self, exit: Exit, origin: Origin, *, keeps_pieces: bool = False) -> None:
        self._exit, self._keeps_pieces = exit, keeps_pieces
        self._origin: Origin = origin
        self._needs_whole = any(each.hold_back("", origin) is None for each in exit.screens.all)
        self._passed = ""
        self._held: list[str] = []
        self._wait = 0  # Characters. Reading a very long secret again for each piece would be quadratic.

    async def push(self, piece: str) -> list[str]:
        self._held.append(piece)
        self._wait -= len(piece)
        if self._needs_whole or self._wait > 0:
            return []
        text = self._passed + "".join(self._held)
        # A percent sign with nothing after it gives nothing away, and ends many a report of progress.
        read = text.removesuffix("%") if self._keeps_pieces else text
        cut = open_from(read, self._hold_back)
        return await self._release(text, len(text) if cut == len(read) else cut)

    async def flush(self) -> list[str]:
        text = self._passed + "".join(self._held)
        return await self._release(text, len(text)) if self._held else []

    def _hold_back(self, text: str) -> int:
        counts = [each.hold_back(text, self._origin) for each in self._exit.screens.all]
        return max([len(text) if count is None else count for count in counts])

    async def _release(self, text: str, cut: int) -> list[str]:
        start = len(self._passed)
        self._wait = len(text) - start - 2 * _CONTEXT
        if cut <= start < len(text):
            return []
        try:
            clean = await self._exit.screen(text, self._origin)
        except Refusal:
            if not self._keeps_pieces:
                raise
            withheld, self._held = [WITHHELD] * len(self._held), []
            self._passed = ""
            return withheld
        cut = max(cut, start)
        if clean is text and not self._keeps_pieces:  # Nearly every chunk.
            pieces = [text[start:cut]]
        else:
            pieces, cut = self._edited(text, clean, cut)
        passed = (self._passed + "".join(pieces))[-2 * _CONTEXT :]
        word_start = max(0, passed.rfind(" ", 0, -_CONTEXT))  # Half a word could pass for a secret.
        self._passed = passed[word_start:]
        self._held = self._held[len(pieces) :] if self._keeps_pieces else [text[cut:]] if text[cut:] else []
        self._wait = len(text) - cut - 2 * _CONTEXT
        return pieces

    def _edited(self, text: str, clean: str, cut: int) -> tuple[list[str], int]:
        """The pieces up to the last place before `cut` that is in no secret and in no piece to keep; and that place."""
        start = len(self._passed)
        # An edit that begins in what has gone out shows its mark in the first new piece.
        found = [] if clean is text else edits_between(text, clean)
        edits = [Edit(max(start, each.start), each.end, each.text) for each in found if each.end > start]
        ends = list(accumulate(map(len, self._held), initial=start))
        for edit in [*reversed(edits), Edit(0, 0, "")]:
            if self._keeps_pieces:
                cut = ends[bisect_right(ends, cut) - 1]
            if edit.start < cut < edit.end:
                cut = edit.start
        kept = ends[1 : bisect_right(ends, cut)] if self._keeps_pieces else [cut]
        return edited(text, [Edit(0, start, ""), *(each for each in edits if each.end <= cut)], kept), cut
