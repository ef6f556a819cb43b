"""`DatabaseSessionService`: the blocking store in `_sql`, as cold sources that stay off the event loop."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from rxadk._extras import needs_extra
from rxadk.data import Event, Session
from rxadk.data.internal import storable
from rxadk.rx import Completable, Maybe, Single
from rxadk.services._sessions import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
    catch_up,
    new_key,
    stored_form,
)
from rxadk.services._sql.hold import Hold
from rxadk.services._sql.lane import Lane
from rxadk.services._sql.urls import is_postgres, sqlite_location

if TYPE_CHECKING:
    from rxadk.services._sql.database import Database


class DatabaseSessionService(BaseSessionService):
    """Keeps sessions in SQLite (`sqlite:///sessions.db`) or PostgreSQL (`postgresql://user@host/name`).

    Any number of threads and processes may share the database. It connects, and makes its tables, on first use.
    """

    def __init__(self, db_url: str | os.PathLike[str]) -> None:
        url = os.fspath(db_url).strip()
        if is_postgres(url):
            with needs_extra("postgres", "DatabaseSessionService on PostgreSQL"):
                from rxadk.services._sql.postgres import Postgres

                self._database: Database = Postgres(url)
        else:
            location = sqlite_location(url)
            with needs_extra("sql", "DatabaseSessionService"):
                from rxadk.services._sql.sqlite import Sqlite

                self._database = Sqlite(location)
        from rxadk.services._sql.store import Store

        self._store = Store(self._database)
        # Two lanes, so that runs which wait for a session never delay those which have one.
        self._work, self._locking = Lane(self._database.threads), Lane(2)

    def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: Mapping[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Single[Session]:
        async def create() -> Session:
            key, initial = new_key(app_name, user_id, session_id), storable(state or {})
            return await self._work.run(lambda: self._store.create(key, initial))

        return Single(create)

    def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Maybe[Session]:
        key = (app_name, user_id, session_id)
        return Maybe(lambda: self._work.run(lambda: self._store.get(key, config or GetSessionConfig())))

    def list_sessions(self, *, app_name: str, user_id: str | None = None) -> Single[ListSessionsResponse]:
        def list_all() -> ListSessionsResponse:
            return ListSessionsResponse(sessions=self._store.sessions(app_name, user_id))

        return Single(lambda: self._work.run(list_all))

    def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> Completable:
        key = (app_name, user_id, session_id)
        return Completable(lambda: self._work.run(lambda: self._store.delete(key)))

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        async def append() -> Event:
            if not event.partial:
                key, copy = (session.app_name, session.user_id, session.id), stored_form(event)
                await self._work.run(
                    lambda: self._store.append(key, copy), then=lambda: catch_up(session, event, copy)
                )
            return event

        return Single(append)

    def hold_session(
        self, *, app_name: str, user_id: str, session_id: str
    ) -> AbstractAsyncContextManager[None]:
        """Held for the whole of a run, against every process. It is let go at once if its holder dies."""
        queue = super().hold_session(app_name=app_name, user_id=user_id, session_id=session_id)
        return Hold(queue, self._store, (app_name, user_id, session_id), self._locking)

    def close(self) -> Completable:
        """Close the connections. Using the service again opens new ones."""
        return Completable(lambda: self._work.run(self._database.close))

    def __repr__(self) -> str:
        return f"DatabaseSessionService({self._database.name!r})"
