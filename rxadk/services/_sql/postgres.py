"""PostgreSQL: a pool for the work, and one more connection that has all of this service's advisory locks."""

import os
import threading
from contextlib import suppress

from sqlalchemy import URL, Connection, NullPool, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from rxadk.services._sql.database import Database, explained
from rxadk.services._sql.urls import with_psycopg

# Each side notices within about half a minute that the other's machine is gone.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "client_encoding": "utf8",
    "fallback_application_name": "rxadk",
}

_SCHEMA_LOCK = int.from_bytes(b"rxadk-1")  # Above every session's number.
_TAKE = "SELECT pg_try_advisory_lock(CAST(:number AS BIGINT))"
_KEEP_ALIVE_AND_TAKE = f"""{_TAKE}, set_config('tcp_keepalives_idle', '15', false),
    set_config('tcp_keepalives_interval', '5', false), set_config('tcp_keepalives_count', '3', false)"""
_RELEASE = "SELECT pg_advisory_unlock(CAST(:number AS BIGINT))"


class Postgres(Database):
    threads = 8
    begin_snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, address: str) -> None:
        url = _parsed(address)
        name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        engine = create_engine(
            url,
            isolation_level="READ COMMITTED",
            pool_size=self.threads,
            max_overflow=0,
            pool_timeout=None,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        self._advisory = AdvisoryLocks(url, name)
        super().__init__(name, engine, self._advisory)

    def close(self) -> None:
        self._advisory.disconnect()
        super().close()

    def begin_alone(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")

    def adopt(self, connection: Connection) -> None:
        """A server's settings are its owner's."""

    def before_fork(self) -> None:
        """The parent keeps its connections."""

    def in_forked_child(self) -> None:
        self.engine.dispose(close=False)
        self._advisory.leave_to_parent()


class AdvisoryLocks:
    are_remote = True

    def __init__(self, url: URL, name: str) -> None:
        self._engine = create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool)
        self._name = name
        self._guard = threading.RLock()
        self._connection: Connection | None = None

    def take(self, number: int) -> bool:
        with self._guard, explained(self._name):
            if self._connection is not None:
                with suppress(SQLAlchemyError):  # The server may have restarted since its last use.
                    return self._ask(self._connection, _TAKE, number)
            self._connection = self._engine.connect()
            return self._ask(self._connection, _KEEP_ALIVE_AND_TAKE, number)

    def release(self, number: int) -> None:
        with self._guard, suppress(SQLAlchemyError):
            if self._connection is not None:
                self._ask(self._connection, _RELEASE, number)

    def disconnect(self) -> None:
        with self._guard:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.invalidate()
                connection.close()

    def leave_to_parent(self) -> None:
        """A child's copy of the socket would keep the locks of a dead parent, and a goodbye would end them."""
        self._guard = threading.RLock()
        if self._connection is not None and not self._connection.invalidated:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._connection.connection.fileno(), inheritable=False)
        self.disconnect()

    def _ask(self, connection: Connection, statement: str, number: int) -> bool:
        try:
            return bool(connection.scalar(text(statement), {"number": number}))
        except BaseException:
            self.disconnect()  # We no longer know which locks it has. Other holders are still fenced.
            raise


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
    query = _DEFAULTS | dict(url.query)
    if ssl := query.pop("ssl", None):  # asyncpg's and JDBC's name for it.
        query.setdefault("sslmode", {"true": "verify-full", "false": "disable"}.get(str(ssl).lower(), ssl))
    return url.set(query=query)
