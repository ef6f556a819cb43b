"""Prints the spans of ADK Python's AutoTracingPlugin for one checkout. It never undoes its patches, so run it apart."""

import asyncio
import json

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins.auto_tracing_plugin import AutoTracingPlugin
from google.adk.runners import InMemoryRunner
from google.genai import types
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.traced_shop import stock


class Buyer(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        call = types.Part.from_function_call(name="checkout", args={"item": "nut"})
        yield LlmResponse(content=types.ModelContent(call if len(llm_request.contents) == 1 else "Bought."))


async def main():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    plugin = AutoTracingPlugin(
        extra_scope_prefixes=("tests.support.traced_shop",),
        tracer=provider.get_tracer("test"),
        max_repr_len=60,
        max_recorded_yields=2,
        max_walk_depth=-1,  # Or it would trace ADK itself too.
    )
    agent = LlmAgent(name="support", model=Buyer(model="buyer"), tools=[stock.checkout])
    await InMemoryRunner(app=App(name="shop", root_agent=agent, plugins=[plugin])).run_debug(
        "Buy.", quiet=True
    )
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    print(json.dumps([[s.name, names.get(s.parent and s.parent.span_id), dict(s.attributes)] for s in spans]))


asyncio.run(main())
