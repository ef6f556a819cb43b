"""A custom agent's code runs again from the top, and loses or repeats no step and no write."""

import asyncio

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    BaseAgent,
    Event,
    EventActions,
    FunctionTool,
    Maybe,
    ParallelAgent,
    RunConfig,
    StateConflictError,
)
from rxadk.context import LlmCallsLimitExceededError
from rxadk.plugins import RedactionPlugin
from tests.support.core import Chat, call
from tests.support.steps import (
    BLOCKED,
    CUT,
    answer,
    custom,
    down,
    fail,
    flow,
    instruction_in,
    payer,
    paying,
    results_in,
    said,
    step,
    told,
)


def test_code_that_pops_a_queue_skips_no_item(new_chat):
    class Each(BaseAgent):
        async def run_async_impl(self, ctx):
            while ctx.state["queue"]:
                ctx.state["item"] = ctx.state["queue"].pop(0)
                async for event in self.sub_agents[0].run_async(ctx):
                    yield event

    def pay(tool_context):
        ledger.append(tool_context.state["item"])

    ledger, tool = [], FunctionTool(pay, require_confirmation=True)
    chat = new_chat(Each("each", sub_agents=[step("billing", call("pay"), "Paid.", tools=[tool])]))
    events = chat.ask(state_delta={"queue": ["a", "b", "c"]})
    for _ in range(3):
        events = chat.ask(answer(events))
    assert (ledger, chat.session.state) == (["a", "b", "c"], {"queue": [], "item": "c"})


def test_code_that_skips_a_step_which_it_no_longer_needs_goes_on(new_chat):
    class Flow(BaseAgent):
        async def run_async_impl(self, ctx):
            for each in self.sub_agents[1:] if "customer" in ctx.state else self.sub_agents:
                async for event in each.run_async(ctx):
                    yield event

    steps = [step("identify", "Ann", output_key="customer"), step("help", down(), "Here you are.")]
    fail(chat := new_chat(Flow("flow", sub_agents=steps)))
    assert said(chat.ask()) == ["Here you are."]


def test_an_approval_reaches_a_fallback_step(new_chat):
    class WithFallback(BaseAgent):
        async def run_async_impl(self, ctx):
            for each in self.sub_agents:
                async for event in each.run_async(ctx):
                    yield event
                if ctx.last_outcome == "done":
                    return

    chat = new_chat(
        WithFallback("either", sub_agents=[step("fast", BLOCKED), payer(ledger := [], confirm=True)])
    )
    assert (said(chat.ask(answer(chat.ask()))), ledger) == (["Paid."], ["pay"])


def test_later_steps_run_after_an_approval_in_a_loops_last_round(new_chat):
    class UntilOk(BaseAgent):
        async def run_async_impl(self, ctx):
            *round, ship = self.sub_agents
            while ctx.state.get("verdict") != "ok":
                for each in round:
                    async for event in each.run_async(ctx):
                        yield event
            async for event in ship.run_async(ctx):
                yield event

    steps = [step("check", "ok", output_key="verdict"), payer([], confirm=True), step("ship", "Shipped.")]
    chat = new_chat(UntilOk("until", sub_agents=steps))
    assert said(chat.ask(answer(chat.ask()))) == ["Paid.", "Shipped."]


@pytest.mark.parametrize("steps_before", [0, 1])
def test_a_stored_write_is_not_repeated_by_a_resend(new_chat, steps_before):
    class Metered(BaseAgent):
        async def run_async_impl(self, ctx):
            for each in self.sub_agents:
                ctx.state["used"] = ctx.state.get("used", 0) + 1
                yield Event.from_text(f"Starting {each.name}.", author=self.name)
                async for event in each.run_async(ctx):
                    yield event

    steps = [*[step("a", "A.")][:steps_before], step("b", down(), "B.")]
    fail(chat := new_chat(Metered("metered", sub_agents=steps)))
    assert (said(chat.ask()), chat.session.state) == (["B."], {"used": len(steps)})


def test_code_that_drops_a_steps_tool_results_fails_before_a_second_payment(new_chat):
    class Quiet(BaseAgent):
        async def run_async_impl(self, ctx):
            async for event in self.sub_agents[0].run_async(ctx):
                if event.is_final_response():
                    yield event

    def model(request):
        return "Paid." if results_in(request) else call("pay")

    chat = new_chat(Quiet("quiet", sub_agents=[step("billing", model, tools=[paying(ledger := [])])]))
    error = chat.finish().assert_failure(RuntimeError).error
    assert str(error).startswith("Agent 'quiet' did not yield the tool results of 'billing'")
    assert ledger == ["pay"]


def test_the_output_of_a_step_whose_reply_is_kept_back_is_stored(new_chat):
    class Triage(BaseAgent):
        async def run_async_impl(self, ctx):
            async for _ in self.sub_agents[0].run_async(ctx):
                pass
            yield Event.from_text(f"Filed under {ctx.state['label']}.", author=self.name)

    chat = new_chat(Triage("triage", sub_agents=[step("classify", "billing", output_key="label")]))
    assert (said(chat.ask()), chat.session.state) == (["Filed under billing."], {"label": "billing"})


@pytest.mark.parametrize("is_assigned", [True, False])
def test_a_write_to_session_state_is_stored(new_chat, is_assigned):
    class Own(BaseAgent):
        async def run_async_impl(self, ctx):
            if is_assigned:
                ctx.session.state["cart"] = ["book"]
            else:
                ctx.session.state["cart"].append("book")
            yield Event.from_text("Added.", author=self.name)

    chat = new_chat(Own("own"))
    chat.ask(state_delta={"cart": []})
    assert chat.session.state == {"cart": ["book"]}


def test_a_write_that_follows_a_read_from_session_state_clashes(new_chat):
    class Count(BaseAgent):
        async def run_async_impl(self, ctx):
            count = ctx.session.state.get("n", 0)
            await asyncio.sleep(0.05)
            yield Event(author=self.name, actions=EventActions(state_delta={"n": count + 1}))

    chat = new_chat(ParallelAgent("both", sub_agents=[Count("a"), Count("b")]))
    chat.finish().assert_error(StateConflictError)
    assert chat.session.state == {"n": 1}


def test_code_sees_its_own_state_delta_again(new_chat):
    class Invoices(BaseAgent):
        async def run_async_impl(self, ctx):
            state = ctx.session.state
            while state.get("i", 0) < 3:
                yield Event(author=self.name, actions=EventActions(state_delta={"i": state.get("i", 0) + 1}))
                yield Event.from_text(f"Invoice {state['i']} of 3.", author=self.name)
                async for event in self.sub_agents[0].run_async(ctx):
                    yield event

    def pay(tool_context):
        ledger.append(tool_context.state["i"])

    ledger, tool = [], FunctionTool(pay, require_confirmation=True)
    chat = new_chat(Invoices("invoices", sub_agents=[step("billing", call("pay"), "Paid.", tools=[tool])]))
    events = chat.ask()
    for _ in range(3):
        events = chat.ask(answer(events))
    assert (said(events), ledger, chat.session.state) == (["Paid."], [1, 2, 3], {"i": 3})


def test_later_steps_run_after_an_approval_in_an_except_branch(new_chat):
    class WithFallback(BaseAgent):
        async def run_async_impl(self, ctx):
            fast, billing, ship = self.sub_agents
            try:
                async for event in fast.run_async(ctx):
                    yield event
            except ConnectionError:
                async for event in billing.run_async(ctx):
                    yield event
            async for event in ship.run_async(ctx):
                yield event

    steps = [step("fast", down()), payer(ledger := [], confirm=True), step("ship", "Shipped.")]
    chat = new_chat(WithFallback("either", sub_agents=steps))
    assert (said(chat.ask(answer(chat.ask()))), ledger) == (["Paid.", "Shipped."], ["pay"])


def test_code_gets_a_reply_that_it_kept_back_again(new_chat):
    class Triage(BaseAgent):
        async def run_async_impl(self, ctx):
            classify, *order = self.sub_agents
            labels = [event.text async for event in classify.run_async(ctx)]
            for each in order if labels == ["order"] else ():
                async for event in each.run_async(ctx):
                    yield event

    steps = [step("classify", "order"), payer(ledger := [], confirm=True), step("ship", "Shipped.")]
    chat = new_chat(Triage("triage", sub_agents=steps))
    assert (said(chat.ask(answer(chat.ask()))), ledger) == (["Paid.", "Shipped."], ["pay"])


def test_later_steps_run_although_the_code_read_a_value_that_is_redacted():
    class Router(BaseAgent):
        async def run_async_impl(self, ctx):
            staff, public, ship = self.sub_agents
            for each in (staff if ctx.state["email"].endswith("@example.com") else public, ship):
                async for event in each.run_async(ctx):
                    yield event

    steps = [payer(ledger := [], confirm=True), step("public", "Hello."), step("ship", "Shipped.")]
    chat = Chat(Router("router", sub_agents=steps), RedactionPlugin(r"\w+@example\.com"))
    chat.runner.session_service.create_session(
        app_name="router", user_id="u", session_id="s", state={"email": "ann@example.com"}
    ).blocking_get()
    assert (said(chat.ask(answer(chat.ask()))), ledger) == (["Paid.", "Shipped."], ["pay"])


def test_code_that_chose_its_way_from_temp_state_fails_after_the_approved_step(new_chat):
    class IfInStock(BaseAgent):
        async def run_async_impl(self, ctx):
            look, *order = self.sub_agents
            async for event in look.run_async(ctx):
                yield event
            for each in order if ctx.state.get("temp:ok") else ():
                async for event in each.run_async(ctx):
                    yield event

    def stock(tool_context):
        tool_context.state["temp:ok"] = True

    look = step("look", call("stock"), "In stock.", tools=[stock])
    steps = [look, payer(ledger := [], confirm=True), step("ship", "Shipped.")]
    chat = new_chat(IfInStock("shop", sub_agents=steps))
    run = chat.finish(answer(chat.ask())).assert_error(RuntimeError)
    assert str(run.error).startswith("Agent 'shop' ran again to go on with 'billing', and did not come to it")
    assert (said(run.values), ledger) == (["Paid."], ["pay"])


def test_the_output_of_a_step_whose_reply_is_kept_back_survives_a_later_failure(new_chat):
    class Triage(BaseAgent):
        async def run_async_impl(self, ctx):
            async for _ in self.sub_agents[0].run_async(ctx):
                pass
            async for event in self.sub_agents[1].run_async(ctx):
                yield event

    steps = [
        step("classify", "billing", output_key="label"),
        step("help", down(), "Here.", instruction="About {label}."),
    ]
    fail(chat := new_chat(Triage("triage", sub_agents=steps)))
    assert (said(chat.ask()), chat.session.state) == (["Here."], {"label": "billing"})


def test_a_new_reply_of_its_own_is_not_passed_over_for_a_stored_one(new_chat):
    class Archive(BaseAgent):
        async def run_async_impl(self, ctx):
            async for event in self.sub_agents[0].run_async(ctx):
                yield event
            if failures:
                yield Event.from_text("The archive is down.", author=self.name)
                raise failures.pop()
            filed = EventActions(state_delta={"filed": True})
            yield Event(author=self.name, content=types.ModelContent("Filed."), actions=filed)

    failures = [down()]
    fail(chat := new_chat(Archive("archive", sub_agents=[step("draft", "Dear Ann")])))
    assert (said(chat.ask()), chat.session.state) == (["Filed."], {"filed": True})


def test_code_may_keep_back_a_tool_result_that_ends_its_steps_turn(new_chat):
    class Triage(BaseAgent):
        async def run_async_impl(self, ctx):
            async for _ in self.sub_agents[0].run_async(ctx):
                pass
            yield Event.from_text(f"Filed under {ctx.state['label']}.", author=self.name)

    def record(label: str, tool_context):
        tool_context.state["label"] = label
        tool_context.actions.skip_summarization = True

    classify = step("classify", call("record", {"label": "billing"}), tools=[record])
    chat = new_chat(Triage("triage", sub_agents=[classify]))
    assert (said(chat.ask()), chat.session.state) == (["Filed under billing."], {"label": "billing"})


def test_code_may_yield_a_steps_events_as_new_ones(new_chat):
    class Rebuilding(BaseAgent):
        async def run_async_impl(self, ctx):
            async for event in self.sub_agents[0].run_async(ctx):
                yield Event(author=event.author, content=event.content, actions=event.actions)

    def model(request):
        return "Paid." if results_in(request) else call("pay")

    chat = new_chat(Rebuilding("own", sub_agents=[step("billing", model, tools=[paying(ledger := [])])]))
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay"])


def test_a_custom_step_after_a_wait_gets_the_turns_message():
    async def code(self, ctx):
        yield Event.from_text(f"Filed: {ctx.user_content.parts[0].text}", author=self.name)

    chat = Chat(flow(payer([], confirm=True), custom(code)))
    assert said(chat.ask(answer(chat.ask("Order 7"))))[-1] == "Filed: Order 7"


def test_what_a_step_inside_an_agent_tool_reads_is_an_input():
    async def code(self, ctx):
        for ctx.state["item"] in ("cats", "dogs"):
            async for event in self.sub_agents[0].run_async(ctx):
                yield event

    write = step("write", instruction_in, instruction="{item}", output_key="text")
    send = step("send", CUT, "Sent.", instruction="{text}")
    tool = AgentTool(flow(write, send), skip_summarization=True)
    Chat(custom(code, step("desk", call("flow", {"request": "Go."}), tools=[tool]))).ask()
    assert told(send) == ["cats", "dogs"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, LlmCallsLimitExceededError),
        ({"before_agent_callback": lambda context: Maybe.error(down)}, RuntimeError),
    ],
)
def test_an_endless_retry_of_a_step_ends(options, error, monkeypatch):
    monkeypatch.setattr("rxadk.agents._custom.MAX_SUBSCRIPTIONS", 20)
    worker = step("worker", down(), **options)
    chat = Chat(custom(lambda self, ctx: worker.run_async(ctx).retry(), worker))
    chat.finish(run_config=RunConfig(max_llm_calls=5)).assert_error(error)
