"""What a check found, what it looked at, and what it did not."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class PluginReport:
    """What `check_plugin` looked at. Print it."""

    name: str
    scenarios: int
    schedules: int
    faults: Sequence[str]
    answers_in: frozenset[str]  # The hooks in which it was seen to answer.
    hooks_ran_whole: bool  # Else it may answer in others too.
    hooks_not_reached: Sequence[str]
    lines_not_reached: Mapping[str, Sequence[int]]  # By file.
    not_judged: Sequence[str]

    @property
    def gaps(self) -> list[str]:
        """What the check did not look at, a sentence for each."""
        hooks = ", ".join(self.hooks_not_reached)
        return [
            *([f"Hooks never reached: {hooks}."] if hooks else []),
            *(
                f"Lines never reached in {file}: {_ranges(each)}."
                for file, each in self.lines_not_reached.items()
            ),
            *(f"Not judged: {each}." for each in self.not_judged),
        ]

    def __str__(self) -> str:
        count = "a fault" if len(self.faults) == 1 else f"{len(self.faults)} faults"
        faults = [f"{n}. {textwrap.indent(each, '   ').lstrip()}" for n, each in enumerate(self.faults, 1)]
        head = [f"Plugin {self.name!r} has {count}.", *faults] if faults else []
        played = f"was played in {self.scenarios} scenarios and under {self.schedules} schedules"
        reach = "Every hook and line of its class was reached."
        if self.hooks_not_reached or self.lines_not_reached:
            reach = "To reach more, pass messages=, tools=, tool_args= or state=."
        lines = [f"Plugin {self.name!r} {played}.", *self.gaps, reach, "Threads were not explored."]
        return "\n\n".join([*head, "\n".join(lines)])


def _ranges(lines: Sequence[int]) -> str:
    groups = itertools.groupby(enumerate(lines), lambda each: each[1] - each[0])
    spans = ([line for _, line in group] for _, group in groups)
    return ", ".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in spans)
