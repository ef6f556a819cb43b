"""Code that runs again does not repeat what is done."""

import pytest

from rxadk import AgentTool, BaseAgent, Flowable, FunctionTool, SequentialAgent
from tests.support.core import Chat, agent, call, plugin, reply, texts


def payer(ledger, confirm=False):
    def pay():
        ledger.append("paid")
        return {"ok": True}

    tool = FunctionTool(pay, require_confirmation=confirm)
    return agent(call("pay"), "Paid.", call("pay"), "Paid.", name="payer", tools=[tool])


def approve(chat, events):
    return chat.ask(reply(events[-1].get_function_calls()[0], {"confirmed": True}))


def test_a_custom_agent_gets_its_first_message_and_finished_events_again():
    seen, ledger = [], []

    class Flow(BaseAgent):
        async def run_async_impl(self, ctx):
            ctx.state["starts"] = ctx.state.get("starts", 0) + 1
            seen.append(ctx.user_content.parts[0].text)
            for step in self.sub_agents:
                async for event in step.run_async(ctx):
                    if event.author == "quote":
                        seen.append(event.text)
                    yield event

    chat = Chat(Flow("flow", sub_agents=[agent("Ten euros.", name="quote"), payer(ledger, confirm=True)]))
    assert texts(approve(chat, chat.ask("Buy"))) == ["", "Paid."]
    assert (seen, ledger, chat.session.state["starts"]) == (["Buy", "Ten euros."] * 2, ["paid"], 1)


@pytest.mark.parametrize(("is_told", "payments"), [(False, 1), (True, 2)])
def test_an_agent_tool_goes_on_unless_the_model_was_told_of_its_failure(is_told, payments):
    ledger = []
    steps = [payer(ledger), agent(ConnectionError("down"), "Sent.", name="receipt")]
    buy = call("checkout", {"request": "Buy"})
    desk = agent(
        buy, buy, "Done.", name="desk", tools=[AgentTool(SequentialAgent("checkout", sub_agents=steps))]
    )
    if is_told:
        helper = plugin(on_tool_error=lambda *_: {"error": "down"})
    else:
        helper = plugin(wrap_run=lambda _, source: source.retry(1))
    assert texts(Chat(desk, helper).ask("Buy"))[-1] == "Done."
    assert len(ledger) == payments


def test_a_step_that_owes_an_output_and_says_nothing_stops_its_workflow():
    steps = [agent(Flowable.empty(), name="draft", output_key="mail"), agent("Sent.", name="send")]
    events = Chat(SequentialAgent("post", sub_agents=steps)).ask()
    assert [event.error_code for event in events] == ["EMPTY_RESPONSE"]


@pytest.mark.parametrize(("order", "payments"), [(1, 1), (2, 2)])
def test_the_same_text_with_other_state_is_a_new_turn(order, payments):
    ledger = []
    steps = [payer(ledger), agent(ConnectionError("down"), "Sent.", name="receipt")]
    chat = Chat(SequentialAgent("shop", sub_agents=steps))
    assert isinstance(chat.finish("Buy", state_delta={"order": 1}).error, ConnectionError)
    assert texts(chat.ask("Buy", state_delta={"order": order}))[-1] == "Sent."
    assert len(ledger) == payments
