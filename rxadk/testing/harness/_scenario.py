"""A scenario: what users, the model and the tools say, and what else happens around the plugins under test.

A part is a text, or a dict of `Part`'s fields. In any text, `<<kind>>` or `<<kind2>>` stands for a tag that says
whose data it is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Any, Literal, NamedTuple

from rxadk.testing.harness._schedule import CANCELS, FAILS, Schedule

CUT = "\N{BROKEN BAR}"  # In a reply's text: where a chunk ends.
USAGE = {"prompt_token_count": 30, "candidates_token_count": 12, "total_token_count": 42}

Parts = Sequence[str | Mapping[str, Any]]


class Reply(NamedTuple):
    """One whole response. With `parts=None` it has no content, and with `()`, content whose parts are None."""

    parts: Parts | None
    fields: Mapping[str, Any] = {"usage_metadata": USAGE, "finish_reason": "STOP"}
    first_chunks: Sequence[Mapping[str, Any]] = ()  # The fields of chunks ahead of those of its parts.
    chunk_fields: Mapping[str, Any] = {}

    @property
    def calls(self) -> int:
        return sum(not isinstance(part, str) and "function_call" in part for part in self.parts or ())


class Turn(NamedTuple):
    """A message, the model's reply at each step, and what the stand-in tools give."""

    message: Parts
    replies: Sequence[Reply]
    result: Any = None
    follows: bool = False  # Its meaning depends on the turn before.
    topic: int = 0  # Turns on different topics have different tags in their messages and calls.


@dataclass(frozen=True, eq=False)
class Scenario:
    """An app, and who calls it."""

    name: str  # Completes "a run ...".
    turns: Sequence[Turn]
    schedule: str = ""
    later_turns: Sequence[Turn] = ()  # For the runs after the first, if theirs differ.
    batches: Sequence[int] = (2,)  # How many runs start together, time after time.
    patience: Sequence[int] = ()  # Milliseconds until the last caller leaves, the one before, and so on.
    agents: Literal["one", "bare", "team", "sequence"] = "one"  # A bare one has only a model.
    tools: Sequence[Any] = ("lookup",)  # Real tools, and the names of stand-ins.
    state: Mapping[str, Any] = field(default_factory=dict)
    streams: bool = False
    fails_mutely: str = ""  # "model" or "tool": each call of it fails, with an error that has no message.
    recovers: bool = False  # The agents' own callbacks answer errors.
    shares: frozenset[str] = frozenset()  # Its runs' "user", "account", "session" id or "question".
    ahead: tuple[str, str] | None = None  # Another plugin: ("answers", "edits" or "fails", hook).
    behind: tuple[str, str] | None = None
    needs: frozenset[str] = frozenset()  # What a plugin must be seen to do, for this to show anything new.

    def __str__(self) -> str:
        return f"a run {self.name}"

    def case(self, runs: int) -> "Case":
        """Each call takes a moment, so that runs which start together overlap."""
        overlap = "model=1ms chunk=1ms tool=1ms" if runs > 1 or self.schedule else ""
        return Case(self, runs, Schedule.parse(f"{overlap} {self.schedule}", ascii_lowercase))


class Case(NamedTuple):
    """Some runs of one scenario, started together under one schedule."""

    scenario: Scenario
    runs: int
    schedule: Schedule

    @property
    def names(self) -> list[str]:
        return [letters(index) for index in range(self.runs)]

    @property
    def is_smooth(self) -> bool:
        """Whether nothing but the plugins under test halts, fails or cancels its runs."""
        has_mishap = any(effect.act in (FAILS, CANCELS) for effect in self.schedule.values())
        scenario = self.scenario
        return not any(
            (has_mishap, scenario.ahead, scenario.behind, scenario.patience, scenario.fails_mutely)
        )

    def __str__(self) -> str:
        runs = "1 run" if self.runs == 1 else f"{self.runs} runs"
        return f"{runs} | {self.scenario.name} | {self.schedule}".strip(" |")


def letters(number: int) -> str:
    """a, b, ... z, aa, ab, ..."""
    return (letters(number // 26 - 1) if number >= 26 else "") + ascii_lowercase[number % 26]
