"""Some lanes of a run: drawing them, and finding where they leave an expected diagram."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rxadk.testing.harness import Mark, duration_text, gist
from rxadk.testing.marbles._run_notation import COMMENT, Column, Diagram, draw

_MEANINGS = {"^": "starts", "|": "ends", "#": "fails", "!": "is cancelled", "x": "is never asked"}


class Entry(NamedTuple):
    """One mark in one lane. It is in two if the test names both `tool` and `tool.lookup`."""

    column: int
    lane: str
    mark: Mark


class View:
    def __init__(self, marks: Iterable[Mark], lanes: Sequence[str], values: Mapping[str, Any]) -> None:
        self._values = values
        self.entries: list[Entry] = []
        columns: list[Column] = []
        busy: list[set[str]] = []
        at_work: Counter[str] = Counter()
        for mark in marks:
            if shown_in := [lane for lane in lanes if mark.is_in(lane)]:
                self.entries += [Entry(len(columns), lane, mark) for lane in shown_in]
                columns.append(Column(mark.time, dict.fromkeys(shown_in, self.symbol(mark))))
                busy.append(set(+at_work))
                at_work.update(dict.fromkeys(shown_in, mark.opens))
        self.diagram = draw(lanes, columns, busy)

    def symbol(self, mark: Mark) -> str:
        return next((letter for letter in self._values if self.fits(letter, mark)), self._unnamed(mark))

    def _unnamed(self, mark: Mark) -> str:
        # A letter that the table gives another meaning would make a wrong value look right.
        return "?" if mark.symbol in self._values else mark.symbol

    def fits(self, symbol: str, mark: Mark) -> bool:
        if symbol not in self._values or mark.value is None:
            return symbol == self._unnamed(mark)
        wanted = self._values[symbol]
        if callable(wanted):
            try:
                return bool(wanted(mark.value))
            except (AttributeError, LookupError, TypeError):  # It is meant for another lane's values.
                return False
        return bool(gist(wanted) == gist(mark.value))

    def lines(self) -> list[str]:
        hiders: dict[str, dict[str, None]] = {}
        for _, lane, mark in self.entries:
            if mark.hidden_by:
                hiders.setdefault(lane, {})[mark.hidden_by] = None
        width = max(map(len, self.diagram.lines.values()))
        return [
            f"{line:{width}}  {COMMENT} hidden by {', '.join(hiders[lane])}" if lane in hiders else line
            for lane, line in self.diagram.lines.items()
        ]


def difference(expected: Diagram, marks: Sequence[Mark], values: Mapping[str, Any]) -> str | None:
    """A report, unless the run did what `expected` shows."""
    lanes = list(expected.lines)
    actual = View(marks, lanes, values)
    # An empty lane says "never ran", which is also true of one that was only passed over.
    empty = set(lanes).difference(*(column.symbols for column in expected.columns))
    entries = (entry for entry in actual.entries if not (entry.lane in empty and entry.mark.symbol == "x"))
    wanted = _Wanted(expected)
    for entry in entries:
        if not wanted.take(entry, actual):
            return _report(expected, wanted, actual, entry)
    return _report(expected, wanted, actual, None) if wanted.symbols else None


class _Wanted:
    """Walks an expected diagram. The marks of one column may come in any order."""

    def __init__(self, expected: Diagram) -> None:
        self._columns = iter(zip(expected.columns, expected.places, strict=True))
        self._end = max(map(len, expected.lines.values()))
        self.taken: dict[str, Mark] = {}  # The latest in each lane.
        self._advance()

    def _advance(self) -> None:
        column, self.place = next(self._columns, (Column(0, {}), self._end))
        self.time, self.symbols = column.time, dict(column.symbols)

    def take(self, entry: Entry, actual: View) -> bool:
        symbol = self.symbols.get(entry.lane)
        if symbol is None or entry.mark.time != self.time or not actual.fits(symbol, entry.mark):
            return False
        del self.symbols[entry.lane]
        self.taken[entry.lane] = entry.mark
        if not self.symbols:
            self._advance()
        return True


def _report(expected: Diagram, wanted: _Wanted, actual: View, found: Entry | None) -> str:
    hoped = " and ".join(_telling(lane, symbol) for lane, symbol in wanted.symbols.items())
    hoped = f"{hoped} at {duration_text(wanted.time)}" if hoped else "nothing more"
    seen, place = "nothing more", max(map(len, actual.diagram.lines.values()))
    if found is not None:
        _, lane, mark = found
        symbol = actual.symbol(mark)
        seen = f"{_telling(lane, symbol)} at {duration_text(mark.time)}{_detail(mark, symbol)}"
        place = actual.diagram.places[found.column]
    return "\n".join(
        [
            "The run differs from its diagram.",
            f"    expected: {hoped}",
            f"    actual:   {seen}",
            *_hint(wanted),
            "\nExpected:",
            *_marked(expected.lines.values(), wanted.place),
            "\nActual, ready to paste:",
            *_marked(actual.lines(), place),
        ]
    )


def _hint(wanted: _Wanted) -> list[str]:
    """The likeliest slip is to copy a script's `a|` into its lane."""
    last = (wanted.taken.get(lane) for lane, symbol in wanted.symbols.items() if symbol == "|")
    is_slip = any(mark and mark.opens < 0 and mark.value is not None for mark in last)
    return ["    An answer ends its step, so no | follows it."] if is_slip else []


def _telling(lane: str, symbol: str) -> str:
    return f"{lane} {_MEANINGS.get(symbol, 'gives')} ({symbol})"


def _detail(mark: Mark, symbol: str) -> str:
    if mark.hidden_by:
        return f", hidden by {mark.hidden_by}"
    text = None if mark.value is None else gist(mark.value)
    return f": {text!r:.200}" if text and text != symbol else ""


def _marked(lines: Iterable[str], place: int) -> list[str]:
    return [f"    {line}" for line in (*lines, f"{COMMENT:{place}}^ first difference")]
