"""SQLite: one connection, a write-ahead log, and locks on a file beside the database."""

import os
import sqlite3
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from weakref import WeakSet

from sqlalchemy import Connection, QueuePool, create_engine

from rxadk.services._private_files import make_file
from rxadk.services._sql.database import ERA, Database
from rxadk.services._sql.file_locks import FileLocks
from rxadk.services._sql.lane import LOCK_WAIT_MS


class Sqlite(Database):
    begin_snapshot = "BEGIN"
    event_stamp = "event"  # SQLite has no hash function and no version of a row.
    join_texts = "group_concat"

    def __init__(self, path: Path | None, timeout: float) -> None:
        self.path = path
        # SQLite has one writer at a time, and threads wait for this far more cheaply than for its lock.
        self._gate = threading.RLock()
        engine = create_engine(
            "sqlite://",
            creator=partial(_connect, path),
            poolclass=QueuePool,
            pool_size=1,
            max_overflow=0,
            hide_parameters=True,
        )
        # Of the two threads, one has the connection while the other encodes or decodes.
        super().__init__(str(path or ":memory:"), engine, FileLocks(path), 2, timeout)
        with _forking:
            _databases.add(self)

    def has_sessions(self) -> bool:
        return self._is_ready if self.path is None else self.path.exists() and super().has_sessions()

    def outside_version(self, connection: Connection) -> object:
        era = connection.info.setdefault(ERA, object())
        return era, connection.exec_driver_sql("PRAGMA data_version").scalar()

    def gate(self) -> AbstractContextManager[object]:
        return self._gate

    def is_blocked(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def blocker(self) -> str:
        return "a write transaction on another connection (`fuser` or `lsof` names who has the file open)"

    def begin_alone(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def adopt(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()


def _connect(path: Path | None) -> sqlite3.Connection:
    if path is not None:
        make_file(path)  # SQLite gives its -wal and -shm files the permissions of this one.
    connection = sqlite3.connect(
        path or ":memory:", timeout=LOCK_WAIT_MS / 1000, isolation_level="IMMEDIATE", check_same_thread=False
    )
    connection.text_factory = _text
    try:
        connection.execute("PRAGMA synchronous = FULL")
    except BaseException:
        connection.close()
        raise
    return connection


def _text(stored: bytes) -> str | bytes:
    try:
        return stored.decode()
    except UnicodeDecodeError:  # The driver would fail the whole query, and show the text.
        return stored


_databases: WeakSet[Sqlite] = WeakSet()
_forking = threading.RLock()
_held_for_fork = ExitStack()


def _close_for_fork() -> None:
    """A child that inherited a connection would believe that it holds SQLite's locks, and would not."""
    _forking.acquire()
    for database in list(_databases):
        _held_for_fork.enter_context(database.gate())
        if database.path is not None:
            database.engine.dispose()


def _open_after_fork() -> None:
    _held_for_fork.close()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_for_fork, after_in_parent=_open_after_fork, after_in_child=_open_after_fork
    )
