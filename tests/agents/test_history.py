from google.genai import types
from hypothesis import given
from hypothesis import strategies as st

from rxadk import Event, LongRunningFunctionTool, LoopAgent, Maybe
from rxadk.agents._history import History
from tests.support.core import Chat, agent, call, outline, raising, reply, texts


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
    assert outline(chat.requests[2]) == ["user: hi", "model: call export", "user: result export {'rows': 3}"]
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


def parts(kind):
    keys = st.lists(
        st.sampled_from([("1", "f"), ("2", "f"), ("3", "g"), (None, "f"), (None, "g")]),
        min_size=1,
        max_size=3,
    )
    return keys.map(lambda pairs: [types.Part(**{kind: {"id": id_, "name": name}}) for id_, name in pairs])


def events_of(author, role, some_parts):
    return some_parts.map(lambda made: Event(author=author, content=types.Content(role=role, parts=made)))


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
    contents = History(agent(), None).up_to_date(events)

    def keys(content, kind):
        return [(item.id, item.name) for part in content.parts if (item := getattr(part, kind))]

    calls = [keys(content, "function_call") for content in contents]
    assert [[], *calls] == [*(keys(content, "function_response") for content in contents), []]
    stepwise = History(agent(), None)
    for length in range(len(events)):
        stepwise.up_to_date(events[:length])
    assert stepwise.up_to_date(events) == contents
