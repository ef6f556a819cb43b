"""A turn that goes on keeps what its finished steps wrote, and still meets what stopped it."""

import asyncio

import pytest

from rxadk import FunctionTool, LoopAgent, SequentialAgent, StateConflictError
from tests.support.core import Chat, agent, call, plugin, raising, reply, texts
from tests.support.steps import answer, down, flow, step


def retrying_runs():
    return plugin(wrap_run=lambda _, source: source.retry(1))


def checked_claim(pay):
    review = agent("Bad.", "Bad.", after_agent_callback=raising(ValueError("The claim is invalid.")))
    return SequentialAgent("claim", sub_agents=[review, pay])


def test_a_retry_does_not_get_past_a_failing_after_agent_check():
    Chat(checked_claim(pay := agent("Paid.", name="pay")), retrying_runs()).finish().assert_error(ValueError)
    assert pay.model.requests == []


def test_the_same_message_again_does_not_get_past_a_failing_after_agent_check():
    chat = Chat(checked_claim(pay := agent("Paid.", name="pay")))
    chat.finish().assert_error(ValueError)
    chat.finish().assert_error(ValueError)
    assert pay.model.requests == []


def test_a_retry_does_not_hide_a_lost_update():
    async def add(tool_context):
        count = tool_context.state.get("n", 0)
        await asyncio.sleep(1)
        tool_context.state["n"] = count + 1

    chat = Chat(agent([call("add"), call("add")], "Added both.", tools=[add]), retrying_runs())
    chat.finish().assert_error(StateConflictError)
    assert chat.session.state == {"n": 1}


def test_a_workflows_before_agent_hook_does_not_wipe_what_its_steps_wrote():
    def start(callback_context):
        callback_context.state["cart"] = []

    def add(tool_context):
        tool_context.state["cart"].append("book")

    pay = FunctionTool(lambda: None, name="pay", require_confirmation=True)
    steps = [agent(call("add"), "Added.", tools=[add]), agent(call("pay"), "Paid.", name="bill", tools=[pay])]
    chat = Chat(SequentialAgent("shop", sub_agents=steps, before_agent_callback=start))
    events = chat.ask(reply(chat.ask()[-1].get_function_calls()[0], {"confirmed": True}))
    assert (texts(events)[-1], chat.session.state) == ("Paid.", {"cart": ["book"]})


def test_a_finished_steps_temp_output_is_there_again():
    edit = agent(ConnectionError("down"), "Edited.", name="edit", instruction="Edit: {temp:draft}")
    chat = Chat(SequentialAgent("post", sub_agents=[agent("Dear Ann", output_key="temp:draft"), edit]))
    chat.finish().assert_error(ConnectionError)
    assert texts(chat.ask()) == ["Edited."]
    assert edit.model.requests[-1].config.system_instruction.startswith("Edit: Dear Ann")


@pytest.mark.parametrize("hooked", ["shop", "flow"])
def test_before_agent_does_not_wipe_what_a_waiting_step_wrote(hooked):
    def start(callback_context):
        callback_context.state["cart"] = []

    def add(tool_context):
        tool_context.state["cart"].append("book")

    def pay(tool_context):
        charged.extend(tool_context.state["cart"])

    charged, hooks = [], {"shop": {}, "flow": {}, hooked: {"before_agent_callback": start}}
    tools = [add, FunctionTool(pay, require_confirmation=True)]
    chat = Chat(
        flow(step("shop", call("add"), call("pay"), "Paid.", tools=tools, **hooks["shop"]), **hooks["flow"])
    )
    chat.ask(answer(chat.ask()))
    assert (charged, chat.session.state) == (["book"], {"cart": ["book"]})


def test_a_finished_call_still_ends_its_loop_when_a_sibling_fails():
    ledger, failures = [], [down()]

    def settle(tool_context):
        ledger.append("pay")
        tool_context.actions.escalate = True

    async def notify():
        await asyncio.sleep(1)
        if failures:
            raise failures.pop()

    close = step("close", [call("settle"), call("notify")], "Settled.", tools=[settle, notify])
    Chat(LoopAgent("rounds", sub_agents=[close], max_iterations=3), retrying_runs()).ask()
    assert ledger == ["pay"]


def test_a_workflows_before_agent_hook_can_refresh_its_own_key():
    def log_in(callback_context):
        callback_context.state["token"] = next(tokens)

    def pay(tool_context):
        used.append(tool_context.state["token"])

    tokens, used = iter(["old", "new"]), []
    billing = step("billing", call("pay"), "Paid.", tools=[FunctionTool(pay, require_confirmation=True)])
    chat = Chat(flow(step("quote", "Ten."), billing, before_agent_callback=log_in))
    chat.ask(answer(chat.ask()))
    assert (used, chat.session.state) == (["new"], {"token": "new"})
