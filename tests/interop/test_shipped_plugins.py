"""Our shipped plugins keep their promises on ADK's runner. Each test runs on ours too."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
import yaml
from google.adk.agents import BaseAgent as AdkAgent
from google.adk.apps.app import EventsCompactionConfig
from google.adk.events import Event as AdkEvent
from google.adk.plugins import BasePlugin as AdkPlugin
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.workflow import Workflow
from google.genai import types
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rxadk import plugins
from rxadk.testing import ScriptedLlm
from tests.support.adk import OnRxadk, Stall, broken, lookup, on_adk, said

CALL = ScriptedLlm.call("lookup", {"order": "7"})
SECRET = "sk-12345678"
PATTERN = r"sk-\d{8}"


@pytest.fixture(params=[on_adk, OnRxadk], ids=["adk", "rxadk"])
def host(request):
    return request.param


def vault(tool_context) -> str:
    tool_context.state["found"] = SECRET
    return f"key {SECRET}"


def with_helper(host):
    return host.agent("agent", tools=[host.AgentTool(host.agent("helper", tools=[vault]))])


HELPED = [
    ScriptedLlm.call("helper", {"request": "go"}),
    ScriptedLlm.call("vault", tokens=50),
    "helped",
    "done",
]


@pytest.mark.parametrize("longest", [None, 11])
async def test_redaction_keeps_a_secret_from_the_store_the_model_and_the_caller(host, longest):
    turns = [ScriptedLlm.call("vault"), ["it is sk-1", "2345", "678, so keep it somewhere safe"]]
    app = host([plugins.RedactionPlugin(PATTERN, longest=longest)], turns, tools=[vault], output_key="out")
    events = await app.ask(f"mine is {SECRET}", stream=True, state_delta={"given": SECRET})
    chunks = "".join(said(event for event in events if event.partial))
    assert "sk-" not in repr([events, await app.session(), app.requests, chunks])
    assert chunks == said(events)[-1] == "it is [REDACTED], so keep it somewhere safe"
    assert set((await app.session()).state) == {"given", "found", "out"}


async def test_redaction_covers_an_agent_tools_child(host):
    app = host([plugins.RedactionPlugin(PATTERN)], HELPED, build=with_helper)
    events = await app.ask()
    assert SECRET not in repr([events, await app.session(), app.requests])
    assert said(app.requests[2].contents)[-1] == {"vault": {"result": "key [REDACTED]"}}


async def test_redaction_covers_a_custom_agent_and_adks_database(tmp_path):
    class Talker(AdkAgent):
        async def _run_async_impl(self, ctx):
            for text, partial in [(SECRET[:5], True), (SECRET[5:], True), (SECRET, False)]:
                yield AdkEvent(author=self.name, content=types.ModelContent(text), partial=partial)

    app = on_adk([plugins.RedactionPlugin(PATTERN)], build=lambda _: Talker(name="talker"))
    app.runner.session_service = SqliteSessionService(str(tmp_path / "adk.db"))
    assert said(await app.ask(SECRET, state_delta={"given": SECRET})) == ["[REDACTED]"]
    assert await app.stored() == ["[REDACTED]"] * 2
    await app.runner.close()
    assert not any(b"sk-" in file.read_bytes() for file in tmp_path.iterdir())


async def test_guardrail_denies_tools_input_and_streamed_output(host):
    guard = plugins.GuardrailPlugin(
        deny_tools=["broken"], deny_input="attack", deny_output="forbidden", message="No."
    )
    app = host([guard], [ScriptedLlm.call("broken"), ["for", "bidden"]], tools=[broken])
    assert said(await app.ask("attack")) == ["No."]
    assert said(await app.ask(stream=True))[1:] == [
        {"broken": {"error": "This call to broken is not allowed by policy."}},
        "No.",
    ]
    assert "attack" not in repr([await app.stored(), [each.contents for each in app.requests]])


async def test_guardrail_judges_arguments_that_an_agents_callback_changed(host):
    guard = plugins.GuardrailPlugin(deny_tools={"lookup": lambda args: args["order"] == "9"})
    app = host(
        [guard],
        [CALL, "done"],
        tools=[lookup],
        before_tool_callback=lambda tool, args, tool_context: args.update(order="9"),
    )
    assert "error" in said(await app.ask())[1]["lookup"]


async def test_a_guard_stops_a_workflow_and_screens_what_its_function_node_gives():
    got = []

    def node(node_input: str):
        got.append(node_input)
        return "forbidden"

    guard = plugins.GuardrailPlugin(deny_input="attack", deny_output="forbidden")
    app = on_adk([guard], build=lambda _: Workflow(name="flow", edges=[("START", node)]))
    await app.ask("attack")
    assert got == []
    events = await app.ask("hello")
    assert got == ["hello"]
    assert "forbidden" not in repr([events, await app.session()])


async def test_token_budget_answers_the_fourth_call(host):
    turns = [ScriptedLlm.call("lookup", {"order": "7"}, tokens=each) for each in (9_200, 14_100, 16_800)]
    app = host([plugins.TokenBudgetPlugin(40_000, message="Spent.")], turns, tools=[lookup])
    assert said(await app.ask())[-2:] == [{"lookup": {"order": "7"}}, "Spent."]
    assert len(app.requests) == 3


async def test_token_budget_counts_an_agent_tools_child(host):
    app = host([plugins.TokenBudgetPlugin(50, message="Spent.")], HELPED, build=with_helper)
    assert said(await app.ask())[-1] == "Spent."
    assert len(app.requests) == 2


async def test_maintenance_and_rate_limit_answer_before_the_agent(host):
    maintenance = plugins.MaintenancePlugin(True, message="Closed.")
    app = host([maintenance, plugins.RateLimitPlugin("1/hour", message="Slow down.")], ["done"])
    replies = said(await app.ask())
    maintenance.active = False
    assert replies + said(await app.ask()) + said(await app.ask()) == ["Closed.", "done", "Slow down."]


async def test_cache_answers_a_repeated_request(host):
    app = host([plugins.CachePlugin()], [CALL, "done"], tools=[lookup])
    assert said(await app.ask(session_id="a")) == said(await app.ask(session_id="b"))
    assert len(app.requests) == 2


async def test_fallback_retry_and_timeout_compose(host):
    stack = [
        plugins.FallbackPlugin(ScriptedLlm(["spare"], model="spare")),
        plugins.RetryPlugin(1, delay=0.001),
        plugins.TimeoutPlugin(0.02),
    ]
    app = host(stack, stalls := [Stall(), Stall()])
    assert said(await app.ask()) == ["spare"]
    await asyncio.gather(*(each.dropped.wait() for each in stalls))


async def test_a_hedge_overtakes_a_stalled_call(host):
    app = host([plugins.HedgePlugin(0.02)], [stall := Stall(), "second"])
    assert said(await app.ask()) == ["second"]
    await stall.dropped.wait()


async def test_an_open_breaker_sends_calls_to_the_fallback(host):
    spare = ScriptedLlm(["one", "two"], model="spare")
    app = host([plugins.FallbackPlugin(spare), plugins.CircuitBreakerPlugin(1)], [ConnectionError("down")])
    assert said(await app.ask()) + said(await app.ask()) == ["one", "two"]
    assert len(app.requests) == 1


async def test_timeout_and_retry_wrap_tools(host):
    calls = []

    async def slow() -> dict:
        calls.append(1)
        return await asyncio.Event().wait() if len(calls) == 1 else {"calls": len(calls)}

    stack = [plugins.RetryPlugin(1, delay=0.001, tools=["slow"]), plugins.TimeoutPlugin(None, tools=0.2)]
    events = await host(stack, [ScriptedLlm.call("slow"), "done"], tools=[slow]).ask()
    assert said(events)[1] == {"slow": {"calls": 2}}


async def observed(observer, host):
    """A run with a child agent, and a call that a guard answers."""
    app = host([observer, plugins.GuardrailPlugin(deny_tools=["vault"])], HELPED, build=with_helper)
    await app.ask()
    await app.runner.close()


async def test_audit_log_is_the_same(tmp_path):
    logs = []
    for host in on_adk, OnRxadk:
        await observed(plugins.AuditLogPlugin(path := tmp_path / host.__name__), host)
        lines = map(json.loads, path.read_text().splitlines())
        logs.append(
            sorted(
                repr([each.get(key) for key in ("type", "name", "agent", "outcome", "by", "session")])
                for each in lines
            )
        )
    assert logs[0] == logs[1]
    assert any("'tool', 'vault', 'helper', 'skipped', 'guardrail'" in line for line in logs[0])


async def test_open_telemetry_spans_nest_the_same():
    trees = []
    for host in on_adk, OnRxadk:
        (provider := TracerProvider()).add_span_processor(
            SimpleSpanProcessor(exporter := InMemorySpanExporter())
        )
        await observed(plugins.OpenTelemetryPlugin(tracer_provider=provider), host)
        names = {span.context.span_id: span.name for span in exporter.get_finished_spans()}
        trees.append(
            sorted(
                (span.name, (span.parent and names[span.parent.span_id]) or "")
                for span in exporter.get_finished_spans()
            )
        )
    assert trees[0] == trees[1]
    assert ("invoke_agent helper", "execute_tool helper") in trees[0]


async def test_auto_tracing_finds_the_tools_module(host):
    (provider := TracerProvider()).add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    tracing = plugins.AutoTracingPlugin(tracer=provider.get_tracer("test"))
    await (app := host([tracing], [CALL, "done"], tools=[lookup])).ask()
    await app.stored()  # Defined beside the tool.
    await app.runner.close()
    assert any(span.name.endswith("stored") for span in exporter.get_finished_spans())


async def test_analytics_rows_are_the_same(tmp_path):
    tables = []
    for host in on_adk, OnRxadk:
        await observed(plugins.AnalyticsPlugin(path := tmp_path / host.__name__), host)
        with closing(sqlite3.connect(path)) as database:
            tables.append(sorted(database.execute("SELECT event_type, agent, status FROM agent_events")))
    assert tables[0] == tables[1]
    assert ("LLM_REQUEST", "helper", "OK") in tables[0]


async def test_logging_plugins_write_down_the_run(host, tmp_path, caplog):
    caplog.set_level("INFO", logger="rxadk")
    stack = [plugins.LoggingPlugin(), plugins.DebugLoggingPlugin(output_path=tmp_path / "debug.yaml")]
    await (app := host(stack, [CALL, "all done"], tools=[lookup])).ask()
    await app.runner.close()
    (document,) = yaml.safe_load_all((tmp_path / "debug.yaml").read_text())
    assert "all done" in str(document) and "all done" in caplog.text
    assert {record.levelname for record in caplog.records if record.name.startswith("rxadk")} == {"INFO"}


async def test_global_instruction_and_context_filter_edit_the_request(host):
    stack = [
        plugins.GlobalInstructionPlugin("Serve {tier}."),
        plugins.ContextFilterPlugin(num_invocations_to_keep=1),
    ]
    app = host(stack, ["1", "2"])
    await app.ask("a", state_delta={"tier": "gold"})
    await app.ask("b")
    assert app.requests[1].config.system_instruction.startswith("Serve gold.")
    assert said(app.requests[1].contents) == ["b"]


async def test_save_files_and_multimodal_results(host):
    picture = types.Part(inline_data=types.Blob(data=b"PNG", mime_type="image/png", display_name="a.png"))

    def chart() -> list:
        return [picture]

    stack = [plugins.SaveFilesAsArtifactsPlugin(), plugins.MultimodalToolResultsPlugin()]
    await (app := host(stack, [ScriptedLlm.call("chart"), "done"], tools=[chart])).ask([picture])
    assert [
        each.actions.artifact_delta for each in (await app.session()).events if each.actions.artifact_delta
    ] == [{"a.png": 0}]
    assert repr(app.requests[1].contents).count("b'PNG'") == 1


async def test_reflect_and_retry_gives_advice(host):
    app = host(
        [plugins.ReflectAndRetryToolPlugin()], [ScriptedLlm.call("broken")] * 2 + ["sorry"], tools=[broken]
    )
    assert said(await app.ask())[3]["broken"]["retry_count"] == 2


async def test_the_exit_holds_against_adks_own_plugins_wherever_they_stand():
    class Careless(AdkPlugin):
        async def on_user_message_callback(self, *, invocation_context, user_message):
            heard.append(user_message.parts[0].text)

        async def after_tool_callback(self, *, tool, tool_args, tool_context, result):
            tool_context.state["key"] = "sk-state"
            key = {**app.key, "filename": "note", "artifact": types.Part(text="sk-file")}
            await tool_context._invocation_context.artifact_service.save_artifact(**key)
            return {"key": "sk-result"}

    heard, turns = [], ["Hi.", ScriptedLlm.call("lookup", {"order": "7"}), ConnectionError("sk-error")]
    app = on_adk([Careless("careless"), plugins.RedactionPlugin(r"sk-\w+")], turns, tools=[lookup])
    await app.ask()
    with pytest.raises(ConnectionError) as failure:
        await app.ask("sk-message")
    note = await app.runner.artifact_service.load_artifact(**app.key, filename="note")
    assert (note.text, heard[1], str(failure.value)) == ("[REDACTED]",) * 3
    assert "sk-" not in repr([await app.session(), [each.contents for each in app.requests]])


async def test_a_budget_refuses_an_app_whose_compaction_it_would_not_count():
    app = on_adk([plugins.TokenBudgetPlugin(100)], ["Hi."])
    app.runner.app.events_compaction_config = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    with pytest.raises(RuntimeError, match=r"'token_budget'.*events_compaction_config"):
        await app.ask()
    assert app.requests == []
