"""`runner.start` and `runner.find_run`."""

import asyncio
import gc
import logging
import threading
import weakref

import pytest

from rxadk import Completable, Flowable, InMemoryRunner
from rxadk.runner import EventsExpiredError
from tests.support.core import SSE, Chat, agent, call, spy, texts


def start(chat, message="hi", session_id="s"):
    return chat.runner.start(user_id="u", session_id=session_id, new_message=message, run_config=SSE)


def gated(*plugins, **options):
    """A chat whose run gives one event, waits in a tool for the gate, and gives four more."""
    gate = asyncio.Event()

    async def wait():
        await gate.wait()

    return Chat(agent(call("wait"), ["c", "d"], tools=[wait]), *plugins, **options), gate


async def test_a_run_goes_on_with_no_reader():
    chat = Chat(agent(["a", "b"]))
    run = start(chat)
    assert (run.outcome, chat.requests, chat.runner.find_run(run.id)) == (None, [], run)
    while run.outcome is None:
        await asyncio.sleep(0)
    assert (run.outcome, texts(await run.events().to_list())) == ("completed", ["a", "b", "ab"])
    assert {event.invocation_id for event in chat.session.events} == {run.id}


async def test_readers_leave_and_resume_with_nothing_lost_or_doubled():
    chat, gate = gated()
    run = start(chat)
    steady = asyncio.ensure_future(run.events().to_list())
    ahead = asyncio.ensure_future(run.events(after=3).to_list())
    seen = await run.events().take(1).to_list()
    gate.set()
    while more := await run.events(after=len(seen)).take(2).to_list():
        seen += more
    assert texts(seen) == ["", "", "c", "d", "cd"]
    assert (await steady, await ahead) == (seen, seen[3:])


async def test_a_readers_edit_reaches_no_other():
    run = start(Chat(agent("mine")))
    (await run.events().last_element()).content.parts[0].text = "spoilt"
    assert (await run.events().last_element()).text == "mine"


@pytest.mark.parametrize("events_first", [0, 1])
async def test_cancel_ends_the_run_and_its_readers(events_first):
    log = []
    run = start(gated(spy(log, only=["on_run_end"]))[0])
    await run.events().take(events_first).to_list()
    run.cancel()
    assert len(await run.events().to_list()) == events_first
    assert (run.outcome, log) == ("cancelled", ["on_run_end:cancelled"] * events_first)


async def test_every_reader_gets_the_failure_and_an_unread_one_is_logged(caplog):
    run = start(Chat(agent(KeyError("down"))))
    while run.outcome is None:
        await asyncio.sleep(0)
    for _ in range(2):
        with pytest.raises(KeyError, match="down"):
            await run.events().to_list()
    assert (run.outcome, caplog.records[-1].levelno, run.id in caplog.text) == ("failed", logging.ERROR, True)


def test_it_needs_no_event_loop_and_returns_before_the_work():
    gate = threading.Event()
    chat = Chat(agent(call("wait"), "done", tools=[wait_for(gate)]))
    run = start(chat)
    gate.set()
    assert run.events().blocking_last().text == "done"


def wait_for(gate):
    def wait():
        assert gate.wait(30)

    return wait


async def test_runs_on_one_session_queue_in_order_even_when_a_tool_starts_them():
    def follow_up():
        runs.append(start(chat, "second"))

    chat = Chat(agent(call("follow_up"), "one", "two", tools=[follow_up]))
    runs = [start(chat, "first")]
    for run in runs:
        await run.events().ignore_elements()
    assert texts(chat.session.events) == ["first", "", "", "one", "second", "two"]


async def test_a_long_run_keeps_its_newest_events_and_a_live_reader_keeps_up():
    run = start(Chat(agent(["x"] * 500), keep_run_bytes=300_000))
    assert len(await run.events().to_list()) == 501
    assert len(await run.events(after=400).to_list()) == 101
    with pytest.raises(
        EventsExpiredError, match=r"no longer keeps its event 1\. Read the stored session 's'"
    ):
        await run.events().to_list()


async def test_ended_runs_are_forgotten_oldest_first_when_they_hold_too_much():
    chat = Chat(agent(*["x"] * 30), keep_run_bytes=10_000)
    runs = [start(chat, session_id=str(number)) for number in range(30)]
    await runs[-1].events().ignore_elements()
    is_kept = [chat.runner.find_run(run.id) is run for run in runs]
    assert is_kept == sorted(is_kept) and 0 < sum(is_kept) < 30


def test_an_ended_run_is_kept_for_the_stated_time_and_then_freed():
    chat, runs = Chat(agent("ok")), []
    Completable.from_action(lambda: runs.append(start(chat))).test(chat.clock)
    chat.clock.advance_by(299)
    assert texts(runs[0].events().test(chat.clock).values) == ["ok", "ok"]
    chat.clock.advance_by(2)
    runs[0].events().test(chat.clock).assert_error(EventsExpiredError)
    run_id, handle = runs[0].id, weakref.ref(runs.pop())
    gc.collect()
    assert (handle(), chat.runner.find_run(run_id)) == (None, None)


async def test_closing_waits_for_a_run_that_was_only_just_started():
    chat = Chat(agent("ok"))
    run = start(chat)
    await chat.runner.close()
    assert run.outcome == "completed"
    with pytest.raises(RuntimeError, match="This runner is closed"):
        start(chat)


async def test_closing_cancels_a_slow_run_before_its_plugins_close():
    log = []
    chat, _ = gated(spy(log, only=["on_run_end", "close"]), close_timeout=0.05)
    run = start(chat)
    await chat.runner.close()
    assert (run.outcome, log) == ("cancelled", ["on_run_end:cancelled", "close"])


def test_a_run_whose_loop_ends_is_cancelled():
    async def main():
        run = start(gated()[0])
        await run.events().first_element()
        return run

    run = asyncio.run(main())
    assert (run.outcome, len(run.events().to_list().blocking_get())) == ("cancelled", 1)


async def test_mistakes_are_refused_at_once():
    chat = Chat(agent("ok"))
    with pytest.raises(ValueError, match="message is empty"):
        start(chat, "")
    with pytest.raises(ValueError, match="after is the count"):
        start(chat).events(after="3")
    with pytest.raises(ValueError, match="keep_runs_for is in seconds"):
        InMemoryRunner(agent(), keep_runs_for=-1)
    assert chat.runner.find_run("no such id") is None


@pytest.mark.parametrize(("on_error", "replies"), [("stop", []), ("continue", ["KeyError", "fine"])])
def test_a_conversation_can_go_on_after_a_failed_run(on_error, replies):
    chat = Chat(agent(KeyError("down"), "fine"))
    talk = chat.runner.converse(user_id="u", session_id="s", on_error=on_error)
    observer = talk(Flowable.just("one", "two")).test(chat.clock)
    chat.clock.advance_by(1)
    assert [event.error_code or event.text for event in observer.values] == replies
    assert (observer.error is None) == (on_error == "continue")
