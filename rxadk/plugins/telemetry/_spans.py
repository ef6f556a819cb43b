"""The open spans of one run. Needs the `otel` extra."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from opentelemetry.trace import (
    NoOpTracer,
    Span,
    SpanKind,
    StatusCode,
    Tracer,
    get_current_span,
    set_span_in_context,
)

from rxadk.context import Context
from rxadk.plugins.telemetry._current_span import CurrentSpan
from rxadk.plugins.telemetry._nesting import AnyContext, enclosing, step_key
from rxadk.records import AgentRecord, ModelRecord, Outcome, Record, RunRecord, ToolRecord

_OPERATIONS: dict[type[Record], tuple[str, str]] = {
    RunRecord: ("invoke_workflow", "gen_ai.workflow.name"),
    AgentRecord: ("invoke_agent", "gen_ai.agent.name"),
    ModelRecord: ("generate_content", "gen_ai.request.model"),
    ToolRecord: ("execute_tool", "gen_ai.tool.name"),
}


class _Open(NamedTuple):
    span: Span
    name: str  # Empty if not known when it began.
    attributes: dict[str, Any]  # Those that it began with.


class RunSpans:
    """A context has one open span, or several while attempts at its call overlap."""

    def __init__(self, tracer: Tracer) -> None:
        self.first_chunks: dict[int, float] = {}  # When each attempt's came, by its `start_order`.
        self._tracer = tracer
        self._open: dict[Hashable, list[_Open]] = {}

    @staticmethod
    def labels(kind: type[Record], name: str) -> dict[str, Any]:
        """The attributes that metrics share with the span."""
        operation, attribute = _OPERATIONS[kind]
        return {"gen_ai.operation.name": operation, attribute: name}

    def of(self, context: AnyContext, start: float) -> Span:
        """The span of a run, an agent or an `AgentTool` call. It begins at `start` if it has not yet."""
        if opened := self._open.get(step_key(context)):
            return opened[-1].span
        if isinstance(context, Context):
            return self._begin(context, ToolRecord, "", start)
        if context.parent is None:
            return self._begin(context, RunRecord, context.app_name, start)
        return self._begin(context, AgentRecord, context.agent_name, start)

    def begin_call(self, context: Context, kind: type[Record], name: str, start: float) -> CurrentSpan:
        return CurrentSpan(self._begin(context, kind, name, start))

    def close(
        self, record: Record, context: AnyContext, attributes: dict[str, Any]
    ) -> Callable[[dict[str, Any], str | None], None]:
        """Gives the function that adds the last attributes and ends the span, at the record's time."""
        span, _, first = self._take(record, context)
        span.update_name(f"{attributes['gen_ai.operation.name']} {record.name}")
        span.set_attributes({name: value for name, value in attributes.items() if first.get(name) != value})
        if isinstance(record, RunRecord):
            # Left by a call that was refused before it began, or an agent that its parent never closed.
            for opened in reversed(self._open.values()):
                for each in opened:
                    each.span.set_attribute("rxadk.outcome", "cancelled")
                    each.span.end(_nanoseconds(record.end))
            self._open.clear()
            self._tracer = NoOpTracer()  # Such an agent may still report, and must not open the run again.

        def finish(last_attributes: dict[str, Any], error_message: str | None) -> None:
            if "error.type" in attributes:
                span.set_status(StatusCode.ERROR, error_message)
            if last_attributes:
                span.set_attributes(last_attributes)
            span.end(_nanoseconds(record.end))

        return finish

    def _take(self, record: Record, context: AnyContext) -> _Open:
        """The span that `record` ends. A call that a hook answered gets it now."""
        opened = self._open.setdefault(key := step_key(context), [])
        any_name = record.outcome is Outcome.NEVER_ASKED
        matches = [each for each in opened if any_name or each.name in (record.name, "")]
        if not matches:
            self._begin(context, type(record), record.name, record.start)
        # Of overlapping attempts, the one that is ending is the one whose span is current.
        current = [each for each in matches[:-1] if each.span is get_current_span()]
        taken = (current or matches or opened)[-1]
        opened.remove(taken)
        if not opened:
            del self._open[key]
        return taken

    def _begin(self, context: AnyContext, kind: type[Record], name: str, start: float) -> Span:
        parent = enclosing(context)
        attributes = self.labels(kind, name) | {
            "gen_ai.conversation.id": context.session_id,
            "rxadk.invocation.id": context.invocation_id,
        }
        if isinstance(context, Context):
            attributes["gen_ai.agent.name"] = context.agent_name
            if context.function_call_id:
                attributes["gen_ai.tool.call.id"] = context.function_call_id
                attributes["gen_ai.tool.type"] = "function"
        span = self._tracer.start_span(
            f"{_OPERATIONS[kind][0]} {name}",
            set_span_in_context(self.of(parent, start)) if parent else None,  # None: the caller's span.
            SpanKind.CLIENT if kind is ModelRecord else SpanKind.INTERNAL,
            attributes,
            start_time=_nanoseconds(start),
        )
        self._open.setdefault(step_key(context), []).append(_Open(span, name, attributes))
        return span


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
