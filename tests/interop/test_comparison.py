"""`from_adk` beside ADK's own runner. Each difference that is let through is named in docs/adk.md."""

import asyncio

import pytest
from google.adk.events import Event, EventActions
from google.adk.plugins import BasePlugin
from google.genai import types
from opentelemetry import context

from rxadk import StateConflictError
from rxadk.plugins import RedactionPlugin
from rxadk.testing import ScriptedLlm
from tests.support.adk import lookup, on_adk, on_rxadk
from tests.support.adk_comparison import Conversation, both


@pytest.mark.parametrize(
    "seeds", [[*range(18), 5057, 5115], pytest.param(range(20, 220), marks=pytest.mark.slow)], ids=len
)
async def test_a_plugin_sees_and_does_the_same_on_both_runners(seeds):
    for conversation in map(Conversation.of, seeds):
        on_adks, on_ours = await both(conversation)
        assert on_ours == on_adks, conversation


async def test_after_tool_follows_an_answer_for_a_tool_that_the_model_made_up():
    on_adks, on_ours = await both(
        Conversation("one", ("unknown call",), False, 1, "before_tool", "answers", 1)
    )
    assert on_ours == on_adks
    assert "after_tool" in [each[0] for each in on_ours]


async def test_the_callers_delta_comes_after_on_user_message_and_a_failure_is_an_event():
    on_adks, on_ours = await both(Conversation("one", ("text", "down"), False, 2, "on_event", "passes", 1))
    assert on_ours == on_adks
    assert [each[2].get("turn") for each in on_ours if each[0] == "on_user_message"] == [None, 0]
    assert [each[3][2] for each in on_ours if each[0] == "on_event"] == [None, "ConnectionError"]


@pytest.mark.parametrize("waits", [False, True])
async def test_a_read_and_then_a_write_is_never_lost_in_silence(waits):
    class Counter(BasePlugin):
        async def before_tool_callback(self, *, tool, tool_args, tool_context):
            calls = tool_context.state.get("calls", 0)
            if waits:
                await asyncio.sleep(0.001)
            tool_context.state["calls"] = calls + 1

    calls = [ScriptedLlm.call("lookup", {"order": each}) for each in "12"]
    app = on_rxadk([Counter("counter")], [calls, "done"], tools=[lookup])
    if waits:
        with pytest.raises(StateConflictError, match="calls"):
            await app.ask()
    else:
        await app.ask()
        assert (await app.session()).state == {"calls": 2}


async def test_a_chunk_that_a_plugin_makes_whole_is_stored_and_screened():
    class Finisher(BasePlugin):
        async def on_event_callback(self, *, invocation_context, event):
            asked.append(event.partial)
            actions = EventActions(state_delta={"finished": True})
            whole = Event(author="", partial=False, content=types.ModelContent("Key sk-1."), actions=actions)
            return whole if event.partial else None

    asked, app = [], on_rxadk([Finisher("finisher")], [["Hi."]])
    app.runner.plugin_manager.register_plugin(RedactionPlugin(r"sk-\d"))
    await app.ask(stream=True)
    assert (await app.stored(), asked) == (["hi", "Key [REDACTED].", "Hi."], [True, None])
    assert (await app.session()).state == {"finished": True}


@pytest.mark.parametrize("on", [on_adk, on_rxadk])
async def test_a_span_that_a_plugin_leaves_current_ends_with_its_run(on):
    class Tracing(BasePlugin):
        async def before_run_callback(self, *, invocation_context):
            found.append(context.get_value("run"))
            context.attach(context.set_value("run", invocation_context.invocation_id))

    found, app = [], on([Tracing("tracing")], ["One.", "Two."])
    await app.ask()
    await app.ask()
    assert (found, context.get_value("run")) == ([None, None], None)
