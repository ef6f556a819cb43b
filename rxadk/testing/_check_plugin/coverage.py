"""What a check looked at, and what it did not."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType


@dataclass(frozen=True)
class PluginReport:
    """What `check_plugin` looked at. Print it."""

    name: str
    scenarios: int
    schedules: int
    hooks_not_reached: Sequence[str]
    lines_not_reached: Mapping[str, Sequence[int]]  # By file.
    without_source: Sequence[str]  # Functions that were not searched for lost updates.

    def __str__(self) -> str:
        lines = [
            f"Plugin {self.name!r} was played in {self.scenarios} scenarios and under {self.schedules} schedules."
        ]
        if self.hooks_not_reached:
            lines.append(f"Hooks never reached: {', '.join(self.hooks_not_reached)}.")
        lines += [
            f"Lines never reached in {file}: {_ranges(each)}."
            for file, each in self.lines_not_reached.items()
        ]
        if len(lines) > 1:
            lines.append("To reach more, pass messages=, tools=, tool_args= or state=.")
        else:
            lines.append("Every hook and line of its class was reached.")
        if self.without_source:
            lines.append(
                f"Not searched for lost updates, for want of source: {', '.join(self.without_source)}."
            )
        return "\n".join([*lines, "Threads were not explored."])


def lines_not_reached(functions: Iterable[CodeType], reached: Mapping[str, set[int]]) -> dict[str, list[int]]:
    missed: dict[str, set[int]] = {}
    for code in functions:
        # A function's first line only starts it, and is never reported as run.
        body = {line for _, _, line in code.co_lines() if line} - {code.co_firstlineno}
        if lines := body - reached.get(code.co_filename, set()):
            missed.setdefault(code.co_filename, set()).update(lines)
    return {file: sorted(lines) for file, lines in missed.items()}


def _ranges(lines: Sequence[int]) -> str:
    groups = (
        [line for _, line in group]
        for _, group in itertools.groupby(enumerate(lines), lambda each: each[1] - each[0])
    )
    return ", ".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in groups)
