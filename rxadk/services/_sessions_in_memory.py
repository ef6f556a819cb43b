"""`InMemorySessionService`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rxadk.data import Event, Session
from rxadk.data.internal import CopyOnRead, Shared, apply_delta, clone, maker, split_by_scope
from rxadk.rx import Completable, Maybe, Single
from rxadk.rx.internal import fork_safe_lock
from rxadk.services._errors import SessionExistsError, SessionKey, SessionNotFoundError
from rxadk.services._sessions import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
    check_key,
    new_key,
    storable_event,
    storable_state,
    update_session,
)

_session = maker(Session(id="", app_name="", user_id=""))
_lock = fork_safe_lock()


@dataclass(slots=True)
class _Stored:
    updated: float
    state: dict[str, Any] = field(default_factory=dict)
    events: Shared[Event] = field(default_factory=Shared)


class InMemorySessionService(BaseSessionService):
    """Keeps sessions until the process ends. Safe to share between threads."""

    def __init__(self) -> None:
        self._sessions: dict[SessionKey, _Stored] = {}
        self._shared_state: dict[tuple[str, ...], dict[str, Any]] = {}  # By (app,) and by (app, user).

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
            with _lock:
                if key in self._sessions:
                    raise SessionExistsError(*key)
                self._apply(key, stored := _Stored(time.time()), initial)
                self._sessions[key] = stored
                return self._copy(key, [])

        return Single(create)

    def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Maybe[Session]:
        """A copy of the session. Empty if there is none."""

        async def get() -> Session | None:
            check_key(key := (app_name, user_id, session_id))
            with _lock:
                stored = self._sessions.get(key)
                return None if stored is None else self._copy(key, _selected(stored.events, config))

        return Maybe(get)

    def list_sessions(self, *, app_name: str, user_id: str | None = None) -> Single[ListSessionsResponse]:
        """One user's sessions, or every user's."""

        def list_all() -> ListSessionsResponse:
            check_key(owner := (app_name,) if user_id is None else (app_name, user_id))
            with _lock:
                found = [self._copy(key, []) for key in self._sessions if key[: len(owner)] == owner]
            return ListSessionsResponse(sessions=sorted(found, key=lambda session: session.last_update_time))

        return Single.from_callable(list_all)

    def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> Completable:
        """Deleting a session that does not exist is no error."""

        def delete() -> None:
            check_key(key := (app_name, user_id, session_id))
            with _lock:
                self._sessions.pop(key, None)

        return Completable.from_action(delete)

    def append_event(self, session: Session, event: Event) -> Single[Event]:
        """Store a copy of `event` and its state delta, and bring `session` up to date."""

        async def append() -> Event:
            if event.partial:
                return event
            copy = storable_event(event)
            with _lock:
                if (
                    stored := self._sessions.get(key := (session.app_name, session.user_id, session.id))
                ) is None:
                    raise SessionNotFoundError(*key)
                self._apply(key, stored, copy.actions.state_delta)
                stored.events.append(copy)
                stored.updated = event.timestamp
            update_session(session, event, copy)
            return event

        return Single(append)

    def _apply(self, key: SessionKey, stored: _Stored, delta: dict[str, Any]) -> None:
        if delta:
            app, user, own = split_by_scope(delta)
            apply_delta(stored.state, own)
            for scope, share in ((key[:1], app), (key[:2], user)):
                if share:
                    apply_delta(self._shared_state.setdefault(scope, {}), share)

    def _copy(self, key: SessionKey, events: list[Event]) -> Session:
        stored, shared = self._sessions[key], self._shared_state
        return _session(
            app_name=key[0],
            user_id=key[1],
            id=key[2],
            state=clone(shared.get(key[:1], {}) | shared.get(key[:2], {}) | stored.state),
            events=CopyOnRead.of(stored.events, len(events))
            if events is stored.events
            else CopyOnRead(events),
            last_update_time=stored.updated,
        )


def _selected(events: list[Event], config: GetSessionConfig | None) -> list[Event]:
    if config is not None and config.after_timestamp is not None:
        events = [event for event in events if event.timestamp >= config.after_timestamp]
    if config is not None and config.num_recent_events is not None:
        events = events[max(0, len(events) - config.num_recent_events) :]
    return events
