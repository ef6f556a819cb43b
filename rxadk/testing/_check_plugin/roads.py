"""The roads that `check_plugin` drives a plugin down: every way that a run can go, and end."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from google.genai import types

from rxadk.agents import BaseAgent, LlmAgent, ParallelAgent
from rxadk.context import Context
from rxadk.data import LlmRequest, LlmResponse
from rxadk.hooks import BasePlugin, Plugin
from rxadk.hooks.internal import POINTS
from rxadk.models import BaseLlm
from rxadk.testing._scripted import ScriptedLlm
from rxadk.tools import AgentTool

current_run: ContextVar[asyncio.Task[Any]] = ContextVar("rxadk_checked_run")

Mishap = Literal["fails", "cancelled"] | None


class StagedError(RuntimeError):
    """A failure that `check_plugin` causes on purpose."""


@dataclass(frozen=True)
class Road:
    name: str  # Completes "a run ...".
    calls: tuple[str, ...] = ("lookup",)  # What the model calls before it answers.
    model: Mishap = None
    tool: Mishap = None
    streams: bool = False
    caller_leaves: bool = False
    cancels_at_once: bool = False
    has_file: bool = False
    branches: bool = False
    recovers: bool = False
    ahead: tuple[str, str] | None = None  # A neighbour: ("answers" or "fails", hook).
    behind: tuple[str, str] | None = None

    def __str__(self) -> str:
        return f"a run {self.name}"

    def plugins(self, plugin: Plugin) -> list[Plugin]:
        ahead = [_neighbour("check_plugin_ahead", *self.ahead)] if self.ahead else []
        behind = [_neighbour("check_plugin_behind", *self.behind)] if self.behind else []
        return [*ahead, plugin, *behind]

    def message(self, text: str) -> types.Content:
        file = types.Part.from_bytes(data=b"id,total\n1,20\n", mime_type="text/csv")
        return types.Content(role="user", parts=[types.Part(text=text), *[file] * self.has_file])

    def agent(self) -> BaseAgent:
        async def lookup(query: str, tool_context: Context) -> dict[str, Any]:
            """Look something up."""
            await _befall(self.tool, "tool")
            tool_context.state["last_query"] = query
            return {"status": "ok", "rows": [query]}

        def worker(name: str, calls: tuple[str, ...], **options: Any) -> LlmAgent:
            if self.recovers:
                options["on_model_error_callback"] = lambda *_: LlmResponse.from_text("Please try again.")
                options["on_tool_error_callback"] = lambda *_: {"error": "Please try again."}
            tools = [lookup, *options.pop("tools", ())]
            return LlmAgent(name, model=_Model(self, calls), instruction="Help.", tools=tools, **options)

        if not self.branches:
            return worker("assistant", self.calls)
        asks = worker("asks", ("expert",), tools=[AgentTool(worker("expert", self.calls))])
        hands_on = worker("hands_on", ("transfer_to_agent",), sub_agents=[worker("clerk", self.calls)])
        return ParallelAgent("team", sub_agents=[asks, hands_on])


_ARGUMENTS = {"expert": {"request": "Where is my order?"}, "transfer_to_agent": {"agent_name": "clerk"}}


class _Model(BaseLlm):
    """Calls the road's tools, then answers."""

    def __init__(self, road: Road, calls: tuple[str, ...]) -> None:
        super().__init__("check-plugin")
        self._road, self._calls = road, calls

    async def generate_content(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        await asyncio.sleep(0)  # So that runs started together overlap.
        parts = [part for content in llm_request.contents for part in content.parts or ()]
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=30, candidates_token_count=12, total_token_count=42
        )
        if self._calls and not any(part.function_response for part in parts):
            turn = [ScriptedLlm.call(name, _ARGUMENTS.get(name, {"query": "order"})) for name in self._calls]
            whole = await ScriptedLlm([turn]).generate_content(llm_request).first_or_error()
            yield whole.model_copy(update={"usage_metadata": usage})
            return
        if stream:
            yield LlmResponse.from_text("Your order ", partial=True)
        await _befall(self._road.model, "model")
        if stream:
            yield LlmResponse.from_text("is on its way.", partial=True)
        yield LlmResponse.from_text(
            "Your order is on its way.", usage_metadata=usage, finish_reason=types.FinishReason.STOP
        )


async def _befall(mishap: Mishap, who: str) -> None:
    await asyncio.sleep(0)
    if mishap == "fails":
        raise StagedError(f"The {who} failed, as check_plugin meant it to.")
    if mishap == "cancelled":
        current_run.get().cancel()
        await asyncio.sleep(1)  # Not for ever: a plugin may shield the call on purpose.


_ANSWERS: dict[type | None, Callable[[], object]] = {
    types.Content: lambda: types.ModelContent("Answered by another plugin."),
    LlmResponse: lambda: LlmResponse.from_text("Answered by another plugin."),
    dict: lambda: {"result": "Answered by another plugin."},
}


def _neighbour(name: str, act: str, hook: str) -> Plugin:
    def call(*_: object) -> object:
        if act == "fails":
            raise StagedError(f"Another plugin failed in {hook}, as check_plugin meant it to.")
        return _ANSWERS[POINTS[hook].answer]()

    plugin = BasePlugin(name)
    setattr(plugin, POINTS[hook].method, call)
    return plugin


_BEFORE = ("before_run", "before_agent", "before_model", "before_tool")

SMOOTH_ROADS = (
    Road("that succeeds", calls=()),
    Road("that calls two tools at once", calls=("lookup", "lookup")),
    Road("that streams", streams=True),
    Road("that starts with a file", calls=(), has_file=True),
    Road("that has parallel agents, a transfer and an AgentTool", branches=True),
)
ROADS = (
    *SMOOTH_ROADS,
    Road("that calls a tool that does not exist", calls=("made_up",)),
    Road("that fails in the model", calls=(), model="fails"),
    Road("that fails in mid-stream", model="fails", streams=True),
    Road("that fails in a tool", tool="fails"),
    Road("that fails in one of two parallel agents", branches=True, tool="fails"),
    Road("that recovers from errors", model="fails", tool="fails", recovers=True),
    Road("that is cancelled in a model call", calls=(), model="cancelled"),
    Road("that is cancelled in a tool call", tool="cancelled"),
    Road("that is left by its caller in mid-stream", calls=(), streams=True, caller_leaves=True),
    Road("that is cancelled at its first wait", cancels_at_once=True),
    *(Road(f"where a later plugin answers in {hook}", behind=("answers", hook)) for hook in _BEFORE),
    *(
        Road(f"where an earlier plugin answers in {hook}", ahead=("answers", hook))
        for hook in (*_BEFORE, "after_model", "after_tool", "after_agent")
    ),
    *(
        Road(f"where a later plugin fails in {hook}", behind=("fails", hook))
        for hook in ("on_user_message", "before_model")
    ),
    Road("where an earlier plugin fails in after_run", calls=(), ahead=("fails", "after_run")),
    Road(
        "where an earlier plugin fails in on_run_error",
        calls=(),
        model="fails",
        ahead=("fails", "on_run_error"),
    ),
)
