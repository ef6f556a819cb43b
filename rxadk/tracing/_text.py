"""A trace for a terminal: a lane for each plugin at each hook, in the order of a run."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from rxadk.hooks.internal import POINTS
from rxadk.records import Outcome
from rxadk.tracing._layout import Bar, Layout, Section
from rxadk.tracing._steps import Story, TracedStep, shortened, wrapped

_SYMBOLS = {
    Outcome.PASSED: "○",
    Outcome.ANSWERED: "●",
    Outcome.NEVER_ASKED: "x",
    Outcome.FAILED: "#",
    Outcome.CANCELLED: "!",
}
_LEGEND = "  ".join(f"{sign}\xa0{outcome.replace('_', chr(0xA0))}" for outcome, sign in _SYMBOLS.items())

_STAGES = list(POINTS)
_FOLLOWS = {"agent": "wrap_run", "model": "wrap_model", "tool": "wrap_tool", "store": "before_persist"}
for _kind, _after in _FOLLOWS.items():
    _STAGES.insert(_STAGES.index(_after) + 1, _kind)


def draw(stories: Sequence[Story], remark: str, width: int) -> str:
    blocks = [block for story in stories for block in _story(story, width)]
    ending = [_LEGEND if stories else "", remark]  # An empty one takes no line.
    return "\n\n".join([*blocks, _wrapped(ending, width).replace("\xa0", " ")])


def _wrapped(sentences: Sequence[str], width: int) -> str:
    return "\n".join(line for sentence in sentences for line in wrapped(sentence, width))


def _story(story: Story, width: int) -> Iterator[str]:
    def rank(step: TracedStep) -> tuple[int, int]:
        turn = story.plugins.get(step.name, 0) if step.kind == "plugin" else len(story.plugins)
        return _STAGES.index(step.hook or step.kind), turn

    layout = Layout(story, rank)
    margin = min(max((cell_len(step.lane) for step in story.steps), default=0), width * 3 // 5)
    yield _wrapped([story.title, *story.notes()], width)
    for section in layout.sections(
        lambda step: step.lane, lambda wait: len(wait) + 1 if wait else 1, width - margin - 2
    ):
        waits = "".join(
            layout.waits.get(column, "").ljust(end - start)
            for column, start, end in zip(section.columns, section.edges, section.edges[1:], strict=False)
        )
        rows = [(_label(lane, margin), _row(section, bars)) for lane, bars in section.rows]
        if section.since or waits.strip():
            rows.append((_label(section.since, margin), waits))
        yield "\n".join(f"{label}  {row}".rstrip() for label, row in rows)


def _label(lane: str, cells: int) -> str:
    name, dot, hook = lane.rpartition(".")
    if hook in POINTS:  # The hook tells a plugin's lanes apart, so the name gives way.
        lane = shortened(name, max(2, cells - len(hook) - 1)) + dot + hook
    return set_cell_size(shortened(lane, cells), cells)


def _row(section: Section, bars: Sequence[Bar]) -> str:
    cells = ["·"] * section.edges[-1]
    first, last = section.columns[0], section.columns[-1]
    for bar in bars:
        start, end = (
            section.edges[max(bar.first, first) - first],
            section.edges[min(bar.last, last) - first + 1],
        )
        cells[start:end] = "─" * (end - start)
        signs = {
            bar.first: "├",
            **dict.fromkeys(bar.chunks_in(section), "•"),
            bar.last: _SYMBOLS[bar.step.outcome],
        }
        for column, sign in signs.items():
            if column in section.columns:
                cells[section.edges[column - first]] = sign
    return "".join(cells)
