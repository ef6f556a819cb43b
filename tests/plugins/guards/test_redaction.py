import re
from dataclasses import dataclass

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    BaseAgent,
    BasePlugin,
    Event,
    Flowable,
    LlmAgent,
    LlmResponse,
    Maybe,
    ParallelAgent,
)
from rxadk.data import State
from rxadk.plugins import GuardrailPlugin, RedactionPlugin
from rxadk.testing import ScriptedLlm
from tests.support.guards import Chat, chunks, dump, results

call = ScriptedLlm.call
KEY, PATTERN = "sk-abc123xyz", r"sk-\w{6,}"


def redaction(**options):
    return RedactionPlugin(PATTERN, **options)


def everything(chat, events):
    """What the caller, the store and the model got."""
    return dump(*events, chat.session(), *chat.model.requests)


def assert_redacted(text):
    assert "[REDACTED]" in text
    assert "sk-" not in text and "123xyz" not in text


@pytest.mark.parametrize("cut", range(1, len(KEY)))
def test_a_function_sees_the_whole_of_a_split_secret(cut):
    plugin = RedactionPlugin(lambda text: text.replace(KEY, "***"))
    events = Chat([["It is " + KEY[:cut], KEY[cut:] + "."]], plugin).events(stream=True)
    assert chunks(events) == events[-1].text == "It is ***."


def test_with_longest_the_reply_streams_that_far_behind():
    first = LlmResponse.from_text("0123456789" * 3, partial=True)
    chat = Chat([Flowable.just(first).concat_with(Flowable.never())], redaction(longest=12))
    assert chunks(chat.run(stream=True).values) == "012345678901234567"


def test_a_stream_that_fails_keeps_what_it_was_holding():
    chat = Chat([["Here is the key, sk-abc", ConnectionError()]], redaction(longest=12))
    assert chunks(chat.run(stream=True).assert_error(ConnectionError).values) == "Here is the"


def test_thoughts_are_a_stream_of_their_own():
    def piece(text, thought=None):
        return LlmResponse(content=types.ModelContent([types.Part(text=text, thought=thought)]), partial=True)

    script = Flowable.just(
        piece("sk-abc", True), piece(" hello "), piece("123xyz", True), ScriptedLlm.say("ok")
    )
    events = Chat([script], redaction(longest=12)).events(stream=True)
    assert_redacted(dump(*events))
    assert chunks(events) == " hello "


def test_parallel_branches_keep_their_streams_apart():
    def speaker(name):
        pieces = [f"{name} has, as you asked, sk-abc", "123xyz for you"]
        slow = ScriptedLlm([pieces]).generate_content(None, stream=True)
        script = slow.concat_map(lambda each: Flowable.just(each).delay_subscription(1))
        return LlmAgent(name=name, model=ScriptedLlm([script]))

    both = ParallelAgent(name="both", sub_agents=[speaker("a"), speaker("b")])
    events = Chat(both, redaction(longest=12)).events(stream=True)
    for name in "ab":
        said = chunks(event for event in events if event.author == name)
        assert said == f"{name} has, as you asked, [REDACTED] for you"


def test_chunks_that_an_after_model_hook_rewrites_are_redacted_again():
    def lower(context, response):
        return LlmResponse.from_text(response.text.lower())

    pieces = list(f"the key is {KEY.upper()} and there is no other")
    chat = Chat([pieces], redaction(longest=12), after_model_callback=lower)
    events = chat.events(stream=True)
    assert chunks(events).startswith("the key is [REDACTED] and")
    assert_redacted(everything(chat, events))


def test_a_custom_agents_chunks_are_redacted():
    class Typist(BaseAgent):
        async def run_async_impl(self, ctx):
            for letter in (text := f"use {KEY} from now until tomorrow"):
                yield Event.from_text(letter, author=self.name, partial=True)
            yield Event.from_text(text, author=self.name)

    events = Chat(Typist("typist"), redaction(longest=12)).events(stream=True)
    assert chunks(events).startswith("use [REDACTED] from")
    assert events[-1].text == "use [REDACTED] from now until tomorrow"


@pytest.mark.parametrize("rule", [PATTERN, lambda text: re.sub(PATTERN, "[REDACTED]", text)])
def test_the_users_message_is_redacted_across_parts_and_in_text_files(rule):
    file = types.Part.from_bytes(data=b"\xef\xbb\xbfcafe\r\n" + KEY.encode(), mime_type="text/plain")
    message = types.UserContent(["sk-abc", "123xyz", file])
    chat = Chat(["ok"], RedactionPlugin(rule))
    assert_redacted(everything(chat, chat.events(message)))
    assert chat.model.requests[0].contents[0].parts[-1].inline_data.data == b"\xef\xbb\xbfcafe\r\n[REDACTED]"
    assert message.parts[0].text == "sk-abc"


def test_tool_arguments_results_and_state_are_redacted():
    @dataclass
    class Login:
        key: str

    got = []

    def login(key: str, tool_context) -> dict:
        got.append(key)
        tool_context.state["user:login"] = Login(KEY)
        return {"nested": [{"key": KEY}], KEY: 1, KEY + "0": 2, "card": 4111111111111111, "count": 3}

    chat = Chat(
        [call("login", {"key": KEY}), KEY],
        RedactionPlugin([PATTERN, r"\b\d{16}\b"]),
        tools=[login],
        output_key="said",
    )
    events = chat.events(state={"given": [KEY]})
    assert_redacted(everything(chat, events))
    mark = "[REDACTED]"
    assert got == [mark]
    assert results(events) == [{"nested": [{"key": mark}], mark: 1, f"{mark} 2": 2, "card": mark, "count": 3}]
    assert chat.session().state == {"given": [mark], "user:login": {"key": mark}, "said": mark}


def test_temp_state_reaches_tools_but_not_the_caller_or_the_model():
    got = []

    def fetch(tool_context) -> None:
        got.append(tool_context.state["temp:key"])
        tool_context.state["temp:copy"] = KEY

    chat = Chat([call("fetch"), "ok"], redaction(), tools=[fetch], instruction="Use {temp:key}.")
    assert_redacted(everything(chat, chat.events(state={"temp:key": KEY})))
    assert got == [KEY]


def test_history_stored_before_the_plugin_does_not_reach_the_model():
    chat = Chat(["first", "second"])
    chat.say(KEY)
    chat.runner.plugin_manager.register_plugin(redaction())
    chat.say("again")
    assert_redacted(dump(chat.model.requests[-1]))


@pytest.mark.parametrize("nesting", ["sub_agent", "agent_tool"])
def test_it_holds_inside_other_agents(nesting):
    def vault(tool_context) -> str:
        tool_context.state["key"] = KEY
        return KEY

    inner = ScriptedLlm([call("vault"), call("cached"), ["sk-abc", "123xyz"]])
    child = LlmAgent(
        name="child",
        model=inner,
        tools=[vault],
        before_tool_callback=lambda tool, args, context: {"cached": KEY} if tool.name == "cached" else None,
    )
    if nesting == "sub_agent":
        chat = Chat([call("transfer_to_agent", {"agent_name": "child"})], redaction(), sub_agents=[child])
    else:
        chat = Chat([call("child", {"request": KEY}), "ok"], redaction(), tools=[AgentTool(child)])
    assert_redacted(everything(chat, chat.events(stream=True)) + dump(*inner.requests))
    assert len(inner.requests) == 3


ANSWERS = {
    "on_user_message_callback": types.UserContent(KEY),
    "before_agent_callback": types.ModelContent(KEY),
    "before_model_callback": LlmResponse.from_text(KEY),
    "after_model_callback": LlmResponse.from_text(KEY),
    "before_tool_callback": {"key": KEY},
    "after_tool_callback": {"key": KEY},
    "after_agent_callback": types.ModelContent(KEY),
}


@pytest.mark.parametrize("hook", ANSWERS)
def test_it_holds_when_an_earlier_plugin_answers(hook):
    first = type("First", (BasePlugin,), {hook: lambda *_: Maybe.just(ANSWERS[hook])})("first")
    chat = Chat([call("look"), "ok"], first, redaction(), tools=[look])
    assert_redacted(everything(chat, chat.events()))


def look() -> str:
    return "found"


def test_the_usual_sources_are_clean_even_if_before_persist_is_hidden():
    class Stamp(BasePlugin):
        def before_persist_callback(self, invocation_context, event):
            return Maybe.just(event)

    def vault(tool_context) -> str:
        tool_context.state["key"] = KEY
        return KEY

    chat = Chat([call("vault"), KEY], Stamp("stamp"), redaction(), tools=[vault], output_key="said")
    assert_redacted(everything(chat, chat.events(KEY, state={"given": KEY})))


def test_it_hides_no_later_hook():
    seen = []
    chat = Chat([KEY], redaction(), after_model_callback=lambda context, response: seen.append(response.text))
    chat.say(KEY)
    assert seen == ["[REDACTED]"]


def test_a_call_that_awaits_approval_still_resumes():
    ran = []

    def pay(tool_context) -> None:
        if tool_context.tool_confirmation:
            return ran.append(tool_context.function_call_id)
        return tool_context.request_confirmation(hint=f"Pay with {KEY}?")

    chat = Chat([call("pay"), "paid"], RedactionPlugin([PATTERN, "[0-9a-f]{32}"]), tools=[pay])
    events = chat.events()
    assert_redacted(everything(chat, events))
    question = events[-1].get_function_calls()[0]
    yes = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
    assert chat.say(types.Part(function_response=yes)) == "paid"
    assert ran == [events[0].get_function_calls()[0].id]


def test_metadata_that_quotes_the_secret_is_dropped_and_signatures_stay():
    support = types.GroundingSupport(segment=types.Segment(text=KEY))
    reply = LlmResponse(
        content=types.ModelContent([types.Part(text=KEY, thought_signature=b"signed")]),
        grounding_metadata=types.GroundingMetadata(grounding_supports=[support]),
        custom_metadata={"echo": KEY},
    )
    [event] = Chat([reply], redaction()).events()
    assert_redacted(dump(event))
    assert (event.grounding_metadata, event.content.parts[0].thought_signature) == (None, b"signed")


@pytest.mark.parametrize(
    ("patterns", "text", "clean"),
    [(["abcd", "cdef"], "abcdef!", "[REDACTED]!"), (["[A-Z]{8}"], "a PASSWORD", "a [REDACTED]")],
)
def test_overlapping_secrets_and_repeated_passes_leave_one_mark(patterns, text, clean):
    assert Chat([text], RedactionPlugin(patterns)).say() == clean


@pytest.mark.parametrize(
    ("rule", "error"), [(lambda text: 1 / 0, ZeroDivisionError), (lambda text: None, TypeError)]
)
def test_a_failing_function_fails_the_run_and_stores_nothing(rule, error):
    chat = Chat(["ok"], RedactionPlugin(rule))
    chat.run(KEY).assert_error(error)
    assert chat.session().events == chat.model.requests == []


@pytest.mark.parametrize(
    ("secrets", "options", "message"),
    [
        ([], {}, "at least one"),
        ("(", {}, "not a regular expression"),
        (r"\d*", {}, "matches even empty text"),
        (b"key", {}, "takes regular expressions"),
        ("a", {"longest": 0}, "whole number"),
    ],
)
def test_bad_options_are_refused(secrets, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RedactionPlugin(secrets, **options)


@pytest.mark.parametrize("plugin", [RedactionPlugin("[A-Z]{4}"), GuardrailPlugin(deny_output="[A-Z]{4}")])
def test_live_objects_in_temp_state_are_not_read_or_shown_and_a_deleted_key_stays_deleted(plugin):
    rows, cycle = iter(["ABCD"]), {}
    cycle["self"] = cycle

    def keep(tool_context) -> None:
        tool_context.state.update({"temp:rows": rows, "temp:cycle": cycle, "temp:step": 2})
        del tool_context.state["old"]

    chat = Chat([call("keep"), "ok"], plugin, tools=[keep])
    assert chat.events(state={"old": 1})[1].actions.state_delta == {"old": State.REMOVED}
    assert (list(rows), chat.session().state) == (["ABCD"], {})


def test_edits_to_a_redacted_history_do_not_reach_the_session():
    def scribble(request):
        request.contents[0].parts[1].inline_data.data += b"!"
        return "ok"

    chat = Chat(["one", scribble, scribble])
    chat.say(types.UserContent([KEY, types.Part.from_bytes(data=b"png", mime_type="image/png")]))
    chat.runner.plugin_manager.register_plugin(redaction())
    chat.say(), chat.say()
    assert chat.model.requests[2].contents[0].parts[0].text == "[REDACTED]"
    assert chat.session().events[0].content.parts[1].inline_data.data == b"png"
