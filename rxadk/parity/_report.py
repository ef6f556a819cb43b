"""What `rxadk parity` prints."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rxadk.parity._compare import Comparison
from rxadk.parity._scenario import HOOKS, SUBJECT
from rxadk.parity._trace import Line, same
from rxadk.tracing.internal import inert

_CONTEXT_LINES = 4


class Report:
    def __init__(self, adk_version: str) -> None:
        self.differing: list[str] = []
        self._adk_version = adk_version
        self._first: Comparison | None = None
        self._scenarios = self._lines = self._cut_short = 0
        self._departures: Counter[str] = Counter()
        self._outcomes: Counter[tuple[str, str]] = Counter()

    def add(self, result: Comparison) -> None:
        self._scenarios += 1
        self._lines += len(result.agreed)
        self._cut_short += result.cut_short_by is not None
        self._departures.update(result.departures)
        self._outcomes.update(
            (line["hook"], line["at"]) for line in result.agreed if line.get("by") == SUBJECT
        )
        if result.difference:
            self.differing.append(result.scenario.name)
            self._first = self._first or result

    def __rich__(self) -> Group:
        return Group(*self._sections())

    def _sections(self) -> Iterator[RenderableType]:
        against = (
            f"{self._scenarios:,} scenario{'s' * (self._scenarios != 1)} on ADK Java {self._adk_version}"
        )
        if self._first:
            yield side_by_side(self._first)
            names = ", ".join(self.differing[:5]) + ", ..." * (len(self.differing) > 5)
            yield plain(f"Differences in {len(self.differing):,} of {against}: {names}", "bold red")
            return
        if self._departures:
            yield _table(["Known departure", "Scenarios"], sorted(self._departures.items()))
        if self._outcomes:
            # A branch of the plugin that no scenario reaches is not verified, so show what was reached.
            kinds = ("pass", "answer", "fail")
            rows = [(hook, *(self._outcomes[hook, kind] for kind in kinds)) for hook in HOOKS]
            yield _table(["Your plugin's hook", "Passed", "Answered", "Failed"], rows)
        if self._cut_short:
            yield plain(f"Compared only up to a known departure: {self._cut_short:,}.")
        yield plain(f"No difference in {against} ({self._lines:,} trace lines).", "bold green")


def side_by_side(result: Comparison) -> Group:
    """The first difference, field by field, after the last lines that agree."""
    assert result.difference
    java, python = (dict(_leaves(line)) for line in result.difference)
    columns = (Column(title, overflow="fold") for title in ("", "Java", "Python"))
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for field in java | python:
        differs = not same(java.get(field), python.get(field))
        cells = (_text(side[field]) if field in side else "" for side in (java, python))
        row = [f"{'>' if differs else ' '} {field}", *cells]
        table.add_row(*(plain(cell, "bold" if differs else "dim") for cell in row))
    return Group(
        plain(
            f"Scenario {result.scenario.name} first differs at line {len(result.agreed) + 1}, after:", "bold"
        ),
        *(plain(f"  {_summary(line)}", "dim") for line in result.agreed[-_CONTEXT_LINES:]),
        table,
    )


def plain(text: str, style: str = "") -> Text:
    """`text` with no markup or terminal code left active."""
    return Text(inert(text), style)


def _table(titles: list[str], rows: Iterable[tuple[object, ...]]) -> Table:
    numbers = (Column(title, justify="right") for title in titles[1:])
    table = Table(titles[0], *numbers, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    return table


def _leaves(line: Line, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in line.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        elif name == "contents" and isinstance(value, list):
            yield from ((f"{prefix}contents[{index}]", content) for index, content in enumerate(value))
        else:
            yield prefix + name, value


def _summary(line: Line) -> str:
    who = f"{line['by']}.{line['hook']}" if "by" in line else line.get("tool") or line.get("agent") or ""
    fields = ("args", "message", "response", "event", "value", "error", "errors")
    detail = next((_text(line[name]) for name in fields if name in line), "")
    return " ".join(filter(None, [line["at"], who, detail[:120] + "..." * (len(detail) > 120)]))


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
