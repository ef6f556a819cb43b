"""SQLite: one connection, a write-ahead log that is synced at each commit, and a lock file beside it."""

import sqlite3
import time
from functools import partial

from sqlalchemy import Connection, QueuePool, create_engine
from sqlalchemy.exc import OperationalError

from rxadk.services._sql.database import Database
from rxadk.services._sql.file_locks import FileLocks
from rxadk.services._sql.urls import SqliteLocation


class Sqlite(Database):
    threads = 2  # One has the connection while the other encodes or decodes.
    begin_snapshot = "BEGIN"

    def __init__(self, location: SqliteLocation) -> None:
        path = self._path = location.path
        self._timeout = location.timeout
        # SQLite has one writer at a time, and threads wait for a pool far more cheaply than for its lock.
        engine = create_engine(
            "sqlite://",
            creator=partial(_connect, location),
            poolclass=QueuePool,
            pool_size=1,
            max_overflow=0,
            pool_timeout=None,
            hide_parameters=True,
        )
        locks = FileLocks(path and path.with_name(f"{path.name}-locks"))
        super().__init__(str(path or ":memory:"), engine, locks)

    def has_sessions(self) -> bool:
        return self._path is not None and self._path.exists() and super().has_sessions()

    def begin_alone(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def adopt(self, connection: Connection) -> None:
        # Two processes that switch a file at once would deadlock, so SQLite fails one without waiting.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                return
            except OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def before_fork(self) -> None:
        # A child that inherits a connection believes that it holds SQLite's locks, and does not.
        if self._path is not None:
            self.engine.dispose()

    def in_forked_child(self) -> None:
        """Nothing was inherited."""


def _connect(location: SqliteLocation) -> sqlite3.Connection:
    path, timeout = location
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(
        path or ":memory:", timeout=timeout, isolation_level="IMMEDIATE", check_same_thread=False
    )
    try:
        connection.execute("PRAGMA synchronous = FULL")
    except BaseException:
        connection.close()
        raise
    return connection
