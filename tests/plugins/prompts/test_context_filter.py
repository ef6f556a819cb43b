import pytest
from google.genai import types
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from rxadk import BasePlugin, LlmAgent, LlmRequest, LoopAgent
from rxadk.plugins import ContextFilterPlugin, SaveFilesAsArtifactsPlugin
from rxadk.testing import ScriptedLlm, make_context, marbles
from rxadk.tools import load_artifacts
from tests.support.checks import Runtime, call, on_both, user
from tests.support.guards import Chat


def lookup() -> dict:
    """Look up."""
    return {"found": 1}


def kept(contents, **options):
    request = LlmRequest(contents=contents)
    ContextFilterPlugin(**options).before_model_callback(make_context(), request).test().assert_result()
    return request.contents


def model(*parts):
    return types.Content(role="model", parts=user(*parts).parts)


def pair(call_id=None):
    asked = types.Part(function_call=types.FunctionCall(id=call_id, name="f"), thought_signature=b"sig")
    return model(asked), user(types.Part(function_response=types.FunctionResponse(id=call_id, name="f")))


def test_it_passes_before_the_model_is_called():
    marbles.run(
        plugins=[ContextFilterPlugin(1), marbles.plugin("policy", before_model="|")], model="-a|"
    ).expect("""
        context_filter_plugin.before_model  ^|
        policy.before_model                   ^|
        model                                   ^-a|
    """)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_invocations_to_keep": 1},
        {"num_invocations_to_keep": 2},
        {"num_invocations_to_keep": 2, "custom_filter": lambda contents: contents[1:] or contents},
    ],
)
async def test_the_model_and_the_store_get_what_they_get_in_adk_python(options):
    turns = ["a", call("lookup"), [call("lookup"), call("lookup")], "b", "c", call("lookup"), "d"]
    ours, theirs = await on_both(
        lambda on: on.play([on.ContextFilterPlugin(**options)], turns, "wxyz", tools=[lookup])
    )
    assert ours == theirs
    assert len(ours.stored) == 14


async def test_remove_amount_keeps_the_prefix_where_adk_python_only_delays_its_first_trim():
    ours, theirs = await on_both(
        lambda on: on.play([on.ContextFilterPlugin(2, remove_amount=3)], "abcdefgh", "stuvwxyz")
    )
    assert [(len(each) + 1) // 2 for each in ours.requests] == [1, 2, 3, 4, 2, 3, 4, 2]
    assert [(len(each) + 1) // 2 for each in theirs.requests] == [1, 2, 3, 4, 2, 2, 2, 2]
    assert ours.requests[6][:3] == ours.requests[4]


def test_human_messages_in_a_row_are_one_invocation():
    contents = [user("a"), model("b"), user("c"), user("d"), *pair(), model("e")]
    assert kept(contents, num_invocations_to_keep=1) == contents[2:]


def test_model_turns_are_counted_as_in_java():
    contents = [user("a"), model("b"), user("c"), model("d"), user("e")]
    assert kept(contents, num_invocations_to_keep=1, unit="model_turn") == contents[2:]
    assert kept(contents, num_invocations_to_keep=2, unit="model_turn") == contents


@given(
    st.lists(st.sampled_from(["human", "model", "pair", "interrupted pair"]), max_size=12),
    st.booleans(),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from(["invocation", "model_turn"]),
)
def test_a_result_is_never_kept_without_its_call(steps, with_ids, keep, step, unit):
    contents = [user("start")]
    for index, kind in enumerate(steps):
        asked, answered = pair(f"id{index}" if with_ids else None)
        contents += {
            "human": [user("h")],
            "model": [model("m")],
            "pair": [asked, answered],
            "interrupted pair": [asked, user("h"), answered],
        }[kind]
    left = kept(contents, num_invocations_to_keep=keep, remove_amount=step, unit=unit)
    parts = [part for message in left for part in message.parts]
    assert left == contents[-len(left) :]
    assert sum(bool(part.function_call) for part in parts) == sum(
        bool(part.function_response) for part in parts
    )


async def test_a_filter_may_be_async_and_cannot_touch_the_session():
    async def shout(contents):
        contents[0].parts[0].text = "HI"
        return contents

    played = await Runtime(False).play([ContextFilterPlugin(custom_filter=shout)], "a")
    assert (played.requests[0][0]["parts"], played.stored[0]["parts"]) == ([{"text": "HI"}], [{"text": "hi"}])


@pytest.mark.parametrize("broken", [lambda _: None, lambda _: ["text"], lambda contents: contents + 1])
def test_a_filter_that_fails_fails_the_run_and_sends_nothing(broken):
    chat = Chat(["ok"], ContextFilterPlugin(custom_filter=broken))
    chat.run().assert_error(TypeError)
    assert chat.model.requests == []


@pytest.mark.parametrize(
    "options",
    [{"num_invocations_to_keep": 0}, {"remove_amount": 0}, {"unit": "turn"}, {"custom_filter": "x"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        ContextFilterPlugin(**options)


def questions(request):
    return [part.text for message in request.contents for part in message.parts if "?" in (part.text or "")]


def test_what_other_agents_say_starts_no_turn():
    steps = [LlmAgent(name, model=ScriptedLlm(["text"], repeat=True)) for name in ("writer", "critic")]
    chat = Chat(LoopAgent("loop", sub_agents=steps, max_iterations=3), ContextFilterPlugin(2))
    for message in ("One?", "Two?", "For context: three?"):
        chat.events(message)
    assert questions(steps[0].canonical_model.requests[-1]) == ["Two?", "For context: three?"]


class Answer(BaseModel):
    n: int


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (ScriptedLlm.call("load_artifacts", {"artifact_names": ["a"]}), {"tools": [load_artifacts]}),
        ("prose", {"output_schema": Answer}),
    ],
)
def test_what_the_runtime_adds_to_a_request_starts_no_turn(step, options):
    upload = types.Part(inline_data=types.Blob(data=b"hi", mime_type="text/plain", display_name="a"))
    chat = Chat(
        ['{"n": 1}', step, '{"n": 2}'], SaveFilesAsArtifactsPlugin(), ContextFilterPlugin(1), **options
    )
    chat.events(user("One?", upload))
    chat.events("Two?")
    assert questions(chat.model.requests[-1]) == ["Two?"]


def test_an_older_message_does_not_pass_for_the_last_one_when_a_hook_edits_that():
    class Notes(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            llm_request.contents[-1].parts.append(types.Part(text="Notes."))

    chat = Chat(["ok"] * 4, Notes("notes"), ContextFilterPlugin(1))
    for message in ("Yes?", "One?", "Two?", "Yes?"):
        chat.events(message)
    assert questions(chat.model.requests[-1]) == ["Yes?"]
