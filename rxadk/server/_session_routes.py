"""ADK's routes for sessions."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from google.genai.types import Content
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, RootModel
from pydantic.alias_generators import to_camel

from rxadk.data import Event, EventActions
from rxadk.data.internal import Value
from rxadk.server._access import Caller
from rxadk.server._adk_json import changes, response, session_json
from rxadk.server._messages import CONFIRMATION
from rxadk.server._service import SESSION, SESSIONS, Service, check_id, unsaved_session
from rxadk.services import SessionExistsError

router = APIRouter()

_COPIED = {"author", "content", "invocation_id", "branch", "timestamp"}
_A_RUNS_OWN = ("longRunningToolIds", "partial", "step", "outcomes", "actions", "customMetadata", "content")


class ImportedEvent(BaseModel):
    """What was said, and by whom. Only that is copied, so that an import cannot plant an action or a mark."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="allow")

    author: str
    content: Content | None = None
    invocation_id: str = ""
    branch: str | None = None
    timestamp: FiniteFloat | None = None
    actions: dict[str, Any] = Field(default_factory=dict)


class NewSession(Value):
    session_id: str | None = None
    state: dict[str, Any] | None = None
    events: list[ImportedEvent] | None = None


class StateChange(Value):
    state_delta: dict[str, Any]


@router.get(SESSIONS)
async def list_sessions(request: Request) -> Response:
    service = Service.of(request)
    found = await service.runner.session_service.list_sessions(**service.names(request))
    return response([session_json(session) for session in found.sessions])


@router.post(SESSIONS)
async def create_session(request: Request) -> Response:
    return await _create(request, await Service.of(request).body(request, NewSession))


@router.post(SESSION)
async def create_named_session(request: Request, session_id: str) -> Response:
    state = await Service.of(request).body(request, RootModel[dict[str, Any]])
    return await _create(request, NewSession(session_id=session_id, state=state.root))


@router.get(SESSION)
async def get_session(request: Request) -> Response:
    service = Service.of(request)
    return response(session_json(await service.session(service.names(request))))


@router.patch(SESSION)
async def update_session(request: Request) -> Response:
    service = Service.of(request)
    names, store = service.names(request), service.runner.session_service
    body = await service.body(request, StateChange)
    caller = Caller.of(request)
    async with _unless_busy(service), store.hold_session(**names):  # Or a run might write over it unseen.
        session = await service.session(names)
        # The dev UI sends the whole state back to rename a session, with the keys that it may not write.
        caller.check_state("stateDelta", changes(session.state, body.state_delta))
        delta = {key: value for key, value in body.state_delta.items() if caller.may_write(key)}
        await store.append_event(session, await service.screened("stateDelta", session, _writing(delta)))
    return await get_session(request)


@router.delete(SESSION)
async def delete_session(request: Request) -> None:
    service = Service.of(request)
    await service.runner.session_service.delete_session(**service.names(request))


@router.post(SESSION + "/abandon")
async def abandon_waits(request: Request) -> Response:
    service = Service.of(request)
    session = await service.session(service.names(request), with_events=False)
    async with _unless_busy(service):
        await service.runner.abandon(user_id=session.user_id, session_id=session.id)
    return await get_session(request)


@asynccontextmanager
async def _unless_busy(service: Service) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(service.limits.client_timeout):
            yield
    except TimeoutError:
        raise HTTPException(409, "A run has this session. Try again when it has ended.") from None


async def _create(request: Request, body: NewSession) -> Response:
    service, caller = Service.of(request), Caller.of(request)
    names, store = service.names(request, session_id=body.session_id), service.runner.session_service
    caller.check_state("state", body.state or ())
    if body.events and caller.user_id is not None:
        raise HTTPException(403, "events: an authenticated client may not write a session's history.")
    id = names.setdefault("session_id", str(uuid.uuid4()))
    session, events = unsaved_session(names), []
    first = await service.screened("state", session, _writing(body.state)) if body.state else None
    for index, given in enumerate(body.events or ()):
        events.append(await service.screened(field := f"events[{index}]", session, _imported(field, given)))
    try:
        session = await store.create_session(**names, state=first.actions.state_delta if first else None)
    except SessionExistsError:
        raise HTTPException(409, f"Session already exists: the sessionId {id!r} is taken.") from None
    for event in events:
        await store.append_event(session, event)
    return response(session_json(session))


def _writing(delta: dict[str, Any]) -> Event:
    return Event(author="user", invocation_id=f"p-{uuid.uuid4()}", actions=EventActions(state_delta=delta))


def _imported(field: str, given: ImportedEvent) -> Event:
    check_id(f"{field}.author", given.author)
    event = Event(**{name: value for name, value in given if name in _COPIED and value is not None})
    found = {to_camel(name): value for name, value in (given.model_extra or {}).items() if value}
    calls = [each.name for each in event.get_function_calls()] + [
        each.name for each in event.get_function_responses()
    ]
    found |= {
        "actions": any(given.actions.values()),
        "content": CONFIRMATION in calls,
    }
    for name in _A_RUNS_OWN:
        if found.get(name):
            raise HTTPException(422, f"{field}.{name} holds what only a run may write.")
    return event
