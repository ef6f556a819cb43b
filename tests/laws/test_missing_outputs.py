"""A step that gave nothing sound is not done, and nothing stands in for its output."""

import pytest
from google.genai import types
from pydantic import BaseModel

from rxadk import AgentTool, FunctionTool, LlmResponse, SequentialAgent, step_outcomes
from rxadk.plugins import CachePlugin, GuardrailPlugin
from tests.support.core import Chat, agent, call, raising
from tests.support.steps import BLOCKED, answer, down, fail, flow, payer, step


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


@pytest.mark.parametrize("text", ["", "\n"])
def test_blank_text_is_no_output(text):
    quote = agent(ending_with(types.Part(text=text)), output_key="amount")
    chat = Chat(flow(quote, payer(ledger := [], instruction="Pay {amount}.")))
    assert (chat.ask()[-1].error_code, ledger, chat.session.state) == ("EMPTY_RESPONSE", [], {})


def test_a_step_that_fails_in_after_agent_saves_no_output():
    chat = Chat(agent("-5 euros", output_key="price", after_agent_callback=raising(down())))
    fail(chat, state_delta={"price": "10 euros"})
    assert list(step_outcomes(chat.session).values()) == ["failed"]
    assert chat.session.state == {"price": "10 euros"}


def after_a_blocked_quote(new_chat, *steps):
    quote = step("quote", BLOCKED, output_key="amount")
    desk = step("desk", call("quote", {"request": "Price?"}), "Asked.", tools=[AgentTool(quote)])
    chat = new_chat(flow(desk, *steps))
    names = {"app_name": "flow", "user_id": "u", "session_id": "s"}
    chat.runner.session_service.create_session(**names, state={"amount": "900"}).blocking_get()
    return chat


def test_an_instruction_function_cannot_read_the_old_output_of_a_refused_agent_tool(new_chat):
    last = step("last", "Paid.", instruction=lambda context: f"Pay {context.state['amount']}.")
    chat = after_a_blocked_quote(new_chat, last)
    chat.finish().assert_error(LookupError)
    assert last.model.requests == []


def test_the_old_output_of_a_refused_agent_tool_is_still_withheld_after_a_wait(new_chat):
    last = step("last", "Paid.", instruction="Pay {amount}.")
    chat = after_a_blocked_quote(new_chat, payer([], confirm=True), last)
    chat.finish(answer(chat.ask())).assert_error(LookupError)
    assert last.model.requests == []


def test_the_cache_does_not_use_up_the_tries_at_a_schema():
    judge = agent("Yes.", "Yes.", '{"approved": true}', output_schema=Verdict, output_key="verdict")
    chat = Chat(judge, CachePlugin())
    chat.ask()
    assert chat.session.state == {"verdict": {"approved": True}}
