"""Rows that someone else holds, has damaged or has rewritten."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

import pytest

from rxadk import DatabaseSessionService, Event, EventActions, LlmAgent, Runner
from rxadk.services import SessionBusyError, SessionStoreError
from rxadk.services._sql import event_cache, store
from rxadk.testing import ScriptedLlm

KEY = {"app_name": "app", "user_id": "u", "session_id": "s"}


@contextmanager
def transaction(url, statement):
    """From another connection. It commits when the block ends."""
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    else:
        connection = pytest.importorskip("psycopg").connect(url)
    with closing(connection):
        connection.execute(statement)
        yield connection
        connection.commit()


def change(url, statement):
    with transaction(url, statement):
        pass


def run(service, user_id="u", session_id="s"):
    agent = LlmAgent("app", model=ScriptedLlm(["ok"]))
    runner = Runner(agent=agent, session_service=service, auto_create_session=True)
    return runner.run_async(user_id=user_id, session_id=session_id, new_message="hi").to_list()


async def session_of(service, *events, **key):
    session = await service.create_session(**KEY | key)
    for event in events:
        await service.append_event(
            session, Event.from_text(event, author="a") if isinstance(event, str) else event
        )
    return session


async def texts(service, **key):
    return [event.text for event in (await service.get_session(**KEY | key)).events]


HOLD_ROWS = "UPDATE rxadk_sessions SET update_time = update_time WHERE user_id = 'u'"


async def test_more_blocked_sessions_than_connections_hold_up_no_other(cluster):
    service, ids = DatabaseSessionService(url := cluster.new_schema(), pool_size=2), list("abcdef")
    await asyncio.gather(*(run(service, session_id=each) for each in ids))
    with transaction(url, HOLD_ROWS):
        blocked = [asyncio.ensure_future(run(service, session_id=each)) for each in ids]
        await run(service, "other")
        assert not any(each.done() for each in blocked)
        assert service._database.engine.pool.checkedin() <= 2
    await asyncio.gather(*blocked)
    assert await texts(service, session_id="a") == ["hi", "ok"] * 2
    await service.close()


async def test_a_blocked_session_does_not_keep_a_shared_key_from_others(cluster, connect):
    service = connect(url := cluster.new_schema())
    ours, theirs = await session_of(service), await session_of(service, user_id="other")
    event = Event(author="a", actions=EventActions(state_delta={"app:n": 1}))
    with transaction(url, HOLD_ROWS):
        blocked = asyncio.ensure_future(service.append_event_if(ours, event, {}))
        await asyncio.sleep(0)
        await service.append_event_if(theirs, event, {})
        assert not blocked.done()
    await blocked


async def test_a_blocked_run_can_be_cancelled_and_stores_nothing_later(url, connect):
    await run(service := connect(url))
    with transaction(url, HOLD_ROWS):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run(service), 0.2)
        assert await texts(service) == ["hi", "ok"]
    await run(service)
    assert len(await texts(service)) == 4


async def test_a_blocked_call_fails_in_time_and_names_its_session_and_the_blocker(url):
    await run(service := DatabaseSessionService(url, timeout=0.1))
    with transaction(url, HOLD_ROWS) as connection, pytest.raises(SessionBusyError) as failure:
        blocker = "another connection" if url.startswith("sqlite") else f"pid {connection.info.backend_pid} "
        run(service).blocking_get()
    assert "session 's' of user 'u'" in str(failure.value) and blocker in str(failure.value)
    await service.close()


async def test_a_lock_timeout_in_the_url_still_counts(cluster, connect):
    await run(service := connect((url := cluster.new_schema()) + "%20-clock_timeout%3D100"))
    with transaction(url, HOLD_ROWS), pytest.raises(SessionBusyError):
        await asyncio.wait_for(run(service), 20)


@pytest.mark.parametrize("option", [{"pool_size": 0}, {"timeout": float("nan")}, {"cache_bytes": "1 GB"}])
def test_a_senseless_option_is_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be a number"):
        DatabaseSessionService("sqlite://", **option)


@pytest.mark.parametrize("value", ["'{bad'", """'{"$tuple": 1}'""", f"'{'[' * 100_000}'", "''"], ids=range(4))
async def test_a_damaged_key_is_named_by_a_read_and_by_a_list(value, url, connect):
    await session_of(service := connect(url), state={"bad": 1, "good": 2})
    await session_of(service, session_id="other", state={"fine": 3})
    change(url, f"UPDATE rxadk_state SET value = {value} WHERE name = 'bad'")
    with pytest.raises(SessionStoreError, match="State key 'bad' of session 's' of user 'u'"):
        await service.get_session(**KEY)
    with pytest.raises(SessionStoreError, match="State key 'bad' of session 's' of user 'u'"):
        await service.list_sessions(app_name="app")
    await service.delete_session(**KEY)
    assert [each.state for each in (await service.list_sessions(app_name="app")).sessions] == [{"fine": 3}]


@pytest.mark.parametrize(
    "damage",
    [
        "rxadk_state SET value = CAST(x'22ff22' AS TEXT)",
        "rxadk_state SET name = x'00'",
        "rxadk_events SET event = CAST(x'ff' AS TEXT)",
        "rxadk_events SET event = '[]'",
        "rxadk_sessions SET update_time = 'noon' WHERE session_id = 's'",
    ],
)
async def test_so_does_what_only_sqlite_lets_in(damage, tmp_path, connect):
    await session_of(service := connect(url := f"sqlite:///{tmp_path}/s.db"), "a", state={"k": 1})
    await session_of(service, session_id="other")
    await texts(service)
    change(url, f"UPDATE {damage}")
    with pytest.raises(SessionStoreError, match="session 's' of user 'u'"):
        await service.get_session(**KEY)
    if "rxadk_events" not in damage:
        with pytest.raises(SessionStoreError, match="session 's' of user 'u'"):
            await service.list_sessions(app_name="app")
    await service.delete_session(**KEY)
    assert [each.id for each in (await service.list_sessions(app_name="app")).sessions] == ["other"]


@pytest.fixture
def decoded(monkeypatch):
    """The number of each event that is decoded."""
    numbers, read = [], store.read_event
    monkeypatch.setattr(store, "read_event", lambda *given: numbers.append(given[-1].number) or read(*given))
    return numbers


async def test_a_read_decodes_only_what_is_new_whoever_wrote_it(url, connect, decoded):
    await session_of(here := connect(url), "a", "b")
    await texts(here)
    await run(there := connect(url))
    await there.close()
    decoded.clear()
    assert (await texts(here), await texts(here), decoded) == (["a", "b", "hi", "ok"],) * 2 + ([3, 4],)


async def test_a_session_made_again_with_one_event_changed_is_read_again(url, connect):
    first, secret, last = (Event.from_text(text, author="a") for text in ("a", "4111", "c"))
    await session_of(here := connect(url), first, secret, last)
    await texts(here)
    await (there := connect(url)).delete_session(**KEY)
    secret.content.parts[0].text = "XXXX"
    await session_of(there, first, secret, last)
    assert await texts(here) == ["a", "XXXX", "c"]
    await there.delete_session(**KEY)
    await session_of(there)
    assert await texts(here) == []


async def test_so_is_one_that_this_service_made_again_while_a_read_was_decoding(connect, monkeypatch):
    await session_of(service := connect("sqlite://"), "old")
    read = store.read_event

    def remake_meanwhile(*given):
        monkeypatch.undo()
        asyncio.run(remake())
        return read(*given)

    async def remake():
        await service.delete_session(**KEY)
        await session_of(service, "new")

    monkeypatch.setattr(store, "read_event", remake_meanwhile)
    assert (await texts(service), await texts(service)) == (["old"], ["new"])


async def test_so_is_one_whose_rows_were_edited_with_sql(url, connect):
    await session_of(service := connect(url), "a", "secret", "c")
    await texts(service)
    change(url, "UPDATE rxadk_events SET event = replace(event, 'secret', 'masked') WHERE number = 2")
    assert await texts(service) == ["a", "masked", "c"]
    change(url, "DELETE FROM rxadk_events WHERE number = 1")
    assert await texts(service) == ["masked", "c"]


@pytest.mark.parametrize("bound", ["bytes", "sessions"])
async def test_the_least_recently_read_session_is_forgotten_first(bound, decoded, monkeypatch):
    monkeypatch.setattr(event_cache, "MAX_SESSIONS", 2 if bound == "sessions" else 99)
    service = DatabaseSessionService("sqlite://", cache_bytes=10_000 if bound == "bytes" else 10**9)
    for session_id in "abc":
        await session_of(service, session_id, session_id=session_id)
    counts = []
    for session_id in "abacab":
        assert await texts(service, session_id=session_id) == [session_id]
        counts.append(len(decoded))
    assert counts == [1, 2, 2, 3, 3, 4]
    await service.close()
