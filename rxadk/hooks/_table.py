"""Every fact about each hook, in the order of a run. Its arguments are read from its method on `Plugin`."""

import inspect
from enum import Enum, auto
from typing import Any, NamedTuple

from google.genai.types import Content

from rxadk.data import Event, LlmResponse
from rxadk.hooks._plugin import Plugin
from rxadk.rx import Flowable, Single


class Combine(Enum):
    """How the plugins at one hook become one. `Chain` has a method for each of the first four."""

    FIRST_ANSWER = auto()
    IN_ORDER = auto()
    TELL_ALL = auto()
    WRAP = auto()
    GATE = auto()  # `Gate`
    EXIT = auto()  # `rxadk.text.Exit`
    DELAY_ERRORS = auto()  # `PluginManager.close`


STEPS = {"run": ("agent", "model", "tool"), "agent": ("model", "tool"), "model": (), "tool": ()}
"""Each step of a run, with the steps inside it."""


class HookPoint(NamedTuple):
    """One row of the table."""

    method: str
    parameters: tuple[str, ...]
    answer: type | None = None  # None if the hook cannot answer. For a wrap hook, the type of each item.
    combine: Combine = Combine.FIRST_ANSWER
    replaces: str | None = None  # The step that an answer stands in for, and so skips: one of `STEPS`.
    source: type[Flowable[Any] | Single[Any]] | None = None  # What a wrap hook is given.
    copied: str | None = None  # The argument that is copied for each subscription to that source.
    must_end_whole: bool = False  # Chunks are never stored, so a stream that ends on one loses its answer.

    @property
    def name(self) -> str:
        """The short name, as in `answers_in` and the dispatch record."""
        return self.method.removesuffix("_callback")


def _row(method: str, combine: Combine, answer: type | None = None, **facts: Any) -> HookPoint:
    parameters = tuple(inspect.signature(getattr(Plugin, method)).parameters)[1:]
    return HookPoint(method, parameters, answer, combine, **facts)


POINTS = {
    point.name: point
    for point in (
        _row("on_user_message_callback", Combine.FIRST_ANSWER, Content),
        _row("before_run_callback", Combine.FIRST_ANSWER, Content, replaces="run"),
        _row("wrap_run", Combine.WRAP, Event, replaces="run", source=Flowable),
        _row("before_agent_callback", Combine.FIRST_ANSWER, Content, replaces="agent"),
        _row("wrap_agent", Combine.WRAP, Event, replaces="agent", source=Flowable, must_end_whole=True),
        _row("before_model_callback", Combine.FIRST_ANSWER, LlmResponse, replaces="model"),
        _row(
            "wrap_model",
            Combine.WRAP,
            LlmResponse,
            replaces="model",
            source=Flowable,
            copied="llm_request",
            must_end_whole=True,
        ),
        _row("gate_model", Combine.GATE, LlmResponse, replaces="model", source=Flowable),
        _row("on_model_error_callback", Combine.FIRST_ANSWER, LlmResponse),
        _row("after_model_callback", Combine.FIRST_ANSWER, LlmResponse),
        _row("before_tool_callback", Combine.FIRST_ANSWER, dict, replaces="tool"),
        _row("wrap_tool", Combine.WRAP, dict, replaces="tool", source=Single, copied="tool_args"),
        _row("gate_tool", Combine.GATE, dict, replaces="tool", source=Single),
        _row("on_tool_error_callback", Combine.FIRST_ANSWER, dict),
        _row("after_tool_callback", Combine.FIRST_ANSWER, dict),
        _row("after_agent_callback", Combine.FIRST_ANSWER, Content),
        _row("on_agent_error_callback", Combine.TELL_ALL),
        _row("before_persist_callback", Combine.FIRST_ANSWER, Event),
        _row("on_event_callback", Combine.FIRST_ANSWER, Event),
        _row("screen_text", Combine.EXIT, str),
        _row("after_run_callback", Combine.IN_ORDER),
        _row("on_run_error_callback", Combine.IN_ORDER),
        _row("on_run_end_callback", Combine.TELL_ALL),
        _row("close", Combine.DELAY_ERRORS),
    )
}
