import pytest
from google.genai import types

from rxadk import Event
from rxadk.plugins import CachePlugin, RedactionPlugin
from rxadk.plugins.guards import _clean_history
from rxadk.plugins.guards._redactor import Redactor
from tests.support.guards import Chat, dump

BAD = "bluebird"


def with_history(chat, session="s", length=100):
    store = chat.runner.session_service
    stored = store.create_session(app_name="app", user_id="u", session_id=session).blocking_get()
    for number in range(length):
        store.append_event(stored, Event.from_text(f"old {number}", author="agent")).blocking_get()
    return chat


def test_a_later_turn_searches_only_what_is_new(monkeypatch):
    chat, searched = with_history(Chat(["one", "two"], RedactionPlugin(BAD))), []
    chat.say()
    monkeypatch.setattr(Redactor, "spans", lambda self, text, start=0: searched.append(text) or [])
    chat.say("again")
    assert "again" in searched and not [text for text in searched if text.startswith("old")]


EDITS = {
    "text": lambda part: setattr(part, "text", BAD),
    "call": lambda part: setattr(part, "function_call", types.FunctionCall(name="f", args={"a": [BAD]})),
    "odd key": lambda part: setattr(
        part, "function_call", types.FunctionCall(name="f", args={"a": {(1, 2): BAD}})
    ),
    "file": lambda part: setattr(part, "inline_data", types.Blob(data=BAD.encode(), mime_type="text/plain")),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("index", [3, 99])
def test_a_message_that_a_plugin_edits_is_searched_again(edit, index):
    def second_time(context, request):
        if chat.model.requests:
            EDITS[edit](request.contents[index].parts[0])

    chat = with_history(
        Chat(["one", "two", "three"], RedactionPlugin(BAD), before_model_callback=second_time)
    )
    for _ in range(3):
        chat.say()
    for request in chat.model.requests[1:]:
        sent = str(request.contents[index].model_dump())
        assert "[REDACTED]" in sent and BAD not in sent


def test_what_one_plugin_found_clean_another_still_searches():
    chat = with_history(Chat(["one"], RedactionPlugin(BAD), RedactionPlugin("old", name="other")))
    chat.say()
    assert "old" not in dump(*chat.model.requests[0].contents)


def test_a_function_that_learns_a_secret_finds_it_in_the_history():
    secrets = [BAD]
    chat = with_history(Chat(["one", "two"], RedactionPlugin(lambda text: text.replace(secrets[-1], "#"))))
    chat.say()
    secrets.append("old")
    chat.say()
    assert "old" not in dump(*chat.model.requests[1].contents)


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(_clean_history, "_MOST_DIGESTS", 10)
    with_history(Chat(["one"], plugin := RedactionPlugin(BAD))).say()
    assert len(plugin._clean_history._digests) == 10


@pytest.mark.parametrize("edit", [None, *EDITS])
def test_the_cache_tells_an_edited_history_from_the_same_one(edit):
    def in_second_session(context, request):
        if edit and context.session_id == "b":
            EDITS[edit](request.contents[3].parts[0])

    chat = Chat(["one", "two"], CachePlugin(), before_model_callback=in_second_session)
    assert [with_history(chat, each, 5).say(session=each) for each in "ab"] == [
        "one",
        "two" if edit else "one",
    ]
