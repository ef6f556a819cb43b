"""What a picture tells: the steps of one run, and who hid whom."""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from rxadk.records import ChunkRecord, HookRecord, Outcome, Record
from rxadk.tracing._lanes import group_of, lane_names, tool_of
from rxadk.tracing._terminal import printable

MAX_NAME = 40


class TracedStep(NamedTuple):
    kind: str  # run, agent, plugin, callback, model, chunk, response, tool or store.
    name: str
    hook: str
    outcome: Outcome
    start: float
    end: float
    start_order: int
    end_order: int
    invocation_id: str
    agent: str
    place: int  # Steps that one answer can hide share it; a model's chunks have their attempt's order.
    hidden_by: str
    error: str
    tool: str

    @property
    def lane(self) -> str:
        """As in a marble test."""
        if self.hook:
            return f"{self.name}.{self.hook}"
        return self.kind if self.kind == "store" else f"{self.kind}.{self.name}"

    @property
    def names(self) -> frozenset[str]:
        """What selects it for a picture: its lanes in a marble test, or just its plugin's name."""
        return lane_names(self.lane, self.name if self.hook else self.kind, self.agent, self.tool)

    @property
    def participant(self) -> str:
        if self.kind in ("plugin", "store"):
            return self.name if self.kind == "plugin" else "store"
        return f"{self.name} callback" if self.kind == "callback" else f"{self.kind} {self.name}"


def step_of(record: Record) -> TracedStep:
    kind, hook, place = group_of(record), "", id(record.context)
    if isinstance(record, HookRecord):
        kind, hook = "plugin" if record.is_plugin else "callback", record.hook
    elif isinstance(record, ChunkRecord):
        kind, place = "chunk" if record.response.partial else "response", record.attempt_order
    return TracedStep(
        kind,
        short_name(record.name),
        hook,
        record.outcome,
        record.start,
        record.end,
        record.start_order,
        record.end_order,
        record.invocation_id,
        short_name(record.agent_name),
        place,
        short_name(record.hidden_by or ""),
        short_name(type(record.error).__name__) if record.error else "",
        short_name(tool_of(record)),
    )


def short_name(name: str) -> str:
    return shortened(printable(name[: 4 * MAX_NAME]), MAX_NAME)


def shortened(text: str, cells: int) -> str:
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1) + "…"


def wrapped(sentence: str, cells: int) -> list[str]:
    lines = textwrap.wrap(sentence, cells, subsequent_indent="  ")
    return [piece for line in lines for piece in chop_cells(line, cells)]  # Some characters take two cells.


def rounded(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 119.5:
        return f"{seconds:.3g}s"
    return f"{seconds / 60:.3g}m" if seconds < 7200 else f"{seconds / 3600:.1f}h".replace(".0h", "h")


class Story:
    """One invocation, or the runner's closing."""

    def __init__(self, number: int, steps: Sequence[TracedStep], plugins: Sequence[str]) -> None:
        self.plugins = {short_name(name): index for index, name in enumerate(plugins)}
        self.start = steps[0].start
        self.seconds = max(step.end for step in steps) - self.start
        self.title = _title(number, steps)
        self.chunks: dict[int, list[TracedStep]] = {}
        for step in steps:
            if step.kind in ("chunk", "response"):
                self.chunks.setdefault(step.place, []).append(step)
        self.steps = [self._trimmed(step) for step in steps if step.kind not in ("run", "chunk", "response")]
        self.hiders = dict(_hiders(self.steps))

    def narrow(self, lanes: Collection[str]) -> None:
        """Leave out of the drawing all steps but those in `lanes`. The notes still name whoever hid them."""
        self.steps = [step for step in self.steps if not step.names.isdisjoint(lanes)]

    def _trimmed(self, step: TracedStep) -> TracedStep:
        """A model call is drawn up to its last response: the hooks and the write that follow are not its time."""
        if step.outcome is Outcome.NEVER_ASKED:  # An agent's record spans the hooks that answered for it.
            return step._replace(start=step.end, start_order=step.end_order)
        if step.outcome is Outcome.ANSWERED and (chunks := self.chunks.get(step.start_order)):
            last = chunks.pop()
            return step._replace(end=last.end, end_order=last.end_order)
        return step

    def notes(self) -> list[str]:
        """Each answer and failure of a hook, and each failure of a call, in words."""
        hidden: dict[TracedStep, list[str]] = {}
        for step, hider in self.hiders.items():
            hidden.setdefault(hider, []).append(step.participant)
        drawn = set(self.steps)
        noted = drawn | {hider for step, hider in self.hiders.items() if step in drawn}
        told = Counter(
            _sentence(step, hidden.get(step, []))
            for step in sorted(noted, key=lambda step: step.end_order)
            if (step.hook and step.outcome is Outcome.ANSWERED) or (step.error and step.kind != "agent")
        )
        return [
            f"{sentence} ({count} times)." if count > 1 else f"{sentence}."
            for sentence, count in told.items()
        ]


def _title(number: int, steps: Sequence[TracedStep]) -> str:
    if not steps[0].invocation_id:
        return "Closing"
    if (run := next((step for step in steps if step.kind == "run"), None)) is None:
        return f"Run {number}, in part"
    endings = {Outcome.FAILED: f"failed with {run.error}", Outcome.CANCELLED: "was cancelled"}
    took = f" {'after' if run.outcome in endings else 'in'} {rounded(run.end - run.start)}"
    title = f"Run {number} of {run.name} {endings.get(run.outcome, 'completed')}"
    return title + took if run.end > run.start else title


def _hiders(steps: Sequence[TracedStep]) -> Iterator[tuple[TracedStep, TracedStep]]:
    """Each step that was never asked, with the one that hid it."""
    latest: dict[tuple[str, int | str], TracedStep] = {}
    for step in sorted(steps, key=lambda step: step.end_order):
        if step.hook and step.outcome in (Outcome.ANSWERED, Outcome.FAILED):
            latest[step.name, step.place] = latest[step.name, step.agent] = step
        elif step.hidden_by:
            # An agent's record has a context of its own.
            hider = latest.get((step.hidden_by, step.agent if step.kind == "agent" else step.place))
            if hider:
                yield step, hider


def _sentence(step: TracedStep, hidden: Sequence[str]) -> str:
    deed = f"failed with {step.error}" if step.error else "answered"
    sentence = f"{step.participant} {deed}" + (f" in {step.hook}" if step.hook else "")
    if len(hidden) > 1:
        return f"{sentence}, so {', '.join(hidden[:-1])} and {hidden[-1]} were never asked"
    return f"{sentence}, so {hidden[0]} was never asked" if hidden else sentence
