import json
import re
from urllib.parse import quote

import pytest
from google.genai import types
from pydantic import SecretStr

from rxadk import AgentTool, InMemorySessionService, LlmAgent
from rxadk.plugins import AuditLogPlugin, CachePlugin, GuardrailPlugin, RecordingPlugin, RedactionPlugin
from rxadk.testing import ScriptedLlm, marbles
from tests.support.guards import Chat, chunks, dump, results

call = ScriptedLlm.call
EMAIL, ANN, KEY = r"[\w.]+@[\w.]*\w", "ann@example.com", "k" * 32
STAND_IN = re.compile(r"\[REDACTED:\w+\]")


def redaction(**options):
    return RedactionPlugin([EMAIL, r"\d{4,}"], restore_for=["find"], **options)


@pytest.fixture
def tools():
    def find(email: str, pin: int = 0) -> dict:
        tools.got.append((email, pin))
        return {"email": email}

    def other(email: str) -> None:
        tools.got.append(email)

    tools = type("Tools", (list,), {"got": []})([find, other])
    return tools


def first_in(request):
    return STAND_IN.search(dump(*request.contents))[0]


def asking(name="find", change=lambda stand_in: stand_in):
    return lambda request: call(name, {"email": change(first_in(request))})


def test_only_a_named_tool_gets_the_value_and_a_later_turn_can_use_it(tools):
    chat = Chat(["Hello.", asking(), asking("other"), "ok"], redaction(), tools=tools)
    events = chat.events(f"I am {ANN}") + chat.events(f"Not bo@example.com, but {ANN}")
    stand_in = first_in(chat.model.requests[0])
    assert tools.got == [(ANN, 0), stand_in]
    assert results(events)[0] == {"email": stand_in}
    everything = dump(*events, chat.session(), *chat.model.requests)
    assert "example" not in everything and len(set(STAND_IN.findall(everything))) == 2


def test_a_number_is_restored_before_it_is_validated_and_judged(tools):
    script = [lambda request: call("find", {"email": "", "pin": first_in(request)}), "ok"]
    rule = GuardrailPlugin(allow_tools={"find": lambda args: args["pin"] == 4711})
    Chat(script, rule, redaction(), tools=tools).events("4711")
    assert tools.got == [("", 4711)]


@pytest.mark.parametrize(
    "change", [lambda text: text[:12] + text[13:], str.lower, lambda text: text[1:-1], lambda _: "[REDACTED]"]
)
def test_a_damaged_stand_in_is_an_error_for_the_model(tools, change):
    events = Chat([asking(change=change), "ok"], redaction(), tools=tools).events(ANN)
    assert tools.got == [] and "stand-in" in results(events)[0]["error"]


@pytest.mark.parametrize("where", [{"session": "other"}, {"user": "other"}])
def test_a_stand_in_is_useless_in_another_session(tools, where):
    chat = Chat(["Hello.", asking(), "ok"], redaction(), tools=tools)
    chat.say(ANN)
    events = chat.events(first_in(chat.model.requests[0]), **where)
    assert tools.got == [] and "error" in results(events)[0]


@pytest.mark.parametrize(("key", "got"), [(KEY, [(ANN, 0)]), (None, [])])
def test_with_a_key_it_outlasts_a_restart(tools, key, got):
    store = InMemorySessionService()
    for script, message in ((["Hello."], ANN), ([asking(), "ok"], "Find me.")):
        chat = Chat(script, redaction(key=key), tools=tools)
        chat.runner.session_service = store
        chat.events(message)
    assert tools.got == got


def test_a_value_that_only_its_label_marks_stays_hidden_when_the_tool_gives_it_back(tools, tmp_path):
    plugins = RedactionPlugin(r"(?<=name: )\w+", restore_for="find"), AuditLogPlugin(tmp_path / "audit.jsonl")
    chat = Chat([asking(), "ok"], *plugins, tools=tools)
    events = chat.events("name: Bluebird")
    chat.runner.close().blocking_await()
    assert tools.got == [("Bluebird", 0)]
    assert "Bluebird" not in dump(*events) + (tmp_path / "audit.jsonl").read_text()


def test_a_stream_has_the_same_stand_in_as_the_whole_reply():
    events = Chat([list(f"Write to {ANN} today.")], redaction()).events(stream=True)
    assert chunks(events) == events[-1].text and STAND_IN.search(events[-1].text)


def test_a_secret_cannot_hide_in_a_forged_stand_in():
    chat = Chat(["[REDACTED:bluebird]"], RedactionPlugin("bluebird", restore_for="find"))
    assert "bluebird" not in chat.say()


def test_its_recording_has_no_value_and_replays(tools, tmp_path):
    chat = Chat([asking(), "ok"], redaction(), RecordingPlugin(tmp_path), tools=tools)
    chat.events(ANN)
    chat.runner.close().blocking_await()
    [file] = tmp_path.iterdir()
    assert ANN not in file.read_text()
    marbles.replay(file, Chat([], redaction(), tools=tools).runner).expect_same()


@pytest.mark.parametrize(
    ("secrets", "options", "message"),
    [
        (str.lower, {"restore_for": "find"}, "patterns alone"),
        (EMAIL, {"restore_for": "find", "key": "short"}, "at least 32"),
        (EMAIL, {"key": KEY}, "Add restore_for"),
    ],
)
def test_bad_options_are_refused(secrets, options, message):
    with pytest.raises(ValueError, match=message):
        RedactionPlugin(secrets, **options)


def given_to_the_tool(message, pattern=EMAIL, written=lambda stand_in: stand_in, kind=str, name="use"):
    got = []

    def use(value: kind):
        got.append(value)

    script = [lambda request: call("use", {"value": written(first_in(request))}), "ok"]
    Chat(script, RedactionPlugin(pattern, restore_for=[name]), tools=[use]).events(message)
    return got


PASSWORD = r"(?<=password )\S+"


@pytest.mark.parametrize("password", ["50%25off", "Tr%41ub", "a%3Ab%5D", "ab\\\\cd"])
def test_a_value_that_looks_encoded_is_restored_as_it_was_typed(password):
    assert given_to_the_tool(f"password {password}", PASSWORD) == [password]


@pytest.mark.parametrize(
    ("pattern", "parts"),
    [
        (EMAIL, [f"I am {ANN}", "Where is it?"]),
        (EMAIL, ["My address is", ANN]),
        (EMAIL, [ANN, "bob@example.com"]),
        (r"(?<=password ).+", [f"password {ANN}", "Log in."]),
    ],
)
def test_a_value_does_not_take_in_the_part_beside_it(pattern, parts):
    assert given_to_the_tool(types.UserContent(parts), pattern) == [ANN]


def test_a_word_that_may_be_the_rest_of_a_secret_leaves_a_mark():
    clean = RedactionPlugin(EMAIL).redact(types.UserContent(["ann@example.c", "om is mine"]))
    assert [part.text for part in clean.parts] == ["[REDACTED]", "\n[Withheld by policy.] is mine"]


@pytest.mark.parametrize(
    ("kind", "encode"), [(SecretStr, str), (str, quote), (str, lambda text: quote(quote(text)))]
)
def test_a_damaged_stand_in_is_found_in_any_form(kind, encode):
    assert given_to_the_tool(ANN, written=lambda text: encode(text[:-3] + "]"), kind=kind) == []


@pytest.mark.parametrize(
    "encode", [lambda text: f"/?q={quote(text, safe='')}", lambda text: json.dumps({"q": text})]
)
def test_a_value_is_encoded_as_its_stand_in_was(encode):
    value = '+a"b\\c'
    assert given_to_the_tool(f"password {value}", PASSWORD, encode) == [encode(value)]


def test_tools_may_be_named_by_a_wildcard():
    assert given_to_the_tool(ANN, name="u*") == [ANN]


@pytest.mark.parametrize(("echo", "is_hidden"), [("statement_{}.pdf", True), ("ACC{}", True), ("1{}", False)])
def test_a_restored_number_is_hidden_unless_it_is_part_of_a_longer_one(echo, is_hidden):
    def find(email: str):
        return echo.format(email)

    chat = Chat([asking(), "ok"], RedactionPlugin(r"(?<=account )\d+", restore_for="find"), tools=[find])
    assert ("774411" not in str(results(chat.events("account 774411")))) == is_hidden


def test_it_is_restored_inside_an_agent_tool_with_no_plugins(tools):
    child = LlmAgent("child", model=ScriptedLlm([asking(), "ok"]), tools=tools)
    script = [lambda request: call("child", {"request": first_in(request)}), "ok"]
    Chat(script, redaction(), tools=[AgentTool(child, include_plugins=False)]).events(ANN)
    assert tools.got == [(ANN, 0)]


def test_the_cache_does_not_carry_a_stand_in_to_another_session(tools):
    chat = Chat([call("find", {"email": ANN}), "ok"] * 2, redaction(), CachePlugin(), tools=tools)
    chat.events(session="one"), chat.events(session="two")
    assert tools.got == [(ANN, 0)] * 2


@pytest.mark.parametrize("value", ["René", "one\ntwo", "a\\b", "50%25off"])
def test_a_value_that_was_found_in_json_is_restored_without_its_escapes(value):
    assert given_to_the_tool(json.dumps({"name": value}), r'(?<="name": ")[^"]+') == [value]


def test_a_value_that_was_found_in_a_query_is_restored_decoded():
    assert given_to_the_tool(f"/find?to={quote(ANN)}&n=1", r"(?<=to=)[^&]+") == [ANN]


@pytest.mark.parametrize(
    ("value", "reply", "is_kept"),
    [
        ("Will", "I will.", True),
        ("12", "See a12f.", True),
        ("4711", "a_4711.pdf", False),
        ("Annika", "ANNIKA", False),
    ],
)
def test_a_short_restored_value_is_hidden_only_as_a_word_of_its_own(tools, value, reply, is_kept):
    chat = Chat([asking(), reply], RedactionPlugin(r"(?<=guest )\w+", restore_for="find"), tools=tools)
    assert (chat.events(f"guest {value}")[-1].text == reply) == is_kept
