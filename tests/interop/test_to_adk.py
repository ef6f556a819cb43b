"""rxadk plugins on ADK's own runner. A test that takes `host` must also hold on ours."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.adk.agents import LiveRequestQueue
from google.adk.plugins import BasePlugin as AdkPlugin
from google.adk.tools import FunctionTool as AdkFunctionTool
from google.adk.workflow import Workflow
from google.genai import types

from rxadk import (
    BasePlugin,
    Completable,
    FunctionTool,
    LlmAgent,
    LlmResponse,
    Maybe,
    PluginManager,
    RunOutcome,
    SequentialAgent,
)
from rxadk.hooks.internal import POINTS
from rxadk.interop import to_adk
from rxadk.plugins import RedactionPlugin
from rxadk.records import HookRecord
from rxadk.rx import Limiter
from rxadk.testing import ScriptedLlm
from tests.support.adk import AdkScripted, OnRxadk, Stall, broken, lookup, on_adk, said

CALL = ScriptedLlm.call("lookup", {"order": "7"})
REFUSED = ["wrap_run", "wrap_agent"]
HOOKS = [short for short in POINTS if short not in REFUSED]


@pytest.fixture(params=[on_adk, OnRxadk], ids=["adk", "rxadk"])
def host(request):
    return request.param


def in_sequence(host):
    """ADK runs such a root by another road than a lone LlmAgent."""
    return host.SequentialAgent(name="root", sub_agents=[host.agent("agent", tools=[lookup])])


ROOTS = pytest.mark.parametrize(
    "root", [{"tools": [lookup]}, {"build": in_sequence}], ids=["llm", "sequence"]
)


def plugin(name="p", **hooks):
    made = BasePlugin(name)
    for short, hook in hooks.items():
        setattr(made, POINTS[short].method, hook)
    return made


def tracer(log, name="tracer"):
    def hook(short):
        def note(*args):
            log.append(args[-1] if short == "on_run_end" else short)
            return args[-1] if short.startswith("wrap") else None

        return note

    return plugin(name, **{short: hook(short) for short in HOOKS})


@ROOTS
async def test_hooks_come_in_our_order(root):
    logs = {on_adk: [], OnRxadk: []}
    for host, log in logs.items():
        app = host([tracer(log)], [CALL, "done"], **root)
        await app.ask()
        await app.runner.close()
    assert logs[on_adk] == logs[OnRxadk]
    assert logs[on_adk][-3:] == ["after_run", RunOutcome.COMPLETED, "close"]


@ROOTS
async def test_the_dispatch_record_is_ours_also_across_separate_conversions(root):
    logs = {on_adk: [], OnRxadk: []}
    for host, log in logs.items():
        observer = BasePlugin("observer")
        observer.observe_dispatch = lambda records, log=log: records.subscribe(
            lambda each: log.append((type(each).__name__, each.name, each.outcome, each.hidden_by)),
            on_completed=lambda: log.append("completed"),
        )
        app = host([observer, plugin("stub", before_tool=lambda *_: {})], [CALL, "done"], **root)
        await app.ask()
        await app.runner.close()
    # On ADK, a model call that asks for tools ends before its event is stored, not after.
    theirs, ours = (sorted(log, key=lambda each: each[0] == "ModelRecord") for log in logs.values())
    assert theirs == ours
    assert ("ToolRecord", "lookup", "never_asked", "stub") in logs[on_adk]
    assert (HookRecord.__name__, "stub", "answered", None) in logs[on_adk]


@pytest.mark.parametrize(
    ("hook", "answer", "last"),
    [
        ("before_run", types.ModelContent("x"), "x"),
        ("before_agent", types.ModelContent("x"), "x"),
        ("after_agent", types.ModelContent("x"), "x"),
        ("before_model", LlmResponse.from_text("x"), "x"),
        ("after_model", LlmResponse.from_text("x"), "x"),
        ("wrap_model", LlmResponse.from_text("x"), "x"),
        ("on_user_message", types.UserContent("x"), "x"),
        ("before_tool", {}, {"lookup": {}}),
        ("wrap_tool", {"x": 1}, {"lookup": {"x": 1}}),
        ("after_tool", {"x": 1}, {"lookup": {"x": 1}}),
    ],
)
async def test_answers_cross(host, hook, answer, last):
    turns = [CALL, "done"] if "tool" in hook else ["done"]
    app = host([plugin(**{hook: lambda *_: Maybe.just(answer)})], turns, tools=[lookup])
    events = await app.ask()
    seen = said(app.requests[-1].contents if "tool" in hook or "user" in hook else events)
    assert seen[-1] == last


async def test_error_hooks_recover(host):
    recovering = plugin(
        on_tool_error=lambda *args: {"why": str(args[-1])},
        on_model_error=lambda *args: LlmResponse.from_text(str(args[-1])),
    )
    events = await host([recovering], [ScriptedLlm.call("broken"), OSError("down")], tools=[broken]).ask()
    assert said(events)[1:] == [{"broken": {"why": "out of order"}}, "down"]


async def test_edits_in_place_cross_and_leave_the_session_and_the_callers_message_alone(host):
    def edit_request(context, request):
        request.append_instructions("Be brief.")
        for content in request.contents:
            if result := content.parts[0].function_response:
                result.response["seen"] = "by the model only"

    editing = plugin(
        on_user_message=lambda context, message: message.parts.append(types.Part(text="please")),
        before_model=edit_request,
        after_model=lambda context, response: setattr(response, "custom_metadata", {"a": 1}),
        before_tool=lambda tool, args, context: args.update(order="8"),
        after_tool=lambda tool, args, context, result: result.update(by=tool.name),
    )
    app, message = host([editing], [CALL, "done"], tools=[lookup]), types.UserContent("hi")
    events = await app.ask(message)
    result = {"order": "8", "by": "lookup"}
    assert await app.stored() == ["hi", "please", ("lookup", {"order": "7"}), {"lookup": result}, "done"]
    assert said(app.requests[1].contents)[-1] == {"lookup": result | {"seen": "by the model only"}}
    assert app.requests[0].config.system_instruction.endswith("Be brief.")
    assert events[-1].custom_metadata == {"a": 1}
    assert said([message]) == ["hi"]


async def test_an_edit_to_a_plain_result_reaches_later_plugins(host):
    def greet() -> str:
        return "hello"

    def adding(word):
        return plugin(word, after_tool=lambda *args: args[-1].update(result=f"{args[-1]['result']} {word}"))

    events = await host([adding("a"), adding("b")], [ScriptedLlm.call("greet"), "done"], tools=[greet]).ask()
    assert said(events)[1] == {"greet": {"result": "hello a b"}}


async def test_a_plugin_may_add_a_tool(host):
    def add(context, request):
        request.tools_dict["lookup"] = FunctionTool(lookup)

    assert said(await host([plugin(before_model=add)], [CALL, "done"]).ask())[1] == {"lookup": {"order": "7"}}


async def test_agents_and_tools_read_like_ours(host):
    seen = []

    def look(tool, args, context):
        agent, root = context.agent, context.agent.root_agent
        seen.extend(
            [isinstance(agent, LlmAgent), isinstance(root, SequentialAgent), agent in root.sub_agents]
        )
        seen.extend([isinstance(tool, FunctionTool), tool.func is lookup, not isinstance(root, LlmAgent)])

    await host([plugin(before_tool=look)], [CALL, "done"], build=in_sequence).ask()
    assert seen == [True] * 6


WRITERS = [short for short in HOOKS if "error" not in short and short not in ("close", "on_run_end")]


@ROOTS
@pytest.mark.parametrize("hook", WRITERS)
async def test_a_state_write_in_any_hook_is_stored(hook, root):
    def write(*args):
        next(each for each in args if hasattr(each, "invocation_context")).state["by"] = hook
        return args[-1] if hook.startswith("wrap") else None

    await (app := on_adk([plugin(**{hook: write})], [CALL, "done"], **root)).ask()
    assert (await app.session()).state == {"by": hook}


async def test_a_write_on_a_chunk_that_makes_no_event_is_stored(host):
    def count(context, response):
        context.state["chunks"] = context.state.get("chunks", 0) + 1

    reply = Maybe.just(LlmResponse.from_text("a")).to_flowable().concat_with(Maybe.just(LlmResponse()))
    await (app := host([plugin(after_model=count)], [reply])).ask()
    assert (await app.session()).state == {"chunks": 2}


async def test_a_deleted_key_becomes_none():
    app = on_adk([plugin(before_agent=lambda agent, context: context.state.pop("k") and None)], ["done"])
    await app.ask(state_delta={"k": 1})
    assert (await app.session()).state == {"k": None}


async def test_artifacts_memory_and_history_cross(host):
    seen = {}

    async def use(agent, context):
        await context.save_artifact("a.txt", types.Part(text="kept"))
        await context.add_session_to_memory()
        seen["file"] = (await context.load_artifact("a.txt")).text, await context.list_artifacts()
        seen["memory"] = said((await context.search_memory("parcel")).memories)
        seen["history"] = [event.text for event in context.events]

    events = await host([plugin(after_agent=use)], ["done"]).ask("my parcel")
    assert seen == {"file": ("kept", ["a.txt"]), "memory": ["my parcel"], "history": ["my parcel", "done"]}
    assert events[-1].actions.artifact_delta == {"a.txt": 0}


@ROOTS
async def test_on_event_comes_after_the_store_and_changes_only_what_the_caller_gets(host, root):
    def hide(context, event):
        assert context.events[-1].id == event.id
        event.content.parts[:] = [types.Part(text="hidden")]

    app = host([plugin(on_event=hide)], [CALL, "done"], **root)
    assert said(await app.ask()) == ["hidden"] * 3
    assert await app.stored() == ["hi", ("lookup", {"order": "7"}), {"lookup": {"order": "7"}}, "done"]


@ROOTS
async def test_before_persist_sees_the_users_event_and_its_state(host, root):
    def shout(context, event):
        event.actions.state_delta.pop("secret", None)
        return event.model_copy(
            update={
                "content": types.Content(role=event.content.role, parts=[types.Part(text=event.text.upper())])
            }
        )

    app = host([plugin(before_persist=shout)], ["done"], **root)
    assert said(await app.ask(state_delta={"secret": 1, "plain": 2})) == ["DONE"]
    assert await app.stored() == ["HI", "DONE"]
    assert (await app.session()).state == {"plain": 2}


class Answering(AdkPlugin):
    def __init__(self, hook):
        super().__init__("answering")

        async def answer(**arguments):
            return arguments.get("event") or arguments["user_message"]

        setattr(self, hook, answer)


async def test_an_earlier_adk_plugin_cannot_hide_before_persist():
    erasing = plugin(before_persist=lambda context, event: setattr(event.content.parts[0], "text", "x"))
    app = on_adk([Answering("on_event_callback"), erasing], ["done"])
    assert said(await app.ask()) == ["x"]
    assert await app.stored() == ["x", "x"]


@pytest.mark.parametrize("answers", [False, True])
@pytest.mark.parametrize(
    "root", [None, lambda host: host.SequentialAgent(name="steps", sub_agents=[host.agent("a")])]
)
async def test_an_earlier_adk_plugin_never_sees_a_secret_even_in_a_runners_first_message(answers, root):
    class Earlier(AdkPlugin):
        async def on_user_message_callback(self, *, invocation_context, user_message):
            seen.extend(said([user_message, invocation_context.user_content]))
            return user_message if answers else None

    seen, app = [], on_adk([Earlier("earlier"), RedactionPlugin(r"sk-\d")], ["done"], build=root)
    await app.ask("Key sk-1")
    assert seen == ["Key [REDACTED]"] * 2
    assert await app.stored() == ["Key [REDACTED]", "done"]


async def test_a_converted_plugin_inside_another_is_refused_before_the_message_is_stored():
    holder = AdkPlugin("holder")
    holder.on_user_message_callback = to_adk(RedactionPlugin("key")).on_user_message_callback
    app = on_adk([holder], ["done"])
    with pytest.raises(RuntimeError, match="Give it to the App directly"):
        await app.ask()
    assert await app.stored() == []


async def test_later_adk_plugins_are_still_asked():
    seen = []

    class Later(AdkPlugin):
        async def on_user_message_callback(self, *, invocation_context, user_message):
            seen.extend(said([user_message]))

        async def on_event_callback(self, *, invocation_context, event):
            event.custom_metadata = {"stamp": 1}

    editing = plugin(on_user_message=lambda context, message: setattr(message.parts[0], "text", "edited"))
    await (app := on_adk([editing, Later("later")], ["done"])).ask()
    assert seen == ["edited"]
    assert (await app.session()).events[-1].custom_metadata == {"stamp": 1}


async def test_wraps_keep_streaming_nest_in_order_and_see_the_final_request(host):
    def marking(mark):
        def wrap(context, request, source):
            assert request.instruction_text.endswith("Last word.")
            return source.map(lambda each: LlmResponse.from_text(each.text + mark, partial=each.partial))

        return plugin(mark, wrap_model=wrap)

    def own_callback(callback_context, llm_request):
        llm_request.append_instructions(["Last word."])

    app = host([marking("1"), marking("2")], [["a", "b"]], before_model_callback=own_callback)
    assert said(await app.ask(stream=True)) == ["a21", "b21", "ab21"]


async def test_an_endless_retry_stops_at_max_llm_calls(host):
    app = host([plugin(wrap_model=lambda context, request, source: source.retry())], [OSError()] * 9)
    with pytest.raises(Exception, match=r"limit of `?3"):
        await app.ask(max_llm_calls=3)
    assert len(app.requests) == 3


def with_helper(host):
    return host.agent("agent", tools=[host.AgentTool(host.agent("helper"))])


async def test_an_agent_tools_child_is_part_of_the_callers_run(host):
    log, steps, cap = [], [], Limiter(1)

    def capped(context, request, source):
        steps.append((context.node_path, context.invocation_id, context.session_id))
        return source.compose(cap)

    turns = [ScriptedLlm.call("helper", {"request": "go"}), "helped", "done"]
    async with asyncio.timeout(20):
        events = await host([tracer(log), plugin(wrap_model=capped)], turns, build=with_helper).ask()
    assert steps == [(path, events[0].invocation_id, "s") for path in ("agent", "agent/helper", "agent")]
    assert [log.count(each) for each in ("on_user_message", "before_run", RunOutcome.COMPLETED)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("confirmed", "result"), [(True, {"order": "7"}), (False, {"error": "This tool call was rejected."})]
)
async def test_a_hook_that_asks_for_confirmation_holds_the_tool_back(host, confirmed, result):
    def ask(tool, args, context):
        if context.tool_confirmation is None:
            context.request_confirmation("Sure?")

    app = host([plugin(before_tool=ask)], [CALL, "done"], tools=[lookup])
    events = await app.ask()
    assert {"lookup": {"order": "7"}} not in said(events)
    (question,) = (call for event in events for call in event.get_function_calls() if call.name != "lookup")
    reply = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": confirmed})
    assert said(await app.ask([types.Part(function_response=reply)])) == [{"lookup": result}, "done"]


@ROOTS
async def test_a_cancelled_run_drops_the_model_call_and_ends_once(host, root):
    app = host([tracer(log := [])], [stall := Stall()], **root)
    run = asyncio.ensure_future(app.ask())
    await stall.reached.wait()
    run.cancel()
    await asyncio.wait([run])
    assert stall.dropped.is_set()
    assert log[-2:] == ["gate_model", RunOutcome.CANCELLED]


@ROOTS
async def test_a_caller_that_leaves_early_cancels_the_run(host, root):
    async with host([tracer(log := [])], [CALL, "done"], **root).events() as events:
        await anext(events)
    assert log[-2:] == ["on_event", RunOutcome.CANCELLED]


@ROOTS
async def test_a_run_that_starts_in_a_cancelled_tasks_cleanup_is_not_taken_for_cancelled(root):
    app = on_adk([tracer(log := [])], ["bye"], **root)
    try:
        raise asyncio.CancelledError
    except asyncio.CancelledError:
        await app.ask()
    assert log[-3:] == ["after_agent", "after_run", RunOutcome.COMPLETED]


async def test_an_abort_signal_cancels_the_run():
    app, signal = on_adk([tracer(log := [])], [stall := Stall()]), asyncio.Event()
    run = asyncio.ensure_future(app.ask(abort_signal=signal))
    await stall.reached.wait()
    signal.set()
    await run
    assert log[-1] == RunOutcome.CANCELLED and "after_run" not in log


@ROOTS
@pytest.mark.parametrize(
    "hook", ["on_user_message", "before_persist", "before_run", "before_tool", "on_event"]
)
async def test_cancelling_disposes_the_hook_in_flight(hook, root):
    app = on_adk([tracer(log := []), plugin(**{hook: lambda *_: stall(None)})], [CALL], **root)
    stall, run = Stall(), asyncio.ensure_future(app.ask())
    await stall.reached.wait()
    run.cancel()
    await asyncio.wait([run])
    assert stall.dropped.is_set()
    assert [each for each in log if isinstance(each, RunOutcome)] == [RunOutcome.CANCELLED]


@ROOTS
@pytest.mark.parametrize("hook", WRITERS)
async def test_a_failing_hook_fails_the_run_which_ends_once(hook, root):
    app = on_adk([tracer(log := []), plugin(**{hook: lambda *_: 1 / 0})], [CALL, "done"], **root)
    with pytest.raises(Exception, match="division by zero"):
        await app.ask()
    assert log[-2:] == ["on_run_error", RunOutcome.FAILED]
    assert log.count("on_run_error") == 1


async def test_a_bundle_closes_every_plugin_once():
    closed = []
    failing = plugin("a", close=lambda: Completable.error(OSError()))
    app = on_adk([PluginManager([failing, plugin("b", close=lambda: closed.append("b"))], name="bundle")])
    with pytest.raises(RuntimeError, match="'bundle': OSError"):
        await app.runner.close()
    await app.runner.close()
    assert closed == ["b"]


def test_concurrent_runs_share_adks_objects_and_leave_no_trace_on_them():
    async def echo(text: str) -> dict:
        await asyncio.sleep(0)
        return {"text": text}

    def turn(request):
        last = said(request.contents)[-1]
        return ScriptedLlm.call("echo", {"text": last}) if isinstance(last, str) else str(last["echo"])

    signing = plugin(
        wrap_model=lambda context, request, source: source,
        wrap_tool=lambda tool, args, context, source: source.map(
            lambda each: each | {"by": context.session_id}
        ),
    )
    tool = AdkFunctionTool(echo)
    app = on_adk([signing], [turn] * 100, tools=[tool])

    async def many(thread):
        names = [f"s{thread}{index}" for index in range(5)]
        runs = await asyncio.gather(*(app.ask(name, session_id=name) for name in names))
        return [
            said(events)[-1] == str({"text": name, "by": name})
            for name, events in zip(names, runs, strict=True)
        ]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda thread: asyncio.run(many(thread)), range(3))) == [[True] * 5] * 3
    for shared in (tool, app.runner.agent.model, app.runner.session_service):
        assert not {"run_async", "generate_content_async", "append_event"} & set(vars(shared))


async def test_what_only_adk_has_survives_a_wrap_but_not_the_log_probabilities_of_replaced_text():
    class Rich(AdkScripted):
        async def generate_content_async(self, llm_request, stream=False):
            assert llm_request.cacheable_contents_token_count == 7
            async for response in super().generate_content_async(llm_request, stream):
                yield response.model_copy(
                    update={"interaction_id": "i", "logprobs_result": types.LogprobsResult()}
                )

    def rewrite(context, request, source):
        return source.map(lambda each: LlmResponse.from_text(each.text.replace("secret", "x")))

    app = on_adk([plugin(wrap_model=rewrite)], ["plain", "secret"])
    app.runner.agent.model = Rich(script=app.script)
    app.runner.agent.before_model_callback = lambda callback_context, llm_request: setattr(
        llm_request, "cacheable_contents_token_count", 7
    )
    (plain,), (replaced,) = await app.ask(), await app.ask()
    assert (plain.interaction_id, plain.logprobs_result) == ("i", types.LogprobsResult())
    assert (replaced.interaction_id, replaced.logprobs_result) == ("i", None)


async def test_a_model_call_that_escapes_wrap_model_is_withheld():
    app = on_adk([plugin(wrap_model=lambda context, request, source: source)], ["unchecked"])

    def swap_model(callback_context, llm_request):
        callback_context._invocation_context.agent.model = AdkScripted(script=app.script)

    app.runner.agent.before_model_callback = swap_model
    with pytest.raises(RuntimeError, match="went around wrap_model of plugin 'p'"):
        await app.ask()


async def test_a_live_run_is_refused():
    run = on_adk([plugin()]).runner.run_live(
        user_id="u", session_id="s", live_request_queue=LiveRequestQueue()
    )
    with pytest.raises(RuntimeError, match="cannot keep its promises in a live run"):
        await anext(run)


async def test_a_workflows_nodes_pass_through_before_persist():
    def load(node_input: str):
        return {"asked": node_input, "pin": "1234"}

    def erase(context, event):
        for result in event.get_function_responses():
            result.response["result"][0]["pin"] = "****"
        if event.author == "user":
            event.content.parts[0].text = "vetted"

    def build(host):
        return Workflow(name="flow", edges=[("START", load)])

    app = on_adk([tracer(log := []), plugin(before_persist=erase)], build=build)
    for events in await app.ask(), (await app.session()).events:
        assert [event.output for event in events if event.output] == [{"asked": "vetted", "pin": "****"}]
    assert log[-1] == RunOutcome.COMPLETED


class Bundle(PluginManager):
    pass


@pytest.mark.parametrize("hook", REFUSED)
@pytest.mark.parametrize("bundle", [lambda each: each, lambda each: Bundle([PluginManager([each])])])
def test_a_hook_that_adk_would_never_call_is_refused(hook, bundle):
    with pytest.raises(NotImplementedError, match=f"'deadline' has a {hook} hook"):
        to_adk(bundle(plugin("deadline", **{hook: lambda *args: args[-1]})))


async def test_a_bundles_own_dispatch_is_no_such_hook_but_a_plugin_added_later_is_seen():
    app = on_adk([bundle := Bundle([plugin()])], ["done"])
    assert said(await app.ask()) == ["done"]
    bundle.register_plugin(plugin("late", wrap_run=lambda context, source: source))
    with pytest.raises(RuntimeError, match="'late' has a wrap_run hook"):
        await app.ask()


async def test_one_calls_hooks_get_one_tool_and_one_context_and_may_report_progress(host):
    seen = []

    def note(tool, args, context, *rest):
        seen.append((tool, context))
        context.report_progress("busy")

    def recover(*args):
        return note(*args) or {}

    def wrap(*args):
        return note(*args) or args[-1]

    noting = plugin(before_tool=note, wrap_tool=wrap, on_tool_error=recover, after_tool=note)
    await host([noting], [ScriptedLlm.call("broken"), "done"], tools=[broken]).ask()
    assert (len(seen), len(set(seen))) == (4, 1)


@pytest.mark.parametrize(
    "schema", [list[int], types.Schema(type="ARRAY", items=types.Schema(type="INTEGER"))]
)
async def test_a_plugin_can_test_a_reply_against_an_adk_agents_schema(schema):
    found = []
    looking = plugin(
        before_model=lambda context, request: found.append(context.agent.canonical_output_schema)
    )
    await on_adk([looking], ["[1]"], output_schema=schema).ask()
    assert found[0].parse("[1]") == [1]
    with pytest.raises(ValueError, match="integer"):
        found[0].parse('["a"]')
