"""The run log of one machine."""

import json
import sqlite3
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rxadk.server._limits import Limits
from rxadk.server._log import FRAMES_PER_READ, Page, Record, Status

# A commit is not synced, so it is quick enough for the event loop, and still outlasts the process.
_SETUP = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, record TEXT, touched REAL,
    status TEXT DEFAULT 'running', length INTEGER DEFAULT 0, must_stop INTEGER DEFAULT 0, has_frames INTEGER DEFAULT 1
);
CREATE INDEX IF NOT EXISTS runs_by_age ON runs (has_frames, touched);
CREATE TABLE IF NOT EXISTS frames (
    run INTEGER, position INTEGER, frame TEXT, PRIMARY KEY (run, position)
) WITHOUT ROWID;
"""
_RUNNING = "id = ? AND status = 'running'"
_OLD = "SELECT number FROM runs WHERE has_frames = 1 AND touched < ?"


class SqliteLog:
    """With no path it is a temporary file, which SQLite deletes."""

    def __init__(self, path: Path | None, limits: Limits) -> None:
        self._path, self._limits = path, limits

    @cached_property
    def _db(self) -> sqlite3.Connection:
        """Opened on first use, so that a forked worker has its own."""
        db = sqlite3.connect(self._path or "", isolation_level="IMMEDIATE", check_same_thread=False)
        with suppress(sqlite3.OperationalError):  # It does not wait for a worker that is doing the same.
            db.execute("PRAGMA journal_mode = WAL")
        db.executescript(_SETUP)
        return db

    async def create(self, record: Record) -> bool:
        with self._db as db:
            row = (record.id, json.dumps(record), time.time())
            return (
                db.execute("INSERT OR IGNORE INTO runs (id, record, touched) VALUES (?, ?, ?)", row).rowcount
                > 0
            )

    async def append(self, run_id: str, after: int, frames: list[str], oldest_kept: int) -> bool:
        with self._db as db:
            length = after + len(frames)
            if not db.execute(f"UPDATE runs SET length = ? WHERE {_RUNNING}", (length, run_id)).rowcount:
                return False
            (number,) = db.execute("SELECT number FROM runs WHERE id = ?", (run_id,)).fetchone()
            rows = [(number, position, frame) for position, frame in enumerate(frames, after + 1)]
            db.executemany("INSERT INTO frames VALUES (?, ?, ?)", rows)
            if oldest_kept > 1:
                db.execute("DELETE FROM frames WHERE run = ? AND position < ?", (number, oldest_kept))
            return True

    async def end(self, run_id: str, status: Status) -> bool:
        with self._db as db:
            values = (status, time.time(), run_id)
            return (
                db.execute(f"UPDATE runs SET status = ?, touched = ? WHERE {_RUNNING}", values).rowcount > 0
            )

    async def read(self, run_id: str, after: int | None) -> Page | None:
        columns = "number, record, status, touched, length"
        row = self._db.execute(f"SELECT {columns} FROM runs WHERE id = ?", (run_id,)).fetchone()
        if row is None:
            return None
        number, record, status, touched, length = row
        frames: list[str] | None = []
        if after is not None and after < length:
            rows = self._db.execute(
                "SELECT position, frame FROM frames WHERE run = ? AND position > ? ORDER BY position LIMIT ?",
                (number, after, FRAMES_PER_READ),
            ).fetchall()
            frames = [frame for _, frame in rows] if rows and rows[0][0] == after + 1 else None
        is_overdue = status == "running" and touched < time.time() - self._limits.worker_timeout
        return Page(Record(*json.loads(record)), status, is_overdue, length, frames)

    async def ask_to_stop(self, run_id: str) -> None:
        with self._db as db:
            db.execute(f"UPDATE runs SET must_stop = 1 WHERE {_RUNNING}", (run_id,))

    async def renew(self, run_ids: list[str]) -> list[str]:
        now, listed = time.time(), json.dumps(run_ids)
        live = "id IN (SELECT value FROM json_each(?)) AND status = 'running'"
        with self._db as db:
            db.execute(f"UPDATE runs SET touched = ? WHERE {live}", (now, listed))
            going_on = {
                id for (id,) in db.execute(f"SELECT id FROM runs WHERE {live} AND NOT must_stop", (listed,))
            }
            old = (now - self._limits.keep_events_for,)
            db.execute(f"DELETE FROM frames WHERE run IN ({_OLD})", old)
            db.execute(f"UPDATE runs SET has_frames = 0 WHERE number IN ({_OLD})", old)
            db.execute(
                "DELETE FROM runs WHERE has_frames = 0 AND touched < ?", (now - self._limits.keep_runs_for,)
            )
        return [id for id in run_ids if id not in going_on]

    async def close(self) -> None:
        if db := vars(self).pop("_db", None):
            db.close()
