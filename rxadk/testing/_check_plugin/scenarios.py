"""The kinds of run that `check_plugin` plays: every way that one can go, and end."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from string import ascii_lowercase
from typing import NamedTuple

from google.genai import types

from rxadk.data import LlmResponse
from rxadk.hooks import BasePlugin, Plugin
from rxadk.hooks.internal import POINTS
from rxadk.testing.harness import Schedule

OWN_TOOLS = "*"
_OVERLAP = "model=1ms chunk=1ms tool=1ms"  # So that runs which start together overlap.


@dataclass(frozen=True)
class Scenario:
    """An app, and who calls it."""

    name: str  # Completes "a run ...".
    schedule: str = ""
    calls: tuple[str, ...] = ("lookup",)  # What the model calls before it answers.
    streams: bool = False
    reply: str = "plain"  # One of the stand-in model's shapes.
    turns: int = 1
    patience: tuple[
        int, ...
    ] = ()  # Milliseconds after which the last caller leaves, the one before, and so on.
    batches: tuple[int, ...] = (2,)  # How many runs start together, time after time.
    has_file: bool = False
    branches: bool = False
    recovers: bool = False
    same_user: bool = False
    same_question: bool = False
    own_messages: bool = False
    ahead: tuple[str, str] | None = None  # A neighbour: ("answers" or "fails", hook).
    behind: tuple[str, str] | None = None

    def __str__(self) -> str:
        return f"a run {self.name}"

    def case(self, runs: int) -> "Case":
        return Case(self, runs, Schedule.parse(f"{_OVERLAP} {self.schedule}", ascii_lowercase))

    def neighbours(self) -> tuple[list[Plugin], list[Plugin]]:
        """The plugins ahead of the one under test, and those behind it."""
        return _neighbour("earlier_plugin", self.ahead), _neighbour("later_plugin", self.behind)


class Case(NamedTuple):
    """Some runs of one scenario, started together under one schedule."""

    scenario: Scenario
    runs: int
    schedule: Schedule

    @property
    def names(self) -> list[str]:
        return [chr(ord("a") + index % 26) * (index // 26 + 1) for index in range(self.runs)]

    @property
    def is_smooth(self) -> bool:
        """Whether nothing halts, fails or cancels its runs."""
        has_mishap = any(effect.act in ("#", "!") for effect in self.schedule.values())
        return self.scenario in SMOOTH and not has_mishap

    @property
    def as_played(self) -> Scenario:
        """Its scenario, named so as to tell of a mishap that the search has added."""
        has_mishap = self.scenario in SMOOTH and not self.is_smooth
        return replace(
            self.scenario, name=self.scenario.name + " until it fails or is cancelled" * has_mishap
        )

    def __str__(self) -> str:
        return f"{self.runs} run{'s' * (self.runs > 1)} | {self.scenario.name} | {self.schedule}".strip(" |")

    @staticmethod
    def parse(text: str) -> "Case":
        runs, name, schedule = [each.strip() for each in [*str(text).split("|", 2), "", ""][:3]]
        scenario = next((each for each in SCENARIOS if each.name == name), None)
        if scenario is None or not (count := runs.partition(" ")[0]).isdecimal() or not 0 < int(count) < 100:
            raise ValueError(
                f'{text!r} is not a case. Paste the one from a failure, such as "2 runs | that streams | a/model=#".'
            )
        case = Case(scenario, int(count), Schedule())
        return case._replace(schedule=Schedule.parse(schedule, case.names))


_ANSWERS: dict[type | None, Callable[[], object]] = {
    types.Content: lambda: types.ModelContent("Answered by another plugin."),
    LlmResponse: lambda: LlmResponse.from_text("Answered by another plugin."),
    dict: lambda: {"result": "Answered by another plugin."},
}


def _neighbour(name: str, deed: tuple[str, str] | None) -> list[Plugin]:
    if deed is None:
        return []
    act, point = deed[0], POINTS[deed[1]]

    def call(*_: object) -> object:
        if act == "fails":
            raise RuntimeError(f"Another plugin failed in {point.name}, as check_plugin meant it to.")
        return _ANSWERS[point.answer]()

    plugin = BasePlugin(name)
    setattr(plugin, point.method, call)
    return [plugin]


_BEFORE, _AFTER = (
    [name for name, point in POINTS.items() if name.startswith(when) and point.answer in _ANSWERS]
    for when in ("before_", "after_")
)

# A run alone shows what a sound one leaves behind, and what it shares on purpose.
_alone_first = partial(Scenario, batches=(1, 2))

PLAIN = Scenario("that succeeds", "store=1ms", calls=(), batches=(1, 4))
TWO_TOOLS = _alone_first("that calls two tools at once", "tool:1=2ms", calls=("lookup", "lookup"))
STREAMS = _alone_first("that streams", streams=True)
BRANCHES = _alone_first("that has parallel agents, a transfer and an AgentTool", branches=True)
SAME_USER = _alone_first("beside another of the same user", same_user=True)
SAME_QUESTION = _alone_first("beside another with the same question", same_question=True)
OWN = _alone_first("with your messages and tools", calls=(OWN_TOOLS,), streams=True, own_messages=True)
RECOVERS = _alone_first("that recovers from errors", "tool=1ms# model:2=1ms#", recovers=True)
SLOW = Scenario("whose model and tool take minutes", "model=2m chunk=2m tool=2m", streams=True)

SMOOTH = (
    PLAIN,
    TWO_TOOLS,
    STREAMS,
    _alone_first("that starts with a file", calls=(), has_file=True),
    BRANCHES,
    SAME_USER,
    SAME_QUESTION,
    OWN,
    Scenario("with a long message, result and reply", streams=True, reply="long"),
    Scenario("whose model thinks aloud", streams=True, reply="thoughts"),
    Scenario("whose reply is one chunk", calls=(), streams=True, reply="short"),
    Scenario("whose reply stops in mid-sentence", calls=(), streams=True, reply="cut"),
    Scenario("in a conversation of several turns", turns=4),
    Scenario("in a crowd", same_user=True, batches=(12,)),
    Scenario(
        "among others that start one after another",
        "b/start=1ms c/start=2ms d/start=5ms e/start=12ms f/start=30ms g/start=70ms",
        batches=(7,),
    ),
)
SCENARIOS = (
    *SMOOTH,
    Scenario("whose reply is blocked by the provider", calls=(), reply="blocked"),
    Scenario("that calls a tool that does not exist", calls=("made_up",)),
    Scenario("that fails in the model", "model=1ms#", calls=()),
    Scenario("that fails in mid-stream", "chunk=1ms#", streams=True),
    Scenario("that fails in a tool", "tool=1ms#"),
    Scenario("that fails in one of two parallel agents", "tool=1ms#", branches=True),
    RECOVERS,
    Scenario("that is cancelled in a model call", "model=1ms!", calls=()),
    Scenario("that is cancelled in a tool call", "tool=1ms!"),
    Scenario("that is left by its caller in mid-stream", "event:1=!", calls=(), streams=True),
    Scenario("that is cancelled at its first wait", "step:1=!"),
    Scenario(
        "that is cancelled while it waits behind a crowd",
        "model=5ms tool=5ms",
        same_user=True,
        batches=(12,),
        patience=(2, 7),
    ),
    Scenario("after one that failed in mid-stream", "a/chunk=1ms# b/start=1s", streams=True),
    Scenario("after one that failed in a tool", "a/tool=1ms# b/start=1s"),
    Scenario("after one that was cancelled in a tool call", "a/tool=1ms! b/start=1s"),
    Scenario("that fails in the model after another has succeeded", "b/model=1ms# b/start=1s", calls=()),
    Scenario("that fails in a tool after another has succeeded", "b/tool=1ms# b/start=1s"),
    *(
        Scenario(f"whose twin, with the same question, {fate} in the {step}", entry, same_question=True)
        for fate, act in (("fails", "#"), ("is cancelled", "!"))
        for step, entry in (("model", f"a/model=1ms{act}"), ("tool", f"a/tool=1ms{act}"))
    ),
    *(Scenario(f"where a later plugin answers in {hook}", behind=("answers", hook)) for hook in _BEFORE),
    *(
        Scenario(f"where an earlier plugin answers in {hook}", ahead=("answers", hook))
        for hook in (*_BEFORE, *(each for each in _AFTER if POINTS[each].answer))
    ),
    *(
        Scenario(f"where a later plugin fails in {hook}", behind=("fails", hook))
        for hook in ("on_user_message", "before_model")
    ),
    Scenario("where an earlier plugin fails in after_run", calls=(), ahead=("fails", "after_run")),
    Scenario(
        "where an earlier plugin fails in on_run_error",
        "model=1ms#",
        calls=(),
        ahead=("fails", "on_run_error"),
    ),
    SLOW,
)

# The search varies these cases, which are among those that the scenarios play.
SWEPT = (*(each.case(2) for each in (TWO_TOOLS, STREAMS, SAME_QUESTION, SAME_USER, RECOVERS)), PLAIN.case(4))
SEARCHED = (
    *[*SWEPT, OWN.case(2), STREAMS.case(2)] * 2,
    BRANCHES.case(1),
)
