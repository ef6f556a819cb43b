"""The plugins that google-adk ships and that need no cloud service: the same conversation on both runners."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from google.adk import plugins as adk
from google.adk.plugins.multimodal_tool_results_plugin import MultimodalToolResultsPlugin
from google.genai import types

from rxadk import LlmResponse
from rxadk.testing import ScriptedLlm
from tests.support.adk import OnAdk, broken, lookup, on_rxadk, said

CALL = ScriptedLlm.call("lookup", {"order": "7"}, tokens=9)
HOSTS = (on_rxadk, OnAdk)
ROOT = Path(__file__).parents[2]


async def compared(make_plugin, turns, messages=("hi",), **options):
    """What the caller, the model and the store got, which must be the same on both runners."""
    results = []
    for host in HOSTS:
        app = host([make_plugin()], turns, **options)
        events = [event for message in messages for event in await app.ask(message)]
        session = await app.session()
        results.append(
            {
                "events": said(events),
                "requests": [said(request.contents) for request in app.requests],
                "stored": said(session.events),
                "state": session.state,
                "artifacts": [
                    each.actions.artifact_delta for each in session.events if each.actions.artifact_delta
                ],
                "tool_configs": [request.config.tool_config for request in app.requests],
            }
        )
    assert results[0] == results[1]
    return results[0]


async def test_logging_plugin(capsys):
    logs = []
    for host in HOSTS:
        await host([adk.LoggingPlugin()], [CALL, "done"], tools=[lookup]).ask()
        lines = capsys.readouterr().out.splitlines()
        logs.append(
            [
                line
                for line in lines
                if not re.search(r" ID: |Node Path|System Instruction|Your internal name", line)
            ]
        )
    assert logs[0] == logs[1]
    assert any("Result: {'order': '7'}" in line for line in logs[0])


async def test_debug_logging_plugin(tmp_path):
    logs = []
    for index, host in enumerate(HOSTS):
        path = tmp_path / f"{index}.yaml"
        await host([adk.DebugLoggingPlugin(output_path=str(path))], [CALL, "done"], tools=[lookup]).ask()
        (document,) = yaml.safe_load_all(path.read_text())
        logs.append(
            [
                (each["entry_type"], each.get("agent_name"), set(each["data"]) - {"node_path"})
                for each in document["entries"]
            ]
        )
    assert logs[0] == logs[1]
    assert "tool_response" in [kind for kind, _, _ in logs[0]]


@pytest.mark.parametrize("host", HOSTS)
async def test_global_instruction_plugin(host):
    app = host([adk.GlobalInstructionPlugin("Serve {tier}.")], ["done"], instruction="Help.")
    await app.ask(state_delta={"tier": "gold"})
    assert app.requests[0].config.system_instruction.startswith("Serve gold.\n\nHelp.")


async def test_context_filter_plugin():
    result = await compared(
        lambda: adk.ContextFilterPlugin(num_invocations_to_keep=2),
        ["1", CALL, "2", "3"],
        "abc",
        tools=[lookup],
    )
    assert result["requests"][-1] == result["stored"][2:-1]


async def test_save_files_as_artifacts_plugin():
    file = types.Part(inline_data=types.Blob(data=b"%PDF", mime_type="application/pdf", display_name="a.pdf"))
    result = await compared(adk.SaveFilesAsArtifactsPlugin, ["done"], [[file]])
    assert result["artifacts"] == [{"a.pdf": 0}]
    assert result["requests"] == [['[Uploaded Artifact: "a.pdf"]']]


@pytest.mark.parametrize("host", HOSTS)
async def test_multimodal_tool_results_plugin(host):
    def chart() -> list:
        return [types.Part(text="a caption"), types.Part.from_bytes(data=b"PNG", mime_type="image/png")]

    app = host([MultimodalToolResultsPlugin()], [ScriptedLlm.call("chart"), "done"], tools=[chart])
    await app.ask()
    result, *attached = app.requests[1].contents[-1].parts
    assert attached == [types.Part(text="a caption")]
    # The plugin leaves media to ADK's runner, which puts it inside the function response. Ours does not.
    assert bool(result.function_response.parts) == (host is OnAdk)


async def test_reflect_and_retry_tool_plugin():
    turns = [ScriptedLlm.call("broken")] * 2 + ["sorry"]
    result = await compared(adk.ReflectAndRetryToolPlugin, turns, tools=[broken])
    assert result["events"][3]["broken"]["retry_count"] == 2


async def test_reflect_and_retry_model_plugin():
    malformed = LlmResponse(error_code="MALFORMED", finish_reason=types.FinishReason.MALFORMED_FUNCTION_CALL)
    result = await compared(adk.ReflectAndRetryModelPlugin, [malformed, "done"])
    assert (
        "retry attempt **1** of **3**" in result["events"][1]["adk_handle_model_error"]["reflection_guidance"]
    )


@pytest.mark.parametrize("host", HOSTS)
async def test_tool_call_integrity_plugin(host):
    app = host([adk.ToolCallIntegrityPlugin(b"key")], [CALL, "one", "two", "never"], tools=[lookup])
    await app.ask()
    assert said(await app.ask()) == ["two"]
    session = await app.session()
    altered = session.events[1].model_copy(deep=True, update={"id": "altered"})
    altered.content.parts[0].function_call.args["order"] = "8"
    await app.runner.session_service.append_event(session, altered)
    (error,) = await asyncio.gather(app.ask(), return_exceptions=True)
    assert isinstance(error.__cause__ if host is OnAdk else error, adk.ToolCallIntegrityError)


async def test_force_escalation_plugin():
    def advise() -> dict:
        return {"status": "ok"}

    result = await compared(
        lambda: adk.ForceEscalationPlugin(tool_name="advise", require_consult_before=["lookup"]),
        [CALL, ScriptedLlm.call("advise"), CALL, "done"],
        tools=[lookup, advise],
    )
    assert result["tool_configs"][0].function_calling_config.allowed_function_names == ["advise"]
    assert "requires consulting" in result["events"][1]["lookup"]["message"]


async def test_model_consult_observability_plugin():
    usage = []
    for host in HOSTS:
        plugin = adk.ModelConsultObservabilityPlugin()
        await host([plugin], [CALL, ScriptedLlm.say("done", tokens=4)], tools=[lookup]).ask()
        usage.append(plugin.stats.executor_usage)
    assert usage[0] == usage[1]
    assert usage[0]["scripted"].total_tokens == 13


@pytest.mark.slow
def test_auto_tracing_plugin(tmp_path):
    """In a process of its own, since it rewrites modules for good."""
    (tmp_path / "shop.py").write_text("def price(): return 3\ndef quote() -> int: return price()\n")
    script = """
import asyncio, json, shop
from google.adk.plugins import AutoTracingPlugin
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.support.adk import OnAdk, ScriptedLlm, on_rxadk, said

(provider := TracerProvider()).add_span_processor(export.SimpleSpanProcessor(spans := InMemorySpanExporter()))
quote = shop.quote
for host in on_rxadk, OnAdk:
    plugin = AutoTracingPlugin(tracer=provider.get_tracer("test"))
    events = asyncio.run(host([plugin], [ScriptedLlm.call("quote"), "done"], tools=[quote]).ask())
    print(json.dumps([said(events), [each.name for each in spans.get_finished_spans()].count("price")]))
    spans.clear()
"""
    command = [sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r})\n{script}"]
    ours, theirs = map(json.loads, subprocess.check_output(command, cwd=tmp_path, text=True).splitlines())
    assert ours == theirs == [[["quote", {}], {"quote": {"result": 3}}, "done"], 1]


def test_the_manual_names_every_plugin_that_adk_exports():
    page = (ROOT / "docs/adk.md").read_text()
    exported = {name for name in adk.__all__ if name.endswith("Plugin")} - {"BasePlugin"}
    assert exported <= set(re.findall(r"`(\w+)`", page))
