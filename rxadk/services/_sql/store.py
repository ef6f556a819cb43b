"""The session store itself. Each method blocks, and is one transaction."""

import time
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, bindparam, text

from rxadk.data import Event, Session, State
from rxadk.data.internal import CopyOnRead
from rxadk.services._codec import digest, encode, escape
from rxadk.services._errors import (
    SessionExistsError,
    SessionKey,
    SessionNotFoundError,
    SessionStoreError,
)
from rxadk.services._sessions import GetSessionConfig, SessionSummary, check_key
from rxadk.services._shared_keys import require_unchanged
from rxadk.services._sql.database import Database
from rxadk.services._sql.event_cache import EMPTY, CachedEvents, EventCache
from rxadk.services._sql.rows import KeyWrite, event_text, key_writes, read_event, read_state, read_summary

_CREATE = text("""INSERT INTO rxadk_sessions (id, app_name, user_id, session_id, update_time)
    VALUES (:id, :app_name, :user_id, :session_id, :time) ON CONFLICT DO NOTHING""")
_LIST = "SELECT id, app_name, user_id, session_id, event_count, update_time FROM rxadk_sessions"
_FIND = text(f"{_LIST} WHERE id = :id")
_DELETE = (
    text("DELETE FROM rxadk_sessions WHERE id = :id"),
    text("DELETE FROM rxadk_events WHERE owner = :id"),
    text("DELETE FROM rxadk_state WHERE owner = :id"),
)
_FENCE = text("UPDATE rxadk_sessions SET holder = :holder WHERE id = :id")
_COUNT = "UPDATE rxadk_sessions SET event_count = event_count + 1, update_time = :time"
_COUNT_EVENT = text(f"{_COUNT} WHERE id = :id")
_COUNT_FENCED_EVENT = text(
    f"{_COUNT}, holder = :holder WHERE id = :id AND (holder = :holder OR holder IS NULL)"
)
_ADD_EVENT = text("""INSERT INTO rxadk_events (owner, number, event_time, event)
    SELECT id, event_count, update_time, :event FROM rxadk_sessions WHERE id = :id""")
_NEWEST_EVENTS = text("""SELECT number, event FROM rxadk_events WHERE owner = :id AND event_time >= :after
    ORDER BY number DESC LIMIT :count""")
_EVENTS_AFTER = """SELECT number, event, {stamp} AS stamp FROM rxadk_events
    WHERE owner = :id AND number > :known ORDER BY number"""
_STAMP_UP_TO = """SELECT {join}(stamp, :between) FROM (SELECT {stamp} AS stamp FROM rxadk_events
    WHERE owner = :id AND number <= :known ORDER BY number) AS known"""
_UPSERT = """INSERT INTO rxadk_state (owner, name_digest, name, value)
    VALUES (:owner, :name_digest, :name, :value)
    ON CONFLICT (owner, name_digest) DO UPDATE SET value = excluded.value"""
_SET_KEY = text(_UPSERT)
_LOCK_KEY = text(f"{_UPSERT} WHERE 1 = 0")  # A row that is there is locked, and left as it is.
_GET_KEY = text(
    "SELECT owner, name, value FROM rxadk_state WHERE owner = :owner AND name_digest = :name_digest"
)
_DROP_KEY = text("DELETE FROM rxadk_state WHERE owner = :owner AND name_digest = :name_digest")
_STATE = "SELECT owner, name, value FROM rxadk_state WHERE owner IN"
_STATE_OF_ONE = text(f"{_STATE} (:app, :user, :id)")
_STATE_OF_MANY = text(f"{_STATE} :owners").bindparams(bindparam("owners", expanding=True))
_OWNERS_AT_ONCE = 500  # Under every database's limit on parameters.


class Store:
    def __init__(self, database: Database, cache_bytes: int) -> None:
        self.database = database
        self._cache = EventCache(cache_bytes)
        self._events_after = text(_EVENTS_AFTER.format(stamp=database.event_stamp))
        self._stamp_up_to = text(_STAMP_UP_TO.format(stamp=database.event_stamp, join=database.join_texts))

    def create(self, key: SessionKey, state: Mapping[str, Any]) -> Session:
        owners, now = _owners(key), time.time()
        writes = key_writes(owners, state)
        names = dict(zip(("app_name", "user_id", "session_id"), map(escape, key), strict=True))
        with self.database.writing() as connection:
            if not connection.execute(_CREATE, {**names, "id": owners["id"], "time": now}).rowcount:
                raise SessionExistsError(*key)
            _write_keys(connection, writes)
            whole_state = read_state(self.database.name, key, connection.execute(_STATE_OF_ONE, owners))
        return _session(key, now, whole_state, [])

    def get(self, key: SessionKey, config: GetSessionConfig | None) -> Session | None:
        owners, known = _owners(key), None
        with self.database.reading() as connection:
            if (found := connection.execute(_FIND, owners).first()) is None:
                self._cache.put(owners["id"], EMPTY)
                check_key(key)
                return None
            *_, count, updated = read_summary(self.database.name, found)
            state = connection.execute(_STATE_OF_ONE, owners).all()
            if config is None or config == GetSessionConfig():
                known = self._still_true(connection, owners["id"])
                rows = connection.execute(self._events_after, {**owners, "known": known.last_number}).all()
            else:
                rows = _selected_events(connection, owners["id"], count, config)
        events = [read_event(self.database.name, key, row) for row in rows]
        if known is not None:
            if rows:
                characters = sum(len(row.event) for row in rows)
                known = known.extended(events, rows[-1].number, [row.stamp for row in rows], characters)
            self._cache.put(owners["id"], known)
        copies = CopyOnRead.of(known.events, known.length) if known and known.length else CopyOnRead(events)
        return _session(key, updated, read_state(self.database.name, key, state), copies)

    def sessions(self, app_name: str, user_id: str | None) -> list[Session]:
        owner = (app_name,) if user_id is None else (app_name, user_id)
        _check_stored_key(owner)
        rows = defaultdict(list)
        with self.database.reading() as connection:
            summaries = self._summaries(connection, {"app_name": app_name, "user_id": user_id})
            found = [(each, _owners(each[:3]).values()) for each in summaries]
            wanted = list({id_ for _, owners in found for id_ in owners})
            for start in range(0, len(wanted), _OWNERS_AT_ONCE):
                some = {"owners": wanted[start : start + _OWNERS_AT_ONCE]}
                for row in connection.execute(_STATE_OF_MANY, some):
                    rows[row.owner].append(row)
        if not found:
            check_key(owner)
        sessions = []
        for each, owners in found:
            own_rows = (row for id_ in owners for row in rows[id_])
            state = read_state(self.database.name, each[:3], own_rows)
            sessions.append(_session(each[:3], each.last_update_time, state, []))
        return sessions

    def summaries(self, names: dict[str, str | None]) -> list[SessionSummary]:
        """For someone who only looks, so a mistyped URL is an error and not a new database."""
        if not self.database.has_sessions():
            raise SessionStoreError(f"There is no rxadk session database at {self.database.name}.")
        with self.database.reading() as connection:
            return self._summaries(connection, names)

    def delete(self, key: SessionKey) -> None:
        owners = _owners(key)
        self._cache.put(owners["id"], EMPTY)
        with self.database.writing() as connection:
            self.database.note_deletion(connection)
            for statement in _DELETE:
                # With no session's row to lock, the next statements could hit one that is being created.
                if not connection.execute(statement, owners).rowcount and statement is _DELETE[0]:
                    check_key(key)
                    return

    def append(self, key: SessionKey, event: Event, holder: str | None, expected: Mapping[str, Any]) -> None:
        owners = _owners(key)
        writes = key_writes(owners, event.actions.state_delta)
        values = {"id": owners["id"], "time": event.timestamp, "holder": holder, "event": event_text(event)}
        with self.database.writing() as connection:
            # This locks the session's row, so the writes of one session are in one order.
            if not connection.execute(_COUNT_FENCED_EVENT if holder else _COUNT_EVENT, values).rowcount:
                if connection.execute(_FIND, values).first() is None:
                    raise SessionNotFoundError(*key)
                raise SessionStoreError(
                    f"This run lost its lock on session {key[2]!r}, as happens when the database restarts, and "
                    "another run has taken the session. The event was not stored: send the message again."
                )
            if expected:
                self._lock_and_compare(connection, key, expected, writes)
            connection.execute(_ADD_EVENT, values)
            _write_keys(connection, writes)

    def fence(self, key: SessionKey, holder: str | None) -> None:
        """From now on, refuse the writes of any earlier holder, who may not know that its lock is gone."""
        with self.database.writing() as connection:
            connection.execute(_FENCE, {"id": digest(*key), "holder": holder})

    def close(self) -> None:
        self._cache.clear()
        self.database.close()

    def _lock_and_compare(
        self, connection: Connection, key: SessionKey, expected: Mapping[str, Any], writes: list[KeyWrite]
    ) -> None:
        """An absent key has no row to lock, so it gets one, which is gone again before the commit."""
        owners = _owners(key)
        compared = key_writes(owners, dict.fromkeys(expected, State.REMOVED))
        # Every key, in the order of all other writers, so that there is no deadlock.
        locked = sorted({write._replace(value=encode(State.REMOVED)) for write in (*compared, *writes)})
        connection.execute(_LOCK_KEY, [write._asdict() for write in locked])
        rows = [connection.execute(_GET_KEY, write._asdict()).one() for write in compared]
        require_unchanged(expected, read_state(self.database.name, key, rows))
        absent = [
            write for write, row in zip(compared, rows, strict=True) if row.value == encode(State.REMOVED)
        ]
        _write_keys(connection, absent)

    def _still_true(self, connection: Connection, id_: str) -> CachedEvents:
        """What is remembered of a session, unless one of those rows has since been changed or deleted."""
        known, version = self._cache.get(id_), self.database.outside_version(connection)
        if known.length and (version is None or version != known.version):
            wanted = {"id": id_, "known": known.last_number, "between": "\n"}
            if connection.scalar(self._stamp_up_to, wanted) != known.stamp:
                known = EMPTY
        return known._replace(version=version)

    def _summaries(self, connection: Connection, names: dict[str, str | None]) -> list[SessionSummary]:
        wanted = {column: escape(name) for column, name in names.items() if name is not None}
        where = " AND ".join(f"{column} = :{column}" for column in wanted) or "1 = 1"
        rows = connection.execute(text(f"{_LIST} WHERE {where} ORDER BY update_time, id"), wanted)
        return [read_summary(self.database.name, row) for row in rows.all()]


def _check_stored_key(key: tuple[str, ...]) -> None:
    """Release 0.1 stored sessions under empty names. So one is refused only once nothing is found under it."""
    check_key(tuple("-" if name == "" else name for name in key))


def _owners(key: SessionKey) -> dict[str, str]:
    _check_stored_key(key)
    return {"app": digest(*key[:1]), "user": digest(*key[:2]), "id": digest(*key)}


def _selected_events(connection: Connection, id_: str, count: int, config: GetSessionConfig) -> list[Any]:
    wanted = {
        "id": id_,
        "after": float("-inf") if config.after_timestamp is None else config.after_timestamp,
        "count": count if config.num_recent_events is None else min(count, config.num_recent_events),
    }
    return list(reversed(connection.execute(_NEWEST_EVENTS, wanted).all())) if wanted["count"] else []


def _write_keys(connection: Connection, writes: list[KeyWrite]) -> None:
    for drops, group in groupby(writes, lambda write: write.value is None):
        connection.execute(_DROP_KEY if drops else _SET_KEY, [write._asdict() for write in group])


def _session(key: SessionKey, updated: float, state: dict[str, Any], events: list[Event]) -> Session:
    return Session.model_construct(
        app_name=key[0], user_id=key[1], id=key[2], state=state, events=events, last_update_time=updated
    )
