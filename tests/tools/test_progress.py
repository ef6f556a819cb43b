import asyncio
import contextvars
import datetime
import functools
import itertools
import sqlite3
import threading

import pytest
import reactivex

from rxadk import AgentTool, BaseTool, Flowable, FunctionTool, LoopAgent, exit_loop
from rxadk.agents import _progress
from tests.support.core import SSE, Chat, agent, call, outline, plugin, raising, results, texts

PATIENCE = 20  # Only a failing test waits this long.


def values(events):
    return [event.progress.value for event in events if event.progress]


def chat_with(function, *plugins, **options):
    tool = function if isinstance(function, BaseTool) else FunctionTool(function, name="work", **options)
    return Chat(agent(call("work"), "done", tools=[tool]), *plugins)


def blocking_run(chat):
    return chat.runner.run(user_id="u", session_id="s", new_message="hi")


def counts():
    yield from (1, 2, 3)


async def counts_async():
    for number in counts():
        yield number


async def gives_an_observable():
    return Flowable.just(1, 2, 3)


@pytest.mark.parametrize(
    "function",
    [counts, counts_async, gives_an_observable, lambda: reactivex.of(1, 2, 3), lambda: iter([1, 2, 3])],
)
def test_each_item_is_progress_and_only_the_last_is_kept(function):
    chat = chat_with(function, streaming=True)
    made, *progress, result, _ = chat.ask()
    assert {(e.partial, e.author, e.progress.tool_name, e.progress.function_call_id) for e in progress} == {
        (True, "a", "work", made.get_function_calls()[0].id)
    }
    assert (values(progress), results([result])) == ([1, 2, 3], [{"result": 3}])
    assert len(chat.session.events) == 4
    assert outline(chat.requests[1])[1:] == ["model: call work", "user: result work {'result': 3}"]


def test_items_are_json_copies_and_may_be_none():
    def work():
        row = {"day": datetime.date(2027, 1, 1)}
        yield row
        row["day"] = "later"
        yield None

    events = chat_with(work, streaming=True).ask()
    assert (values(events), results(events)) == ([{"day": "2027-01-01"}, None], [{}])


def test_progress_that_is_not_json_names_the_tool():
    error = chat_with(lambda tool_context: tool_context.report_progress(object())).finish().error
    assert "progress of tool 'work'" in str(error)


def test_progress_belongs_to_a_tool_call():
    chat = Chat(agent("hi"), plugin(before_model=lambda context, _: context.report_progress(1)))
    assert "belongs to a tool call" in str(chat.finish().error)


def report(context, value):
    context.report_progress(value)


def decorated(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


async def directly(tool_context):
    tool_context.report_progress("half")
    await asyncio.sleep(5)


async def through_a_helper(ctx: "ToolContext"):  # noqa: F821
    report(ctx, "half")
    await asyncio.sleep(5)


class OwnTool(BaseTool):
    async def run_async(self, args, context):
        await through_a_helper(context)


@pytest.mark.parametrize("tool", [directly, through_a_helper, decorated(through_a_helper), OwnTool("work")])
def test_progress_comes_while_the_tool_works(tool):
    assert [time for time, _ in chat_with(tool).timed()] == [0, 0, 5, 5]


def gated_tools(seen):
    def plain(tool_context):
        tool_context.report_progress("half")
        return seen.wait(PATIENCE)

    def from_its_own_thread(tool_context):
        threading.Thread(target=lambda: tool_context.report_progress("half")).start()
        return seen.wait(PATIENCE)

    async def from_a_worker(tool_context):
        return await asyncio.to_thread(plain, tool_context)

    def generator():
        yield "half"
        yield seen.wait(PATIENCE)

    def through_a_plain_helper(tool_context):
        return plain(tool_context)

    class Blocking(BaseTool):
        def run_async(self, args, tool_context):
            return plain(tool_context)

    functions = (plain, from_its_own_thread, from_a_worker, generator, through_a_plain_helper)
    tools = [FunctionTool(each, name="work", streaming=each is generator) for each in functions]
    return [*tools, Blocking("work")]


@pytest.mark.parametrize("has_loop", [False, True])
@pytest.mark.parametrize("kind", range(6))
def test_the_caller_hears_a_blocking_tool_at_once(kind, has_loop):
    seen = threading.Event()
    chat = chat_with(gated_tools(seen)[kind])

    def note(event):
        if event.progress:
            seen.set()
        return event

    async def read():
        return [note(event) async for event in chat.run()]

    events = asyncio.run(read()) if has_loop else [note(event) for event in blocking_run(chat)]
    assert results(events) == [{"result": True}]


def endless_tools(made, closed):
    def generator():
        try:
            for number in itertools.count():
                made.append(number)
                yield number
        finally:
            closed.set()

    async def async_generator():
        try:
            for number in itertools.count():
                made.append(number)
                yield number
        finally:
            closed.set()

    async def awaiting(tool_context):
        try:
            for number in itertools.count():
                made.append(number)
                await tool_context.report_progress(number)
        finally:
            await tool_context.report_progress("too late")
            closed.set()

    return [
        FunctionTool(each, name="work", streaming=each is not awaiting)
        for each in (generator, async_generator, awaiting)
    ]


@pytest.mark.parametrize("kind", range(3))
async def test_a_tool_goes_at_the_callers_pace_and_is_closed_by_disposal(kind):
    made, closed = [], threading.Event()
    async with chat_with(endless_tools(made, closed)[kind]).run().open() as events:
        async for event in events:
            await asyncio.sleep(0.002)
            if values([event]) == [2]:
                break
    assert (made, closed.is_set()) == ([0, 1, 2], True)


async def test_a_thread_waits_for_a_slow_caller_and_is_let_go_by_disposal():
    made, ended = [], threading.Event()

    def work(tool_context):
        for number in range(1000):
            made.append(number)
            tool_context.report_progress(number)
        ended.set()

    async with chat_with(work).run().open() as events:
        await anext(events), await anext(events)
        await asyncio.sleep(0.05)
        assert made == [0]
    assert await asyncio.to_thread(ended.wait, PATIENCE)


async def test_a_tool_that_holds_the_loop_while_its_thread_reports_does_not_hang(monkeypatch):
    monkeypatch.setattr(_progress, "_PICK_UP_SECONDS", 0.01)

    async def work(tool_context):
        thread = threading.Thread(target=lambda: [tool_context.report_progress(n) for n in range(50)])
        thread.start()
        thread.join()

    assert values(await chat_with(work).run().to_list()) == list(range(50))


async def test_reports_that_never_wait_are_bounded(monkeypatch):
    monkeypatch.setattr(_progress, "MAX_WAITING", 10)

    async def work(tool_context):
        for number in range(100):
            tool_context.report_progress(number)

    with pytest.raises(RuntimeError, match=r"await tool_context\.report_progress"):
        await chat_with(work).run().to_list()


async def test_a_generator_keeps_its_thread_and_its_context_variables():
    variable = contextvars.ContextVar("variable")

    def rows():
        token, database = variable.set(1), sqlite3.connect(":memory:")
        for (number,) in database.execute("select 1 union select 2"):
            yield number
        database.close()
        variable.reset(token)

    assert values(await chat_with(rows, streaming=True).run().to_list()) == [1, 2]


def test_a_tool_with_no_context_stays_on_the_callers_thread():
    def work():
        return threading.get_ident()

    assert results(blocking_run(chat_with(work))) == [{"result": threading.get_ident()}]


def test_a_variable_that_a_reporting_tool_sets_reaches_later_hooks():
    variable, seen = contextvars.ContextVar("variable", default="unset"), []

    async def work(tool_context):
        variable.set("set")
        tool_context.report_progress(1)

    chat_with(work, plugin(before_model=lambda *_: seen.append(variable.get()))).ask()
    assert seen == ["unset", "set"]


def test_progress_comes_before_the_failure_that_follows_it():
    async def work(tool_context):
        tool_context.report_progress(1)
        tool_context.report_progress(2)
        raise OSError("disk")

    observer = chat_with(work).finish()
    assert (values(observer.values), type(observer.error)) == ([1, 2], OSError)


def test_a_timeout_closes_the_generator():
    closed = []

    async def work():
        try:
            yield 1
            await asyncio.sleep(60)
        finally:
            closed.append(True)

    limit = plugin(wrap_tool=lambda tool, args, context, source: source.timeout(5, reactivex.of({"late": 1})))
    events = chat_with(work, limit, streaming=True).ask()
    assert (values(events), results(events), closed) == ([1], [{"late": 1}], [True])


def test_a_report_after_the_call_is_dropped():
    kept = []
    late = plugin(before_model=lambda *_: kept[0].report_progress("late") if kept else None)
    assert values(chat_with(lambda tool_context: kept.append(tool_context), late).ask()) == []


def test_a_hook_may_report_for_any_tool():
    hook = plugin(before_tool=lambda tool, args, context: context.report_progress("starting"))
    assert values(chat_with(lambda: 1, hook).ask()) == ["starting"]


def test_a_hooks_report_goes_out_before_a_blocking_tool_starts():
    seen = threading.Event()
    hook = plugin(before_tool=lambda tool, args, context: context.report_progress("starting") and None)
    events = [
        (event.progress and seen.set(), event)[1]
        for event in blocking_run(chat_with(lambda: seen.is_set(), hook))
    ]
    assert results(events) == [{"result": True}]


def test_a_hooks_report_goes_out_while_the_tool_waits():
    async def work():
        await asyncio.sleep(5)

    def report_later(tool, args, context, source):
        reactivex.timer(2).subscribe(lambda _: context.report_progress(1), scheduler=chat.clock)
        return source

    chat = chat_with(work, plugin(wrap_tool=report_later))
    assert [time for time, _ in chat.timed()] == [0, 2, 5, 5]


def test_parallel_calls_report_side_by_side():
    async def tick(every: int):
        for number in (1, 2):
            await asyncio.sleep(every)
            yield number * every

    both = [call("tick", {"every": 3}), call("tick", {"every": 2})]
    events = Chat(agent(both, "done", tools=[FunctionTool(tick, streaming=True)])).ask()
    slow, fast = (each.id for each in events[0].get_function_calls())
    reports = [(event.progress.function_call_id, event.progress.value) for event in events if event.progress]
    assert reports == [(fast, 2), (slow, 3), (fast, 4), (slow, 6)]
    assert results(events) == [{"result": 6}, {"result": 4}]


def parent_of(child, **options):
    return agent(call(child.name, {"request": "go"}), "done", tools=[AgentTool(child, **options)])


def counting_child():
    return agent(call("counts"), ["Th", "ree"], name="child", tools=[FunctionTool(counts, streaming=True)])


def test_a_childs_events_are_shown_but_not_stored():
    chat = Chat(parent_of(counting_child(), stream_events=True))
    events = chat.ask(run_config=SSE)
    shown = [event for event in events if event.author == "child"]
    assert values(shown) == [1, 2, 3]
    assert [(event.text, bool(event.turn_complete)) for event in shown if event.text] == [
        ("Th", False),
        ("ree", False),
        ("Three", True),
    ]
    assert texts(event for event in events if event.is_final_response()) == ["done"]
    assert [event.author for event in chat.session.events] == ["user", "a", "a", "a"]
    assert outline(chat.requests[1])[-1] == "user: result child {'result': 'Three'}"


def test_a_child_is_silent_by_default():
    assert {event.author for event in Chat(parent_of(counting_child())).ask()} == {"a"}


def test_a_shown_event_neither_steers_the_caller_nor_changes_the_child():
    def blank(context, event):
        if event.author == "writer":
            event.content.parts[0].text = "edited"

    steps = [agent("draft", name="writer"), agent(call("exit_loop"), name="critic", tools=[exit_loop])]
    parent = parent_of(LoopAgent("child", sub_agents=steps), stream_events=True)
    events = Chat(LoopAgent("outer", sub_agents=[parent], max_iterations=1), plugin(on_event=blank)).ask()
    assert (results(events)[-1], texts(events)[-1]) == ({"result": "draft"}, "done")


def test_two_calls_of_one_child_have_their_own_branches():
    child = agent("one", "two", name="child")
    both = [call("child", {"request": "1"}), call("child", {"request": "2"})]
    events = Chat(agent(both, "done", tools=[AgentTool(child, stream_events=True)])).ask()
    assert [event.branch for event in events if event.author == "child"] == [
        f"child@{each.id}" for each in events[0].get_function_calls()
    ]


async def test_leaving_stops_a_child_before_its_next_step():
    child = agent(call("work"), name="child", tools=[FunctionTool(raising(AssertionError()), name="work")])
    chat = Chat(
        parent_of(child, stream_events=True), plugin(before_tool=lambda tool, *_: ran.append(tool.name))
    )
    ran = []
    await chat.run().take(2).to_list()
    assert ran == ["child"]
