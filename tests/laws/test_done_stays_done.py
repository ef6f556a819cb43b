"""Finished work is stored, and nothing runs it again. Every run ends."""

import asyncio
import gc
import threading
import time
import tracemalloc

import pytest
from google.genai import types

from rxadk import (
    AgentTool,
    BaseAgent,
    Completable,
    Flowable,
    FunctionTool,
    LlmAgent,
    LongRunningFunctionTool,
    Maybe,
    ParallelAgent,
    RunConfig,
    SequentialAgent,
)
from rxadk.testing import ScriptedLlm
from tests.support.core import Chat, agent, call, outline, plugin, raising, reply, results, spy, texts
from tests.support.steps import CUT, down, flow, payer, results_in, step

RECEIPT = {"receipt": 17}


def payment(paid, **options):
    def pay(tool_context):
        paid.append(1)
        tool_context.state["paid"] = True
        return RECEIPT

    return FunctionTool(pay, **options)


def order(paid):
    steps = [
        agent(call("pay"), "charged", name="bill", tools=[payment(paid)]),
        agent(OSError(), "shipped", name="ship"),
    ]
    return SequentialAgent("order", sub_agents=steps)


async def test_a_failure_waits_for_a_sibling_that_cannot_be_interrupted():
    has_begun = threading.Event()

    def pay():
        has_begun.set()
        time.sleep(0.05)
        return RECEIPT

    async def notify():
        await asyncio.to_thread(has_begun.wait)
        raise OSError

    def in_one_response():
        return agent([call("notify"), call("pay")], tools=[pay, notify])

    def in_two_branches():
        branches = [
            agent(call("pay"), Flowable.never(), tools=[pay]),
            agent(call("notify"), name="b", tools=[notify]),
        ]
        return ParallelAgent("both", sub_agents=branches)

    for root in (in_one_response, in_two_branches):
        has_begun.clear()
        chat = Chat(root())
        with pytest.raises(OSError):
            await chat.run().to_list()
        assert results(chat.session.events) == [RECEIPT]


def test_a_finished_call_is_stored_when_the_caller_leaves():
    chat = Chat(
        agent([call("pay"), call("hang")], tools=[payment([]), FunctionTool(Maybe.never, name="hang")])
    )
    chat.finish().dispose()
    chat.clock.advance_by(1)
    assert (results(chat.session.events), chat.session.state) == ([RECEIPT], {"paid": True})


async def test_a_cancellation_waits_for_a_call_on_a_thread_and_starts_no_other():
    has_begun, is_cancelled, paid = threading.Event(), threading.Event(), []

    def slow_pay():
        has_begun.set()
        is_cancelled.wait(20)
        time.sleep(0.02)
        return RECEIPT

    chat = Chat(agent([call("slow_pay"), call("pay")], tools=[slow_pay, payment(paid)]))
    run = asyncio.ensure_future(chat.run(run_config=RunConfig(tool_execution_mode="sequential")).to_list())
    await asyncio.to_thread(has_begun.wait)
    run.cancel()
    is_cancelled.set()
    await asyncio.wait([run])
    assert (results(chat.session.events), paid) == ([RECEIPT], [])


def test_a_result_passes_its_hooks_before_a_cancellation_takes_effect():
    slow = plugin(after_tool=lambda *_: Maybe.just({"receipt": "hidden"}).delay(2))
    chat = Chat(agent(call("pay"), tools=[payment([])]), slow)
    observer = chat.start()
    chat.clock.advance_by(1)
    observer.dispose()
    chat.clock.advance_by(10)
    assert results(chat.session.events) == [{"receipt": "hidden"}]


def test_a_result_whose_hook_fails_is_withheld_and_known_to_be_done():
    chat = Chat(agent(call("pay"), tools=[payment([])]), plugin(after_tool=raising(OSError())))
    chat.finish().assert_error(OSError)
    assert ("was carried out" in str(results(chat.session.events)), chat.session.state) == (
        True,
        {"paid": True},
    )


RETRIES = {
    "run": {"wrap_run": lambda _, source: source.retry(1)},
    "agent": {"wrap_agent": lambda agent, _, source: source.retry(1) if agent.sub_agents else source},
    "held back": {
        "wrap_agent": lambda agent, _, source: (
            source.to_list().retry(1).flat_map_publisher(Flowable.from_iterable)
            if agent.sub_agents
            else source
        )
    },
}


@pytest.mark.parametrize("retry", RETRIES)
def test_a_retry_goes_on_from_the_step_that_failed(retry):
    chat = Chat(order(paid := []), plugin(**RETRIES[retry]))
    assert (texts(chat.ask())[2:], paid, chat.session.state) == (["charged", "shipped"], [1], {"paid": True})


def test_the_same_message_again_goes_on_and_another_starts_anew():
    chat = Chat(order(paid := []))
    chat.finish().assert_error(OSError)
    assert (texts(chat.ask()), paid) == (["shipped"], [1])
    assert "script" in str(chat.finish().error).lower()  # The turn is done, so this one is new.


def test_a_retried_agent_tool_goes_on_from_its_finished_calls():
    tool = AgentTool(order(paid := []))
    chat = Chat(
        agent(call("order", {"request": "go"}), "ok", tools=[tool]),
        plugin(wrap_tool=lambda *args: args[-1].retry(1)),
    )
    assert (results(chat.ask()), paid, chat.session.state) == ([{"result": "shipped"}], [1], {"paid": True})


def test_an_approval_that_is_sent_again_finishes_the_turn_and_does_not_pay_again():
    chat = Chat(agent(call("pay"), OSError(), "paid", tools=[payment(paid := [], require_confirmation=True)]))
    yes = reply(chat.ask()[-1].get_function_calls()[0], {"confirmed": True})
    chat.finish(yes).assert_error(OSError)
    assert (texts(chat.ask(yes)), paid) == (["paid"], [1])
    assert "already answered" in str(chat.finish(yes).error)


@pytest.mark.parametrize("include_contents", ["default", "none"])
def test_a_late_result_hides_no_call_that_was_made_since(include_contents):
    export = LongRunningFunctionTool(lambda: "started", name="export")
    turns = call("export"), call("pay"), "started", "not yet", "ready"
    chat = Chat(agent(*turns, tools=[export, payment([])], include_contents=include_contents))
    started = chat.ask()[0].get_function_calls()[0]
    chat.ask("ready?")
    chat.ask(reply(started, {"file": "sales.csv"}))
    seen = outline(chat.requests[-1])
    assert ("user: result pay {'receipt': 17}" in seen, "sales.csv" in seen[-1]) == (True, True)


class Router(BaseAgent):
    def run_async_impl(self, ctx):
        return self.sub_agents[0].run_async(ctx)


@pytest.mark.parametrize("kind", [None, SequentialAgent, ParallelAgent, Router])
def test_leaving_at_the_last_reply_still_closes_the_run(kind):
    log, root = [], agent("hello")
    remember = plugin(after_run=lambda context: context.state.update(seen=True))
    chat = Chat(
        kind("w", sub_agents=[root]) if kind else root, remember, spy(log, only=["after_agent", "on_run_end"])
    )
    chat.run().take(1).test(chat.clock)
    chat.clock.advance_by(1)
    assert (log[0], log[-1], chat.session.state) == ("after_agent", "on_run_end:completed", {"seen": True})


def test_leaving_at_an_earlier_reply_cancels_the_run():
    log, steps = [], [agent("first"), second := agent("second", name="b")]
    chat = Chat(SequentialAgent("w", sub_agents=steps), spy(log, only=["on_run_end"]))
    chat.run().take(1).test(chat.clock)
    chat.clock.advance_by(1)
    assert (log, second.model.requests) == (["on_run_end:cancelled"], [])


@pytest.mark.parametrize("hook", ["wrap_run", "wrap_agent", "wrap_model", "wrap_tool"])
def test_an_endless_retry_ends(hook):
    endless = plugin("endless", **{hook: lambda *args: args[-1].retry()})
    failing = plugin("failing", **{hook: lambda *_: Flowable.error(OSError("down"))})
    error = Chat(agent(call("pay"), tools=[payment([])]), endless, failing).finish().error
    assert (
        f"'endless' in {hook} has subscribed to its source 1,000 times" in str(error),
        str(error.__cause__),
    ) == (True, "down")


def test_the_promised_depth_holds_under_wrap_hooks():
    def handing_to(name):
        return ScriptedLlm([*[call("transfer_to_agent", {"agent_name": name})] * 49, "done"])

    root = LlmAgent("a", model=handing_to("b"), sub_agents=[LlmAgent("b", model=handing_to("a"))])
    hooks = [
        plugin(name, wrap_agent=lambda _, __, source: source.timeout(30).map(lambda e: e)) for name in "pq"
    ]
    assert texts(Chat(root, *hooks).ask())[-1] == "done"


@pytest.mark.parametrize("turn", [call("rows"), OSError()])
async def test_ended_runs_keep_no_more_than_their_bytes(turn):
    def rows(tool_context):
        tool_context.actions.skip_summarization = True
        return [f"{number:01000}" for number in range(300)]

    class Once(ScriptedLlm):
        def generate_content(self, llm_request, stream=False):
            return ScriptedLlm([type(turn)() if isinstance(turn, OSError) else turn]).generate_content(
                llm_request
            )

    runner = Chat(LlmAgent("a", model=Once(), tools=[rows]), keep_run_bytes=50_000).runner
    tracemalloc.start()
    try:
        for number in range(10):
            message = types.Part(text=str(number) * 300_000)
            run = runner.start(user_id="u", session_id=str(number), new_message=message)
            await run.events().ignore_elements().on_error_complete()
            await runner.session_service.delete_session(app_name="a", user_id="u", session_id=str(number))
        del message
        await Completable.timer(0.001)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("how", ["nested", "cut"])
def test_a_resend_goes_on_inside_an_agent_tool(how):
    def asks(name):
        def turn(request):
            is_done = any("error" not in each for each in results_in(request))
            return "Ok." if is_done else call(name, {"request": "Order 7"})

        return turn

    ledger = []
    order = flow(payer(ledger), step("ship", CUT if how == "cut" else down(), "Shipped."))
    root = step("desk", asks("flow"), tools=[AgentTool(order, skip_summarization=how == "cut")])
    chat = Chat(step("front", asks("desk"), tools=[AgentTool(root)]) if how == "nested" else root)
    chat.finish()
    chat.ask()
    assert (ledger, len(order.sub_agents[1].model.requests)) == (["pay"], 2)


def test_a_transfer_beside_a_call_that_failed_happens_when_the_turn_goes_on():
    async def look_up():
        await asyncio.sleep(1)
        raise down()

    both = [call("transfer_to_agent", {"agent_name": "billing"}), call("look_up")]
    chat = Chat(step("desk", both, tools=[look_up], sub_agents=[step("billing", "Billing here.")]))
    chat.finish().assert_error(ConnectionError)
    assert texts(chat.ask()) == ["Billing here."]


def test_leaving_at_a_report_that_a_hook_waits_for_keeps_the_result():
    async def tell(tool, args, context, result):
        await context.report_progress("paid")

    chat = Chat(payer([], after_tool_callback=tell))
    chat.run().filter(lambda event: bool(event.progress)).take(1).test(chat.clock)
    chat.clock.advance_by(10)
    assert results(chat.session.events) == [{"result": "ok"}]


async def test_a_failure_waits_for_a_plain_streaming_tool():
    is_under_way, has_failed = asyncio.Event(), threading.Event()
    loop = asyncio.get_running_loop()

    def pay():
        loop.call_soon_threadsafe(is_under_way.set)
        has_failed.wait(10)
        yield "paid"

    async def look_up():
        await is_under_way.wait()
        loop.call_later(0.01, has_failed.set)
        raise down()

    chat = Chat(agent([call("pay"), call("look_up")], tools=[FunctionTool(pay, streaming=True), look_up]))
    seen = await chat.run().on_error_complete().to_list()
    assert results(seen) == [{"result": "paid"}]


async def test_a_plain_generator_is_read_on_its_thread():
    def where():
        yield threading.get_ident()

    events = await Chat(agent(call("where"), "Ok.", tools=[where])).run().to_list()
    assert results(events)[0]["result"][0] != threading.get_ident()
