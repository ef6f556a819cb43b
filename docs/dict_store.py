"""A session store to start from. Replace its three dicts with your database."""

import time
import uuid
from copy import deepcopy

from rxadk import Completable, Maybe, Session, Single, State, services


class DictStore(services.BaseSessionService):
    def __init__(self):
        self.events, self.updated = {}, {}  # By (app, user, session).
        self.state = {}  # By that key, by (app, user) and by (app,).

    def create_session(self, *, app_name, user_id, state=None, session_id=None):
        def create():
            key = (app_name, user_id, session_id or str(uuid.uuid4()))
            if key in self.events:
                raise services.SessionExistsError(*key)
            self._write(key, services.storable_state(state), time.time())
            self.events[key] = []
            return self._read(key, [])

        return Single.from_callable(create)

    def get_session(self, *, app_name, user_id, session_id, config=None):
        def get():
            if (events := self.events.get(key := (app_name, user_id, session_id))) is None:
                return None
            if config and config.after_timestamp is not None:
                events = [event for event in events if event.timestamp >= config.after_timestamp]
            if config and config.num_recent_events is not None:
                events = events[max(0, len(events) - config.num_recent_events) :]
            return self._read(key, events)

        return Maybe.from_callable(get)

    def list_sessions(self, *, app_name, user_id=None):
        def list_all():
            keys = [key for key in self.events if key[0] == app_name and user_id in (None, key[1])]
            keys.sort(key=self.updated.get)
            return services.ListSessionsResponse(sessions=[self._read(key, []) for key in keys])

        return Single.from_callable(list_all)

    def delete_session(self, *, app_name, user_id, session_id):
        def delete():
            for table in (self.events, self.updated, self.state):
                table.pop((app_name, user_id, session_id), None)

        return Completable.from_action(delete)

    def append_event(self, session, event):
        def append():
            if not event.partial:
                if (key := (session.app_name, session.user_id, session.id)) not in self.events:
                    raise services.SessionNotFoundError(*key)
                self.events[key].append(stored := services.storable_event(event))
                self._write(key, stored.actions.state_delta, stored.timestamp)
                services.update_session(session, event, stored)
            return event

        return Single.from_callable(append)

    def _write(self, key, delta, when):
        self.updated[key] = when
        for name, value in delta.items():
            owner = key[:1] if name.startswith("app:") else key[:2] if name.startswith("user:") else key
            self.state.setdefault(owner, {})[name] = value
            if isinstance(value, str) and value == State.REMOVED:
                del self.state[owner][name]

    def _read(self, key, events):
        state = self.state.get(key[:1], {}) | self.state.get(key[:2], {}) | self.state.get(key, {})
        names = {"app_name": key[0], "user_id": key[1], "id": key[2]}
        return deepcopy(Session(**names, state=state, events=events, last_update_time=self.updated[key]))
