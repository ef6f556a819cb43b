"""`TimeoutPlugin`."""

from collections.abc import Mapping
from typing import Any

from rxadk import BasePlugin, BaseTool, Context, Flowable, LlmRequest, LlmResponse, Single
from rxadk.plugins import _options


class TimeoutPlugin(BasePlugin):
    """Cancels a model call that is silent for `seconds`, before its first chunk or between two.

    `tools` is a limit for every tool, or limits by tool name. The call fails with `TimeoutError`.
    """

    answers_in = ()
    acts_as = ("timeout",)

    def __init__(
        self,
        seconds: float | None = 60.0,
        *,
        tools: float | Mapping[str, float] | None = None,
        name: str = "timeout",
    ) -> None:
        super().__init__(name)
        self._seconds = None if seconds is None else _options.seconds("TimeoutPlugin's seconds", seconds)
        self._by_tool: dict[str, float] = {}
        self._any_tool: float | None = None
        if isinstance(tools, Mapping):
            for tool in _options.tool_names("TimeoutPlugin's tools", list(tools)):
                self._by_tool[tool] = _options.seconds(f"TimeoutPlugin's tools[{tool!r}]", tools[tool])
        elif tools is not None:
            self._any_tool = _options.seconds("TimeoutPlugin's tools, unless it is {name: seconds},", tools)

    def gate_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Limits each silence of the model."""
        if (limit := self._seconds) is None:
            return source
        late = TimeoutError(f"Model {llm_request.model!r} was silent for {limit:g} s.")
        return source.timeout(limit, Flowable.error(late))

    def gate_tool(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, source: Single[dict[str, Any]]
    ) -> Single[dict[str, Any]]:
        """Limits the whole call, if the tool has a limit."""
        if (limit := self._by_tool.get(tool.name, self._any_tool)) is None:
            return source
        late = TimeoutError(f"Tool {tool.name!r} did not finish in {limit:g} s.")
        return source.timeout(limit, Single.error(late))
