"""A trace as a picture: a lane for each participant, with the hooks named along the top.

It is styled by attributes alone, since a style sheet would leak into the notebook that shows it.
"""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

from rxadk.records import Outcome
from rxadk.tracing._layout import Bar, Layout, Section
from rxadk.tracing._steps import Story, TracedStep, rounded, wrapped

_PAGE, _EDGE, _OVERHANG = 1040, 20, 60  # The last slanted heading leans out over the right edge.
_COLUMN, _ROW, _LETTER = 22, 24, 7.3
_INK, _FAINT, _RULE, _BAND, _PAPER = "#1f2328", "#656d76", "#d8dee4", "#f3f5f8", "#ffffff"
_COLOURS = {
    Outcome.PASSED: "#0969da",
    Outcome.ANSWERED: "#1a7f37",
    Outcome.NEVER_ASKED: "#bc4c00",
    Outcome.FAILED: "#cf222e",
    Outcome.CANCELLED: "#8250df",
}
_KINDS = ("agent", "plugin", "callback", "model", "tool", "store")


def draw(stories: Sequence[Story], remark: str) -> str:
    page = _Page(max((cell_len(step.participant) for story in stories for step in story.steps), default=0))
    for story in stories:
        page.story(story)
    if stories:
        page.legend()
    page.paragraph(remark)
    return page.finish("; ".join(story.title for story in stories[:3]) or remark)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    spelt = {
        name.replace("_", "-"): f"{value:.1f}".removesuffix(".0") if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, spelt)
    element.text, element.tail = text, "\n"
    return element


class _Page:
    def __init__(self, longest_name: int) -> None:
        self._svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self._title = _add(self._svg, "title")
        self._paper = _add(self._svg, "rect", x=0.5, y=0.5, rx=8, fill=_PAPER, stroke=_RULE)
        font = "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
        self._ink = _add(self._svg, "g", font_family=font, font_size=12, fill=_INK)
        self._left = _EDGE + round(longest_name * _LETTER) + 14
        self._right, self._y = 600.0, float(_EDGE)

    def story(self, story: Story) -> None:
        def rank(step: TracedStep) -> tuple[int, int]:
            return _KINDS.index(step.kind), story.plugins.get(step.name, 0) if step.kind == "plugin" else 0

        layout = Layout(story, rank, stacked=True)
        sections = layout.sections(
            lambda step: step.participant,
            lambda wait: len(wait) * 6 + 10 if wait else _COLUMN,
            _PAGE - self._left - _OVERHANG,
        )
        reaches = (self._left + section.edges[-1] + _OVERHANG - _EDGE for section in sections)
        self._right = max(self._right, _EDGE + cell_len(story.title) * _LETTER * 14 / 12, *reaches)
        _add(self._ink, "text", story.title, x=_EDGE, y=self._y + 12, font_size=14, font_weight="bold")
        self._y += 20
        for note in story.notes():
            self.paragraph(note)
        for section in sections:
            self._y = _SectionDrawing(self._ink, section, self._left, self._y).draw(story, layout.waits)
        self._y += 12

    def paragraph(self, text: str) -> None:
        for line in wrapped(text, int((self._right - _EDGE) / _LETTER)):
            self._y += 18
            _add(self._ink, "text", line, x=_EDGE, y=self._y - 4)

    def legend(self) -> None:
        x = _EDGE + 7.0
        for outcome in _COLOURS:
            _marble(self._ink, outcome, x, self._y + 6)
            _add(self._ink, "text", outcome.replace("_", " "), x=x + 13, y=self._y + 10, fill=_FAINT)
            x += len(outcome) * _LETTER + 42
        self._y += 14

    def finish(self, title: str) -> str:
        width, height = round(self._right + _EDGE), round(self._y + _EDGE)
        self._title.text = title
        self._svg.attrib.update(width=str(width), height=str(height), viewBox=f"0 0 {width} {height}")
        self._paper.attrib.update(width=str(width - 1), height=str(height - 1))
        ascii_only: bytes = tostring(self._svg, encoding="us-ascii")  # So any file encoding can hold it.
        return ascii_only.decode() + "\n"


class _SectionDrawing:
    def __init__(self, parent: Element, section: Section, left: int, top: float) -> None:
        self._group, self._section, self._left = _add(parent, "g"), section, left
        self._headings = _headings(section)
        self._top = top + 18 + max((len(text) for _, _, text in self._headings), default=0) * 4.7
        self._bottom = self._top + _ROW * len(section.rows)
        self._heights = {
            bar.step: (bar, self._top + _ROW * (index + 0.5))
            for index, (_, bars) in enumerate(section.rows)
            for bar in bars
        }

    def draw(self, story: Story, waits: dict[int, str]) -> float:
        """Gives the height at which the page goes on."""
        if self._section.since:
            _add(self._group, "text", self._section.since, x=_EDGE, y=self._top - 6, fill=_FAINT)
        for first, last, text in self._headings:
            self._heading(first, last, text)
        for index, (name, _) in enumerate(self._section.rows):
            y = self._top + _ROW * (index + 0.5)
            _add(self._group, "text", name, x=self._left - 14, y=y + 4, text_anchor="end")
            rule = f"M{self._left - 6} {y:.1f}h{self._section.edges[-1] + 12}"
            _add(self._group, "path", d=rule, stroke=_RULE)
        for step, (bar, y) in self._heights.items():
            if (hider := story.hiders.get(step)) in self._heights and hider:
                self._link(*self._heights[hider], bar, y)
        for bar, y in self._heights.values():
            self._bar(bar, y)
        for column in filter(waits.__contains__, self._section.columns):
            x, y = self._x(column), self._bottom + 12
            _add(
                self._group, "text", waits[column], x=x, y=y, font_size=10, fill=_FAINT, text_anchor="middle"
            )
        return self._bottom + 20

    def _x(self, column: int) -> float:
        """The middle of a column; the section's edge for one on another section."""
        edges, index = self._section.edges, column - self._section.columns.start
        if column not in self._section.columns:
            return self._left + (-6.0 if index < 0 else edges[-1] + 6.0)
        return self._left + (edges[index] + edges[index + 1]) / 2

    def _heading(self, first: int, last: int, text: str) -> None:
        x, width = self._x(first) - _COLUMN / 2 + 1, self._x(last) - self._x(first) + _COLUMN - 2
        height = self._bottom - self._top
        _add(self._group, "rect", x=x, y=self._top, width=width, height=height, rx=4, fill=_BAND)
        turn = f"translate({self._x(first):.1f} {self._top - 5:.1f}) rotate(-50)"
        _add(self._group, "text", text, transform=turn, font_size=10, fill=_FAINT)

    def _link(self, hider: Bar, from_y: float, hidden: Bar, to_y: float) -> None:
        path = f"M{self._x(hider.last):.1f} {from_y:.1f}V{to_y:.1f}H{self._x(hidden.last):.1f}"
        colour = _COLOURS[Outcome.NEVER_ASKED]
        _add(self._group, "path", d=path, fill="none", stroke=colour, stroke_dasharray="3 2")

    def _bar(self, bar: Bar, y: float) -> None:
        group, colour = _add(self._group, "g"), _COLOURS[bar.step.outcome]
        _add(group, "title", _tooltip(bar.step))
        if bar.first != bar.last:
            path = f"M{self._x(bar.first):.1f} {y:.1f}H{self._x(bar.last):.1f}"
            _add(group, "path", d=path, stroke=colour, stroke_width=8, stroke_linecap="round", opacity=0.3)
        for column in bar.chunks_in(self._section):
            _add(group, "circle", cx=self._x(column), cy=y, r=3, fill=colour)
        if bar.last in self._section.columns:
            _marble(group, bar.step.outcome, self._x(bar.last), y)


def _headings(section: Section) -> list[tuple[int, int, str]]:
    """Stretches of neighbouring columns in which steps of one hook start."""
    headings: list[tuple[int, int, str]] = []
    for column, hook in sorted({(bar.first, bar.step.hook) for _, bars in section.rows for bar in bars}):
        if hook and column in section.columns:
            goes_on = headings and headings[-1][1:] == (column - 1, hook)
            headings.append((headings.pop()[0] if goes_on else column, column, hook))
    return headings


def _marble(parent: Element, outcome: Outcome, x: float, y: float) -> None:
    """Each outcome has a shape as well as a colour."""
    colour, is_hollow = _COLOURS[outcome], outcome in (Outcome.PASSED, Outcome.NEVER_ASKED)
    rim = "none" if outcome is Outcome.NEVER_ASKED else colour
    fill = _PAPER if is_hollow else colour
    _add(parent, "circle", cx=x, cy=y, r=6.5, fill=fill, stroke=rim, stroke_width=1.5)
    strokes = {
        Outcome.NEVER_ASKED: "m-4 -4l8 8m0 -8l-8 8",
        Outcome.FAILED: "m0 -3.5v4m0 3v0.1",
        Outcome.CANCELLED: "m-3 0h6",
    }
    if outcome in strokes:
        path, pen = f"M{x:.1f} {y:.1f}{strokes[outcome]}", colour if is_hollow else _PAPER
        _add(parent, "path", d=path, stroke=pen, stroke_width=2, stroke_linecap="round")


def _tooltip(step: TracedStep) -> str:
    error = f" with {step.error}" if step.error else ""
    agent = f", in {step.agent}" if step.agent else ""
    detail = f"hidden by {step.hidden_by}" if step.hidden_by else rounded(step.end - step.start)
    return f"{step.lane}: {step.outcome.replace('_', ' ')}{error}, {detail}{agent}"
