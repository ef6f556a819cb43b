"""What reaches the caller with no write to the store: progress, a child's events, and what `wrap_run` lets out."""

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    BasePlugin,
    Event,
    EventActions,
    Flowable,
    FunctionTool,
    LlmAgent,
    LlmResponse,
    Maybe,
)
from rxadk.plugins import GuardrailPlugin, RedactionPlugin
from rxadk.testing import ScriptedLlm
from rxadk.tools import load_artifacts
from tests.support.guards import Chat, chunks, dump, results

call, BAD = ScriptedLlm.call, "bluebird"
each_guard = pytest.mark.parametrize(
    "guard",
    [RedactionPlugin(BAD, longest=10), GuardrailPlugin(deny_output=BAD)],
    ids=["redaction", "guardrail"],
)


@each_guard
def test_progress_is_screened_and_the_rest_of_it_passes(guard):
    def search():
        yield from ("looking", {"found": [BAD]}, "done")

    events = Chat([call("search"), "ok"], guard, tools=[FunctionTool(search, streaming=True)]).events()
    first, _, last = [event.progress.value for event in events if event.progress]
    assert (first, last) == ("looking", "done")
    assert BAD not in dump(*events)


@each_guard
@pytest.mark.parametrize("include_plugins", [True, False])
def test_a_streamed_childs_events_are_screened(guard, include_plugins):
    def read(title: str) -> str:
        return BAD

    script = [call("read", {"title": "harmless"}), ["It is blue", "bird, as everyone here knows."]]
    child = LlmAgent(name="child", model=ScriptedLlm(script), tools=[read])
    tool = AgentTool(child, stream_events=True, include_plugins=include_plugins)
    events = Chat([call("child", {"request": "go"}), "ok"], guard, tools=[tool]).events(stream=True)
    childs = [event for event in events if event.author == "child"]
    assert [each.args for event in childs for each in event.get_function_calls()] == [{"title": "harmless"}]
    assert len(results(childs)) == 1
    assert childs[-1].text in ("It is [REDACTED], as everyone here knows.", "I can't help with that.")
    assert BAD not in dump(*events) + chunks(childs)


def test_two_calls_of_one_streamed_child_keep_their_streams_apart():
    pieces = [
        LlmResponse.from_text(each, partial=True) for each in ("Well now, it is blue", "bird, as you know.")
    ]
    slow = Flowable.just(*pieces, ScriptedLlm.say("ok")).concat_map(
        lambda each: Flowable.just(each).delay_subscription(1)
    )
    child = LlmAgent(name="child", model=ScriptedLlm([slow], repeat=True))
    tool = AgentTool(child, stream_events=True, include_plugins=False)
    script = [[call("child", {"request": "go"})] * 2, "ok"]
    events = Chat(script, RedactionPlugin(BAD, longest=10), tools=[tool]).events(stream=True)
    branches = {event.branch for event in events if event.author == "child"}
    assert len(branches) == 2
    for branch in branches:
        said = chunks(event for event in events if event.branch == branch and not event.turn_complete)
        assert said.startswith("Well now, it is [REDACTED]")


def rewritten(event):
    event.content.parts[0].text = BAD
    return event


CHANGES = {
    "edits": lambda source: source.map(rewritten),
    "adds": lambda source: source.concat_with(Flowable.just(Event.from_text(BAD, author="agent"))),
    "adds state": lambda source: Flowable.just(
        Event(author="agent", actions=EventActions(state_delta={"a": BAD}))
    ),
    "adds chunks": lambda source: Flowable.from_iterable(
        [Event.from_text(each, author="agent", partial=True) for each in f"the {BAD} is flying south"]
    ),
}


@each_guard
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_first", [True, False])
def test_what_wrap_run_lets_out_is_screened(guard, change, is_first):
    class Wrapper(BasePlugin):
        def wrap_run(self, invocation_context, source):
            return CHANGES[change](source)

    plugins = [Wrapper("wrapper"), guard]
    events = Chat(["fine"], *(plugins if is_first else reversed(plugins))).events()
    assert (events or change == "adds chunks") and BAD not in dump(*events) + chunks(events)


def test_chunks_that_wrap_run_only_delays_arrive_whole():
    class Late(BasePlugin):
        def wrap_run(self, invocation_context, source):
            return source.delay(1)

    events = Chat([list(f"aaaa {BAD} aaaa")], Late("late"), RedactionPlugin(BAD, longest=10)).events(
        stream=True
    )
    assert chunks(events) == "aaaa [REDACTED] aaaa"


@pytest.mark.parametrize("guard", [RedactionPlugin(BAD), GuardrailPlugin(deny_input=BAD)])
def test_a_loaded_artifact_is_screened(guard):
    def save(tool_context):
        file = types.Part.from_bytes(data=BAD.encode(), mime_type="text/plain")
        return tool_context.save_artifact("notes", file)

    script = [call("save"), call("load_artifacts", {"artifact_names": ["notes"]}), "ok"]
    (chat := Chat(script, guard, tools=[save, load_artifacts])).say()
    assert chat.model.requests[-1].contents[-1].parts[-1].text in ("[REDACTED]", "[Withheld by policy.]")


@pytest.mark.parametrize("from_hook", [False, True])
def test_a_denied_reply_does_not_replace_an_earlier_output(from_hook):
    answer = (lambda *_: Maybe.just(ScriptedLlm.say(BAD))) if from_hook else None
    chat = Chat([BAD], GuardrailPlugin(deny_output=BAD), output_key="said", before_model_callback=answer)
    assert chat.events(state={"said": "kept"})[-1].custom_metadata == {"refused_by": "guardrail"}
    assert chat.session().state == {"said": "kept"}
