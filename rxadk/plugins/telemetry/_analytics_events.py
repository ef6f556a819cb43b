"""Reading one run's dispatch record as the event types of ADK's analytics table."""

import os
import traceback
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from google.genai.types import Content, Part

from rxadk.data import Event, LlmResponse
from rxadk.plugins.telemetry._analytics_content import response_text
from rxadk.plugins.telemetry._exporter import OUTCOMES
from rxadk.plugins.telemetry._masking import Masker
from rxadk.plugins.telemetry._nesting import AnyContext, enclosing, step_key
from rxadk.records import (
    AgentRecord,
    ChunkRecord,
    EventRecord,
    HookRecord,
    ModelRecord,
    Outcome,
    Record,
    RunRecord,
    ToolRecord,
)

CONFIRMATION = "adk_request_confirmation"
# A step's event types: as it starts, as it ends, and as it fails.
_STEPS: dict[type[Record], tuple[str, str, str]] = {
    RunRecord: ("INVOCATION_STARTING", "INVOCATION_COMPLETED", "INVOCATION_ERROR"),
    AgentRecord: ("AGENT_STARTING", "AGENT_COMPLETED", "AGENT_ERROR"),
    ModelRecord: ("LLM_REQUEST", "LLM_RESPONSE", "LLM_ERROR"),
    ToolRecord: ("TOOL_STARTING", "TOOL_COMPLETED", "TOOL_ERROR"),
}
EVENT_TYPES = (
    *(name for names in _STEPS.values() for name in names),
    "USER_MESSAGE_RECEIVED",
    "AGENT_RESPONSE",
    "AGENT_TRANSFER",
    "STATE_DELTA",
    "TOOL_PAUSED",
    "HITL_CONFIRMATION_REQUEST",
    "HITL_CONFIRMATION_REQUEST_COMPLETED",
)


def new_id(size: int) -> str:
    return os.urandom(size).hex()


@dataclass(slots=True)
class Entry:
    """A row to be. `said` and its attributes are still the run's own objects, unmasked."""

    event_type: str
    said: Any = None  # Its content; or, if that has not passed the exit, a function that screens it.
    attributes: dict[str, Any] = field(default_factory=dict)
    is_start: bool = False
    latency_ms: dict[str, int] | None = None
    status: str = "OK"
    error_message: str | None = None

    def content(self, masker: Masker) -> Any:
        return self.said(masker) if callable(self.said) else self.said


class RunEvents:
    """Remembers what a later record of the same run needs."""

    def __init__(self) -> None:
        self._span_ids: dict[Hashable, str] = {}
        self._first_chunks: dict[int, float] = {}
        self._answers: dict[Hashable, Any] = {}

    def span_ids(self, record: Record, context: AnyContext) -> tuple[str, str | None]:
        """The record's and its parent's. A step's record ends its span, so another attempt gets a new one."""
        own, parent = self._span_id(context), enclosing(context)
        if type(record) in _STEPS:
            del self._span_ids[step_key(context)]
        return own, None if parent is None else self._span_id(parent)

    def _span_id(self, context: AnyContext) -> str:
        key = step_key(context)
        return self._span_ids.get(key) or self._span_ids.setdefault(key, new_id(8))

    def entries(self, record: Record) -> list[Entry]:
        if isinstance(record, EventRecord):
            return list(_of_event(record.event)) if record.outcome is Outcome.PASSED else []
        if isinstance(record, ChunkRecord):
            self._first_chunks.setdefault(record.attempt_order, record.end)
        elif isinstance(record, HookRecord):
            self._answers[step_answered_by(record)] = record
        return self._of_step(record) if type(record) in _STEPS else []

    def _of_step(self, record: Record) -> list[Entry]:
        starting, completed, failed = _STEPS[type(record)]
        start, end = Entry(starting, is_start=True), Entry(completed)
        end.latency_ms = {"total_ms": round((record.end - record.start) * 1000)}
        if (first_chunk := self._first_chunks.pop(record.start_order, None)) is not None:
            end.latency_ms["time_to_first_token_ms"] = round((first_chunk - record.start) * 1000)
        hook = self._answers.pop(record.context and step_key(record.context), None)
        end.attributes["outcome"] = OUTCOMES[record.outcome]
        if answered_by := record.hidden_by or (hook and hook.name):
            end.attributes["answered_by"] = answered_by
        if record.outcome is Outcome.CANCELLED:
            end.status = "CANCELLED"
        elif record.error is not None:
            end.event_type, end.status = failed, "ERROR"
            end.error_message = str(record.error) or type(record.error).__name__
        _describe(record, hook and hook.answer, start, end)
        return [start, end]


def is_stand_in(record: HookRecord) -> bool:
    """Whether a hook answered in place of a run, an agent, a model or a tool."""
    if record.outcome is not Outcome.ANSWERED or record.hook in ("before_agent", "before_persist"):
        return False
    return record.hook.startswith(("before_", "wrap_", "gate_"))


def step_answered_by(record: HookRecord) -> Hashable:
    """`wrap_agent` has a context of its own, but stands for the agent's whole step."""
    context = record.context
    return context and step_key(context.invocation_context if record.hook == "wrap_agent" else context)


def _describe(record: Record, answer: Any, start: Entry, end: Entry) -> None:
    if isinstance(record, ModelRecord):
        start.said = lambda masker: masker.request(record.request)
        start.attributes = {"tools": list(record.request.tools_dict)}
        start.attributes["model"] = end.attributes["model"] = record.name
        if response := record.response or answer:
            _describe_response(response, end)
    elif isinstance(record, ToolRecord):
        result = answer if record.result is None else record.result
        start.said = end.said = lambda masker: {"tool": record.name, "args": masker.screened(record.args)}
        if record.error is None:
            end.said = lambda masker: {"tool": record.name, "result": masker.screened(result, "tool")}
        call_id = getattr(record.context, "function_call_id", None)
        start.attributes["adk"] = end.attributes["adk"] = {"function_call_id": call_id}
    elif record.error is not None:
        trace = "".join(traceback.format_exception(record.error))
        end.said = lambda masker: {"error_traceback": masker.screened(trace)}
    if isinstance(record, AgentRecord) and record.context:
        instruction = getattr(record.context.agent, "instruction", None)
        if instruction and isinstance(instruction, str):
            start.said = lambda masker: masker.screened(instruction, "instruction")


def _describe_response(response: LlmResponse, end: Entry) -> None:
    end.attributes |= {"model_version": response.model_version, "finish_reason": response.finish_reason}
    counts = {}
    if usage := response.usage_metadata:
        end.attributes["usage_metadata"] = usage
        counts["usage"] = {
            "prompt": usage.prompt_token_count,
            "completion": usage.candidates_token_count,
            "total": usage.total_token_count,
        }
    end.said = lambda masker: {
        "response": response_text((masker.screened(response).content or Content()).parts or []),
        **counts,
    }
    if response.error_code and end.status == "OK":
        end.status, end.error_message = "ERROR", response.error_message or response.error_code


def _of_event(event: Event) -> Iterator[Entry]:
    parts: list[Part] = (event.content and event.content.parts) or []
    if event.author == "user" and parts:
        yield Entry("USER_MESSAGE_RECEIVED", event.content)
        for result in event.get_function_responses():
            kind = "HITL_CONFIRMATION_REQUEST_COMPLETED" if result.name == CONFIRMATION else "TOOL_COMPLETED"
            yield Entry(
                kind, {"tool": result.name, "result": result.response}, _pause(result.name, result.id)
            )
    elif event.text and event.is_final_response() and not event.long_running_tool_ids:
        said = response_text([part for part in parts if part.text and not part.thought])
        yield Entry("AGENT_RESPONSE", {"response": said}, {"source_event_id": event.id})
    if delta := event.actions.state_delta:
        yield Entry("STATE_DELTA", None, {"state_delta": delta})
    if target := event.actions.transfer_to_agent:
        yield Entry("AGENT_TRANSFER", {"from_agent": event.author, "to_agent": target})
    for call in event.get_function_calls() if event.long_running_tool_ids else ():
        content = {"tool": call.name, "args": call.args}
        if call.name == CONFIRMATION:
            yield Entry("HITL_CONFIRMATION_REQUEST", content, _pause(call.name, call.id))
        if call.id in (event.long_running_tool_ids or ()):
            yield Entry("TOOL_PAUSED", content, _pause(call.name, call.id))


def _pause(tool: str | None, call_id: str | None) -> dict[str, Any]:
    kind = "hitl_confirmation" if tool == CONFIRMATION else "tool"
    return {"adk": {"pause_kind": kind, "function_call_id": call_id}}
