"""`Trace`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from reactivex.abc import DisposableBase

from rxadk.records import Record
from rxadk.runner import Runner
from rxadk.tracing import _svg, _text
from rxadk.tracing._steps import Story, TracedStep, step_of

MAX_STEPS = 50_000


class Trace:
    """`with Trace(runner) as trace:` records the runner's steps, to draw them. It keeps no message or value."""

    def __init__(self, runner: Runner) -> None:
        if not isinstance(runner, Runner):
            raise TypeError(
                f"Trace takes a Runner, not a {type(runner).__name__}: Trace(InMemoryRunner(app=app))."
            )
        self._runner = runner
        self._plugins: list[str] = []
        self._steps: list[TracedStep] = []
        self._dropped = 0
        self._subscription: DisposableBase | None = None

    def __enter__(self) -> Self:
        if self._subscription is not None:
            raise RuntimeError("This Trace is already recording. Make another: Trace(runner).")
        self._plugins = [plugin.get_name() for plugin in self._runner.plugin_manager.walk()]
        self._subscription = self._runner.dispatch_records.subscribe(self._keep)
        return self

    def __exit__(self, *_: object) -> None:
        if self._subscription is not None:
            self._subscription.dispose()
        self._subscription = None

    def to_text(self, width: int = 100, *, lanes: Iterable[str] | None = None) -> str:
        """Lanes for a terminal, wrapped to `width` columns (at least 40).

        `lanes` narrows it to some, named as in a marble test or by a plugin's name: `["model", "cache"]`.
        """
        return _text.draw(self._stories(lanes), self._remark(), max(width, 40))

    def to_svg(self, *, lanes: Iterable[str] | None = None) -> str:
        """A picture that stands alone, with no script, font or link. `lanes` is as for `to_text`."""
        return _svg.draw(self._stories(lanes), self._remark())

    __str__ = to_text
    _repr_svg_ = to_svg

    def _keep(self, record: Record) -> None:
        if len(self._steps) < MAX_STEPS:
            self._steps.append(step_of(record))
        else:
            self._dropped += 1

    def _stories(self, lanes: Iterable[str] | None) -> list[Story]:
        by_run: defaultdict[str, list[TracedStep]] = defaultdict(list)
        for step in sorted(self._steps, key=lambda step: step.start_order):
            by_run[step.invocation_id].append(step)
        stories = [Story(number, steps, self._plugins) for number, steps in enumerate(by_run.values(), 1)]
        if lanes is not None and stories:
            chosen = _known_lanes([lanes] if isinstance(lanes, str) else list(lanes), stories)
            for story in stories:
                story.narrow(chosen)
        return stories

    def _remark(self) -> str:
        if self._dropped:
            return f"Only the first {MAX_STEPS:,} steps are drawn; {self._dropped:,} more followed."
        return "" if self._steps else "Nothing was recorded. Run inside `with Trace(runner) as trace:`."


class PastTrace(Trace):
    """Of records that were kept, on any runtime. `plugins` are in the order in which they were asked."""

    def __init__(self, records: Iterable[Record], plugins: list[str]) -> None:
        self._plugins, self._steps, self._dropped = plugins, [], 0
        for record in records:
            self._keep(record)


def _known_lanes(lanes: list[str], stories: list[Story]) -> list[str]:
    """A misspelt lane would look like one in which nothing happened."""
    steps = [step for story in stories for step in story.steps]
    known = set[str]().union(*{step.names for step in steps})
    if not lanes or not known.issuperset(lanes):
        problem = f"This trace has no lane {next(iter(set(lanes) - known))!r}" if lanes else "Name a lane"
        raise ValueError(f"{problem}. Its lanes are: {', '.join(sorted({step.lane for step in steps}))}.")
    return lanes
