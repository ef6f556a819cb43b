import pytest
from google.genai import types

from rxadk import BasePlugin, Event, LlmAgent, LlmResponse, Maybe
from rxadk.testing import make_context, make_invocation, make_request


class Closed(BasePlugin):
    def before_model_callback(self, callback_context, llm_request):
        is_closed = callback_context.state.get("app:closed")
        return Maybe.just(LlmResponse.from_text("closed")) if is_closed else Maybe.empty()


def test_one_hook_by_itself():
    hook = Closed("closed").before_model_callback
    hook(make_context(), make_request()).test().assert_result()
    hook(make_context(state={"app:closed": True}), make_request()).test().assert_value_count(1)


def test_an_invocation_has_what_it_was_given():
    earlier = Event.from_text("before", author="shop")
    invocation = make_invocation("now", events=[earlier], agent=LlmAgent("shop"), user_id="u7")
    assert (invocation.agent_name, invocation.user_id) == ("shop", "u7")
    assert [event.text for event in invocation.events] == ["before"]
    assert invocation.user_content.parts[0].text == "now"


def test_steps_share_their_invocation_and_nothing_else():
    invocation = make_invocation()
    first, second = make_context(invocation), make_context(invocation)
    assert first.invocation_id == second.invocation_id != make_context().invocation_id
    assert first.event_id != second.event_id


async def test_a_context_records_writes_and_has_stores():
    context = make_context()
    context.state["seen"] = 1
    context.request_confirmation("Sure?")
    await context.save_artifact("a.txt", types.Part(text="kept"))
    assert context.actions.state_delta == {"seen": 1}
    assert list(context.actions.requested_tool_confirmations) == [context.function_call_id]
    assert (await context.load_artifact("a.txt")).text == "kept"


def test_a_request_alternates_its_speakers():
    request = make_request("q", "a", "q2", instruction="Be brief.")
    assert [(each.role, each.parts[0].text) for each in request.contents] == [
        ("user", "q"),
        ("model", "a"),
        ("user", "q2"),
    ]
    assert request.instruction_text == "Be brief."


def test_options_that_would_be_lost_are_refused():
    with pytest.raises(TypeError, match="give state to make_invocation"):
        make_context(make_invocation(), state={})
    with pytest.raises(TypeError, match="not list"):
        make_request(["a", "b"])


def test_state_of_every_scope_is_there():
    state = {"plain": 1, "app:a": 2, "user:u": 3, "temp:t": object()}
    assert make_context(state=state, events=[Event.from_text("a", author="x")]).state.to_dict() == state
