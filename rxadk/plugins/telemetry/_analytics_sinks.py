"""Where analytics rows go: the interface, and the default SQLite file."""

import json
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from contextlib import closing
from typing import Any

from rxadk.plugins.telemetry._exporter import file_to_write, private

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
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = file_to_write(path)
        if self._path.exists():
            with self._path.open("rb") as file:
                if file.read(16) not in (b"", b"SQLite format 3\0"):
                    raise ValueError(f"{str(self._path)!r} is not a SQLite database. Choose another path.")

    def write(self, rows: list[dict[str, Any]]) -> None:
        if not self._path.exists():
            open(self._path, "ab", opener=private).close()
        # A connection for each batch outlives no fork and no rotation of the file.
        with closing(sqlite3.connect(self._path, isolation_level=None)) as database:
            database.execute("PRAGMA journal_mode = WAL")  # So that a long query does not hold up writes.
            database.execute(_SCHEMA)
            for start in range(0, len(rows), _ROWS_PER_STATEMENT):
                _insert(database, rows[start : start + _ROWS_PER_STATEMENT])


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
