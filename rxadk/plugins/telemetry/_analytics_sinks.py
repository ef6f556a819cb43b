"""Where analytics rows go: the interface, and the default SQLite file."""

import json
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from contextlib import closing
from pathlib import Path
from typing import Any

from rxadk.plugins.telemetry._exporter import file_to_write
from rxadk.rx import fork_safe_lock

# Name and BigQuery type. Files and tables outlive releases, so columns are only ever added.
COLUMNS = {
    "timestamp": "TIMESTAMP",
    "event_id": "STRING",
    "event_type": "STRING",
    "agent": "STRING",
    "session_id": "STRING",
    "invocation_id": "STRING",
    "user_id": "STRING",
    "trace_id": "STRING",
    "span_id": "STRING",
    "parent_span_id": "STRING",
    "content": "JSON",
    "content_parts": "RECORD",
    "attributes": "JSON",
    "latency_ms": "JSON",
    "status": "STRING",
    "error_message": "STRING",
    "is_truncated": "BOOLEAN",
}

# A child that inherited an open connection would find the file locked for good.
_CONNECTED = fork_safe_lock()
_ROWS_PER_STATEMENT = 1000  # SQLite takes 32,766 values.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS agent_events (
    timestamp TEXT NOT NULL, event_id TEXT UNIQUE, event_type TEXT, agent TEXT, session_id TEXT,
    invocation_id TEXT, user_id TEXT, trace_id TEXT, span_id TEXT, parent_span_id TEXT, content TEXT,
    content_parts TEXT, attributes TEXT, latency_ms TEXT, status TEXT, error_message TEXT, is_truncated INTEGER
)
"""


class AnalyticsSink(ABC):
    """Takes batches of rows, one batch at a time, on the plugin's own thread.

    Either method may block, be an `async def`, or return a `Completable`.
    """

    @abstractmethod
    def write(self, rows: list[dict[str, Any]]) -> Awaitable[None] | None:
        """Store `rows`, or raise to get them again. A row's `event_id` stays the same."""

    def close(self) -> Awaitable[None] | None:
        """Called once, after the last write."""
        return None


class SqliteSink(AnalyticsSink):
    """Only SQLite may open the file: closing any other descriptor drops all of this process's locks on it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = file_to_write(path)
        if self._path.exists() and not _is_database(self._path):
            raise ValueError(f"{str(self._path)!r} is not a SQLite database. Choose another path.")

    def write(self, rows: list[dict[str, Any]]) -> None:
        is_new = not self._path.exists()
        # A connection for each batch outlives no fork and no rotation of the file.
        with _CONNECTED, closing(sqlite3.connect(self._path, isolation_level=None)) as database:
            if is_new:
                self._path.chmod(0o600)
            database.execute("PRAGMA journal_mode = WAL")  # So that a long query does not hold up writes.
            database.execute(_SCHEMA)
            for start in range(0, len(rows), _ROWS_PER_STATEMENT):
                _insert(database, rows[start : start + _ROWS_PER_STATEMENT])


def _is_database(path: Path) -> bool:
    try:
        with _CONNECTED, closing(sqlite3.connect(path, timeout=0)) as database:
            database.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:  # Being busy, for one, is no reason to refuse it.
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True


def _insert(database: sqlite3.Connection, rows: list[dict[str, Any]]) -> None:
    # Not executemany, which gives up the GIL for every row, and gets it back late from a busy server.
    slots = ", ".join([f"({', '.join('?' * len(COLUMNS))})"] * len(rows))
    values = [
        as_text(row[name]) if kind in ("JSON", "RECORD") else row[name]
        for row in rows
        for name, kind in COLUMNS.items()
    ]
    database.execute(f"INSERT OR IGNORE INTO agent_events ({', '.join(COLUMNS)}) VALUES {slots}", values)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def as_text(value: object) -> str | None:
    return None if value is None else _encode(value)
