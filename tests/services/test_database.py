import asyncio
import datetime
import json
import math
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg import pq
from reactivex.testing import TestScheduler as Scheduler
from sqlalchemy import event as sql_events

from rxadk import Event, EventActions, LlmAgent, Runner
from rxadk.services import DatabaseSessionService, SessionStoreError
from rxadk.services._codec import decode, encode
from rxadk.testing import ScriptedLlm

KEY = {"app_name": "app", "user_id": "u", "session_id": "s"}
FIXTURES = Path(__file__).parent / "fixtures"


def said(text, **delta):
    return Event.from_text(text, author="agent", actions=EventActions(state_delta=delta))


def runner_on(service, *turns, **agent):
    agent = LlmAgent(name="app", model=ScriptedLlm(turns, repeat=True), **agent)
    return Runner(agent=agent, session_service=service, auto_create_session=True)


def run(runner, message, session_id="s"):
    return runner.run_async(user_id="u", session_id=session_id, new_message=message)


async def texts(service):
    return [event.text for event in (await service.get_session(**KEY)).events]


def sql(service, statement):
    with service._database.engine.begin() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


async def test_a_conversation_resumes_in_a_new_service(url, connect):
    await run(runner_on(connect(url), "one"), "first").to_list()
    await run(later := runner_on(connect(url), "two"), "second").to_list()
    assert [each.parts[0].text for each in later.agent.model.requests[0].contents] == [
        "first",
        "one",
        "second",
    ]


async def test_an_event_and_its_delta_commit_together(url, connect):
    session = await (service := connect(url)).create_session(**KEY)
    sql(service, "ALTER TABLE rxadk_state RENAME TO away")
    with pytest.raises(SessionStoreError, match="rxadk_state") as failure:
        await service.append_event(session, said("lost", card="4111-secret"))
    sql(service, "ALTER TABLE away RENAME TO rxadk_state")
    assert "4111" not in f"{failure.value} {failure.value.__cause__}"
    assert (session.events, await texts(service)) == ([], [])


async def test_no_statement_runs_on_the_event_loop(url, connect):
    service, threads = connect(url), set()
    sql_events.listen(
        service._database.engine, "before_cursor_execute", lambda *_: threads.add(threading.get_ident())
    )
    await run(runner_on(service, "hi"), "hello").to_list()
    assert threads and threading.get_ident() not in threads


def test_a_run_in_virtual_time_stays_on_the_callers_thread(url, connect):
    service, threads, clock = connect(url), set(), Scheduler()
    sql_events.listen(
        service._database.engine, "before_cursor_execute", lambda *_: threads.add(threading.get_ident())
    )

    async def wait():
        """Waits."""
        await asyncio.sleep(100)

    slow = runner_on(service, ScriptedLlm.call("wait"), "slow", tools=[wait])
    seen = []
    for runner in (slow, runner_on(connect(url), "quick")):
        run(runner, "go").subscribe(lambda event: seen.append(event.text), scheduler=clock)
    clock.advance_to(101)
    assert (seen, threads) == (["", "", "slow", "quick"], {threading.get_ident()})


async def test_blocking_on_a_busy_store_from_the_loop_works(url, connect):
    session = await (service := connect(url)).create_session(**KEY)
    writes = asyncio.gather(*(service.append_event(session, said("x")) for _ in range(30)))
    await asyncio.sleep(0)
    assert service.get_session(**KEY).blocking_get().id == "s"
    await writes


def test_services_that_meet_a_new_database_at_once_all_work(url, connect):
    start = threading.Barrier(6)

    def create(service):
        start.wait()
        return service.create_session(app_name="app", user_id="u").blocking_get()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(create, services := [connect(url) for _ in range(6)]))
    assert len(services[0].list_sessions(app_name="app").blocking_get().sessions) == 6
    assert sql(services[0], "SELECT version FROM rxadk_schema") == [(1,)]


async def test_shared_keys_written_in_opposite_orders_do_not_deadlock(url, connect):
    service, keys = connect(url), [f"app:{number}" for number in range(30)]
    sessions = [await service.create_session(app_name="app", user_id="u") for _ in range(16)]
    events = [said("x", **dict.fromkeys(keys[:: 1 if n % 2 else -1], n)) for n in range(16)]
    await asyncio.gather(*map(service.append_event, sessions, events))
    assert len(set((await service.create_session(**KEY)).state.values())) == 1


async def test_a_reader_sees_state_and_events_of_one_moment(url, connect):
    reader, writer = connect(url), connect(url)
    session = await writer.create_session(**KEY, state={"n": 0})

    def write_meanwhile(_connection, _cursor, statement, *_):
        if "FROM rxadk_state" in statement:
            writer.append_event(session, said("x", n=1)).blocking_get()

    sql_events.listen(reader._database.engine, "before_cursor_execute", write_meanwhile)
    seen = await reader.get_session(**KEY)
    assert (seen.state, seen.events, session.state) == ({"n": 0}, [], {"n": 1})


async def test_deleting_leaves_no_row(url, connect):
    await run(runner_on(service := connect(url), "hi", output_key="k"), "hello").to_list()
    await service.delete_session(**KEY)
    assert [sql(service, f"SELECT * FROM rxadk_{table}") for table in ("sessions", "events", "state")] == [
        []
    ] * 3


async def test_a_newer_schema_is_refused(url, connect):
    await (service := connect(url)).create_session(**KEY)
    sql(service, "UPDATE rxadk_schema SET version = 2")
    with pytest.raises(SessionStoreError, match=r"schema version 2.*upgrade"):
        await connect(url).delete_session(**KEY)
    assert len(sql(service, "SELECT * FROM rxadk_sessions")) == 1


@pytest.fixture
def version_1(url, request):
    """The fixture is never edited: it is what databases in use hold."""
    script = (FIXTURES / "sessions_v1.sql").read_text(encoding="utf-8")
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        request.getfixturevalue("cluster").query(url, script)
    return url


async def test_a_version_1_database_opens_and_goes_on(version_1, connect):
    session = await (service := connect(version_1)).get_session(**KEY)
    question, call, result, answer = session.events
    assert session.state == {
        "app:plan": "gold",
        "user:name": "Zoë",
        "seen": (1, b"\x00\xff"),
        "odd": {"$bytes": 1},
    }
    assert (question.text, question.content.parts[1].inline_data.data) == ("nul\x00 🙂", b"\x89PNG")
    assert (call.content.parts[0].thought_signature, call.get_function_calls()[0].args) == (
        b"\xfe\x01",
        {"id": 7},
    )
    assert (result.get_function_responses()[0].response, answer.text) == ({"status": None}, "Shipped.")
    assert (answer.finish_reason, answer.usage_metadata.total_token_count) == (types.FinishReason.STOP, 9)
    assert [each.id for each in (await service.list_sessions(app_name="app")).sessions] == ["s"]
    await run(runner_on(service, "more"), "again").to_list()
    assert (await texts(service))[3:] == ["Shipped.", "again", "more"]
    await service.append_event_if(session, said("", **{"app:plan": "silver"}), {"app:plan": "gold"})
    assert (await service.get_session(**KEY)).state["app:plan"] == "silver"


@pytest.mark.parametrize(
    "value", [{1}, datetime.date(2020, 1, 1), [{"a": object()}], {1: 2}, Event(author="a")]
)
async def test_state_that_would_come_back_changed_is_refused(value, connect):
    service = connect("sqlite://")
    with pytest.raises(TypeError, match=r"State key 'cart' cannot be stored.*JSON"):
        await service.create_session(**KEY, state={"app:fine": 1, "cart": value})
    assert (await service.create_session(**KEY)).state == {}


async def test_an_event_that_could_not_be_read_back_is_refused(connect):
    session = await (service := connect("sqlite://")).create_session(**KEY)
    wrong, deep = said("x"), said("x")
    wrong.content.parts[0].text = 5
    deep.custom_metadata = json.loads('{"a":' * 200 + "1" + "}" * 200)
    for event in (wrong, deep):
        with pytest.raises(ValueError, match="The event from 'agent' cannot be stored"):
            await service.append_event(session, event)
    assert await texts(service) == []


async def test_odd_values_in_an_event_are_kept(url, connect):
    session = await (service := connect(url)).create_session(**KEY)
    event = said("half \ud83d", **{"k" * 10_000: math.inf})
    event.custom_metadata = {"day": datetime.date(2020, 1, 2)}
    await service.append_event(session, event)
    stored = await service.get_session(**KEY)
    assert (stored.events[0].text, stored.events[0].custom_metadata) == ("half \ud83d", {"day": "2020-01-02"})
    assert stored.state == {"k" * 10_000: math.inf}


async def test_a_damaged_event_is_named(connect):
    await run(runner_on(service := connect("sqlite://"), "hi"), "hello").to_list()
    sql(service, "UPDATE rxadk_events SET event = '{' WHERE number = 2")
    with pytest.raises(SessionStoreError, match="Event 2 of session 's'"):
        await service.get_session(**KEY)


KEYS = st.sampled_from(["$bytes", "$dict", "$tuple", "$float"]) | st.text('a$"\\{\x00\n é漢🙂\u2028')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | KEYS,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=8,
)


@settings(max_examples=60)
@given(VALUES)
def test_what_is_encoded_comes_back_the_same(value):
    assert repr(decode(encode(value))) == repr(value)


async def test_sqlite_syncs_each_commit(tmp_path, connect):
    await (service := connect(tmp_path / "s.db")).create_session(**KEY)
    assert (sql(service, "PRAGMA synchronous"), sql(service, "PRAGMA journal_mode")) == ([(2,)], [("wal",)])


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path, connect):
    (notes := tmp_path / "notes.txt").write_text("my notes " * 100)
    with pytest.raises(SessionStoreError, match=r"notes\.txt failed: file is not a database"):
        await connect(notes).create_session(**KEY)
    assert notes.read_text() == "my notes " * 100


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("sqlite:///a.db", "a.db"),
        ("sqlite:///./new/folder/a.db", "new/folder/a.db"),
        ("sqlite:///{here}/a.db", "a.db"),
        ("sqlite+aiosqlite:///a.db?check_same_thread=false&timeout=5", "a.db"),
        (" SQLite:///my%20chats é.db\r\n", "my chats é.db"),
        ("sqlite://a.db", "a.db"),
        ("sqlite:a.db", "a.db"),
        ("sqlite:///~/a.db", "home/a.db"),
        ("a.db", "a.db"),
    ],
)
async def test_sqlite_urls(url, path, tmp_path, monkeypatch, connect):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    service = connect(url.format(here=tmp_path))
    monkeypatch.chdir("/")
    await service.create_session(**KEY)
    assert (tmp_path / path).is_file()


@pytest.mark.parametrize(
    "form",
    [
        "postgres://rxadk@{}",
        "postgresql+asyncpg://rxadk:p%40ss@{}?ssl=disable",
        "PostgreSQL+psycopg2://rxadk@{}?sslmode=disable&connect_timeout=3\n",
        "jdbc:postgresql://{}?user=rxadk&ssl=false",
        "jdbc:postgresql://{}?user=rxadk&ApplicationName=shop&connectTimeout=5&targetServerType=primary&tcpKeepAlive=true",
    ],
)
async def test_postgres_urls(form, cluster, connect):
    service = connect(form.format(cluster.url().partition("@")[2]))
    assert (await service.create_session(app_name="app", user_id="u")).id


@pytest.mark.parametrize(
    ("jdbc", "libpq"),
    [
        ("ssl", {"sslmode": "verify-full"}),
        ("ssl=&user=me", {"sslmode": "verify-full"}),
        ("ssl=TRUE", {"sslmode": "verify-full"}),
        ("ssl=false", {"sslmode": "prefer"}),
        ("ssl=true&sslmode=REQUIRE", {"sslmode": "require"}),
        ("gssEncMode=allow", {"gssencmode": "disable"}),
        ("targetServerType=preferPrimary", {"target_session_attrs": "primary"}),
        ("targetServerType=preferSlave", {"target_session_attrs": "prefer-standby"}),
        ("connectTimeout=5&loginTimeout=0", {"connect_timeout": "5"}),
        ("socketTimeout=7&tcpNoDelay=true", {"tcp_user_timeout": "7000"}),
        ("loadBalanceHosts=true&kerberosServerName=pg", {"load_balance_hosts": "random", "krbsrvname": "pg"}),
    ],
)
def test_a_jdbc_option_means_what_it_means_to_pgjdbc(jdbc, libpq, connect):
    options = connect(f"jdbc:postgresql://127.0.0.1/shop?{jdbc}")._database.engine.url.query
    assert {name: options.get(name) for name in libpq} == libpq
    assert options.keys() <= {each.keyword.decode() for each in pq.Conninfo.get_defaults()}


@pytest.mark.parametrize("option", ["ssl", "readOnly=true", "sslfactory=org.example.Trusting"])
async def test_a_jdbc_option_that_protects_is_never_dropped(option, cluster, connect):
    with pytest.raises(
        SessionStoreError, match="SSL was required" if option == "ssl" else option.split("=")[0]
    ):
        await connect(f"jdbc:{cluster.url()}?{option}").create_session(**KEY)


async def test_the_first_host_that_answers_is_used(cluster, connect):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hosts = f"127.0.0.1:{refusing.getsockname()[1]},127.0.0.1:{cluster.port}"
        service = connect(f"postgresql://rxadk:hunter2@{hosts}/postgres?target_session_attrs=read-write")
        assert (await service.create_session(app_name="app", user_id="u")).id
    assert "127.0.0.1,127.0.0.1" in repr(service) and "hunter2" not in repr(service)


@pytest.mark.parametrize("option", ["currentSchema", "schema"])
async def test_a_schema_named_as_jdbc_or_prisma_would_gets_the_tables(option, cluster, connect):
    schema = cluster.new_schema().rpartition("%3D")[2]
    await connect(f"jdbc:{cluster.url()}?{option}={schema},%20absent").create_session(**KEY)
    assert cluster.query(cluster.url(), f"SELECT session_id FROM {schema}.rxadk_sessions") == [("s",)]


@pytest.mark.parametrize(
    "url",
    [
        "",
        "postgresql://me:hunter2@127.0.0.1:1,127.0.0.1:port/x",
        "postgresql://me:a@hunter2@127.0.0.1,127.0.0.1/x",
        "mysql://me:hunter2@127.0.0.1/x",
        "postgresql:/me:hunter2@127.0.0.1/x",
        "postgresql://me:a@hunter2@127.0.0.1/x",
        "postgresql://me:hunter2/x",
        "me:hunter2@127.0.0.1/x",
        "host=127.0.0.1 password=hunter2",
        '"sqlite:///a.db"',
        "sqlite:///a.db?mode=ro",
    ],
)
def test_other_urls_are_refused_without_showing_a_password(url):
    with pytest.raises(ValueError, match=r"Write |takes only") as failure:
        DatabaseSessionService(url)
    assert "hunter2" not in str(failure.value) and failure.value.__context__ is None


async def test_a_failure_to_connect_does_not_show_the_password(cluster, connect):
    service = connect(cluster.url("absent").replace("rxadk@", "rxadk:hunter2@") + "?password=hunter2")
    with pytest.raises(SessionStoreError, match='database "absent" does not exist') as failure:
        await run(runner_on(service, "hi"), "hello").to_list()
    assert "hunter2" not in f"{failure.value} {service!r}"


@pytest.mark.slow
def test_a_missing_extra_is_named():
    script = """if True:
        import sys
        sys.modules["sqlalchemy"] = None
        from rxadk.services import DatabaseSessionService
        for url in ("sqlite://", "postgresql://127.0.0.1/x"):
            try:
                DatabaseSessionService(url)
            except ImportError as error:
                print(str(error).split()[-1])
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.split() == ['".[sql]"', '".[postgres]"']
