"""PostgreSQL: a pool for the work, and one more connection that has all of this service's advisory locks."""

import os
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any
from weakref import WeakSet

import psycopg
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from rxadk.rx.internal import after_fork
from rxadk.services._sql.database import Database, explained
from rxadk.services._sql.lane import LOCK_WAIT_MS
from rxadk.services._sql.urls import libpq_options, with_psycopg

# Each side notices within about half a minute that the other's machine is gone.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "client_encoding": "utf8",
    "fallback_application_name": "rxadk",
}

_SCHEMA_LOCK = int.from_bytes(b"rxadk-1")  # Above every session's number.
_TAKE = "SELECT pg_try_advisory_lock(CAST(:number AS BIGINT))"
# The connection with the locks is idle for the whole of a run. The join skips what an older server lacks.
_KEEP_ALIVE_AND_TAKE = f"""{_TAKE}, count(set_config(name, wanted, false)) FROM pg_settings JOIN (VALUES
    ('idle_session_timeout', '0'), ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'),
    ('tcp_keepalives_count', '3')) AS ours (name, wanted) USING (name)"""
_RELEASE = "SELECT pg_advisory_unlock(CAST(:number AS BIGINT))"
_OWNERS_TIMEOUT = """SELECT min(setting::float) / 1000 FROM pg_settings
    WHERE name IN ('lock_timeout', 'statement_timeout') AND setting <> '0'"""
_OLDEST_WRITER = """SELECT pid, usename, application_name, state FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE granted AND mode <> 'AccessShareLock' AND relation IN
        (to_regclass('rxadk_sessions'), to_regclass('rxadk_events'), to_regclass('rxadk_state'))
    ORDER BY xact_start NULLS FIRST LIMIT 1"""


class Postgres(Database):
    begin_snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    event_stamp = "CAST(xmin AS TEXT) || ':' || octet_length(event)"  # xmin is the transaction that wrote it.
    join_texts = "string_agg"

    def __init__(self, address: str, pool_size: int, timeout: float) -> None:
        url = self._url = _parsed(address)
        shown = url.set(drivername="postgresql", query={}, host=url.host or _host_list(url))
        self._connections: WeakSet[psycopg.Connection[Any]] = WeakSet()
        self._advisory = AdvisoryLocks(url, name := shown.render_as_string(hide_password=True))
        super().__init__(name, self._new_engine(pool_size), self._advisory, pool_size, timeout)
        _databases.add(self)

    def close(self) -> None:
        self._advisory.disconnect()
        super().close()

    def gate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def is_blocked(self, error: BaseException | None) -> bool:
        # A lock timeout that strikes just as the lock is granted is reported as a cancelled statement.
        return isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.QueryCanceled)

    def blocker(self) -> str:
        with suppress(SQLAlchemyError), self.engine.connect() as connection:
            for pid, user, application, state in connection.exec_driver_sql(_OLDEST_WRITER):
                return f"another transaction. The oldest on our tables has pid {pid} ({user}, {application!r}, {state})"
        return "another transaction"

    def begin_alone(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")

    def adopt(self, connection: Connection) -> None:
        """A server's settings are its owner's."""

    def leave_to_parent(self) -> None:
        for connection in list(self._connections):
            _leave_to_parent(connection)
        self._advisory.leave_to_parent()
        self.engine = self._new_engine(self.threads)  # Another thread may have held the old one's locks.

    def _new_engine(self, pool_size: int) -> Engine:
        engine = create_engine(
            self._url,
            isolation_level="READ COMMITTED",
            pool_size=pool_size,
            max_overflow=0,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(engine, "connect", self._set_up)
        return engine

    def _set_up(self, connection: psycopg.Connection[Any], _record: object) -> None:
        self._connections.add(connection)
        [(limit,)] = connection.execute(_OWNERS_TIMEOUT)  # Our short wait must not hide a limit of theirs.
        self.timeout = min(self.timeout, limit or self.timeout)
        connection.execute(f"SET lock_timeout = {LOCK_WAIT_MS}")
        connection.commit()


class AdvisoryLocks:
    are_remote = True

    def __init__(self, url: URL, name: str) -> None:
        self._url, self._name = url, name
        self._reset()

    def _reset(self) -> None:
        self._engine = create_engine(self._url, isolation_level="AUTOCOMMIT", poolclass=NullPool)
        self._guard = threading.RLock()
        self._connection: Connection | None = None
        self._owners: dict[int, object] = {}

    def take(self, number: int, owner: object) -> bool:
        with self._guard, explained(self._name):
            # The server would give a connection its own lock again.
            if taken := number not in self._owners and self._take(number):
                self._owners[number] = owner
            return taken

    def release(self, number: int, owner: object) -> None:
        if self._owners.get(number) is not owner:
            return
        with self._guard, suppress(SQLAlchemyError):
            if self._connection is not None and self._owners.get(number) is owner:
                del self._owners[number]
                self._ask(self._connection, _RELEASE, number)

    def holder_of(self, number: int) -> str:
        where = f"locktype = 'advisory' AND classid = {number >> 32} AND objid = {number & 0xFFFFFFFF}"
        return f"another process (`SELECT pid FROM pg_locks WHERE {where}` names its connection)"

    def disconnect(self) -> None:
        with self._guard:
            connection, self._connection = self._connection, None
            self._owners.clear()
            if connection is not None:
                connection.invalidate()
                connection.close()

    def leave_to_parent(self) -> None:
        if self._connection is not None and not self._connection.invalidated:
            _leave_to_parent(self._connection.connection.driver_connection)
        self._guard = threading.RLock()
        self.disconnect()
        self._reset()

    def _take(self, number: int) -> bool:
        if self._connection is not None:
            with suppress(SQLAlchemyError):  # The server may have restarted since its last use.
                return self._ask(self._connection, _TAKE, number)
        self._connection = self._engine.connect()
        return self._ask(self._connection, _KEEP_ALIVE_AND_TAKE, number)

    def _ask(self, connection: Connection, statement: str, number: int) -> bool:
        try:
            return bool(connection.scalar(text(statement), {"number": number}))
        except BaseException:
            self.disconnect()  # We no longer know which locks it has. Other holders are still fenced.
            raise


def _leave_to_parent(connection: Any) -> None:
    """A child's copy of the socket would keep the locks of a dead parent, and a goodbye would end them."""
    with suppress(psycopg.Error), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)
        connection.lock = threading.Lock()  # A thread that the child lacks may hold it.
        connection.close()


def _host_list(url: URL) -> str | None:
    return ",".join(url.normalized_query.get("host", ())) or None


def _parsed(address: str) -> URL:
    try:
        url = make_url(with_psycopg(address))
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database}":
        raise ValueError(
            "That PostgreSQL URL cannot be read. Write postgresql://user:password@host:5432/name, "
            "with %40 for an @ in the password."
        )
    return url.set(query=_DEFAULTS | libpq_options(url.query))


def _leave_all_to_parent() -> None:
    for database in _databases:
        database.leave_to_parent()


_databases: WeakSet[Postgres] = WeakSet()
after_fork(_leave_all_to_parent)  # Servers fork their workers.
