"""From the dispatch record to lanes, and from values to letters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.genai.types import Content, Part

from rxadk.agents import BaseAgent
from rxadk.data import LlmResponse
from rxadk.data.internal import clone, content, parts_of, text_of
from rxadk.models import BaseLlm
from rxadk.records import (
    ChunkRecord,
    EventRecord,
    HookRecord,
    Outcome,
    Record,
    ToolRecord,
)
from rxadk.runner import Runner
from rxadk.testing.marbles._notation import micros
from rxadk.tools import AgentTool, BaseTool
from rxadk.tracing.internal import group_of, printable

GROUPS = ("run", "agent", "model", "tool", "store", "events")
ENDINGS = {Outcome.FAILED: "#", Outcome.CANCELLED: "!", Outcome.NEVER_ASKED: "x"}


class Mark(NamedTuple):
    order: int
    time: int
    lane: str
    agent: str
    symbol: str
    value: Any = None
    opens: int = 0  # 1 where work starts, and -1 where it ends.
    hidden_by: str | None = None
    group: str = ""  # The wider lane that also shows it, such as `tool` for `tool.lookup`.

    def is_in(self, lane: str) -> bool:
        names = (self.lane, self.group)
        return lane in names or (lane.endswith(f"@{self.agent}") and lane.rpartition("@")[0] in names)


def lane_of(record: Record) -> str:
    if isinstance(record, HookRecord):
        return f"{printable(record.name)}.{record.hook}"
    group = group_of(record)
    return group if group in ("store", "run") else f"{group}.{printable(record.name)}"


def value_of(record: Record) -> Any:
    match record:
        case HookRecord():
            return record.answer
        case ChunkRecord():
            return record.response
        case ToolRecord():
            return record.result
    return record.event if isinstance(record, EventRecord) else None


def marks_of(record: Record) -> Iterator[Mark]:
    value = None if record.outcome in ENDINGS else clone(value_of(record))
    symbol = ENDINGS.get(record.outcome) or ("|" if value is None else letter_for(value))
    end = Mark(record.end_order, micros(record.end), lane_of(record), record.agent_name, symbol, value)
    end = end._replace(hidden_by=record.hidden_by, group=group_of(record))
    if isinstance(record, ChunkRecord) or record.outcome is Outcome.NEVER_ASKED:
        yield end
    else:
        yield end._replace(
            order=record.start_order, time=micros(record.start), symbol="^", value=None, opens=1
        )
        yield end._replace(opens=-1)


def said(value: Any) -> Any:
    """The text of a message, or what a tool returned."""
    if isinstance(value, dict):
        return value["result"] if value.keys() == {"result"} else value
    return text_of(value) if isinstance(value, Content) else value.text


def gist(value: Any) -> Any:
    """What two values must share to be one marble. A call's id, an event's time and the like are left out."""
    if not isinstance(value, LlmResponse | Content | Part):
        return said(value) if isinstance(value, dict) else value
    message = value.content if isinstance(value, LlmResponse) else value
    parts = [message] if isinstance(message, Part) else parts_of(message)
    calls = [(call.name, call.args or {}) for part in parts if (call := part.function_call)]
    results = [said(result.response or {}) for part in parts if (result := part.function_response)]
    text = text_of(content("model", parts))
    if len(results) == 1 and not (text or calls):
        return results[0]
    return (text, calls, results) if calls or results else text


def letter_for(value: Any) -> str:
    """A value that says one small letter is that letter. Any other is the capital of its kind."""
    message = value.content if isinstance(value, LlmResponse) else value
    parts = parts_of(message) if isinstance(message, Content) else []
    if any(part.function_call for part in parts):
        return "C"
    if isinstance(text := said(value), str) and len(text) == 1 and "a" <= text <= "z" and text != "x":
        return text
    if isinstance(value, dict) or any(part.function_response for part in parts):
        return "R"
    if not parts:
        return "S"
    return "U" if message and message.role == "user" else "T"


def possible_lanes(runner: Runner) -> set[str]:
    """Every lane that a run could use, so that a misspelt one cannot pass by staying empty."""
    plugins = runner.plugin_manager._members()
    lanes = {*GROUPS, *(f"{hook.name}.{name}" for each in plugins for name, hook in each.hooks.items())}
    for agent in agents_of(runner):
        lanes.add(f"agent.{agent.name}")
        lanes.update(
            f"{hook.name}.{name}" for name, chain in agent._callbacks.items() for hook in chain.hooks
        )
        lanes.update(f"tool.{tool.name}" for tool in agent._resources() if isinstance(tool, BaseTool))
        if model := getattr(agent, "model", None):
            lanes.add(f"model.{model.model if isinstance(model, BaseLlm) else model}")
    return lanes


def agents_of(runner: Runner) -> list[BaseAgent]:
    agents = [runner.agent]
    for agent in agents:
        under = [each.agent if isinstance(each, AgentTool) else each for each in agent._resources()]
        agents += [each for each in under if isinstance(each, BaseAgent) and each not in agents]
    return agents
