import asyncio
import json
import threading
from types import SimpleNamespace

import pytest
from google.genai import types
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from reactivex.testing import TestScheduler

from rxadk import (
    AgentTool,
    BaseAgent,
    BaseLlm,
    BasePlugin,
    Flowable,
    LlmAgent,
    LlmResponse,
    ParallelAgent,
    RunConfig,
    StreamingMode,
)
from rxadk.plugins import FallbackPlugin, OpenTelemetryPlugin
from rxadk.testing import ScriptedLlm, marbles
from tests.support.exporters import Retry, answering, ask, converse, runner_for, shipped, support
from tests.support.openai_server import OpenAIServer, completion

STREAM = RunConfig(streaming_mode=StreamingMode.SSE)
RUN, AGENT, MODEL = "invoke_workflow shop", "invoke_agent support", "generate_content gemini-test"


@pytest.fixture
def otel():
    """The real SDK. Every test also shows that each span that started has ended."""
    started, exporter, reader = [], InMemorySpanExporter(), InMemoryMetricReader()

    class Starts(SpanProcessor):
        def on_start(self, span, parent_context=None):
            started.append(span)

    traces, meters = TracerProvider(shutdown_on_exit=False), MeterProvider([reader], shutdown_on_exit=False)
    traces.add_span_processor(Starts())
    traces.add_span_processor(SimpleSpanProcessor(exporter))

    def tree(parent=None):
        children = [span for span in started if (span.parent and span.parent.span_id) == parent]
        return [
            {span.name: below} if (below := tree(span.context.span_id)) else span.name for span in children
        ]

    def points(name):
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for metric in scope.metrics if metric.name == name for point in metric.data.data_points]

    yield SimpleNamespace(
        plugin=lambda **options: OpenTelemetryPlugin(
            tracer_provider=traces, meter_provider=meters, **options
        ),
        tracer=traces.get_tracer("test"),
        spans=lambda name="": [span for span in started if span.name.startswith(name)],
        tree=tree,
        points=points,
    )
    assert len(exporter.get_finished_spans()) == len(started)


def test_spans_nest_under_the_callers(otel):
    with otel.tracer.start_as_current_span("request"):
        converse(otel.plugin())
    assert otel.tree() == [{"request": [{RUN: [{AGENT: [MODEL, "execute_tool lookup", MODEL]}]}]}]


def test_a_model_span_follows_the_conventions(otel):
    config = types.GenerateContentConfig(temperature=0.5)
    (event,) = converse(otel.plugin(), agent=support(shipped(), generate_content_config=config))
    (span,) = otel.spans(MODEL)
    assert span.kind is trace.SpanKind.CLIENT
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "generate_content",
        "gen_ai.provider.name": "gcp.gen_ai",
        "gen_ai.agent.name": "support",
        "gen_ai.conversation.id": "s1",
        "gen_ai.request.model": "gemini-test",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.model": "v1",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.reasoning.output_tokens": 2,
        "rxadk.invocation.id": event.invocation_id,
        "rxadk.outcome": "completed",
    }


def test_no_content_by_default(otel):
    turns = (ScriptedLlm.call("lookup", {"order": 7}), ScriptedLlm.call("broken"))
    converse(otel.plugin(), agent=support(*turns, instruction="Be kind."), fails=OSError)
    exported = "".join(span.to_json() for span in otel.spans())
    assert "OSError" in exported
    assert not any(text in exported for text in ("Where is", "shipped", "/orders", "Be kind", "ann"))


def test_content_on_request_is_masked(otel):
    converse(otel.plugin(include_content=True))
    (tool,), last = otel.spans("execute_tool"), otel.spans(MODEL)[-1].attributes
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"order": 7, "password": "[REDACTED]"}
    assert [each["role"] for each in json.loads(last["gen_ai.input.messages"])] == [
        "user",
        "assistant",
        "tool",
    ]
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "text", "content": "It shipped."}
    ]
    assert "hunter2" not in "".join(span.to_json() for span in otel.spans())


def test_metrics_count_time_and_tokens_once_for_a_stream(otel):
    chunk = shipped().model_copy(update={"partial": True})
    stream = Flowable.just(chunk, chunk, shipped()).concat_map(lambda each: Flowable.just(each).delay(2))
    scheduler = TestScheduler()
    ask(runner_for(otel.plugin(), agent=support(stream)), run_config=STREAM).test(scheduler)
    scheduler.advance_by(10)
    tokens = otel.points("gen_ai.client.token.usage")
    assert {point.attributes["gen_ai.token.type"]: point.sum for point in tokens} == {
        "input": 10,
        "output": 5,
    }
    for name in ("client.operation", "client.inference"):
        assert [point.sum for point in otel.points(f"gen_ai.{name}.time_to_first_chunk")] == [2]
    longest = {
        "client.operation": 81.92,
        "client.inference": 81.92,
        "invoke_agent": 409.6,
        "invoke_workflow": 7200,
    }
    for name, bound in longest.items():
        (point,) = otel.points(f"gen_ai.{name}.duration")
        assert (point.sum, point.explicit_bounds[-1]) == (6, bound)


def test_an_openai_style_call_is_a_chat_also_as_a_fallback(otel):
    with OpenAIServer([completion("It shi", finish="length")]) as server:
        fallback = FallbackPlugin(spare := server.model("o3"))
        converse(fallback, otel.plugin(include_content=True), agent=support(ConnectionError()))
        spare.close().blocking_await()
    assert otel.tree() == [{RUN: [{AGENT: [MODEL, "chat o3"]}]}]
    attributes = otel.spans("chat")[0].attributes
    assert (attributes["gen_ai.operation.name"], attributes["gen_ai.provider.name"]) == ("chat", "openai")
    assert json.loads(attributes["gen_ai.output.messages"])[0]["finish_reason"] == "length"


@pytest.mark.parametrize(("mode", "said"), [("sse", True), (None, None)])
def test_a_streamed_call_says_so(otel, mode, said):
    marbles.run(
        plugins=[otel.plugin()], model="a|", run_config=RunConfig(streaming_mode=mode or StreamingMode.NONE)
    )
    (span,) = otel.spans("generate_content")
    assert span.attributes.get("gen_ai.request.stream") is said


def test_behind_a_plugin_that_answers_it_still_has_the_span_with_its_true_times(otel):
    cache = marbles.plugin("cache", before_agent="--|", before_model="-a|")
    run = marbles.run(plugins=[cache, otel.plugin()], model="b|")
    run.expect("""
        cache.before_agent           ^--|
        open_telemetry.before_agent      ^|
        cache.before_model                 ^-a
        open_telemetry.gate_model
        model                                 x
    """)
    (agent,), (model,) = otel.spans("invoke_agent"), otel.spans("generate_content")
    assert agent.end_time - agent.start_time == 3_000_000
    assert (model.attributes["rxadk.outcome"], model.attributes["rxadk.answered_by"]) == ("skipped", "cache")
    assert otel.points("gen_ai.client.operation.duration") == []


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("hook", "answer", "span"),
    [
        ("before_run", types.ModelContent("no"), RUN),
        ("before_agent", types.ModelContent("no"), AGENT),
        ("before_model", LlmResponse.from_text("no"), MODEL),
        ("before_tool", {}, "execute_tool lookup"),
    ],
)
def test_an_answer_is_named_on_the_span_that_it_skipped(otel, hook, answer, span, first):
    plugins = [otel.plugin(), answering("policy", hook, answer)]
    converse(*(plugins if first else plugins[::-1]))
    assert [each.name for each in otel.spans() if each.attributes.get("rxadk.answered_by") == "policy"] == [
        span
    ]


def test_a_failure_marks_each_level(otel):
    converse(otel.plugin(), agent=support(ScriptedLlm.call("broken")), fails=OSError)
    failed = {span.name: span.attributes["error.type"] for span in otel.spans() if not span.status.is_ok}
    assert failed == {RUN: "OSError", AGENT: "OSError", "execute_tool broken": "OSError"}


def test_a_blocked_response_is_an_error(otel):
    converse(otel.plugin(), agent=support(LlmResponse(error_code="SAFETY")))
    assert otel.spans(MODEL)[0].attributes["error.type"] == "SAFETY"


@pytest.mark.parametrize("ticks", range(7))
def test_a_cancel_at_any_time_ends_every_span(otel, ticks):
    slow = marbles.plugin("slow", before_run="-|", before_agent="-|", wrap_model="-|")
    marbles.run(
        plugins=[otel.plugin(), slow],
        model=marbles.model("-C|", "--b|"),
        tools=[marbles.tool("lookup", "--c|")],
        cancel="-" * (ticks + 1) + "!",
    )
    assert otel.spans()[0].attributes["rxadk.outcome"] == "cancelled"
    assert all(span.end_time is not None and span.status.is_ok for span in otel.spans())


@pytest.mark.parametrize("first", [True, False])
def test_each_attempt_has_a_span(otel, first):
    plugins = [otel.plugin(), Retry("retry")]
    converse(*(plugins if first else plugins[::-1]), agent=support(OSError(), "fine"))
    assert otel.tree() == [{RUN: [{AGENT: [MODEL, MODEL]}]}]
    assert [span.attributes["rxadk.outcome"] for span in otel.spans(MODEL)] == ["failed", "completed"]


def test_overlapping_attempts_keep_their_own_times(otel):
    class Hedge(BasePlugin):
        def wrap_model(self, callback_context, llm_request, source):
            return source.amb(source.delay_subscription(0.002))

    marbles.run(plugins=[Hedge("hedge"), otel.plugin()], model=marbles.model("---a|", "-----b|"))
    spans = otel.spans("generate_content")
    assert [(span.start_time - spans[0].start_time, span.attributes["rxadk.outcome"]) for span in spans] == [
        (0, "completed"),
        (2_000_000, "cancelled"),
    ]


def test_a_fallback_has_a_span_under_its_own_name(otel):
    class Fallback(BasePlugin):
        def wrap_model(self, callback_context, llm_request, source):
            spare = ScriptedLlm("fine", model="spare")
            return source.on_error_resume_next(callback_context.call_model(spare, llm_request))

    converse(Fallback("fallback"), otel.plugin(), agent=support(OSError()))
    assert otel.tree() == [{RUN: [{AGENT: [MODEL, "generate_content spare"]}]}]


def test_an_agent_tool_and_parallel_branches_nest(otel):
    clerk = LlmAgent(name="clerk", model=ScriptedLlm("ok"))
    caller = support(ScriptedLlm.call("clerk", {"request": "go"}), "done", tools=[AgentTool(clerk)])
    other = LlmAgent(name="other", model=ScriptedLlm("ok"))
    converse(otel.plugin(), agent=ParallelAgent(name="both", sub_agents=[caller, other]))
    inner = ["generate_content scripted"]
    call = {"execute_tool clerk": [{"invoke_agent clerk": inner}]}
    assert otel.tree() == [
        {RUN: [{"invoke_agent both": [{AGENT: [MODEL, call, MODEL]}, {"invoke_agent other": inner}]}]}
    ]


async def test_the_spans_of_a_tool_and_of_a_model_client_nest_and_never_leak_to_the_caller(otel):
    def blocking() -> None:
        """On a worker thread."""
        otel.tracer.start_span("sql").end()

    class Client(BaseLlm):
        async def generate_content(self, llm_request, stream=False):
            with otel.tracer.start_as_current_span("http"):
                yield LlmResponse.from_text("a", partial=True)
                await asyncio.sleep(0)
                yield ScriptedLlm.call("blocking") if len(llm_request.contents) == 1 else shipped()

    agent = LlmAgent(name="support", model=Client("gemini-test"), tools=[blocking])
    with otel.tracer.start_as_current_span("request") as request:
        async for _ in ask(runner_for(otel.plugin(), agent=agent), run_config=STREAM):
            assert trace.get_current_span() is request
        assert trace.get_current_span() is request
    steps = [{MODEL: ["http"]}, {"execute_tool blocking": ["sql"]}, {MODEL: ["http"]}]
    assert otel.tree() == [{"request": [{RUN: [{AGENT: steps}]}]}]


async def test_leaving_a_stream_early_restores_the_callers_span(otel):
    runner = runner_for(otel.plugin(), agent=support(["a", "b"]))
    async with ask(runner, run_config=STREAM).open() as events:
        await anext(events)
    assert trace.get_current_span() is trace.INVALID_SPAN
    assert {span.attributes["rxadk.outcome"] for span in otel.spans()} == {"cancelled"}


async def test_an_agent_that_is_left_open_ends_with_the_run(otel):
    class Careless(BaseAgent):
        async def run_async_impl(self, ctx):
            self.left = aiter(self.sub_agents[0].run_async(ctx))
            yield await anext(self.left)

    agent = Careless("careless", sub_agents=[support("ok")])
    await ask(runner_for(otel.plugin(), agent=agent)).to_list()
    assert trace.get_current_span() is trace.INVALID_SPAN
    await agent.left.aclose()
    assert otel.tree() == [{RUN: [{"invoke_agent careless": [{AGENT: [MODEL]}]}]}]


async def test_concurrent_runs_have_separate_traces(otel):
    runner = runner_for(otel.plugin(), agent=support(Flowable.just(shipped()).delay(0.001)))
    await asyncio.gather(*(ask(runner, session_id=str(index)).to_list() for index in range(5)))
    assert otel.tree() == [{RUN: [{AGENT: [MODEL]}]}] * 5


def test_close_flushes_the_batch():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    converse(OpenTelemetryPlugin(tracer_provider=provider))
    assert len(exporter.get_finished_spans()) == 5
    provider.shutdown()


def test_an_exporter_that_hangs_holds_up_neither_runs_nor_close():
    entered, released = threading.Event(), threading.Event()

    class Hanging(SpanExporter):
        def export(self, spans):
            entered.set()
            released.wait()

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(Hanging(), max_export_batch_size=1))
    with runner_for(OpenTelemetryPlugin(tracer_provider=provider, shutdown_timeout=0.05)) as runner:
        ask(runner).blocking_last()
        assert entered.wait(30)
        assert ask(runner).blocking_last().text == "It shipped."
    released.set()
    provider.shutdown()


@pytest.mark.parametrize(
    "option", ["tracer_provider", "meter_provider", "provider_name", "max_content_length"]
)
def test_bad_options_are_refused_at_once(option):
    with pytest.raises(ValueError, match=option):
        OpenTelemetryPlugin(**{option: -1})
