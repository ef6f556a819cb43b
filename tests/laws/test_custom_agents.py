"""A custom agent keeps the laws as a workflow does, whatever shape its code has."""

import asyncio

from google.genai import types

from rxadk import (
    BaseAgent,
    Event,
    EventActions,
    FunctionTool,
    LoopAgent,
    SequentialAgent,
    StateConflictError,
    exit_loop,
)
from rxadk.plugins import GuardrailPlugin
from tests.support.core import Chat, agent, call, reply, texts


def payer(ledger, name="billing", confirm=True):
    tool = FunctionTool(lambda: ledger.append(name), name="pay", require_confirmation=confirm)
    return agent(call("pay"), "Paid.", name=name, tools=[tool])


def approval(events):
    return reply(events[-1].get_function_calls()[0], {"confirmed": True})


def said(events):
    return [text for text in texts(events) if text]


class Around(BaseAgent):
    """Runs an agent that is not in its `sub_agents`."""

    def __init__(self, name, helper):
        super().__init__(name)
        self.helper = helper

    async def run_async_impl(self, ctx):
        async for event in self.helper.run_async(ctx):
            yield event


def test_a_router_that_reads_the_message_takes_the_same_way_after_an_approval():
    class Router(BaseAgent):
        def run_async_impl(self, ctx):
            text = ctx.user_content.parts[0].text or ""
            return self.find_agent("billing" if "refund" in text else "faq").run_async(ctx)

    chat = Chat(Router("router", sub_agents=[payer(ledger := []), agent(name="faq")]))
    assert (said(chat.ask(approval(chat.ask("A refund, please")))), ledger) == (["Paid."], ["billing"])


def test_an_approval_is_not_lost_when_stored_state_sends_the_code_another_way():
    class UntilOk(BaseAgent):
        async def run_async_impl(self, ctx):
            while ctx.state.get("verdict") != "ok":
                for step in self.sub_agents:
                    async for event in step.run_async(ctx):
                        yield event

    steps = [agent("ok", name="check", output_key="verdict"), payer(ledger := [])]
    chat = Chat(UntilOk("until", sub_agents=steps))
    assert (said(chat.ask(approval(chat.ask()))), ledger) == (["Paid."], ["billing"])


def test_code_that_stops_reading_at_each_final_response_still_waits():
    class UpToTheReply(BaseAgent):
        async def run_async_impl(self, ctx):
            for step in self.sub_agents:
                async for event in step.run_async(ctx):
                    yield event
                    if event.is_final_response():
                        break

    ledger = []
    steps = [agent("Quoted."), payer(ledger), payer(ledger, "shipping", confirm=False)]
    chat = Chat(UpToTheReply("flow", sub_agents=steps))
    yes = approval(chat.ask())
    assert ledger == []
    chat.ask(yes)
    assert ledger == ["billing", "shipping"]


def test_an_approval_reaches_a_helper_that_is_not_a_sub_agent():
    chat = Chat(Around("own", payer(ledger := [])))
    assert (said(chat.ask(approval(chat.ask()))), ledger) == (["Paid."], ["billing"])


def test_a_helper_loop_that_exits_does_not_end_the_loop_round_it():
    inner = LoopAgent("inner", sub_agents=[agent(call("exit_loop"), call("exit_loop"), tools=[exit_loop])])
    steps = [Around("own", inner), agent("One.", "Two.", name="count")]
    assert said(Chat(LoopAgent("outer", sub_agents=steps, max_iterations=2)).ask()) == ["One.", "Two."]


def test_the_answer_to_its_own_call_is_for_its_code_to_read():
    class Publish(BaseAgent):
        async def run_async_impl(self, ctx):
            if ctx.user_content.parts[0].function_response:
                yield Event.from_text("Published.", author=self.name)
                return
            async for event in self.sub_agents[0].run_async(ctx):
                yield event
            ask = types.Part(function_call={"id": "q1", "name": "review", "args": {}})
            yield Event(author=self.name, content=types.ModelContent([ask]), long_running_tool_ids={"q1"})

    chat = Chat(Publish("publish", sub_agents=[agent("Draft.")]))
    assert said(chat.ask(approval(chat.ask()))) == ["Published."]


def test_a_workflow_stops_at_its_refused_reply():
    class Quote(BaseAgent):
        async def run_async_impl(self, ctx):
            yield Event.from_text("Project bluebird", author=self.name)

    flow = SequentialAgent("flow", sub_agents=[Quote("quote"), payer(ledger := [], confirm=False)])
    (refusal,) = Chat(flow, GuardrailPlugin(deny_output="bluebird")).ask()
    assert (refusal.custom_metadata["refused_by"], ledger) == ("guardrail", [])


def test_leaving_at_the_last_reply_of_a_nested_router_still_closes_the_run():
    class Router(BaseAgent):
        def run_async_impl(self, ctx):
            return self.sub_agents[0].run_async(ctx)

    def closing(callback_context):
        callback_context.state["closed"] = True

    steps = [agent("One."), Router("router", sub_agents=[agent("Two.", name="last")])]
    chat = Chat(SequentialAgent("flow", sub_agents=steps, after_agent_callback=closing))
    chat.run().take(2).test(chat.clock)
    chat.clock.advance_by(1)
    assert chat.session.state == {"closed": True}


def test_a_list_that_it_holds_clashes_with_its_steps_write():
    def note(tool_context):
        tool_context.state["log"].append("step")

    class Logged(BaseAgent):
        async def run_async_impl(self, ctx):
            log = ctx.state["log"]
            async for event in self.sub_agents[0].run_async(ctx):
                yield event
            log.append("own")
            ctx.state["log"] = log

    chat = Chat(Logged("logged", sub_agents=[agent(call("note"), "Noted.", tools=[note])]))
    chat.finish(state_delta={"log": []}).assert_error(StateConflictError)
    assert chat.session.state == {"log": ["step"]}


def test_a_state_delta_that_follows_a_read_clashes_with_another_session():
    class Count(BaseAgent):
        async def run_async_impl(self, ctx):
            count = ctx.state.get("user:n", 0)
            await asyncio.sleep(1)
            yield Event(author=self.name, actions=EventActions(state_delta={"user:n": count + 1}))

    chat = Chat(Count("count"))
    first = chat.start()
    chat.clock.advance_by(0.5)
    second = chat.runner.run_async(user_id="u", session_id="other", new_message="hi").test(chat.clock)
    chat.clock.advance_by(10)
    first.assert_complete()
    second.assert_error(StateConflictError)
    assert chat.session.state == {"user:n": 1}
