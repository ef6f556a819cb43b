import pytest
from google.genai import types
from hypothesis import given
from hypothesis import strategies as st

from rxadk import (
    DatabaseSessionService,
    Event,
    InMemorySessionService,
    LongRunningFunctionTool,
    LoopAgent,
    Maybe,
    ParallelAgent,
    SequentialAgent,
)
from rxadk.agents._history import History
from rxadk.data import _placeholders
from tests.support.core import Chat, agent, call, outline, plugin, raising, reply, texts


def test_a_thought_signature_stays_on_its_part():
    signed = types.Part(function_call=types.FunctionCall(name="work"), thought_signature=b"\x00sig")

    def work():
        return {}

    chat = Chat(agent(signed, "done", tools=[work]))
    chat.ask()
    (part,) = chat.requests[1].contents[1].parts
    assert (part.thought_signature, part.function_call.name) == (b"\x00sig", "work")


def test_a_call_that_lost_its_result_gets_a_stand_in():
    def work():
        return Maybe.never()

    for stop in ("cancel", "fail"):
        chat = Chat(
            agent(
                call("work"),
                "ok",
                tools=[work],
                before_tool_callback=raising(KeyError()) if stop == "fail" else None,
            )
        )
        chat.finish().dispose()
        chat.ask("again")
        _, asked, answered, again = outline(chat.requests[1])
        assert (asked, again) == ("model: call work", "user: again")
        assert answered.startswith("user: result work {'error': 'This call was interrupted")


def test_a_long_running_tools_late_result_follows_its_call():
    def export():
        return None

    chat = Chat(
        agent(call("export"), "still waiting", "exported", "bye", tools=[LongRunningFunctionTool(export)])
    )
    (asking,) = chat.ask()
    (pending,) = asking.get_function_calls()
    assert asking.long_running_tool_ids == {pending.id}
    chat.ask("well?")
    assert "still running" in outline(chat.requests[1])[2]
    assert texts(chat.ask(reply(pending, {"rows": 3}))) == ["exported"]
    first, meanwhile, *rest = outline(chat.requests[2])
    assert (first, rest) == ("user: hi", ["model: call export", "user: result export {'rows': 3}"])
    assert meanwhile.endswith("[user] said: well?, [you] said: still waiting")
    chat.ask("thanks")
    assert outline(chat.requests[3])[2:5] == [
        "user: result export {'rows': 3}",
        "user: well?",
        "model: still waiting",
    ]


def test_a_run_reads_each_event_once(monkeypatch):
    read, add = [], History._add
    monkeypatch.setattr(History, "_add", lambda self, event: read.append(event.id) or add(self, event))
    for include_contents in ("default", "none"):
        Chat(
            LoopAgent("l", sub_agents=[agent(*"abcde", include_contents=include_contents)], max_iterations=5)
        ).ask()
    assert len(read) == len(set(read)) == 10


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    store = InMemorySessionService() if request.param == "memory" else DatabaseSessionService(tmp_path / "db")
    yield store
    store.close().blocking_await()


def say_to(chat, *messages):
    for message in messages:
        chat.run(message).to_list().blocking_get()


def long_chat(store, *plugins):
    chat = Chat(agent(*["ok"] * 20), *plugins, session_service=store)
    say_to(chat, *map(str, range(12)))
    return chat


def test_a_turn_reads_and_wraps_only_what_is_new(store, monkeypatch):
    chat = long_chat(store, plugin(before_model=lambda context, request: request.contents[-1] and None))
    read, made, add, new = [], [], History._add, _placeholders._new
    monkeypatch.setattr(History, "_add", lambda self, event: read.append(event.text) or add(self, event))
    monkeypatch.setattr(_placeholders, "_new", lambda kind: made.append(kind) or new(kind))
    say_to(chat, "last")
    assert read == ["11", "ok", "last"]
    assert 0 < len(made) < 10


def test_an_edit_to_an_old_message_reaches_one_request_alone(store):
    def edit(context, request):
        if context.user_content.parts[0].text == "edit":
            request.contents[2].parts[0].text = "edited"

    chat = long_chat(store, plugin(before_model=edit))
    say_to(chat, "edit", "after")
    assert [outline(request)[2] for request in chat.requests[-3:]] == ["user: 1", "user: edited", "user: 1"]
    assert chat.session.events[2].text == "1"


@pytest.mark.parametrize(
    ("edit", "first"),
    [
        (lambda events: events.pop(0), "model: ok"),
        (lambda events: setattr(events[0].content.parts[0], "text", "edited"), "user: edited"),
    ],
)
def test_an_edit_to_the_runs_own_events_lasts_for_that_run(store, edit, first):
    def edit_once(context):
        if context.user_content.parts[0].text == "edit":
            edit(context.events)

    chat = long_chat(store, plugin(before_run=edit_once))
    say_to(chat, "edit", "after")
    assert [outline(request)[0] for request in chat.requests[-2:]] == [first, "user: 0"]


def test_a_late_result_does_not_change_earlier_requests(store):
    def export():
        return None

    worker = agent(call("export"), *["ok"] * 20, tools=[LongRunningFunctionTool(export)])
    chat = Chat(worker, session_service=store)
    say_to(chat, *map(str, range(12)))
    say_to(chat, reply(chat.session.events[1].get_function_calls()[0], {"rows": 3}), "thanks")
    assert ["rows" in str(outline(request)) for request in chat.requests[-3:]] == [False, True, True]


def test_another_tree_on_the_same_session_gets_its_own_history(store):
    def app(inner):
        left, right = agent(*["left"] * 3, name="left"), agent(*["right"] * 3, name="right")
        root = ParallelAgent("root", sub_agents=[inner("inner", sub_agents=[left, right])])
        return Chat(root, session_service=store), left

    say_to(app(SequentialAgent)[0], "1", "2")
    chat, left = app(ParallelAgent)
    say_to(chat, "3")
    assert "right" not in str(outline(left.canonical_model.requests[0]))


def parts(kind):
    keys = st.lists(
        st.sampled_from([("1", "f"), ("2", "f"), ("3", "g"), (None, "f"), (None, "g")]),
        min_size=1,
        max_size=3,
    )
    return keys.map(lambda pairs: [types.Part(**{kind: {"id": id_, "name": name}}) for id_, name in pairs])


def events_of(author, role, some_parts):
    return some_parts.map(lambda made: Event(author=author, content=types.Content(role=role, parts=made)))


def read(history, events):
    history.catch_up(events)
    return history.contents()


TEXT = st.just([types.Part(text="x")])


@given(
    st.lists(
        events_of("a", "model", parts("function_call") | TEXT)
        | events_of("a", "user", parts("function_response"))
        | events_of("user", "user", parts("function_response") | TEXT)
        | events_of("b", "model", parts("function_call")),
        max_size=8,
    )
)
def test_any_history_pairs_every_call_and_reads_the_same_in_steps(events):
    contents = read(History(agent(), None), events)

    def keys(content, kind):
        return [(item.id, item.name) for part in content.parts if (item := getattr(part, kind))]

    calls = [keys(content, "function_call") for content in contents]
    assert [[], *calls] == [*(keys(content, "function_response") for content in contents), []]
    stepwise = History(agent(), None)
    for length in range(len(events)):
        read(stepwise, events[:length])
    assert read(stepwise, events) == contents
    kept = History(agent(), None)
    for length in range(len(events) + 1):
        kept.catch_up(events, length)
        assert read(kept.copy(), events) == contents
