"""ADK plugins and models on our runner. A test that takes `host` must also hold on ADK's own."""

import asyncio
import subprocess
import sys

import pytest
from google.adk.agents import LlmAgent as AdkLlmAgent
from google.adk.events import Event as AdkEvent
from google.adk.events import EventActions as AdkActions
from google.adk.models import LlmResponse as AdkResponse
from google.adk.plugins import BasePlugin as AdkPlugin
from google.adk.plugins import GlobalInstructionPlugin, ReflectAndRetryToolPlugin
from google.genai import types
from pydantic import BaseModel

from rxadk import BasePlugin, LlmAgent, PluginManager
from rxadk.interop import from_adk, to_adk
from rxadk.plugins import RedactionPlugin
from rxadk.testing import ScriptedLlm, check_plugin, marbles
from tests.support.adk import AdkScripted, OnAdk, OnRxadk, Stall, broken, lookup, on_rxadk, said

CALL = ScriptedLlm.call("lookup", {"order": "7"})
HOOKS = [name.removesuffix("_callback") for name in vars(AdkPlugin) if name.endswith("_callback")]


@pytest.fixture(params=[on_rxadk, OnAdk], ids=["rxadk", "adk"])
def host(request):
    return request.param


def plugin(name="p", **hooks):
    """Each hook is a plain function of ADK's keyword arguments."""

    def method(hook):
        async def call(self, **arguments):
            return await result if asyncio.iscoroutine(result := hook(**arguments)) else result

        return call

    return type("Made", (AdkPlugin,), {f"{short}_callback": method(hook) for short, hook in hooks.items()})(
        name
    )


def tracer(log):
    def hook(short):
        return lambda **arguments: log.append(
            (short, {name: type(each).__name__ for name, each in sorted(arguments.items()) if name != "tool"})
        )

    return plugin("tracer", **{short: hook(short) for short in HOOKS})


@pytest.mark.parametrize(
    "turns", [[CALL, ["do", "ne"]], [ScriptedLlm.call("broken")], [OSError()]], ids=["ok", "tool", "model"]
)
async def test_hooks_come_in_adks_order_with_adks_types(turns):
    logs = {on_rxadk: [], OnAdk: []}
    for host, log in logs.items():
        # Under this root ADK asks in a fixed order, and reports a failure with no extra event.
        def build(host):
            return host.SequentialAgent(name="root", sub_agents=[host.agent("agent", tools=[lookup, broken])])

        await asyncio.gather(host([tracer(log)], turns, build=build).ask(stream=True), return_exceptions=True)
    ours, theirs = (
        repr(log).replace("SequentialAgent", "BaseAgent").replace("UserContent", "Content")
        for log in logs.values()
    )
    assert ours == theirs
    assert logs[on_rxadk][-1][0] == ("after_run" if len(turns) == 2 else "on_run_error")


async def test_on_event_comes_before_the_store_and_its_answer_keeps_the_events_identity(host):
    ids = []

    def replace(invocation_context, event):
        assert event.id not in [each.id for each in invocation_context.session.events]
        ids.append(event.id)
        return AdkEvent(content=types.ModelContent(said([event])[0].upper()))

    app = host([plugin(on_event=replace)], [["a", "b"]])
    events = await app.ask(stream=True)
    assert [(said([each]), each.author, bool(each.partial)) for each in events] == [
        (["A"], "agent", True),
        (["B"], "agent", True),
        (["AB"], "agent", False),
    ]
    assert [each.id for each in events] == ids
    assert await app.stored() == ["hi", "AB"]


async def test_edits_in_place_cross(host):
    def before_model(callback_context, llm_request):
        llm_request.append_instructions(["Be brief."])
        llm_request.contents = llm_request.contents[-1:]

    editing = plugin(
        before_model=before_model,
        after_model=lambda llm_response, **_: setattr(llm_response, "model_version", "v9"),
        before_tool=lambda tool_args, **_: tool_args.update(order="8"),
        after_tool=lambda tool, result, **_: result.update(by=tool.name),
        on_event=lambda event, **_: event.actions.state_delta.update(last=event.model_version),
    )
    await (app := host([editing], [CALL, "done"], tools=[lookup])).ask()
    assert said(app.requests[1].contents) == [{"lookup": {"order": "8", "by": "lookup"}}]
    assert app.requests[1].config.system_instruction.endswith("Be brief.")
    assert (await app.session()).state == {"last": "v9"}


@pytest.mark.parametrize(
    "hook", ["before_run", "before_agent", "before_model", "after_model", "on_model_error"]
)
async def test_answers_cross_and_are_stored(host, hook):
    answer = types.ModelContent("x")
    answering = plugin(**{hook: lambda **_: AdkResponse(content=answer) if "model" in hook else answer})
    app = host([answering], [OSError() if "error" in hook else "done"])
    assert said(await app.ask()) == ["x"]
    assert await app.stored() == ["hi", "x"]


async def test_a_replaced_response_keeps_its_usage(host):
    replacing = plugin(after_model=lambda **_: AdkResponse(content=types.ModelContent("x")))
    (event,) = await host([replacing], [ScriptedLlm.say("a", tokens=9)]).ask()
    assert event.usage_metadata.total_token_count == 9


async def test_state_writes_cross_also_inside_a_value(host):
    def after_tool(tool_context, **_):
        tool_context.state["orders"].append("7")
        tool_context.actions.skip_summarization = True

    writing = plugin(
        before_agent=lambda callback_context, **_: callback_context.state.update({"orders": []}),
        after_tool=after_tool,
    )
    await (app := host([writing], [CALL], tools=[lookup])).ask()
    assert (await app.session()).state == {"orders": ["7"]}
    assert len(app.requests) == 1


async def test_end_invocation_crosses(host):
    def stop(callback_context, **_):
        callback_context._invocation_context.end_invocation = True
        callback_context.state["stopped"] = True

    await (app := host([plugin(before_agent=stop)])).ask()
    assert not app.requests


async def test_stores_and_agents_are_reached_through_adks_interfaces(host):
    seen = {}

    async def after_agent(agent, callback_context):
        await callback_context.save_artifact("a.txt", types.Part(text="kept"))
        await callback_context.add_session_to_memory()
        seen["file"] = (
            (await callback_context.load_artifact("a.txt")).text,
            await callback_context.list_artifacts(),
        )
        seen["version"] = (await callback_context.get_artifact_version("a.txt")).version
        seen["memory"] = said((await callback_context.search_memory("parcel")).memories)
        seen["agent"] = isinstance(agent, AdkLlmAgent), agent.canonical_model.model, agent.instruction

    async def after_run(invocation_context):
        service, session = invocation_context.session_service, invocation_context.session
        await service.append_event(session, AdkEvent(author="p", actions=AdkActions(state_delta={"n": 1})))
        stored = await service.get_session(app_name="app", user_id="u", session_id="s")
        listed = await service.list_sessions(app_name="app", user_id="u")
        seen["session"] = stored.state, len(stored.events) == len(session.events), len(listed.sessions)

    await host([plugin(after_agent=after_agent, after_run=after_run)], ["done"], instruction="Help.").ask(
        "my parcel"
    )
    assert seen == {
        "file": ("kept", ["a.txt"]),
        "version": 0,
        "memory": ["my parcel"],
        "agent": (True, "scripted", "Help."),
        "session": ({"n": 1}, True, 1),
    }


async def test_a_confirmation_crosses_both_ways(host):
    def ask(tool_context, **_):
        if tool_context.tool_confirmation is None:
            tool_context.request_confirmation(hint="Sure?")
            tool_context.actions.skip_summarization = True
            return {"status": "waiting"}
        return {"confirmed": tool_context.tool_confirmation.confirmed}

    app = host([plugin(before_tool=ask)], [CALL, "done"], tools=[lookup])
    (question,) = (
        call for each in await app.ask() for call in each.get_function_calls() if call.name != "lookup"
    )
    reply = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
    assert said(await app.ask([types.Part(function_response=reply)])) == [
        {"lookup": {"confirmed": True}},
        "done",
    ]


async def test_a_failing_run_error_hook_hides_the_error_from_no_one(host):
    told = []
    plugins = [
        plugin("a", on_run_error=lambda **_: 1 / 0),
        plugin("b", on_run_error=lambda error, **_: told.append(error)),
    ]
    with pytest.raises(OSError) as failure:
        await host(plugins, [OSError()]).ask()
    assert told == [failure.value]


async def test_a_run_error_reaches_an_adk_plugin_behind_a_failing_one_of_ours():
    class Failing(BasePlugin):
        def on_run_error_callback(self, invocation_context, error):
            raise error

    told = []
    listener = from_adk(plugin(on_run_error=lambda error, **_: told.append(error)))
    with pytest.raises(OSError) as failure:
        await OnRxadk([Failing("failing"), listener], [OSError()]).ask()
    assert told == [failure.value]


async def test_a_failing_before_tool_hook_is_not_a_tool_error_to_recover_from(host):
    app = host(
        [plugin(before_tool=lambda **_: 1 / 0), ReflectAndRetryToolPlugin()], [CALL, "done"], tools=[lookup]
    )
    with pytest.raises(Exception, match="division by zero"):
        await app.ask()


async def test_after_run_is_called_when_the_caller_leaves_early(host):
    async with host([tracer(log := [])], [CALL, "done"], tools=[lookup]).events() as events:
        await anext(events)
    assert [hook for hook, _ in log].count("after_run") == 1


async def test_a_stored_before_run_answer_is_redacted_like_any_event():
    answering = from_adk(plugin(before_run=lambda **_: types.ModelContent("pin 1234")))
    app = OnRxadk([RedactionPlugin(r"\d{4}"), answering])
    assert said(await app.ask()) == (await app.stored())[1:] == ["pin [REDACTED]"]


async def test_an_adk_plugin_in_a_bundle_goes_back_to_adk():
    bundle = PluginManager([from_adk(GlobalInstructionPlugin("For {who}.")), from_adk(tracer(log := []))])
    await (app := OnAdk([to_adk(bundle)], [CALL, "done"], tools=[lookup])).ask(state_delta={"who": "Al"})
    assert app.requests[0].config.system_instruction.startswith("For Al.")
    assert [hook for hook, _ in log].count("on_event") == 3


def test_marbles_show_an_adk_plugin_in_virtual_time():
    async def slow_cache(**_):
        await asyncio.sleep(0.03)
        return AdkResponse(content=types.ModelContent("a"))

    run = marbles.run(plugins=[from_adk(plugin("cache", before_model=slow_cache))])
    run.expect("""
        cache.before_model  ^ 30ms a
        model                       x
        events                       a|
    """)


@pytest.mark.slow
def test_check_plugin_passes_a_sound_adk_plugin_and_catches_a_leak():
    class Leaky(AdkPlugin):
        def __init__(self):
            super().__init__("leaky")
            self.started = {}

        async def before_run_callback(self, *, invocation_context):
            self.started[invocation_context.invocation_id] = True

        async def after_run_callback(self, *, invocation_context):
            self.started.pop(invocation_context.invocation_id, None)

    class Sound(Leaky):
        async def on_run_error_callback(self, *, invocation_context, error):
            self.started.pop(invocation_context.invocation_id, None)

    check_plugin(lambda: from_adk(Sound()))
    with pytest.raises(AssertionError, match="started"):
        check_plugin(lambda: from_adk(Leaky()), max_kept=5)


def with_adk_model(**options):
    return lambda host: LlmAgent("agent", model=from_adk(AdkScripted(script=host.script)), **options)


async def test_an_adk_model_streams_and_calls_tools():
    app = OnRxadk([], [CALL, ["do", "ne"]], build=with_adk_model(tools=[lookup]))
    assert said(await app.ask(stream=True))[1:] == [{"lookup": {"order": "7"}}, "do", "ne", "done"]
    request = app.requests[1]
    assert type(request).__module__.startswith("google.adk")
    assert request.tools_dict["lookup"]._get_declaration().description == "Find an order."
    assert request.contents[1].parts[0].function_call.id is None  # As ADK sends a call that came with no id.


async def test_an_adk_model_gets_the_output_schema_where_adk_puts_it():
    class Answer(BaseModel):
        total: int

    await (app := OnRxadk([], ['{"total": 1}'], build=with_adk_model(output_schema=Answer))).ask()
    assert app.requests[0].config.response_schema["required"] == ["total"]
    assert app.requests[0].config.response_json_schema is None


async def test_cancelling_a_run_cancels_an_adk_models_call():
    run = asyncio.ensure_future(OnRxadk([], [stall := Stall()], build=with_adk_model()).ask())
    await stall.reached.wait()
    run.cancel()
    await asyncio.wait([run])
    assert stall.dropped.is_set()


def test_converting_back_gives_the_original():
    ours, theirs = BasePlugin("ours"), plugin()
    assert from_adk(to_adk(ours)) is ours
    assert to_adk(from_adk(theirs)) is theirs


@pytest.mark.parametrize(
    ("convert", "given", "advice"),
    [
        (from_adk, BasePlugin("ours"), "use it as it is"),
        (from_adk, ReflectAndRetryToolPlugin, r"write from_adk\(ReflectAndRetryToolPlugin\(\)\)"),
        (from_adk, "gemini-3.5-flash", "plugin or model, not a str"),
        (to_adk, plugin(), "google-adk plugin already"),
        (to_adk, [BasePlugin("ours")], r"PluginManager\(\["),
        (to_adk, BasePlugin, "an instance, not the class"),
    ],
)
def test_the_wrong_thing_is_refused_with_advice(convert, given, advice):
    with pytest.raises(TypeError, match=advice):
        convert(given)


@pytest.mark.slow
def test_the_extras_load_only_on_use_and_are_named_when_missing():
    script = """
import sys, rxadk, rxadk.interop, rxadk.tools
assert not [name for name in sys.modules if name.startswith(("google.adk", "mcp"))]
sys.modules["google.adk"] = sys.modules["mcp"] = None
for use in rxadk.interop.to_adk, rxadk.interop.from_adk, rxadk.tools.McpToolset:
    try:
        use(None)
    except ImportError as error:
        print(str(error).rpartition(": ")[2])
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == [f'pip install ".[{extra}]"' for extra in ("adk", "adk", "mcp")]
