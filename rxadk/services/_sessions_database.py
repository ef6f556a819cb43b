"""`DatabaseSessionService`: the blocking store in `_sql`, as cold sources that stay off the event loop."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from rxadk._extras import needs_extra
from rxadk.data import Event, Session, StateConflictError
from rxadk.rx import Completable, Maybe, Single
from rxadk.rx.internal import as_one_shot, stepping
from rxadk.services._errors import SessionKey, described
from rxadk.services._sessions import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
    SessionSummary,
    new_key,
    storable_event,
    storable_state,
    stored_state,
    update_session,
)
from rxadk.services._shared_keys import check_expected, holding_keys, require_unchanged, values_of
from rxadk.services._sql.hold import DatabaseHold
from rxadk.services._sql.lane import Lane
from rxadk.services._sql.urls import is_postgres, sqlite_location

if TYPE_CHECKING:
    from rxadk.services._sql.database import Database


class DatabaseSessionService(BaseSessionService):
    """Keeps sessions in SQLite (`sqlite:///sessions.db`) or PostgreSQL (`postgresql://user@host/name`).

    Any number of threads and processes may share the database. It connects, and makes its tables, on first use.

    Args:
        db_url: The database, or the path of a SQLite file.
        pool_size: How many connections do the work on PostgreSQL. SQLite always has one.
        timeout: For how many seconds another transaction's locks may block a call before it fails.
        cache_bytes: Roughly how much memory may hold the decoded events of recent sessions.
    """

    def __init__(
        self,
        db_url: str | os.PathLike[str],
        *,
        pool_size: int = 8,
        timeout: float = 30.0,
        cache_bytes: int = 64_000_000,
    ) -> None:
        for name, value, least in (
            ("pool_size", pool_size, 1),
            ("timeout", timeout, 0),
            ("cache_bytes", cache_bytes, 0),
        ):
            if not (isinstance(value, int | float) and value >= least):
                raise ValueError(f"{name} must be a number of at least {least}, not {value!r}.")
        self._database = _database_at(os.fspath(db_url).strip(), int(pool_size), timeout)
        from rxadk.services._sql.store import Store

        self._store = Store(self._database, cache_bytes)
        # Two lanes, so that runs which wait for a session never delay those which have one.
        self._work, self._locking = Lane(self._database, self._database.threads), Lane(self._database, 2)
        # By session and event id. It is how a condition gets past a subclass's `append_event`.
        self._conditions: dict[tuple[SessionKey, str], Mapping[str, Any]] = {}

    def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: Mapping[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Single[Session]:
        """Fails with `SessionExistsError` if the id is taken."""

        async def create() -> Session:
            key, initial = new_key(app_name, user_id, session_id), storable_state(state)
            return await self._work.run(
                lambda: self._store.create(key, initial), f"creating {described(key)}"
            )

        return Single(create)

    def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Maybe[Session]:
        """Empty if there is no such session. A damaged row is a `SessionStoreError` that names it."""
        key = (app_name, user_id, session_id)
        return Maybe(
            lambda: self._work.run(lambda: self._store.get(key, config), f"reading {described(key)}")
        )

    def list_sessions(self, *, app_name: str, user_id: str | None = None) -> Single[ListSessionsResponse]:
        """One user's sessions, or every user's. A damaged row is a `SessionStoreError` that names it."""

        def list_all() -> ListSessionsResponse:
            return ListSessionsResponse(sessions=self._store.sessions(app_name, user_id))

        return Single(lambda: self._work.run(list_all, f"listing the sessions of app {app_name!r}"))

    def list_summaries(
        self, *, app_name: str | None = None, user_id: str | None = None, session_id: str | None = None
    ) -> Single[list[SessionSummary]]:
        """The names and sizes of the sessions that have the given names, least recently updated first.

        It only looks: where there is no database of ours, it fails with `SessionStoreError` and makes none.
        """
        names = {"app_name": app_name, "user_id": user_id, "session_id": session_id}
        return Single(lambda: self._work.run(lambda: self._store.summaries(names), "listing sessions"))

    def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> Completable:
        """Deleting a session that does not exist is no error."""
        key = (app_name, user_id, session_id)
        return Completable(
            lambda: self._work.run(lambda: self._store.delete(key), f"deleting {described(key)}")
        )

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        """Commit `event` and its state delta together, and bring `session` up to date."""

        async def append() -> Event:
            if event.partial:
                return event
            key, copy = (session.app_name, session.user_id, session.id), storable_event(event)
            hold = DatabaseHold.on(self._store, key)
            expected = self._conditions.get((key, event.id), {})

            def write() -> None:
                with hold.signing() if hold else nullcontext() as signature:
                    self._store.append(key, copy, signature, expected)

            # Writers of one row queue here. In the database they would time out and try again without end.
            is_blocking_loop = (fiber := stepping()) and fiber.blocks_loop  # Then it could not wait here.
            keys = () if is_blocking_loop else (*expected, *copy.actions.state_delta)
            await self._work.run(
                write,
                f"writing to {described(key)}",
                then=partial(update_session, session, event, copy),
                turn=partial(holding_keys, self, session, keys, "committing"),
            )
            return event

        return Single(append)

    def append_event_if(self, session: Session, event: Event, expected: Mapping[str, Any]) -> Single[Event]:
        """Compare and commit in one transaction, against every process. Fails with `StateConflictError`."""
        checked_append = partial(super().append_event_if, session, event, expected)

        async def append() -> Event:
            check_expected(expected)
            if not expected or type(self).append_event is DatabaseSessionService.append_event:
                with self._condition(session, event, expected):
                    appended: Event = await as_one_shot(self.append_event(session, event))
                    return appended
            # A subclass may keep values in another form, as by encrypting them. So `expected` is compared with
            # what it reads, and the transaction makes sure that the rows have not changed since.
            while True:
                rows = await stored_state(partial(DatabaseSessionService.get_session, self), session)
                with self._condition(session, event, values_of(expected, rows)), suppress(StateConflictError):
                    return await checked_append()
                require_unchanged(expected, await stored_state(self.get_session, session))

        return Single(append)

    def hold_session(
        self, *, app_name: str, user_id: str, session_id: str
    ) -> AbstractAsyncContextManager[None]:
        """Held for the whole of a run, against every process. It is let go at once if its holder dies."""
        return DatabaseHold(self._store, (app_name, user_id, session_id), self._work, self._locking)

    def close(self) -> Completable:
        """Close the connections. Using the service again opens new ones."""
        return Completable(lambda: self._work.run(self._store.close, "closing"))

    def __repr__(self) -> str:
        return f"DatabaseSessionService({self._database.name!r})"

    @contextmanager
    def _condition(self, session: Session, event: Event, expected: Mapping[str, Any]) -> Iterator[None]:
        name = (session.app_name, session.user_id, session.id), event.id
        self._conditions[name] = expected
        try:
            yield
        finally:
            self._conditions.pop(name, None)


def _database_at(url: str, pool_size: int, timeout: float) -> Database:
    if is_postgres(url):
        with needs_extra("postgres", "DatabaseSessionService on PostgreSQL"):
            from rxadk.services._sql.postgres import Postgres

            return Postgres(url, pool_size, timeout)
    location = sqlite_location(url)
    with needs_extra("sql", "DatabaseSessionService"):
        from rxadk.services._sql.sqlite import Sqlite

        return Sqlite(location.path, timeout if location.timeout is None else location.timeout)
