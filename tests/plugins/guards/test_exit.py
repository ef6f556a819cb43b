"""A secret from each source is searched for in every sink, for the shipped guards and for a user's own."""

import asyncio
import gc
import json
import logging
import weakref

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    BasePlugin,
    Event,
    Flowable,
    FunctionTool,
    LlmAgent,
    LlmResponse,
    Refusal,
)
from rxadk.plugins import (
    API_KEY,
    AnalyticsPlugin,
    AnalyticsSink,
    AuditLogPlugin,
    FallbackPlugin,
    GuardrailPlugin,
    LoggingPlugin,
    RecordingPlugin,
    RedactionPlugin,
)
from rxadk.testing import ScriptedLlm
from rxadk.text import WITHHELD
from tests.support.guards import Chat, chunks, dump, results

call, BAD = ScriptedLlm.call, "bluebird"


def plugin(name="own", **hooks):
    return type("Own", (BasePlugin,), hooks)(name)


async def slowly(self, context, text, origin):
    await asyncio.sleep(0.01)
    return text.replace(BAD, "#")


def refusing(self, context, text, origin):
    if BAD in text:
        raise Refusal("no")


GUARDS = {
    "redaction": lambda: RedactionPlugin(BAD),
    "own": lambda: plugin(screen_text=lambda self, context, text, origin: text.replace(BAD, "#")),
    "own async": lambda: plugin(screen_text=slowly, hold_back=lambda *_: len(BAD)),
    "own refusing": lambda: plugin(screen_text=refusing, answers_in=()),
}


def fail(*_):
    raise ValueError(f"401 for {BAD}") from OSError(2, BAD, BAD)


def save(tool_context):
    saved = tool_context.save_artifact("a", types.Part(text=BAD))
    return saved.on_error_return_item(0)


def save_directly(tool_context):
    where = {"app_name": "app", "user_id": "u", "session_id": "s", "filename": "a"}
    file = types.Part.from_bytes(data=BAD.encode(), mime_type="text/csv")
    return tool_context.invocation_context.artifact_service.save_artifact(**where, artifact=file)


def blocks():
    yield from ("it is blu", "ebi", "rd")


def pieces(tool_context):
    for each in ("blue", "bird"):
        tool_context.report_progress({"line": 1, "text": each})


def write(tool_context):
    tool_context.state.update({"a": [BAD], "b": {BAD: 1}})
    tool_context.state.modify("user:b", lambda _: BAD)


def retrieve(self, context, request, source):
    request.append_instructions(BAD)
    request.contents.append(types.UserContent(BAD))
    return source


def using(tool):
    return {"script": [call(getattr(tool, "name", None) or tool.__name__), "ok"], "tools": [tool]}


def inner():
    return LlmAgent(
        "child", model=ScriptedLlm([call("read"), lambda request: dump(request)[::-1]]), tools=[read]
    )


def read():
    return BAD


SOURCES = {
    "message": lambda: {"message": BAD},
    "encoded message": lambda: {"message": "?next=%2Fa%3D%62luebird"},
    "upload": lambda: {
        "message": types.Part.from_bytes(data=BAD.encode(), mime_type="application/octet-stream")
    },
    "caller's state": lambda: {"state": {"a": BAD}},
    "reply": lambda: {"script": [["blue", "bird"]]},
    "built-in tool": lambda: {
        "script": [[types.Part(tool_response=types.ToolResponse(response={"a": BAD}))]]
    },
    "result": lambda: using(read),
    "tool's error": lambda: using(FunctionTool(lambda: fail(), name="fail")),
    "artifact": lambda: using(save),
    "artifact, by its store": lambda: using(save_directly),
    "streaming tool": lambda: using(FunctionTool(blocks, streaming=True)),
    "progress": lambda: using(pieces),
    "state": lambda: using(write),
    "child": lambda: {
        "script": [call("child", {"request": "go"}), "ok"],
        "tools": [AgentTool(inner(), include_plugins=False, stream_events=True)],
    },
    "wrap_model": lambda: {"hooks": {"wrap_model": retrieve}},
    "before_run": lambda: {"hooks": {"before_run_callback": lambda *_: types.ModelContent(BAD)}},
    "before_model": lambda: {"hooks": {"before_model_callback": lambda *_: LlmResponse.from_text(BAD)}},
    "before_persist": lambda: {"hooks": {"before_persist_callback": lambda _, run, event: said(event)}},
    "on_event": lambda: {"hooks": {"on_event_callback": lambda _, run, event: said(event)}},
    "hook's error": lambda: {"hooks": {"after_model_callback": fail}},
}


def said(event):
    return Event.from_text(BAD, author=event.author)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("guard", GUARDS)
def test_no_sink_gets_the_secret(guard, source, tmp_path, caplog):
    case, rows = SOURCES[source](), []
    plugins = [
        plugin("other", **case.get("hooks", {})),
        LoggingPlugin(),
        AuditLogPlugin(tmp_path / "audit.jsonl", include_content=True),
        AnalyticsPlugin(type("Sink", (AnalyticsSink,), {"write": lambda _, batch: rows.extend(batch)})()),
        RecordingPlugin(tmp_path),
    ]
    plugins.insert(len(source) % 2 * len(plugins), GUARDS[guard]())
    caplog.set_level(logging.INFO)
    chat = Chat(case.get("script", ["ok"]), *plugins, tools=case.get("tools", []))
    run = chat.run(case.get("message", "hi"), stream=True, state=case.get("state"))
    where = {"app_name": "app", "user_id": "u", "session_id": "s", "filename": "a"}
    artifact = chat.runner.artifact_service.load_artifact(**where).blocking_get()
    chat.runner.close().blocking_await()
    progress = [event.progress.value for event in run.values if event.progress]
    files = list(tmp_path.iterdir())
    sinks = {
        "caller": dump(*run.values)
        + chunks(run.values)
        + repr([run.error, run.error and str(run.error.__cause__)]),
        "progress": "".join(each["text"] if isinstance(each, dict) else each for each in progress),
        "store": dump(chat.session()) + str(artifact),
        "model": dump(*chat.model.requests),
        "log": caplog.text,
        "exporters": json.dumps(rows) + "".join(file.read_text() for file in files),
    }
    assert len(files) == 2 and rows and (run.error is None) == ("error" not in source)
    forms = ("luebird", BAD[::-1], "Ymx1ZWJpcmQ")
    assert [name for name, text in sinks.items() if any(form in text for form in forms)] == []


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_each_guard_judges_the_text_as_it_was_written(order):
    plugins = [RedactionPlugin(BAD), GuardrailPlugin(deny_input=BAD, message="no")][order]
    assert Chat([], *plugins).say(BAD) == "no"
    plugins = [RedactionPlugin("a", replacement="b"), RedactionPlugin("[bc]", replacement="d", name="second")]
    assert Chat(["ac"], *plugins[order]).say() == "dd"


def test_a_spare_model_gets_a_clean_request():
    spare = ScriptedLlm(["ok"])
    Chat([ConnectionError()], FallbackPlugin(spare), RedactionPlugin(BAD), instruction=BAD).say()
    assert "[REDACTED]" in spare.requests[0].instruction_text


def test_a_refused_write_leaves_the_stored_value_and_the_other_writes():
    def note(tool_context):
        tool_context.state["user:notes"].append(BAD)
        tool_context.state["count"] = 1

    script = [call("note"), lambda request: request.instruction_text]
    chat = Chat(script, GuardrailPlugin(deny_output=BAD), tools=[note], instruction="{user:notes}")
    assert "milk" in chat.say(state={"user:notes": ["milk"]})
    assert chat.session().state == {"user:notes": ["milk"], "count": 1}


def test_an_error_keeps_its_type_unless_it_cannot_be_cleaned():
    class StubbornError(Exception):
        def __str__(self):
            return f"with {BAD}"

    error = Chat([KeyError(BAD)], RedactionPlugin(BAD)).run().assert_error(KeyError).error
    assert error.args == ("[REDACTED]",)
    error = Chat([StubbornError()], RedactionPlugin(BAD)).run().assert_error(RuntimeError).error
    assert "StubbornError: with [REDACTED]" in str(error) and error.__context__ is None


def test_progress_keeps_its_items_and_waits_only_if_it_must():
    async def work():
        for each in ("Looking.", 50, "50%", "use sk-abcdefgh", "ijklmnopqrstu now", "Done."):
            yield each
            await asyncio.sleep(1)

    chat = Chat([call("work"), "ok"], RedactionPlugin(API_KEY), tools=[FunctionTool(work, streaming=True)])
    run = chat.start()
    seen = []
    for _ in range(6):
        chat.clock.advance_by(0.99)
        seen.append([event.progress.value for event in run.values if event.progress])
    assert list(map(len, seen)) == [1, 2, 3, 3, 5, 6]
    assert seen[-1] == ["Looking.", 50, "50%", "use [REDACTED]", " now", "Done."]


def test_a_streaming_tools_result_lacks_the_end_of_a_secret():
    chat = Chat([call("blocks"), "ok"], RedactionPlugin(BAD), tools=[FunctionTool(blocks, streaming=True)])
    assert results(chat.events()) == [{"result": WITHHELD}]


@pytest.mark.parametrize(("is_remembered", "times"), [(True, 1), (False, 3)])
def test_the_history_is_shown_again_unless_the_guard_says_not(is_remembered, times):
    seen = []
    guard = plugin(
        screen_text=lambda _, run, text, origin: seen.append(text), screens_history_once=is_remembered
    )
    chat = Chat([call("read"), "one", "two", "three"], guard, tools=[read])
    for message in ("first", "second", "third"):
        chat.say(message)
    assert [seen.count(each) for each in ("first", BAD, "one")] == [times] * 3


def test_a_message_that_a_hook_edits_is_screened_again():
    def edit(context, request):
        if chat.model.requests:
            request.contents[0].parts[0].text = BAD

    chat = Chat(["one", "two"], RedactionPlugin(BAD), before_model_callback=edit)
    chat.say(), chat.say()
    assert chat.model.requests[1].contents[0].parts[0].text == "[REDACTED]"


def test_a_function_that_learns_a_secret_finds_it_in_the_history():
    secrets = [BAD]
    chat = Chat(["one", "two"], RedactionPlugin(lambda text: text.replace(secrets[-1], "#")))
    chat.say("old")
    secrets.append("old")
    chat.say()
    assert chat.model.requests[1].contents[0].parts[0].text == "#"


def test_a_failed_run_in_a_conversation_ends_in_a_clean_event():
    chat = Chat([ValueError(BAD)], RedactionPlugin(BAD))
    converse = chat.runner.converse(user_id="u", session_id="s", on_error="continue")
    assert converse(Flowable.just("hi")).blocking_last().error_message == "[REDACTED]"


@pytest.mark.parametrize(
    ("answer", "declared", "fix"), [(True, None, "raise Refusal"), ("x", (), "answers_in")]
)
def test_a_wrong_answer_fails_the_run_and_says_why(answer, declared, fix):
    chat = Chat(["ok"], plugin(screen_text=lambda *_: answer, answers_in=declared))
    error = chat.run().assert_error(TypeError).error
    assert fix in str(error) and "'own'" in error.__notes__[0]
    assert chat.session().events == []


def test_a_guarded_run_is_freed_without_the_cycle_collector():
    sessions = []

    def report(tool_context):
        sessions.append(weakref.ref(tool_context.invocation_context.session))
        tool_context.report_progress(BAD)

    chat = Chat([call("report"), "ok"], RedactionPlugin(BAD), tools=[report])
    gc.disable()
    try:
        assert chat.say(stream=True) == "ok"
        assert sessions[0]() is None
    finally:
        gc.enable()


def test_a_held_report_of_a_failed_call_comes_before_what_its_agent_does_next():
    async def work():
        yield "use sk-"
        raise OSError

    retry = plugin(wrap_agent=lambda self, agent, callback_context, source: source.retry(1))
    chat = Chat(
        [call("work"), "ok"], RedactionPlugin(API_KEY), retry, tools=[FunctionTool(work, streaming=True)]
    )
    assert [event.progress.value if event.progress else event.text for event in chat.events()] == [
        "",
        "use sk-",
        "ok",
    ]


EMAIL = r"[\w.+-]+@[\w-]+\.[\w.]*\w"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("To ann.smith123456@example.com, code 654321.", "To [REDACTED], code #."),
        ("Use sk-ab123456" + "fake" * 6, "Use [REDACTED]"),
        ("111111 annsmith222222@x.co 333333 now", "[REDACTED] # now"),
    ],
)
def test_what_one_guard_takes_out_does_not_hide_a_secret_from_another(order, text, clean):
    guards = [RedactionPlugin([EMAIL, API_KEY]), RedactionPlugin(r"\d{6}", replacement="#", name="codes")]
    assert Chat([text], *guards[::order]).say() == clean


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_state_key_with_a_secret_fails_the_run_and_the_result_is_kept(is_removed):
    def pay(tool_context):
        tool_context.state[f"paid:{BAD}"] = 10
        if is_removed:
            del tool_context.state[f"paid:{BAD}"]
        return "paid"

    chat = Chat([call("pay"), "ok"], RedactionPlugin(BAD), tools=[pay])
    run = chat.run().assert_error(ValueError)
    assert "'paid:[REDACTED]' was not written" in str(run.error)
    assert (chat.session().state, results(chat.session().events)) == ({}, [{"result": "paid"}])
    assert BAD not in dump(chat.session(), *run.values)


def test_a_callers_state_key_with_a_secret_stores_nothing():
    chat = Chat(["ok"], RedactionPlugin(BAD))
    chat.run(state={BAD: 1}).assert_error(ValueError)
    assert chat.session().events == []


def test_the_target_of_a_transfer_is_screened_unless_it_is_an_agent():
    def route(to: str, tool_context):
        tool_context.actions.transfer_to_agent = to[::-1]

    def routing(to):
        other = LlmAgent(f"{BAD}_desk", model=ScriptedLlm(["Hello."]))
        return Chat(
            [call("route", {"to": to[::-1]})], RedactionPlugin(BAD), tools=[route], sub_agents=[other]
        )

    assert routing(f"{BAD}_desk").say() == "Hello."
    (chat := routing(BAD)).run().assert_error(ValueError)
    assert BAD not in dump(chat.session())


@pytest.mark.parametrize(
    ("items", "reports", "result"),
    [
        (["ann@a.com", "bob@b.com"], ["[REDACTED]", "[REDACTED]"], "[REDACTED]"),
        (["To ann@a.com.\n", "Done"], ["To [REDACTED].\n", "Done"], "Done"),
        (["To ann@a.c", "om now"], ["To [REDACTED]", " now"], f"{WITHHELD} now"),
        ([["Oslo", "ann@a.com", "bob@b.com", "paid"]], [["Oslo", "[REDACTED]", "[REDACTED]", "paid"]], None),
        ([["ann@", "a.com"]], [["[REDACTED]", ""]], None),
    ],
)
def test_a_secret_in_one_report_does_not_uncover_the_next(items, reports, result):
    def work():
        yield from items

    chat = Chat([call("work"), "ok"], RedactionPlugin(EMAIL), tools=[FunctionTool(work, streaming=True)])
    events = chat.events()
    assert [event.progress.value for event in events if event.progress] == reports
    assert result is None or results(events) == [{"result": result}]


@pytest.mark.parametrize("guard", [RedactionPlugin(BAD), GuardrailPlugin(deny_output=BAD)])
def test_a_stored_key_with_a_secret_can_be_removed(guard):
    def forget(tool_context):
        del tool_context.state[BAD]

    chat = Chat([call("forget"), "ok"], guard, tools=[forget])
    store = chat.runner.session_service
    store.create_session(app_name="app", user_id="u", session_id="s", state={BAD: 1}).blocking_get()
    chat.events()
    assert chat.session().state == {}
