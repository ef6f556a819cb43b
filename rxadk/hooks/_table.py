"""The facts about each hook that registration and dispatch need."""

import inspect
from typing import NamedTuple

from google.genai.types import Content

from rxadk.data import Event, LlmResponse
from rxadk.hooks._plugin import Plugin


class Point(NamedTuple):
    method: str
    parameters: tuple[str, ...]
    answer: type | None

    @property
    def name(self) -> str:
        """The short name, as in `answers_in` and the dispatch record."""
        return self.method.removesuffix("_callback")


def _point(method: str, answer: type | None) -> Point:
    return Point(method, tuple(inspect.signature(getattr(Plugin, method)).parameters)[1:], answer)


POINTS = {
    point.name: point
    for point in (
        _point("on_user_message_callback", Content),
        _point("before_run_callback", Content),
        _point("before_agent_callback", Content),
        _point("before_model_callback", LlmResponse),
        _point("wrap_model", LlmResponse),
        _point("on_model_error_callback", LlmResponse),
        _point("after_model_callback", LlmResponse),
        _point("before_tool_callback", dict),
        _point("wrap_tool", dict),
        _point("on_tool_error_callback", dict),
        _point("after_tool_callback", dict),
        _point("after_agent_callback", Content),
        _point("on_agent_error_callback", None),
        _point("before_persist_callback", Event),
        _point("on_event_callback", Event),
        _point("after_run_callback", None),
        _point("on_run_error_callback", None),
        _point("on_run_end_callback", None),
        _point("close", None),
    )
}
