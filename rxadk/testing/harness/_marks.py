"""From the dispatch record to lanes, and from values to letters."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from google.genai.types import Content, Part

from rxadk.data import LlmResponse
from rxadk.data.internal import clone, content, parts_of, text_of
from rxadk.hooks.internal import POINTS
from rxadk.records import (
    ChunkRecord,
    EventRecord,
    HookRecord,
    Outcome,
    Record,
    ToolRecord,
)
from rxadk.testing.harness._host import RxadkHost
from rxadk.testing.harness._time import micros
from rxadk.tracing.internal import group_of, lane_names, printable, tool_of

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
    hidden_by: str = ""
    group: str = ""  # The wider lane that also shows it, such as `tool` for `tool.lookup`.
    run: str = ""  # Its name, if several are played together.
    tool: str = ""

    def is_in(self, lane: str) -> bool:
        return lane in lane_names(self.lane, self.group, self.agent, self.tool, self.run)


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


def marks_of(record: Record, run: str, zero: int) -> Iterator[Mark]:
    value = None if record.outcome in ENDINGS else clone(value_of(record))
    symbol = ENDINGS.get(record.outcome) or ("|" if value is None else letter_for(value))
    where = (lane_of(record), record.agent_name)
    narrowed = (record.hidden_by or "", group_of(record), run, tool_of(record))
    end = Mark(record.end_order, micros(record.end) - zero, *where, symbol, value, 0, *narrowed)
    if isinstance(record, ChunkRecord) or record.outcome is Outcome.NEVER_ASKED:
        yield end
    else:
        yield Mark(record.start_order, micros(record.start) - zero, *where, "^", None, 1, *narrowed)
        yield end._replace(opens=-1)


def said(value: Any) -> Any:
    """The text of a message, or what a tool returned or reported."""
    if progress := getattr(value, "progress", None):
        return progress.value
    if isinstance(value, dict):
        return value["result"] if value.keys() == {"result"} else value
    if isinstance(value, str):  # What a screen of text answered.
        return value
    return text_of(value) if isinstance(value, Content) else value.text


def gist(value: Any) -> Any:
    """What two values must share to be one marble. A call's id, an event's time and the like are left out."""
    if getattr(value, "progress", None):
        return said(value)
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
    if getattr(value, "progress", None):
        return "P"
    if isinstance(value, dict) or any(part.function_response for part in parts):
        return "R"
    if not parts:
        return "S"
    return "U" if message and message.role == "user" else "T"


def known_lanes(host: RxadkHost, marks: Sequence[Mark]) -> set[str]:
    return {*GROUPS, *host.lanes(), *(mark.lane for mark in marks)}


def narrowings(lane: str, lanes: set[str], marks: Sequence[Mark]) -> set[str]:
    """The ways to narrow `lane` with `@`: to an agent, and to a tool if its steps have one."""
    if lane not in lanes:
        return set()
    agents = {each.removeprefix("agent.") for each in lanes if each.startswith("agent.")}
    agents |= {mark.agent for mark in marks}
    point = POINTS.get(lane.rpartition(".")[2])
    has_tool = lane in ("tool", "events") or (point is not None and "tool" in point.parameters)
    tools = {each.removeprefix("tool.") for each in lanes if has_tool and each.startswith("tool.")}
    return {name for agent in agents for tool in {"", *tools} for name in lane_names(lane, "", agent, tool)}
