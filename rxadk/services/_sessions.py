"""What every session store does."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

from pydantic import Field

from rxadk.data import Event, EventActions, Session
from rxadk.data.internal import (
    CopyOnRead,
    Value,
    apply_delta,
    check_name,
    clone,
    clone_to_keep,
    keep_only_one,
    replace,
    storable,
)
from rxadk.rx import Completable, Maybe, Single
from rxadk.rx.internal import as_one_shot
from rxadk.services._errors import SessionKey, SessionNotFoundError
from rxadk.services._holding.hold import ForeignHold, Hold
from rxadk.services._shared_keys import check_expected, holding_keys, require_unchanged

_KEY_NAMES = ("app_name", "user_id", "session_id")
_NO_ACTIONS = EventActions()
_NO_VALUES = vars(_NO_ACTIONS)
keep_only_one(_NO_ACTIONS)  # Those of most events, and a third of their objects.


class SessionSummary(NamedTuple):
    """A session's names and size, without its state or events."""

    app_name: str
    user_id: str
    id: str
    event_count: int
    last_update_time: float


class GetSessionConfig(Value):
    """Which events to load."""

    num_recent_events: int | None = Field(default=None, ge=0)
    after_timestamp: float | None = None


class ListSessionsResponse(Value):
    """Sessions without their events, least recently updated first."""

    sessions: list[Session]


class BaseSessionService(ABC):
    """A session store. Nothing happens until a returned source is subscribed, awaited or blocked on."""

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

    def append_event_if(self, session: Session, event: Event, expected: Mapping[str, Any]) -> Single[Event]:
        """`append_event`, if each `user:` or `app:` key in `expected` still has that value in the store.

        `State.REMOVED` stands for an absent key. If one differs, nothing is stored and this fails with
        `StateConflictError`. A runner writes shared keys only through this method. This one serves one process.
        """

        async def append() -> Event:
            check_expected(expected)
            async with holding_keys(
                self, session, [*expected, *event.actions.state_delta], "writing"
            ) as holds:
                if expected and not event.partial:
                    require_unchanged(expected, await stored_state(self.get_session, session))
                for hold in holds:  # One is lost if this run's event loop stopped while others waited.
                    hold.require_held()
                appended: Event = await as_one_shot(self.append_event(session, event))
                return appended

        return Single(append)

    def hold_session(
        self, *, app_name: str, user_id: str, session_id: str
    ) -> AbstractAsyncContextManager[None]:
        """Held for the whole of a run, so that runs on one session queue up. This one serves one process."""
        check_key(key := (app_name, user_id, session_id))
        return Hold(self, key)

    def close(self) -> Completable:
        """Let go of connections. A runner never calls this, since runners may share a service."""
        return Completable.complete()


def hold_for_run(service: BaseSessionService, key: SessionKey) -> Hold:
    """Whatever the store's `hold_session` gives, as a `Hold`."""
    hold = service.hold_session(app_name=key[0], user_id=key[1], session_id=key[2])
    if isinstance(hold, Hold):
        return hold
    # Not under `service` itself, whose queue the store's own hold may join.
    return ForeignHold(vars(service).setdefault("_rxadk_runs", object()), key, hold)


async def stored_state(get_session: Callable[..., Maybe[Session]], session: Session) -> dict[str, Any]:
    names = {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}
    found: Session | None = await as_one_shot(
        get_session(**names, config=GetSessionConfig(num_recent_events=0))
    )
    if found is None:
        raise SessionNotFoundError(**names)
    return found.state


def new_key(app_name: str, user_id: str, session_id: str | None) -> SessionKey:
    key = (app_name, user_id, str(uuid.uuid4()) if session_id is None else session_id)
    check_key(key)
    return key


def check_key(key: tuple[str, ...]) -> None:
    """Of an app, a user or a session."""
    for index, name in enumerate(key):
        check_name(_KEY_NAMES[index], name)


def storable_state(state: Mapping[str, Any] | None) -> dict[str, Any]:
    """For a store's `create_session`: a deep copy without `temp:` keys. A value that cannot be kept is named."""
    return storable(state) if state else {}


def storable_event(event: Event) -> Event:
    """For a store's `append_event`: a deep copy without `temp:` keys. Keep it, but never edit it."""
    if event.actions.__dict__ == _NO_VALUES:
        return clone_to_keep(event)
    delta = event.actions.state_delta
    actions = clone_to_keep(replace(event.actions, state_delta={}))
    stored = clone_to_keep(replace(event, actions=None))
    stored.__dict__["actions"] = replace(actions, state_delta=storable(delta))
    return stored


def update_session(session: Session, event: Event, stored: Event) -> None:
    """For a store's `append_event`, once it has `stored = storable_event(event)`: show it in the caller's `session`."""
    if delta := event.actions.state_delta:
        # Copied, so that an edit to the event cannot reach the state. A `temp:` value may be any object.
        apply_delta(session.state, delta | clone(stored.actions.state_delta))
    if not isinstance(events := session.events, CopyOnRead):
        own, events = events, CopyOnRead()
        events.extend(own)
        session.events = events
    events.append_shared(stored)
    session.__dict__["last_update_time"] = event.timestamp
