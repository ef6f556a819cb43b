"""What the rules of a session store use to call it, and to say what they expected."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from rxadk.data import Event, EventActions, Session
from rxadk.rx.internal import as_one_shot
from rxadk.services import BaseSessionService, GetSessionConfig


class Probe:
    """The service under test, in an app of its own."""

    def __init__(self, service: BaseSessionService, timeout: float) -> None:
        self.service, self._timeout = service, timeout
        self.app = f"rxadk-check-{uuid.uuid4().hex}"
        self._made: list[Session] = []

    async def create(self, user_id: str = "u", app: str = "", **options: Any) -> Session:
        source = self.service.create_session(app_name=self.app + app, user_id=user_id, **options)
        self._made.append(await as_one_shot(source))
        return self._made[-1]

    async def find(self, session: Session, **config: Any) -> Session | None:
        source = self.service.get_session(
            **key_of(session), config=GetSessionConfig(**config) if config else None
        )
        found: Session | None = await as_one_shot(source)
        return found

    async def get(self, session: Session, **config: Any) -> Session:
        if (found := await self.find(session, **config)) is None:
            raise AssertionError(f"get_session did not find {session.id!r}")
        return found

    async def append(self, session: Session, event: Event) -> Any:
        return await as_one_shot(self.service.append_event(session, event))

    async def append_if(self, session: Session, event: Event, expected: dict[str, Any]) -> Any:
        return await as_one_shot(self.service.append_event_if(session, event, expected))

    async def listed(self, user_id: str | None = None) -> list[Session]:
        return list(
            (await as_one_shot(self.service.list_sessions(app_name=self.app, user_id=user_id))).sessions
        )

    async def delete(self, session: Session) -> None:
        await as_one_shot(self.service.delete_session(**key_of(session)))

    def hold(self, user_id: str = "u") -> AbstractAsyncContextManager[None]:
        return self.service.hold_session(app_name=self.app, user_id=user_id, session_id="s")

    async def __aenter__(self) -> "Probe":
        return self

    async def __aexit__(self, *_: object) -> None:
        for session in self._made:
            await asyncio.wait_for(self.delete(session), self._timeout)


Rule = Callable[[Probe], Awaitable[None]]
RULES: list[Rule] = []


def rule(check: Rule) -> Rule:
    RULES.append(check)
    return check


def key_of(session: Session) -> dict[str, Any]:
    return {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}


def said(text: str = "hi", delta: dict[str, Any] | None = None, **fields: Any) -> Event:
    return Event.from_text(text, author="agent", actions=EventActions(state_delta=delta or {}), **fields)


def texts(session: Session) -> list[str]:
    return [event.text for event in session.events]


def same(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"expected {what} to be {expected!r}, got {actual!r}")


async def refusal(work: Awaitable[object]) -> Exception | None:
    try:
        await work
    except Exception as error:
        return error
    return None


async def fails(work: Awaitable[object], expected: type[Exception]) -> None:
    if not isinstance(error := await refusal(work), expected):
        raise AssertionError(f"expected {expected.__name__}, got {error!r}")
