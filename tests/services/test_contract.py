import contextlib

import pytest

from rxadk import Completable, Event, InMemorySessionService
from rxadk.services import DatabaseSessionService
from rxadk.testing import check_session_service


def test_memory_keeps_the_contract():
    check_session_service(InMemorySessionService)


def test_databases_keep_the_contract(url, connect):
    check_session_service(connect(url))


async def test_sqlite_in_memory_keeps_the_contract_and_the_check_works_on_a_loop():
    check_session_service(lambda: DatabaseSessionService("sqlite:///:memory:"))


class NoHold(InMemorySessionService):
    def hold_session(self, **key):
        return contextlib.nullcontext()


class OneHoldForAll(InMemorySessionService):
    def hold_session(self, **key):
        return super().hold_session(**key | {"user_id": ""})


class LosesSignatures(InMemorySessionService):
    def get_session(self, **options):
        def strip(session):
            for event in session.events:
                event.content.parts[0].thought_signature = None

        return super().get_session(**options).do_on_success(strip)


class IgnoresConfig(InMemorySessionService):
    def get_session(self, config=None, **key):
        return super().get_session(**key)


class NeverDeletes(InMemorySessionService):
    def delete_session(self, **key):
        return Completable.complete()


class DeletesEagerly(InMemorySessionService):
    def delete_session(self, **key):
        super().delete_session(**key).subscribe()
        return Completable.complete()


class IgnoresConditions(InMemorySessionService):
    def append_event_if(self, session, event, expected):
        return self.append_event(session, event)


class ChecksThenWrites(InMemorySessionService):
    def append_event_if(self, session, event, expected):
        check = super().append_event_if(session, Event(author="check"), expected).ignore_element()
        return check.and_then(Completable.timer(0.01)).and_then(self.append_event(session, event))


class TrustsItsCache(InMemorySessionService):
    def __init__(self):
        super().__init__()
        self.by_last_event = {}

    def get_session(self, config=None, **key):
        def cached(session):
            return (
                self.by_last_event.setdefault(session.events[-1].id, session) if session.events else session
            )

        return super().get_session(config=config, **key).map(cached)


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (NoHold, "holders of a session take turns: AssertionError: expected the count to be 20"),
        (OneHoldForAll, "delays no other session: TimeoutError: no end within 1 s"),
        (LosesSignatures, "events come back whole"),
        (IgnoresConfig, "recent events can be loaded alone"),
        (IgnoresConditions, "a write whose condition fails stores nothing"),
        (ChecksThenWrites, "of the writers who expect one value only one succeeds"),
        (TrustsItsCache, "a session made again shows nothing"),
        (NeverDeletes, "a deleted session leaves nothing"),
        (DeletesEagerly, "nothing happens before subscription"),
    ],
)
def test_a_broken_store_is_told_which_rule_it_breaks(broken, rule):
    with pytest.raises(AssertionError, match=rule):
        check_session_service(broken(), timeout=1 if broken is OneHoldForAll else 30)


def test_only_a_service_can_be_checked():
    with pytest.raises(TypeError, match="takes a BaseSessionService, not a str"):
        check_session_service("sqlite://")
