import asyncio
import multiprocessing
import os
import threading

import pytest
from sqlalchemy import event as sql_events

from rxadk import Event
from rxadk.services import SessionStoreError

KEY = {"app_name": "app", "user_id": "u", "session_id": "s"}
OUR_LOCKS = "FROM pg_locks WHERE locktype = 'advisory'"


async def say(service, text, **key):
    async with service.hold_session(**KEY | key):
        await service.append_event(await service.get_session(**KEY | key), Event.from_text(text, author="a"))


async def texts(service):
    return [event.text for event in (await service.get_session(**KEY)).events]


async def waiting(service, work):
    """Start `work`, and return when its service has been refused a lock."""
    locks, refused = service._database.locks, threading.Event()
    take = locks.take
    locks.take = lambda *lock: take(*lock) or bool(refused.set())
    task = asyncio.ensure_future(work)
    assert await asyncio.to_thread(refused.wait, 30)
    return task


async def test_a_waiting_process_goes_before_the_holders_next_run(url, connect):
    here, there = connect(url), connect(url)
    await here.create_session(**KEY)
    async with here.hold_session(**KEY):
        runs = [asyncio.create_task(say(here, "here")), await waiting(there, say(there, "there"))]
    await asyncio.gather(*runs)
    assert await texts(here) == ["there", "here"]


async def test_many_waiting_runs_do_not_starve_a_working_one(url, connect):
    here, there = connect(url), connect(url)
    ids = [f"busy{number}" for number in range(40)]
    for session_id in [*ids, "s"]:
        await here.create_session(**KEY | {"session_id": session_id})
    holds = [here.hold_session(**KEY | {"session_id": each}) for each in ids]
    for hold in holds:
        await hold.__aenter__()
    waiters = await waiting(there, asyncio.gather(*(say(there, "late", session_id=each) for each in ids)))
    await say(there, "working")
    assert not waiters.done()
    for hold in holds:
        await hold.__aexit__(None, None, None)
    await waiters


async def test_a_cancelled_waiter_keeps_no_lock(url, connect):
    here, there = connect(url), connect(url)
    await here.create_session(**KEY)
    async with here.hold_session(**KEY):
        (waiter := await waiting(there, say(there, "never"))).cancel()
        await asyncio.wait([waiter])
    await say(here, "next")
    assert await texts(here) == ["next"]


async def test_a_write_in_flight_ends_before_a_cancelled_run_lets_go(url, connect):
    here, there = connect(url), connect(url)
    await here.create_session(**KEY)
    writing, go_on = threading.Event(), threading.Event()

    def stall(_connection, _cursor, statement, *_):
        if "event_count + 1" in statement:
            writing.set()
            go_on.wait(30)

    sql_events.listen(here._database.engine, "before_cursor_execute", stall)
    first = asyncio.create_task(say(here, "cancelled"))
    await asyncio.to_thread(writing.wait, 30)
    first.cancel()
    second = await waiting(there, say(there, "next"))
    go_on.set()
    await second
    assert (first.cancelled(), await texts(there)) == (True, ["cancelled", "next"])


async def test_a_holder_that_lost_its_lock_cannot_write_once_another_has_run(cluster, connect):
    url = cluster.new_schema()
    here, there = connect(url), connect(url)
    session = await here.create_session(**KEY)
    async with here.hold_session(**KEY):
        cluster.query(url, f"SELECT pg_terminate_backend(pid) {OUR_LOCKS}")
        await here.append_event(session, Event.from_text("unopposed", author="a"))
        await say(there, "taken over")
        with pytest.raises(SessionStoreError, match="lost its lock on session 's'"):
            await here.append_event(session, Event.from_text("too late", author="a"))
    await say(here, "next")
    assert await texts(here) == ["unopposed", "taken over", "next"]
    assert cluster.query(url, f"SELECT count(*) {OUR_LOCKS}") == [(0,)]


async def test_a_hold_outlasts_the_servers_limit_on_idle_connections(cluster, connect):
    service = connect((url := cluster.new_schema()) + "%20-cidle_session_timeout%3D200")
    session = await service.create_session(**KEY)
    async with service.hold_session(**KEY):
        await asyncio.sleep(0.6)
        assert cluster.query(url, f"SELECT count(*) {OUR_LOCKS}") == [(1,)]
        await service.append_event(session, Event.from_text("on a new connection", author="a"))


async def test_a_service_outlives_a_restart(cluster, connect):
    await (service := connect(cluster.new_schema())).create_session(**KEY)
    await say(service, "before")
    cluster.crash()
    try:
        with pytest.raises(SessionStoreError):
            await say(service, "during")
    finally:
        cluster.start()
    await say(service, "after")
    assert await texts(service) == ["before", "after"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_child_neither_shares_nor_ends_its_parents_hold(url, connect):
    service, rival = connect(url), connect(url)
    await service.create_session(**KEY)
    await service.create_session(**KEY | {"session_id": "own"})
    child = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(say(service, "child", session_id="own"))
    )
    async with service.hold_session(**KEY):
        child.start()
        child.join(30)
        later = await waiting(rival, say(rival, "rival"))
    await later
    assert child.exitcode == 0
    assert len((await service.get_session(**KEY | {"session_id": "own"})).events) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_waiter_goes_on_when_the_holder_is_killed_even_if_its_child_lives(url, connect):
    await (service := connect(url)).create_session(**KEY)
    (is_held, holding), (test_over, end_test) = os.pipe(), os.pipe()

    async def hold_and_fork():
        os.close(end_test)
        async with service.hold_session(**KEY):
            if os.fork() == 0:
                os.write(holding, b"!")
            os.read(test_over, 1)
            os._exit(0)

    holder = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(hold_and_fork()))
    holder.start()
    try:
        os.read(is_held, 1)
        later = await waiting(service, say(service, "next"))
        holder.kill()
        await asyncio.wait_for(later, 30)
    finally:
        for descriptor in (is_held, holding, test_over, end_test):
            os.close(descriptor)
        holder.join()
    assert await texts(service) == ["next"]
