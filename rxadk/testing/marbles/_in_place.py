"""`model=` and `tools=` beside an app of the user's: stand-ins that take the calls, and leave the app as it is."""

from collections.abc import Collection, Iterable
from typing import Any

from rxadk.context import Context
from rxadk.context.internal import Outside
from rxadk.data import LlmRequest
from rxadk.models import BaseLlm
from rxadk.testing.marbles._notation import did_you_mean
from rxadk.tools import BaseTool, FunctionTool


class InPlace(Outside):
    """`model` answers for every agent, and each tool for the tools of its name."""

    def __init__(self, model: BaseLlm | None, tools: Iterable[Any], lanes: Collection[str]) -> None:
        given = [each if isinstance(each, BaseTool) else FunctionTool(each) for each in tools]
        self._model, self._tools = model, {each.name: each for each in given}
        known = [lane.removeprefix("tool.") for lane in lanes if lane.startswith("tool.")]
        for name in self._tools.keys() - set(known):
            if advice := did_you_mean(name, known):  # Any other may be a toolset's, seen only in a run.
                raise ValueError(f"The app has no tool {name!r} to stand in for.{advice}")

    def call_model(self, model: BaseLlm, request: LlmRequest, stream: bool, context: Context) -> Any:
        return super().call_model(self._model or model, request, stream, context)

    def call_tool(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Any:
        return super().call_tool(self._tools.get(tool.name, tool), args, context)
