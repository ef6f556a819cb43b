"""What `rxadk parity` prints."""

import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from os.path import commonprefix
from pathlib import Path
from typing import Literal

from rich import box
from rich.console import Console, Group, RenderableType
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from rxadk.parity._departures.compare import Comparison
from rxadk.parity._scenarios.turn import STORES
from rxadk.parity._traces.normalise import TraceLine
from rxadk.testing.internal import ABSENT, differences
from rxadk.tracing.internal import inert

_CONTEXT_LINES = 4
_MOST_ROWS = 8
_LONGEST_CELL = 300


@dataclass
class ParityReport:
    """What `check_port` found. `str()` gives the text that `rxadk parity` prints."""

    difference: Comparison | None = None
    """The first scenario that differs. With a plugin, it has been shrunk."""
    gaps: list[str] = field(default_factory=list)
    """Why the port is not proven, such as the lines that were never reached."""
    warnings: list[str] = field(default_factory=list)
    scenarios: int = 0
    """How many were compared."""
    saved_to: Path | None = None
    _body: list[RenderableType] = field(default_factory=list, repr=False)

    @property
    def verdict(self) -> Literal["differs", "same", "not proven"]:
        """`same` means that nothing differs, and that every branch was reached on both sides, or accepted."""
        return "differs" if self.difference else "not proven" if self.gaps else "same"

    def exit_status(self, *, strict: bool = True) -> int:
        """0 for the same, 1 for differs and 3 for not proven. Without `strict`, only a difference fails."""
        return {"differs": 1, "not proven": 3 if strict else 0, "same": 0}[self.verdict]

    def __str__(self) -> str:
        return as_text(self)

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield from (plain(f"Warning: {warning}", "yellow") for warning in self.warnings)
        yield from self._body
        if self.saved_to:
            yield plain(f"The scenario is saved as {self.saved_to}.")


def at_most(most: int, items: list[str]) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most} more"]


def difference(result: Comparison) -> Group:
    """The first difference, field by field, after the last lines that agree. Then its scenario, to paste."""
    assert result.difference
    columns = (Column(title, overflow="fold") for title in ("", "Java", "Python"))
    fields = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    fields.add_row("", *(plain(_summary(line), "dim") for line in result.difference))
    for path, *sides in islice(differences(*result.difference), _MOST_ROWS):
        texts = ["" if side is ABSENT else _text(side) for side in sides]
        start = max(0, len(commonprefix(texts)) - _LONGEST_CELL // 4)  # noqa: RUF071 - these are not paths
        cells = [f"> {path[1:]}", *(_clipped(text, start, _LONGEST_CELL) for text in texts)]
        fields.add_row(*(plain(cell, "bold") for cell in cells))
    how = ", compared hook by hook," if result.hook_by_hook else ""
    return Group(
        plain(
            f"Scenario {result.scenario.name}{how} first differs at line {len(result.agreed) + 1}, after:",
            "bold",
        ),
        *(plain(f"  {_summary(line)}", "dim") for line in result.agreed[-_CONTEXT_LINES:]),
        fields,
        *(plain(line) for line in (result.traceback or "").splitlines()),
        plain("The scenario, for a file to give to --scenarios:", "bold"),
        Unbroken(json.dumps(result.scenario.as_data())),
    )


@dataclass
class Unbroken:
    """Text that the terminal may wrap but rich must not, or it could not be pasted."""

    text: str

    def __rich_console__(self, *_: object) -> Iterator[Segment]:
        yield Segment(f"{self.text}\n")


def as_text(renderable: RenderableType) -> str:
    Console(file=(text := io.StringIO()), width=120, color_system=None).print(renderable, crop=False)
    return text.getvalue()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(text: str, style: str = "") -> Text:
    """`text` with no markup or terminal code left active."""
    return Text(inert(text), style)


def table(titles: list[str], rows: Iterable[tuple[object, ...]]) -> Table:
    numbers = (Column(title, justify="right") for title in titles[1:])
    made = Table(titles[0], *numbers, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        made.add_row(*map(str, row))
    return made


def _clipped(text: str, start: int, length: int) -> str:
    before, after = "..." if start else "", "..." if len(text) > start + length else ""
    return before + text[start : start + length] + after


def _summary(line: TraceLine) -> str:
    who = f"{line['by']}.{line['hook']}" if "by" in line else line.get("tool") or line.get("agent") or ""
    if "method" in line:
        who = f"{line.get('on', STORES)}.{line['method']}"
    fields = ("args", "message", "response", "event", "value", "error", "errors")
    detail = next((_text(line[name]) for name in fields if name in line), "")
    return " ".join(filter(None, [line["at"], who, _clipped(detail, 0, 100)]))


def _text(value: object) -> str:
    # Java can cut a text in the middle of an emoji, and no terminal can print the half.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
