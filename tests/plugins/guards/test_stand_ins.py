import re

import pytest

from rxadk import InMemorySessionService
from rxadk.plugins import AuditLogPlugin, GuardrailPlugin, RecordingPlugin, RedactionPlugin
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
