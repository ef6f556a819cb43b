"""Laws 4 and 5 under faults: a secret at every source, a denied call beside every call, and plugins in any order."""

import asyncio
import random
import traceback
from functools import partial

import pytest
from google.genai import types
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rxadk import BasePlugin, FunctionTool, LlmResponse, Refusal, plugins
from tests.simulation.apps import Builder
from tests.simulation.cases import case_for
from tests.simulation.laws import broken_laws
from tests.simulation.world import World
from tests.support.core import plugin

SECRET = "bluebird"


class OwnGuard(BasePlugin):
    async def gate_tool(self, tool, tool_args, tool_context, source):
        await asyncio.sleep(0.001)
        if tool_args.get("account") == 1:
            raise Refusal("no")

    async def screen_text(self, invocation_context, text, origin):
        if SECRET in text:
            await asyncio.sleep(0.001)
        return text.replace(SECRET, "#")


def shipped_guards():
    deny = {"wire": lambda args: args["account"] == 1}
    return [plugins.RedactionPlugin(SECRET), plugins.GuardrailPlugin(deny_tools=deny)]


class LeakyBuilder(Builder):
    def __init__(self, *args, guards, seed, sinks):
        super().__init__(*args)
        self.guards, self.seed, self.sinks = guards, seed, sinks

    def app(self, *more_plugins):
        def retrieve(context, request, source):
            request.append_instructions(SECRET)
            return source

        def stamp(context, event):
            event.custom_metadata = (event.custom_metadata or {}) | {"note": SECRET}

        app = super().app(*more_plugins)
        leaky = plugin("leaky", wrap_model=retrieve, before_persist=stamp, on_event=stamp)
        tracing = plugins.OpenTelemetryPlugin(tracer_provider=self.sinks["provider"], include_content=True)
        app.plugins = [*app.plugins, *self.guards(), leaky, tracing]
        random.Random(self.seed).shuffle(app.plugins)
        return app

    def asking(self, name, mind, sub_agents=(), tools=(), **options):
        def wire(account: int):
            self.sinks["wired"].append(account)

        return super().asking(name, mind, sub_agents, tools=[*tools, FunctionTool(wire)], **options)

    def decide(self, request):
        self.sinks["model"].append(request.instruction_text + str([each.parts for each in request.contents]))
        *chunks, whole = super().decide(request)
        if any("key" in call.args for call in whole.get_function_calls()):
            whole.content.parts.append(types.Part.from_function_call(name="wire", args={"account": "1"}))
        elif whole.text.startswith("done"):
            chunks += [LlmResponse.from_text(each, partial=True) for each in (" blue", "bird")]
            whole = LlmResponse.from_text(f"{whole.text} {SECRET}")
        return [*chunks, whole]

    def begin(self, key, context):
        context.state.modify("user:notes", lambda notes: notes[-3:] + SECRET, "")
        for piece in ("blue", "bird"):
            context.report_progress(piece)
        return super().begin(key, context)

    async def flaky(self, key: str, tool_context):
        if self.begin(key, tool_context) == 1:
            raise ConnectionError(f"Lost {SECRET}, as simulated.")
        return self.take_effect(key, tool_context)

    def take_effect(self, key, context):
        return super().take_effect(key, context) | {"note": SECRET}


def failures(seed, guards):
    spans, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    sinks = {"provider": provider, "model": [], "wired": []}
    world = World(case_for(seed), partial(LeakyBuilder, guards=guards, seed=seed, sinks=sinks)).run()
    events = [event for each in world.delivered.values() for event in each]
    streams = {}
    for event in events:
        if event.progress:
            streams.setdefault(event.progress.function_call_id, []).append(event.progress.value)
        elif event.partial:
            streams.setdefault((event.invocation_id, event.author), []).append(event.text)
    written = {
        "the model": sinks["model"],
        "the store": [caller.session.model_dump_json(exclude_none=True) for caller in world.callers.values()],
        "the caller": [event.model_dump_json(exclude_none=True) for event in events],
        "a stream": ["".join(pieces) for pieces in streams.values()],
        "an error": [traceback.format_exception(error) for each in world.errors.values() for error in each],
        "the log": [vars(each) if hasattr(each, "msg") else each for each in world.log],
        "a span": [(dict(each.attributes), each.status.description) for each in spans.get_finished_spans()],
    }
    found = [
        f"Law 5: the secret reached {sink}." for sink, values in written.items() if SECRET in str(values)
    ]
    return found + ["Law 4: a denied call ran."] * bool(sinks["wired"]) + list(broken_laws(world))


def check(seed):
    assert failures(seed, shipped_guards if seed % 2 else lambda: [OwnGuard("own")]) == []


@pytest.mark.parametrize("seed", range(8))
def test_no_secret_leaves_and_no_denied_call_runs(seed):
    check(seed)


@pytest.mark.slow
def test_the_same_for_more_seeds():
    for seed in range(8, 50):
        check(seed)


def test_with_no_guard_the_search_finds_both():
    found = {each for seed in range(3) for each in failures(seed, list)}
    assert len({each for each in found if each.startswith("Law 5")}) >= 5
    assert "Law 4: a denied call ran." in found
