"""The session store itself. Each method blocks, and is one transaction."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, text

from rxadk.data import Event, Session, State
from rxadk.data.internal import check_name, refusal, split_by_scope
from rxadk.services._codec import decode, digest, encode, encode_model, escape, unescape
from rxadk.services._sessions import (
    GetSessionConfig,
    SessionExistsError,
    SessionKey,
    SessionNotFoundError,
    SessionStoreError,
    Summary,
    check_key,
)
from rxadk.services._sql.database import Database

_CREATE = text("""INSERT INTO rxadk_sessions (id, app_name, user_id, session_id, update_time)
    VALUES (:id, :app_name, :user_id, :session_id, :time) ON CONFLICT DO NOTHING""")
_FIND = text("SELECT update_time, event_count FROM rxadk_sessions WHERE id = :id")
_LIST = "SELECT app_name, user_id, session_id, update_time, event_count FROM rxadk_sessions"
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
_SET_KEY = text("""INSERT INTO rxadk_state (owner, name_digest, name, value)
    VALUES (:owner, :name_digest, :name, :value)
    ON CONFLICT (owner, name_digest) DO UPDATE SET value = excluded.value""")
_DROP_KEY = text("DELETE FROM rxadk_state WHERE owner = :owner AND name_digest = :name_digest")
_STATE = "SELECT owner, name, value FROM rxadk_state WHERE owner IN"
_STATE_OF_ONE = text(f"{_STATE} (:app, :user, :id)")
_STATE_OF_MANY = text(f"{_STATE} :owners").bindparams(bindparam("owners", expanding=True))
_OWNERS_AT_ONCE = 500  # Under every database's limit on parameters.


class _KeyWrite(NamedTuple):
    owner: str
    name_digest: str
    name: str
    value: str | None  # None deletes the key.


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._holders: dict[SessionKey, str] = {}

    def create(self, key: SessionKey, state: Mapping[str, Any]) -> Session:
        owners, now = _owners(key), time.time()
        writes = _key_writes(owners, state)
        names = dict(zip(("app_name", "user_id", "session_id"), map(escape, key), strict=True))
        with self.database.writing() as connection:
            if not connection.execute(_CREATE, {**names, "id": owners["id"], "time": now}).rowcount:
                raise SessionExistsError(*key)
            _write_keys(connection, writes)
            rows = connection.execute(_STATE_OF_ONE, owners).all()
        return _session(key, now, _state(rows), [])

    def get(self, key: SessionKey, config: GetSessionConfig) -> Session | None:
        owners = _owners(key)
        with self.database.reading() as connection:
            if (found := connection.execute(_FIND, owners).first()) is None:
                return None
            updated, count = found
            state = connection.execute(_STATE_OF_ONE, owners).all()
            wanted = {
                "id": owners["id"],
                "after": float("-inf") if config.after_timestamp is None else config.after_timestamp,
                "count": count if config.num_recent_events is None else min(count, config.num_recent_events),
            }
            rows = connection.execute(_NEWEST_EVENTS, wanted).all() if wanted["count"] else []
        events = [self._read_event(key, number, event) for number, event in reversed(rows)]
        return _session(key, updated, _state(state), events)

    def sessions(self, app_name: str, user_id: str | None) -> list[Session]:
        check_name("app_name", app_name)
        rows = defaultdict(list)
        with self.database.reading() as connection:
            found = [(each, _owners(each.key).values()) for each in _summaries(connection, app_name, user_id)]
            wanted = list({owner for _, owners in found for owner in owners})
            for start in range(0, len(wanted), _OWNERS_AT_ONCE):
                for row in connection.execute(
                    _STATE_OF_MANY, {"owners": wanted[start : start + _OWNERS_AT_ONCE]}
                ):
                    rows[row.owner].append(row)
        return [
            _session(each.key, each.update_time, _state(row for owner in owners for row in rows[owner]), [])
            for each, owners in found
        ]

    def summaries(self, app_name: str | None, user_id: str | None) -> list[Summary]:
        """For someone who only looks, so a mistyped URL is an error and not a new database."""
        if not self.database.has_sessions():
            raise SessionStoreError(f"There is no rxadk session database at {self.database.name}.")
        with self.database.reading() as connection:
            return _summaries(connection, app_name, user_id)

    def delete(self, key: SessionKey) -> None:
        owners = _owners(key)
        with self.database.writing() as connection:
            for statement in _DELETE:
                # With no session's row to lock, the next statements could hit one that is being created.
                if not connection.execute(statement, owners).rowcount and statement is _DELETE[0]:
                    return

    def append(self, key: SessionKey, event: Event) -> None:
        owners = _owners(key)
        writes, holder = _key_writes(owners, event.actions.state_delta), self._holders.get(key)
        values = {"id": owners["id"], "time": event.timestamp, "holder": holder, "event": _event_text(event)}
        with self.database.writing() as connection:
            # This locks the session's row, so the writes of one session are in one order.
            if not connection.execute(_COUNT_FENCED_EVENT if holder else _COUNT_EVENT, values).rowcount:
                if connection.execute(_FIND, values).first() is None:
                    raise SessionNotFoundError(*key)
                raise SessionStoreError(
                    f"This run lost its lock on session {key[2]!r}, as happens when the database restarts, and "
                    "another run has taken the session. The event was not stored: send the message again."
                )
            connection.execute(_ADD_EVENT, values)
            _write_keys(connection, writes)

    def fence(self, key: SessionKey) -> None:
        """From now on, refuse the writes of any earlier holder, who may not know that its lock is gone."""
        holder = self._holders[key] = uuid.uuid4().hex
        with self.database.writing() as connection:
            connection.execute(_FENCE, {"id": digest(*key), "holder": holder})

    def unfence(self, key: SessionKey) -> None:
        self._holders.pop(key, None)

    def _read_event(self, key: SessionKey, number: int, event: str) -> Event:
        try:
            return Event.model_validate(decode(event))
        except ValueError as error:
            raise SessionStoreError(
                f"Event {number} of session {key[2]!r} in {self.database.name} cannot be read. It is damaged, "
                f"or was written with a newer google-genai than this one: {error}"
            ) from error


def _owners(key: SessionKey) -> dict[str, str]:
    check_key(key)
    return {"app": digest(*key[:1]), "user": digest(*key[:2]), "id": digest(*key)}


def _summaries(connection: Connection, app_name: str | None, user_id: str | None) -> list[Summary]:
    names = {"app_name": app_name, "user_id": user_id}
    wanted = {column: escape(name) for column, name in names.items() if name is not None}
    where = " AND ".join(f"{column} = :{column}" for column in wanted) or "1 = 1"
    rows = connection.execute(text(f"{_LIST} WHERE {where} ORDER BY update_time, id"), wanted)
    return [Summary((unescape(app), unescape(user), unescape(id_)), *rest) for app, user, id_, *rest in rows]


def _event_text(event: Event) -> str:
    try:
        encoded = encode_model(event)
        Event.model_validate(
            decode(encoded)
        )  # One event that cannot be read would close the session for good.
    except (TypeError, ValueError) as error:
        raise ValueError(f"The event from {event.author!r} cannot be stored: {error}") from error
    return encoded


def _key_writes(owners: dict[str, str], delta: Mapping[str, Any]) -> list[_KeyWrite]:
    """Sorted, so that two transactions take their row locks in the same order and cannot deadlock."""
    return sorted(
        _KeyWrite(owner, digest(name), escape(name), _value_text(name, value))
        for owner, share in zip(owners.values(), split_by_scope(delta), strict=True)
        for name, value in share.items()
    )


def _value_text(name: str, value: object) -> str | None:
    try:
        return None if isinstance(value, str) and value == State.REMOVED else encode(value)
    except TypeError as error:
        raise TypeError(refusal(name, error)) from None


def _write_keys(connection: Connection, writes: list[_KeyWrite]) -> None:
    for drops, group in groupby(writes, lambda write: write.value is None):
        connection.execute(_DROP_KEY if drops else _SET_KEY, [write._asdict() for write in group])


def _state(rows: Iterable[Any]) -> dict[str, Any]:
    return {unescape(row.name): decode(row.value) for row in sorted(rows, key=lambda row: row.name)}


def _session(key: SessionKey, updated: float, state: dict[str, Any], events: list[Event]) -> Session:
    return Session.model_construct(
        app_name=key[0], user_id=key[1], id=key[2], state=state, events=events, last_update_time=updated
    )
