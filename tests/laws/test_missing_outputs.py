"""A step that gave nothing sound is not done, and nothing stands in for its output."""

import pytest
from google.genai import types
from pydantic import BaseModel

from rxadk import FunctionTool, LlmResponse, SequentialAgent
from rxadk.plugins import GuardrailPlugin
from tests.support.core import Chat, agent, call


class Verdict(BaseModel):
    approved: bool


def ending_with(*parts, reason="STOP"):
    return LlmResponse(content=types.Content(role="model", parts=list(parts)), finish_reason=reason)


@pytest.mark.parametrize(
    ("nothing", "schema"),
    [
        (ending_with(), None),
        (ending_with(), Verdict),
        (ending_with(types.Part(text="Hmm.", thought=True)), None),
    ],
)
def test_a_reply_with_no_text_fails_a_step_that_owes_an_output(nothing, schema):
    review = agent(nothing, output_key="verdict", output_schema=schema)
    pay = agent("Paid.", name="pay", instruction="Follow {verdict}.")
    chat = Chat(SequentialAgent("claim", sub_agents=[review, pay]))
    events = chat.ask(state_delta={"verdict": "last week's"})
    assert (events[-1].error_code, pay.model.requests) == ("EMPTY_RESPONSE", [])
    assert chat.session.state == {"verdict": "last week's"}


def test_a_refused_result_that_ends_the_turn_stops_its_workflow():
    def look(tool_context):
        tool_context.actions.skip_summarization = True
        return {"text": "bluebird"}

    steps = [agent(call("look"), tools=[look]), pay := agent("Paid.", name="pay")]
    events = Chat(SequentialAgent("claim", sub_agents=steps), GuardrailPlugin(deny_output="bluebird")).ask()
    assert (len(events), pay.model.requests) == (2, [])


@pytest.mark.parametrize("reason", ["SAFETY", "MAX_TOKENS"])
def test_the_call_in_a_blocked_or_cut_reply_does_not_run(reason):
    paid, unsound = [], ending_with(types.Part(function_call={"name": "pay"}), reason=reason)
    (event,) = Chat(agent(unsound, tools=[FunctionTool(lambda: paid.append(1), name="pay")])).ask()
    assert (event.finish_reason, event.get_function_calls(), paid) == (reason, [], [])
