"""A run that waits for its own session goes through where it can, and otherwise fails promptly."""

import asyncio
import itertools
from collections import defaultdict

import pytest
from google.genai import types
from reactivex import operators as ops
from reactivex.testing import TestScheduler as Scheduler

from rxadk import (
    BasePlugin,
    DatabaseSessionService,
    FunctionTool,
    InMemorySessionService,
    LlmAgent,
    ParallelAgent,
    Runner,
)
from rxadk.plugins import TimeoutPlugin
from rxadk.rx._engine import asyncio_waiters
from rxadk.services import SessionBusyError
from rxadk.services._holding import stalls
from rxadk.testing import ScriptedLlm

pytestmark = pytest.mark.timeout(60)


class OwnLock(InMemorySessionService):
    """A third party's store, whose hold knows nothing of ours."""

    def __init__(self):
        super().__init__()
        self.locks = defaultdict(asyncio.Lock)

    def hold_session(self, **key):
        return self.locks[key["session_id"]]


class Endings(BasePlugin):
    def __init__(self):
        super().__init__("endings")
        self.outcomes = []

    def on_run_end_callback(self, invocation_context, outcome):
        self.outcomes.append(outcome.value)


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(stalls, "GRACE", 0.0)


def reply(request):
    """Calls the tool that the message names, and otherwise says ok."""
    text = request.contents[-1].parts[0].text or ""
    return ScriptedLlm.call(text[5:]) if text.startswith("call ") else "ok"


def runner_with(*tools, service=None, plugins=(), **options):
    agent = LlmAgent("app", model=ScriptedLlm([reply], repeat=True), tools=list(tools))
    return Runner(agent=agent, session_service=service, plugins=plugins, auto_create_session=True, **options)


def run(runner, message="hi", session_id="s"):
    return runner.run_async(user_id="u", session_id=session_id, new_message=message)


def run_count(runner):
    """How many runs are stored. It fails if they interleave."""
    source = runner.session_service.get_session(app_name="app", user_id="u", session_id="s")
    runs = [
        id_ for id_, _ in itertools.groupby(event.invocation_id for event in source.blocking_get().events)
    ]
    assert len(runs) == len(set(runs))
    return len(runs)


def refund():
    return "paid"


def yes(event):
    [question] = event.get_function_calls()
    answer = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
    return types.Part(function_response=answer)


def is_paid(events):
    return [each.response for event in events for each in event.get_function_responses()] == [
        {"result": "paid"}
    ]


WAITS = {
    "await": lambda events: events.to_list(),
    "timeout": lambda events: events.to_list().timeout(50),
    "stock operator": lambda events: (
        type(events).from_observable(events.pipe(ops.map(lambda e: e))).to_list()
    ),
    "wait_for": lambda events: asyncio.wait_for(events.to_list(), 50),
    "task": lambda events: asyncio.ensure_future(events.to_list()),
    "to_thread": lambda events: asyncio.to_thread(events.to_list().blocking_get),
}


@pytest.mark.parametrize("wait", WAITS)
async def test_a_confirmation_is_answered_inside_an_async_loop(wait):
    runner = runner_with(FunctionTool(refund, require_confirmation=True), plugins=[endings := Endings()])
    async for event in run(runner, "call refund"):
        if event.long_running_tool_ids:
            answered = await WAITS[wait](run(runner, yes(event)))
    assert is_paid(answered) and endings.outcomes == ["waiting", "completed"] and run_count(runner) == 2


def test_a_confirmation_is_answered_inside_a_blocking_loop_on_a_database(url, connect):
    runner = runner_with(FunctionTool(refund, require_confirmation=True), service=connect(url))
    for event in run(runner, "call refund").blocking_iterable():
        if event.long_running_tool_ids:
            answered = run(runner, yes(event)).to_list().blocking_get()
    assert is_paid(answered) and run_count(runner) == 2


def test_the_paused_run_ends_first_with_its_other_branches_and_its_reader_misses_nothing():
    async def slow():
        await asyncio.sleep(0.05)

    asker = runner_with(FunctionTool(refund, require_confirmation=True)).agent.tools
    branches = [
        LlmAgent("asks", model=ScriptedLlm([ScriptedLlm.call("refund"), "done"]), tools=asker),
        LlmAgent("works", model=ScriptedLlm([ScriptedLlm.call("slow"), "worked", "again"]), tools=[slow]),
    ]
    runner, said = Runner(agent=ParallelAgent("app", sub_agents=branches), auto_create_session=True), []
    for event in runner.run(user_id="u", session_id="s", new_message="go"):
        said.append(event.text)
        if event.long_running_tool_ids:
            assert is_paid(runner.run(user_id="u", session_id="s", new_message=yes(event)))
    assert "worked" in said and run_count(runner) == 2


def test_a_confirmation_is_answered_by_concat_map_in_virtual_time():
    runner, clock = runner_with(FunctionTool(refund, require_confirmation=True)), Scheduler()
    asked = run(runner, "call refund").filter(lambda event: event.long_running_tool_ids)
    seen = []
    asked.concat_map(lambda event: run(runner, yes(event))).subscribe(seen.append, scheduler=clock)
    clock.advance_to(1)
    assert is_paid(seen)


@pytest.mark.parametrize("store", [InMemorySessionService, OwnLock])
@pytest.mark.parametrize("wait", ["await", "wait_for"])
async def test_a_reader_may_wait_for_a_follow_up_at_any_event(wait, store):
    runner, said = runner_with(refund, service=store()), []
    async for event in run(runner, "call refund"):
        said.append(event.text)
        if event.get_function_calls():
            await WAITS[wait](run(runner))
    assert said == ["", "", "ok"] and run_count(runner) == 2


async def test_the_failure_of_a_run_that_went_ahead_reaches_its_reader():
    def fail():
        raise KeyError("late")

    runner = runner_with(fail)
    with pytest.raises(KeyError, match="late"):
        async for _ in run(runner, "call fail"):
            await run(runner).to_list()


async def test_a_break_still_cancels_the_run_though_the_next_starts_at_once():
    calls, endings = [], Endings()
    runner = runner_with(FunctionTool(lambda: calls.append(1), name="pay"), plugins=[endings])
    async for _ in run(runner, "call pay").map(lambda event: event).filter(bool):
        break
    await run(runner).to_list()
    assert (calls, endings.outcomes) == ([], ["cancelled", "completed"])


async def test_a_run_that_no_one_waits_for_does_not_push_the_holder_past_its_reader():
    calls = []
    runner = runner_with(FunctionTool(lambda: calls.append(1), name="pay"))
    async with run(runner, "call pay").open() as events:
        await anext(events)
        later = asyncio.ensure_future(run(runner).to_list())
        await asyncio.sleep(0.8)
        assert not calls and not later.done()
    await later


@pytest.mark.parametrize("wait", WAITS)
async def test_a_tool_that_waits_for_its_own_session_fails_by_name(wait):
    async def nested(tool_context):
        held_by.append(tool_context.invocation_id)
        await WAITS[wait](run(runner))

    runner, held_by = runner_with(nested), []
    with pytest.raises(SessionBusyError, match="would wait for ever for session 's' of user 'u'") as failure:
        await run(runner, "call nested").to_list()
    assert held_by[0] in str(failure.value)
    await run(runner).to_list()


async def test_where_asyncio_differs_that_wait_ends_at_the_session_timeout(monkeypatch):
    async def nested():
        await asyncio.gather(run(runner).to_list())

    monkeypatch.setattr(asyncio_waiters, "_done_callbacks", lambda task: task.renamed_callbacks)
    runner = runner_with(nested, session_timeout=0.3)
    with pytest.raises(SessionBusyError, match=r"has waited .* for session 's'"):
        await run(runner, "call nested").to_list()


@pytest.mark.parametrize("plugins", [[], [TimeoutPlugin(50, tools=50)]], ids=["inline", "on a worker"])
@pytest.mark.parametrize("how", ["blocking", "asyncio.run"])
def test_so_does_a_blocking_tool(how, plugins):
    async def several():
        await asyncio.gather(run(runner).to_list())

    def nested():
        run(runner).blocking_last() if how == "blocking" else asyncio.run(several())

    runner = runner_with(nested, plugins=plugins)
    with pytest.raises(SessionBusyError, match="would wait for ever"):
        run(runner, "call nested").blocking_last()


async def test_so_does_one_that_opens_the_same_database_again(url, connect):
    async def nested():
        await run(runner_with(service=connect(url))).to_list()

    with pytest.raises(SessionBusyError, match="would wait for ever"):
        await run(runner := runner_with(nested, service=connect(url)), "call nested").to_list()
    await run(runner).to_list()


async def test_the_same_names_in_another_store_are_another_session():
    async def nested():
        return (await run(runner_with(service=DatabaseSessionService("sqlite://"))).last_element()).text

    events = await run(
        runner_with(nested, service=DatabaseSessionService("sqlite://")), "call nested"
    ).to_list()
    assert events[1].get_function_responses()[0].response == {"result": "ok"}


async def test_of_two_runs_that_wait_for_each_others_sessions_one_fails():
    both_hold = asyncio.Barrier(2)

    async def cross(tool_context):
        await both_hold.wait()
        await run(runner, session_id="ab".replace(tool_context.session_id, "")).to_list()

    runner = runner_with(cross)
    results = await asyncio.gather(
        *(run(runner, "call cross", each).to_list() for each in "ab"), return_exceptions=True
    )
    [failure] = [each for each in results if isinstance(each, SessionBusyError)]
    assert "session 'a'" in str(failure) and "session 'b'" in str(failure)


async def test_runs_that_a_tool_starts_and_does_not_wait_for_go_next():
    tasks = []

    async def start():
        run(runner).subscribe()
        tasks.append(asyncio.ensure_future(run(runner).to_list().timeout(50)))
        tasks[0].add_done_callback(lambda _: None)
        await asyncio.sleep(0.6)

    runner = runner_with(start)
    await run(runner, "call start").to_list()
    await tasks[0]
    assert run_count(runner) == 3


async def test_a_follow_up_from_the_end_hook_goes_through(url, connect):
    class FollowUp(BasePlugin):
        def on_run_end_callback(self, invocation_context, outcome):
            if invocation_context.user_content.parts[0].text == "first":
                return run(runner).ignore_elements()
            return None

    await run(runner := runner_with(service=connect(url), plugins=[FollowUp("follow")]), "first").to_list()
    assert run_count(runner) == 2


async def test_any_other_long_wait_is_logged_and_then_fails_with_the_holders_name(
    url, connect, caplog, monkeypatch
):
    monkeypatch.setattr(stalls, "WARN_AFTER", 0.0)
    runner = runner_with(service=connect(url), session_timeout=0.7)
    async with run(runner).open() as events:
        event = await anext(events)
        waiter = asyncio.ensure_future(run(runner).to_list())
        while not waiter.done():
            await asyncio.sleep(0.05)
    with pytest.raises(
        SessionBusyError, match=f"held by the run {event.invocation_id}, whose reader.*session_timeout"
    ):
        await waiter
    assert event.invocation_id in caplog.text
