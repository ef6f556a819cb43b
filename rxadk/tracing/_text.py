"""A trace for a terminal: a lane for each plugin at each hook, in the order of a run."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from rxadk.hooks.internal import POINTS
from rxadk.records import Outcome
from rxadk.tracing._layout import Bar, Layout, Staff
from rxadk.tracing._steps import Step, Story, shortened, wrapped

_SIGNS = {
    Outcome.PASSED: "○",
    Outcome.ANSWERED: "●",
    Outcome.NEVER_ASKED: "x",
    Outcome.FAILED: "#",
    Outcome.CANCELLED: "!",
}
_LEGEND = "  ".join(f"{sign}\xa0{outcome.replace('_', chr(0xA0))}" for outcome, sign in _SIGNS.items())

_STAGES = list(POINTS)
for _kind, _after in (
    ("agent", "wrap_run"),
    ("model", "wrap_model"),
    ("tool", "wrap_tool"),
    ("store", "before_persist"),
):
    _STAGES.insert(_STAGES.index(_after) + 1, _kind)


def draw(stories: Sequence[Story], remark: str, width: int) -> str:
    blocks = [block for story in stories for block in _story(story, width)]
    ending = [_LEGEND] * bool(stories) + [remark] * bool(remark)
    return "\n\n".join([*blocks, _wrapped(ending, width).replace("\xa0", " ")])


def _wrapped(sentences: Sequence[str], width: int) -> str:
    return "\n".join(line for sentence in sentences for line in wrapped(sentence, width))


def _story(story: Story, width: int) -> Iterator[str]:
    def rank(step: Step) -> tuple[int, int]:
        turn = story.plugins.get(step.name, 0) if step.kind == "plugin" else len(story.plugins)
        return _STAGES.index(step.hook or step.kind), turn

    layout = Layout(story, rank)
    margin = min(max((cell_len(step.lane) for step in story.steps), default=0), width * 3 // 5)
    yield _wrapped([story.title, *story.notes()], width)
    for staff in layout.staves(
        lambda step: step.lane, lambda wait: len(wait) + 1 if wait else 1, width - margin - 2
    ):
        waits = "".join(
            layout.waits.get(column, "").ljust(end - start)
            for column, start, end in zip(staff.columns, staff.edges, staff.edges[1:], strict=False)
        )
        rows = [(_label(lane, margin), _row(staff, bars)) for lane, bars in staff.rows]
        rows += [(_label(staff.since, margin), waits)] * bool(staff.since or waits.strip())
        yield "\n".join(f"{label}  {row}".rstrip() for label, row in rows)


def _label(lane: str, cells: int) -> str:
    name, dot, hook = lane.rpartition(".")
    if hook in POINTS:  # The hook tells a plugin's lanes apart, so the name gives way.
        lane = shortened(name, max(2, cells - len(hook) - 1)) + dot + hook
    return set_cell_size(shortened(lane, cells), cells)


def _row(staff: Staff, bars: Sequence[Bar]) -> str:
    cells = ["·"] * staff.edges[-1]
    first, last = staff.columns[0], staff.columns[-1]
    for bar in bars:
        start, end = staff.edges[max(bar.first, first) - first], staff.edges[min(bar.last, last) - first + 1]
        cells[start:end] = "─" * (end - start)
        signs = {
            bar.first: "├",
            **dict.fromkeys(bar.chunks_in(staff), "•"),
            bar.last: _SIGNS[bar.step.outcome],
        }
        for column, sign in signs.items():
            if column in staff.columns:
                cells[staff.edges[column - first]] = sign
    return "".join(cells)
