"""`OpenTelemetryPlugin`."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from google.genai.types import Content
from reactivex import Observable

from rxadk._extras import needs_extra
from rxadk.agents import BaseAgent
from rxadk.context import Context, InvocationContext
from rxadk.data import LlmRequest, LlmResponse, StreamingMode
from rxadk.hooks import BasePlugin
from rxadk.models import OpenAICompatible
from rxadk.plugins._options import seconds, switch, text, whole_number
from rxadk.plugins.telemetry._exporter import OUTCOMES, masker_for
from rxadk.plugins.telemetry._gen_ai import (
    Attributes,
    call_attributes,
    content_attributes,
    provider_of,
)
from rxadk.plugins.telemetry._metrics import Metrics
from rxadk.records import (
    AgentRecord,
    ChunkRecord,
    HookRecord,
    ModelRecord,
    Outcome,
    Record,
    RunRecord,
    ToolRecord,
)
from rxadk.rx import Completable, Flowable, Maybe, Single, now
from rxadk.tools import BaseTool

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from rxadk.plugins.telemetry._spans import RunSpans

_STEPS = (RunRecord, AgentRecord, ModelRecord, ToolRecord)
_FIRST_HOOKS = ("on_user_message", "before_agent")  # Of a run and of an agent.
_STAND_INS = ("before_run", "wrap_run", "wrap_agent")  # Their answers are not in the step's own record.


class OpenTelemetryPlugin(BasePlugin):
    """Nested spans and metrics for runs, agents, model calls and tool calls, by the GenAI conventions.

    The dispatch record ends every span, so no answer or cancellation leaves one open. The hooks only
    start spans early, so that they can be parents.
    """

    answers_in = ()
    in_replay = "skipped"
    acts_as = ("tracing",)

    def __init__(
        self,
        *,
        name: str = "open_telemetry",
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        provider_name: str | None = None,
        include_content: bool = False,
        max_content_length: int = 2000,
        shutdown_timeout: float = 10.0,
    ) -> None:
        super().__init__(name)
        with needs_extra("otel", "OpenTelemetryPlugin"):
            from opentelemetry import metrics, trace

            from rxadk.plugins.telemetry._spans import RunSpans
        if not isinstance(tracer_provider, trace.TracerProvider | None):
            raise ValueError(f"tracer_provider must be a TracerProvider, not {tracer_provider!r}.")
        if not isinstance(meter_provider, metrics.MeterProvider | None):
            raise ValueError(f"meter_provider must be a MeterProvider, not {meter_provider!r}.")
        self._providers: Callable[[], tuple[object, object]] = lambda: (
            tracer_provider or trace.get_tracer_provider(),
            meter_provider or metrics.get_meter_provider(),
        )
        self._provider_name = None if provider_name is None else text("provider_name", provider_name)
        self._include_content = switch("include_content", include_content)
        self._max_text = whole_number("max_content_length", max_content_length)
        self._shutdown_timeout = seconds("shutdown_timeout", shutdown_timeout)
        self.close_timeout = shutdown_timeout + 1
        self._key = f"{name}:spans"

        tracer = trace.get_tracer("rxadk", tracer_provider=tracer_provider)
        self._new_run = partial(RunSpans, tracer)
        self._metrics = Metrics(metrics.get_meter("rxadk", meter_provider=meter_provider))

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        """Starts the run's span."""
        self._spans(invocation_context).of(invocation_context, now())
        return Maybe.empty()

    def before_agent_callback(self, agent: BaseAgent, callback_context: Context) -> Maybe[Content]:
        """Starts the agent's span."""
        self._spans(callback_context).of(callback_context.invocation_context, now())
        return Maybe.empty()

    def gate_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Observable[LlmResponse]:
        """Makes each attempt's span current while it runs."""
        return self._inside_span(callback_context, ModelRecord, llm_request.model or "", source)

    def gate_tool(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, source: Single[dict[str, Any]]
    ) -> Observable[dict[str, Any]]:
        """The same, for a tool."""
        return self._inside_span(tool_context, ToolRecord, tool.name, source.to_flowable())

    def _inside_span(
        self, context: Context, kind: type[Record], name: str, source: Flowable[Any]
    ) -> Flowable[Any]:
        """So that the spans of HTTP clients and of the tool's own code nest under the call's."""
        if not context.invocation_context.plugin_manager.plugins:  # No record would end the span.
            return source

        async def attempt() -> AsyncGenerator[Any, None]:
            with self._spans(context).begin_call(context, kind, name, now()) as current:
                async with source.open() as items:
                    async for item in items:
                        current.__exit__()
                        try:
                            yield item
                        finally:
                            current.__enter__()

        return Flowable.defer(attempt)

    def observe_dispatch(self, records: Observable[Record]) -> None:
        """Ends spans and records metrics."""
        records.subscribe(self._observe)

    def _observe(self, record: Record) -> None:
        if (context := record.context) is None:
            return
        if type(record) is HookRecord:
            if record.hook in _FIRST_HOOKS:  # Plugins ahead of this one take time too.
                self._spans(context).of(context.invocation_context, record.start)
            elif record.hook in _STAND_INS and record.outcome is Outcome.ANSWERED:
                span = self._spans(context).of(context.invocation_context, record.start)
                span.set_attribute("rxadk.answered_by", record.name)
        elif type(record) is ChunkRecord:
            if record.response.partial:
                self._spans(context).first_chunks.setdefault(record.attempt_order, record.end)
        elif type(record) in _STEPS:
            self._end(record, context)

    def _end(self, record: Record, context: Context | InvocationContext) -> None:
        spans = self._spans(context)
        labels = spans.labels(type(record), record.name) | {"error.type": _error_type(record)}
        details: Attributes = {
            "rxadk.outcome": OUTCOMES[record.outcome],
            "rxadk.answered_by": record.hidden_by,
        }
        if isinstance(record, ModelRecord):
            if isinstance(record.llm, OpenAICompatible):
                labels["gen_ai.operation.name"] = "chat"
            labels["gen_ai.provider.name"] = self._provider_name or provider_of(record.name)
            labels["gen_ai.response.model"] = record.response and record.response.model_version
            details |= call_attributes(record.request, record.response)
            details["gen_ai.request.stream"] = context.run_config.streaming_mode is StreamingMode.SSE or None
            if (first_chunk := spans.first_chunks.pop(record.start_order, None)) is not None:
                details["gen_ai.response.time_to_first_chunk"] = first_chunk - record.start
        labels, details = _known(labels), _known(details)
        finish = spans.close(record, context, labels | details)
        if self._include_content:
            masker = masker_for(context, self._max_text)
            context.invocation_context.exit.when_judged(
                lambda: finish(content_attributes(record, masker), masker.out(record.error))
            )
        else:
            finish({}, None)
        if record.outcome is not Outcome.NEVER_ASKED:
            self._metrics.measure(record, labels, details)

    def _spans(self, context: Context | InvocationContext) -> RunSpans:
        data = context.invocation_context.callback_context_data
        spans: RunSpans = data.get(self._key) or data.setdefault(self._key, self._new_run())
        return spans

    def close(self) -> Completable:
        """Flush the providers, which stay their owner's to shut down."""
        return Completable.from_blocking(self._flush)

    def _flush(self) -> None:
        def flush() -> None:
            for provider in self._providers():
                if hasattr(provider, "force_flush"):  # Only the SDK's have anything to flush.
                    provider.force_flush(int(self._shutdown_timeout * 1000))

        # On a thread that can be left behind, since the SDK waits for an exporter past its time limit.
        flushing = threading.Thread(target=flush, name=self.name, daemon=True)
        flushing.start()
        flushing.join(self._shutdown_timeout)


def _error_type(record: Record) -> str | None:
    if record.error is not None:
        return type(record.error).__qualname__
    return record.response.error_code if isinstance(record, ModelRecord) and record.response else None


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
