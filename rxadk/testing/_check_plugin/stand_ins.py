"""The app that `check_plugin` runs. Each piece of a run's data carries a tag that says whose it is."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.genai import types

from rxadk.agents import BaseAgent, LlmAgent, ParallelAgent
from rxadk.context import Context
from rxadk.data import LlmRequest, LlmResponse
from rxadk.data.internal import content, parts_of, text_part
from rxadk.models import BaseLlm
from rxadk.runner import Message
from rxadk.rx import Flowable
from rxadk.testing._check_plugin.scenarios import OWN_TOOLS, Scenario
from rxadk.tools import AgentTool, BaseTool, FunctionTool

# Letters alone, so that a plugin which masks numbers leaves a tag whole.
TAG = re.compile(r"(user|session|account|order|query|row|reply)zq([a-z]+?)zq([a-z]?)", re.IGNORECASE)
_PADDING = "- Item 12 of 40 cost $19.99, see https://example.com/items/12.\n" * 10
# The chunks of each shape of reply, in which {} stands for its tag.
_REPLIES = {
    "plain": ("Your order ", "{} ", "is on its way."),
    "thoughts": ("Your order {} ", "is on its way."),
    "short": ("{}",),
    "cut": ("Your order ", "{} has left. ", "It should be", " with"),
    "long": ("# Order {}\n\n", "", *[_PADDING] * 4, "```\n", "sent\n", "```", "\n", "Anything else?", "\n"),
    "blocked": (),
}
_EXAMPLES = {"integer": 1, "number": 1.0, "boolean": True, "array": [], "object": {}}


def tag(kind: str, owner: str, call: str = "") -> str:
    return f"{kind}zq{owner}zq{call}"


@dataclass
class OwnData:
    """What the user gave `check_plugin`."""

    state: Mapping[str, Any] = field(default_factory=dict)
    messages: Sequence[Message] = ()
    tools: Sequence[Any] = ()
    tool_args: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tools = [each if isinstance(each, BaseTool) else FunctionTool(each) for each in self.tools]
        names = [tool.name for tool in self.tools]
        for name in self.tool_args.keys() - set(names):
            raise ValueError(f"tool_args has {name!r}, but tools= has only: {', '.join(names) or 'none'}.")

    def arguments(self, tool: BaseTool, text: str) -> dict[str, Any]:
        """Those that were given, and something of the right type for any other that is required."""
        declared = tool.declaration()
        schema = declared and (
            declared.parameters.json_schema.model_dump(mode="json", exclude_none=True)
            if declared.parameters
            else declared.parameters_json_schema
        )
        required = {name: schema["properties"].get(name, {}) for name in (schema or {}).get("required", ())}  # type: ignore[index]
        made = {
            name: each.get("enum", [_EXAMPLES.get(str(each.get("type")), text)])[0]
            for name, each in required.items()
        }
        return made | dict(self.tool_args.get(tool.name, {}))


class Customer(NamedTuple):
    """Whose run it is, and what they ask. The model's replies and the tools' results follow from the question."""

    user: str
    session: str
    question: str

    def message(self, scenario: Scenario) -> types.Content:
        order = tag("order", self.question)
        text = f"Where is {order}? Write to {order}@example.com." + _PADDING * 8 * (scenario.reply == "long")
        file = types.Part.from_bytes(data=f"id,total\n{order},20\n".encode(), mime_type="text/csv")
        return content("user", [text_part(text), *[file] * scenario.has_file])


def build_agent(scenario: Scenario, own: OwnData, question: Callable[[], str]) -> BaseAgent:
    """`question` gives that of the run which is asking."""

    def worker(name: str, calls: tuple[str, ...], **options: Any) -> LlmAgent:
        if scenario.recovers:
            options["on_model_error_callback"] = lambda *_: LlmResponse.from_text("Please try again.")
            options["on_tool_error_callback"] = lambda *_: {"error": "Please try again."}
        lookup = _Lookup(rows=200 if scenario.reply == "long" else 1)
        tools = own.tools if OWN_TOOLS in calls and own.tools else [lookup, *options.pop("tools", ())]
        calls = tuple(tool.name for tool in tools) if OWN_TOOLS in calls else calls
        model = _Model(calls, scenario.reply, own, question)
        return LlmAgent(name, model=model, instruction="Help.", tools=tools, **options)

    if not scenario.branches:
        return worker("assistant", scenario.calls)
    asks = worker("asks", ("expert",), tools=[AgentTool(worker("expert", scenario.calls))])
    hands_on = worker("hands_on", ("transfer_to_agent",), sub_agents=[worker("clerk", scenario.calls)])
    return ParallelAgent("team", sub_agents=[asks, hands_on])


class _Lookup(BaseTool):
    _DECLARATION = types.FunctionDeclaration(
        name="lookup",
        description="Look something up.",
        parameters_json_schema={"type": "object", "properties": {"query": {"type": "string"}}},
    )

    def __init__(self, rows: int) -> None:
        super().__init__("lookup", "Look something up.")
        self._rows = rows

    def declaration(self) -> types.FunctionDeclaration:
        return self._DECLARATION

    def run_async(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any]:
        query = tool_context.state["last_query"] = str(args.get("query"))
        return {"status": "ok", "rows": [re.sub("(?i)queryzq", "rowzq", query)] * self._rows}


class _Model(BaseLlm):
    """Calls the scenario's tools, then answers."""

    def __init__(self, calls: tuple[str, ...], shape: str, own: OwnData, question: Callable[[], str]) -> None:
        super().__init__("check-plugin")
        self._calls, self._shape, self._own, self._question = calls, shape, own, question

    def generate_content(self, llm_request: LlmRequest, stream: bool = False) -> Flowable[LlmResponse]:
        question, thinks = self._question(), self._shape == "thoughts"
        thoughts = [types.Part(text="They want news of an order.", thought=True)] * thinks
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=30, candidates_token_count=12, total_token_count=42
        )
        whole = LlmResponse(usage_metadata=usage, finish_reason=types.FinishReason.STOP)
        has_results = any(part.function_response for each in llm_request.contents for part in parts_of(each))
        if self._calls and not has_results:
            calls = [
                types.Part.from_function_call(name=name, args=self._arguments(name, question, index))
                for index, name in enumerate(self._calls)
            ]
            said = [*thoughts, *[text_part("Let me look.")] * thinks]
            whole.content = content("model", [*said, *calls])
        elif pieces := [each.format(tag("reply", question)) for each in _REPLIES[self._shape]]:
            said = [*thoughts, *map(text_part, pieces)]
            whole.content = content("model", said if thinks else [text_part("".join(pieces))])
        else:
            said, whole.error_code, whole.finish_reason = [], "SAFETY", types.FinishReason.SAFETY
        if self._shape == "cut":
            whole.usage_metadata, whole.finish_reason = None, types.FinishReason.MAX_TOKENS
        chunks = [LlmResponse(content=content("model", [each.model_copy()]), partial=True) for each in said]
        return Flowable.just(*chunks if stream else (), whole)

    def _arguments(self, name: str, question: str, index: int) -> dict[str, Any]:
        query = tag("query", question, chr(ord("a") + index % 26))
        for tool in self._own.tools:
            if tool.name == name:
                return self._own.arguments(tool, query)
        known = {
            "expert": {"request": f"Where is {tag('order', question)}?"},
            "transfer_to_agent": {"agent_name": "clerk"},
        }
        return known.get(name, {"query": query})
