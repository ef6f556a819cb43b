"""A custom agent's code may catch a step's failure, give the step up, or be left by its caller."""

import asyncio
from contextlib import suppress

import pytest

from rxadk import (
    AgentTool,
    BaseAgent,
    BasePlugin,
    Event,
    EventActions,
    Flowable,
    FunctionTool,
    LoopAgent,
    SequentialAgent,
)
from tests.support.core import Chat, call
from tests.support.steps import BLOCKED, answer, down, fail, flow, payer, paying, results_in, said, step


class Code(BaseAgent):
    def __init__(self, function, *steps):
        super().__init__("code", sub_agents=steps)
        self.function = function

    def run_async_impl(self, ctx):
        return self.function(ctx, *self.sub_agents)


async def in_order(ctx, *steps):
    for each in steps:
        async for event in each.run_async(ctx):
            yield event


async def each_payee(ctx, work):
    for ctx.state["payee"] in ("ann", "bob", "cy"):
        try:
            async for event in work.run_async(ctx):
                yield event
        except ConnectionError:
            pass


def pays_the_payee(ledger, confirm=False):
    def pay(tool_context):
        ledger.append(tool_context.state["payee"])

    return FunctionTool(pay, require_confirmation=confirm)


def approve_all(chat):
    events = chat.ask()
    while events[-1].long_running_tool_ids:
        events = chat.ask(answer(events))
    return events


class FailsOnce(BasePlugin):
    def __init__(self, at):
        super().__init__("fails_once")
        self.at = at

    def before_persist_callback(self, invocation_context, event):
        if self.at and self.at(event):
            self.at = None
            raise down()


def test_a_result_whose_first_write_fails_is_stored():
    def model(request):
        return "Paid." if results_in(request) == [{"result": "ok"}] else call("pay")

    billing = step("billing", model, tools=[paying(ledger := [])])
    fail(chat := Chat(Code(in_order, billing), FailsOnce(Event.get_function_responses)))
    assert (said(chat.ask()), ledger) == (["Paid."], ["pay"])


def test_a_finished_call_is_stored_when_the_caller_leaves_at_its_siblings_progress():
    async def export(tool_context):
        await asyncio.sleep(1)
        await tool_context.report_progress("half")
        await asyncio.sleep(1)

    desk = step("desk", [call("pay"), call("export")], tools=[paying([]), export])
    chat = Chat(Code(in_order, desk))
    chat.run().take_while(lambda event: not event.progress).test(chat.clock)
    chat.clock.advance_by(100)
    assert [each.name for each in chat.session.events[-1].get_function_responses()] == ["pay"]


@pytest.mark.parametrize("first", [down(), BLOCKED])
def test_no_item_is_paid_twice_after_one_that_did_not_finish(new_chat, first):
    turns = [first, call("pay"), "Paid.", call("pay"), "Paid."]
    billing = step("billing", *turns, tools=[pays_the_payee(ledger := [], confirm=True)])
    approve_all(new_chat(Code(each_payee, billing)))
    assert ledger == ["bob", "cy"]


@pytest.mark.parametrize("confirm", [False, True])
def test_the_next_item_does_not_inherit_the_finished_steps_of_one_that_failed(confirm):
    check = step("check", "Fine.", instruction="Check {payee}.")
    turns = [down(), call("pay"), "Paid.", call("pay"), "Paid."]
    billing = step("billing", *turns, tools=[pays_the_payee(ledger := [], confirm)])
    approve_all(Chat(Code(each_payee, flow(check, billing))))
    checked = [request.config.system_instruction.split(".")[0] for request in check.model.requests]
    assert (checked, ledger) == (["Check ann", "Check bob", "Check cy"], ["bob", "cy"])


def test_a_retry_that_counts_its_tries_repeats_no_finished_step():
    async def retrying(ctx, work, ship):
        for ctx.state["try"] in range(3):
            try:
                async for event in work.run_async(ctx):
                    yield event
                break
            except ConnectionError:
                pass
        async for event in ship.run_async(ctx):
            yield event

    ledger = []
    mail = step("mail", down(), down(), "Sent.", instruction="This is try {try}.")
    ship = step("ship", call("ship"), "Shipped.", tools=[paying(ledger, "ship", confirm=True)])
    chat = Chat(Code(retrying, flow(payer(ledger), mail), ship))
    assert (said(approve_all(chat)), ledger, chat.session.state) == (
        ["Shipped."],
        ["pay", "ship"],
        {"try": 2},
    )


def test_a_failure_that_left_no_trace_is_not_played_again():
    billing = step("billing", down(), ValueError("bug"), *[call("pay"), "Paid."] * 3)
    billing.tools.append(pays_the_payee(ledger := [], confirm=True))
    chat = Chat(Code(each_payee, billing))
    chat.finish().assert_error(ValueError)
    approve_all(chat)
    assert ledger == ["ann", "bob", "cy"]


async def catching(ctx, slow, spare, ship):
    try:
        async for event in slow.run_async(ctx).timeout(30):
            yield event
    except TimeoutError:
        async for event in spare.run_async(ctx):
            yield event
    async for event in ship.run_async(ctx):
        yield event


def switching(ctx, slow, spare, ship):
    return Flowable.concat(slow.run_async(ctx).timeout(30, spare.run_async(ctx)), ship.run_async(ctx))


@pytest.mark.parametrize("function", [catching, switching])
def test_an_approval_reaches_the_fallback_after_a_timeout(function):
    async def search():
        ledger.append("search")
        await asyncio.sleep(100)

    ledger = []
    steps = [step("slow", call("search"), tools=[search]), payer(ledger, True), step("ship", "Shipped.")]
    assert (said(approve_all(Chat(Code(function, *steps)))), ledger) == (
        ["Paid.", "Shipped."],
        ["search", "pay"],
    )


@pytest.mark.parametrize("through", [lambda events: events, lambda events: events.map(lambda each: each)])
@pytest.mark.parametrize("stops_at", [Event.is_final_response, Event.get_function_responses])
def test_code_that_stopped_reading_one_step_waits_at_the_next(stops_at, through):
    async def checkout(ctx, quote, billing):
        async for event in through(quote.run_async(ctx)):
            yield event
            if stops_at(event):
                break
        async for event in billing.run_async(ctx):
            yield event
        yield Event.from_text(f"All done after {event.author}.", author="code")

    quote = step("quote", call("quote"), "Quoted.", tools=[paying(ledger := [], "quote")])
    chat = Chat(Code(checkout, quote, payer(ledger, confirm=True)))
    events = chat.ask()
    assert "code" not in [event.author for event in events]
    assert (said(chat.ask(answer(events))), ledger) == (
        ["Paid.", "All done after billing."],
        ["quote", "pay"],
    )


@pytest.mark.parametrize(
    ("then", "outcome"),
    [("end", "completed"), ("write", "completed"), ("wait", "cancelled"), ("say", "cancelled")],
)
def test_leaving_at_its_own_reply_closes_the_run_if_nothing_follows(then, outcome):
    async def summary(ctx):
        yield Event.from_text("Added.", author="code")
        if then == "wait":
            await asyncio.sleep(1)
            ends.append("went on")
        if then == "write":
            yield taking_a_credit(ctx)
        if then == "say":
            yield Event.from_text("More.", author="code")

    class Ends(BasePlugin):
        def on_run_end_callback(self, invocation_context, outcome):
            ends.append(outcome.value)

    ends = []
    chat = Chat(SequentialAgent("flow", sub_agents=[step("add", "Ok."), Code(summary)]), Ends("ends"))
    chat.run().take(2).test(chat.clock)
    chat.clock.advance_by(10)
    assert (ends, said(chat.session.events)) == ([outcome], ["hi", "Ok.", "Added."])


def test_an_endless_stream_of_its_own_replies_can_be_left():
    def ticker(ctx):
        return Flowable.interval(60).map(lambda tick: Event.from_text(f"Tick {tick}", author="code"))

    chat = Chat(Code(ticker))
    observer = chat.run().take(1).test(chat.clock)
    chat.clock.advance_by(70)
    assert said(observer.assert_complete().values) == ["Tick 0"]


def taking_a_credit(ctx):
    return Event(
        author="code", actions=EventActions(state_delta={"credits": ctx.state.get("credits", 10) - 1})
    )


def test_code_with_no_steps_does_not_write_twice(new_chat):
    async def render(ctx):
        yield taking_a_credit(ctx)
        if failures:
            raise failures.pop()
        yield Event.from_text("Rendered.", author="code")

    failures = [down()]
    fail(chat := new_chat(Code(render)))
    assert (said(chat.ask()), chat.session.state) == (["Rendered."], {"credits": 9})


def test_code_that_reports_an_error_again_still_stops_its_workflow():
    async def lookup(ctx):
        yield Event(author="code", error_code="NOT_FOUND")

    chat = Chat(flow(Code(lookup), payer(ledger := [])))
    assert [event.error_code for event in chat.ask() + chat.ask()] == ["NOT_FOUND"] * 2
    assert ledger == []


def test_a_loops_checker_counts_each_round_once():
    async def check(ctx):
        rounds = ctx.state.get("rounds", 0) + 1
        yield Event(author="code", actions=EventActions(state_delta={"rounds": rounds}, escalate=rounds == 3))

    chat = Chat(LoopAgent("loop", sub_agents=[edit := step("edit", "Edited."), Code(check)]))
    chat.run().take(2).test(chat.clock)
    chat.clock.advance_by(1)
    chat.ask()
    assert len(edit.model.requests) == 3


def test_code_inside_an_agent_tool_does_not_write_twice():
    async def metered(ctx, work):
        yield taking_a_credit(ctx)
        async for event in work.run_async(ctx):
            yield event

    buy, tool = call("code", {"request": "Buy"}), AgentTool(Code(metered, step("shop", down(), "Bought.")))
    fail(chat := Chat(step("desk", buy, buy, "Done.", tools=[tool])))
    assert (said(chat.ask()), chat.session.state) == (["Done."], {"credits": 9})


def test_a_write_whose_event_was_not_stored_is_made_once():
    async def batches(ctx, send):
        while ctx.state.get("batch", 0) < 2:
            ctx.state["batch"] = ctx.state.get("batch", 0) + 1
            async for event in send.run_async(ctx):
                yield event

    fail(chat := Chat(Code(batches, step("send", "Sent.")), FailsOnce(lambda event: event.author == "send")))
    assert (said(chat.ask()), chat.session.state) == (["Sent.", "Sent."], {"batch": 2})


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_last_write_vanishes_with_a_step_that_after_agent_rejects(is_wrapped):
    async def counting(ctx, work):
        async for event in work.run_async(ctx):
            yield event
        ctx.state["jobs"] = ctx.state.get("jobs", 0) + 1

    class Wraps(BasePlugin):
        def wrap_agent(self, agent, callback_context, source):
            return source.timeout(60)

    def rejects_once(callback_context):
        if failures:
            raise failures.pop()

    code, failures = Code(counting, step("work", "Done.")), [down()]
    code.after_agent_callback = rejects_once
    fail(chat := Chat(code, *[Wraps("wraps")] * is_wrapped))
    chat.ask()
    assert chat.session.state == {"jobs": 1}


@pytest.mark.parametrize(
    "use",
    [
        lambda state: state.modify("log", lambda log: [*log, "paid"]),
        lambda state: state["log"].append("paid"),
        lambda state: state.to_dict(),
    ],
)
def test_a_retry_that_keeps_a_log_pays_once(use):
    def pay(tool_context):
        ledger.append("pay")
        use(tool_context.state)

    async def retrying(ctx, work):
        for count in range(2):
            ctx.state["log"] = [*ctx.state.get("log", []), count]
            with suppress(ConnectionError):
                async for event in work.run_async(ctx):
                    yield event

    ledger, steps = [], [step("billing", call("pay"), "Paid.", tools=[pay]), step("mail", down(), "Sent.")]
    assert (said(Chat(Code(retrying, flow(*steps))).ask()), ledger) == (["Paid.", "Sent."], ["pay"])


@pytest.mark.parametrize("is_in_event", [False, True])
def test_a_write_that_differs_the_second_time_is_stored(is_in_event):
    async def poll(ctx):
        delta = {"status": "running" if failures else "finished"}
        ctx.state.update({} if is_in_event else delta)
        yield Event(author="code", actions=EventActions(state_delta=delta if is_in_event else {}))
        if failures:
            raise failures.pop()

    failures = [down()]
    fail(chat := Chat(Code(poll)))
    chat.ask()
    assert chat.session.state == {"status": "finished"}


def test_code_with_no_steps_sees_the_value_that_it_replaced(new_chat):
    async def desk(ctx):
        number = ctx.state["last"] = ctx.state.get("last", 0) + 1
        yield Event.from_text(f"Opening {number}.", author="code")
        if failures:
            raise failures.pop()
        yield Event.from_text(f"Filed {number}.", author="code")

    failures = [down()]
    fail(chat := new_chat(Code(desk)))
    assert said(chat.ask() + chat.ask("another")) == ["Filed 1.", "Opening 2.", "Filed 2."]


@pytest.mark.parametrize("first", [down(), Flowable.never()])
@pytest.mark.parametrize("has_own_error", [False, True])
def test_a_resend_tries_again_after_code_that_alerts_and_raises(first, has_own_error):
    async def alerting(ctx, work, alert):
        try:
            async for event in work.run_async(ctx).timeout(30):
                yield event
        except OSError as error:
            async for event in alert.run_async(ctx):
                yield event
            if has_own_error:
                raise down() from error
            raise

    chat = Chat(Code(alerting, step("work", first, "Done."), step("alert", "Alerted.")))
    chat.finish().assert_error(OSError)
    assert said(chat.ask()) == ["Done."]


def test_code_that_raises_its_first_error_at_the_end_pays_no_one_twice():
    async def every_payee(ctx, work):
        errors = []
        for ctx.state["payee"] in ("ann", "bob"):
            try:
                async for event in work.run_async(ctx):
                    yield event
            except ConnectionError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    billing = step("billing", down(), *[call("pay"), "Paid."] * 2, tools=[pays_the_payee(ledger := [])])
    fail(chat := Chat(Code(every_payee, billing)))
    fail(chat)
    assert ledger == ["bob"]
