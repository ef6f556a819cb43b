"""What every session store does."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pydantic import Field

from rxadk.data import Event, Session
from rxadk.data.internal import (
    CopyOnRead,
    Value,
    apply_delta,
    check_name,
    clone,
    clone_to_keep,
    replace,
    storable,
)
from rxadk.rx import Completable, Limiter, Maybe, Single

SessionKey = tuple[str, str, str]  # App, user and session.

_queues_lock = threading.RLock()


class Summary(NamedTuple):
    key: SessionKey
    update_time: float
    event_count: int


class SessionNotFoundError(ValueError):
    def __init__(self, app_name: str, user_id: str, session_id: str) -> None:
        super().__init__(
            f"Session not found: {session_id!r} of user {user_id!r} in app {app_name!r}. Create it with "
            "session_service.create_session(...), or build the runner with auto_create_session=True."
        )


class SessionExistsError(ValueError):
    def __init__(self, app_name: str, user_id: str, session_id: str) -> None:
        super().__init__(
            f"Session {session_id!r} of user {user_id!r} in app {app_name!r} already exists. "
            "Open it with get_session(...), or leave session_id out to get a new one."
        )


class SessionStoreError(RuntimeError):
    """The database cannot be reached or read, or another run has taken the session over."""


class GetSessionConfig(Value):
    """Which events to load."""

    num_recent_events: int | None = Field(default=None, ge=0)
    after_timestamp: float | None = None


class ListSessionsResponse(Value):
    """Sessions without their events, least recently updated first."""

    sessions: list[Session]


class BaseSessionService(ABC):
    """Nothing happens until the returned source is subscribed, awaited or blocked on."""

    @abstractmethod
    def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: Mapping[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Single[Session]:
        """Fails with `SessionExistsError` if the id is taken."""

    @abstractmethod
    def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Maybe[Session]:
        """Empty if there is no such session."""

    @abstractmethod
    def list_sessions(self, *, app_name: str, user_id: str | None = None) -> Single[ListSessionsResponse]:
        """One user's sessions, or every user's."""

    @abstractmethod
    def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> Completable:
        """Deleting a session that does not exist is no error."""

    @abstractmethod
    def append_event(self, session: Session, event: Event) -> Single[Event]:
        """Store `event` and its state delta, bring `session` up to date, and give `event` back.

        A partial event is not stored, and neither are `temp:` keys.
        """

    def hold_session(
        self, *, app_name: str, user_id: str, session_id: str
    ) -> AbstractAsyncContextManager[None]:
        """Held for the whole of a run, so that runs on one session queue up. This one serves one process."""
        with _queues_lock:
            key = (app_name, user_id, session_id)
            if (queue := self._queues.get(key)) is None:
                queue = self._queues[key] = Limiter(1)
            return queue

    def close(self) -> Completable:
        """Let go of connections. A runner never calls this, since runners may share a service."""
        return Completable.complete()

    @cached_property
    def _queues(self) -> WeakValueDictionary[SessionKey, Limiter]:
        return WeakValueDictionary()


def new_key(app_name: str, user_id: str, session_id: str | None) -> SessionKey:
    key = (app_name, user_id, session_id or str(uuid.uuid4()))
    check_key(key)
    return key


def check_key(key: SessionKey) -> None:
    check_name("app_name", key[0])
    check_name("user_id", key[1])
    check_name("session_id", key[2])


def stored_form(event: Event) -> Event:
    """A copy that no one else holds, without `temp:` keys."""
    if not (delta := event.actions.state_delta):
        return clone_to_keep(event)
    stored = clone_to_keep(replace(event, actions=replace(event.actions, state_delta={})))
    stored.actions.state_delta.update(storable(delta))
    return stored


def catch_up(session: Session, event: Event, stored: Event) -> None:
    """Make the caller's `session` show an event that the store now has."""
    if delta := event.actions.state_delta:
        # Copied, so that an edit to the event cannot reach the state. A `temp:` value may be any object.
        apply_delta(session.state, delta | clone(stored.actions.state_delta))
    if not isinstance(session.events, CopyOnRead):
        own, session.events = session.events, CopyOnRead()
        session.events.extend(own)
    session.events.append_shared(stored)
    session.__dict__["last_update_time"] = event.timestamp
