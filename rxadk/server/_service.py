"""What the routes share."""

import asyncio
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.requests import HTTPConnection
from pydantic import BaseModel, ValidationError

from rxadk.data import Session
from rxadk.data.internal import check_name, excess
from rxadk.runner import Runner
from rxadk.server._access import Caller
from rxadk.server._limits import Limits
from rxadk.server._runs import Runs
from rxadk.services import GetSessionConfig
from rxadk.text import Refusal
from rxadk.text.internal import SecretKeyError

Body = TypeVar("Body", bound=BaseModel)
T = TypeVar("T")

SESSIONS = "/apps/{app_name}/users/{user_id}/sessions"
SESSION = SESSIONS + "/{session_id}"

_NO_EVENTS = GetSessionConfig(num_recent_events=0)


@dataclass(frozen=True)
class Service:
    runner: Runner
    runs: Runs
    limits: Limits

    @staticmethod
    def of(connection: HTTPConnection) -> "Service":
        service: Service = connection.app.state.service
        return service

    def names(self, connection: HTTPConnection, **given: str | None) -> dict[str, Any]:
        """The app, user and any session of the path or of `given`, as a store takes them, if the caller may."""
        names = {
            name: connection.path_params.get(name) for name in ("app_name", "user_id", "session_id")
        } | given
        if names["app_name"] not in (None, self.runner.app_name):
            raise HTTPException(404, f"appName: this server's only app is {self.runner.app_name!r}.")
        names["app_name"] = self.runner.app_name
        for name, field in (("user_id", "userId"), ("session_id", "sessionId")):
            if (id := names[name]) is not None:
                check_id(field, id)
        if not (caller := Caller.of(connection)).may_act_as(names["user_id"] or ""):
            raise HTTPException(403, f"userId must be your own, which is {caller.user_id!r}.")
        return {name: value for name, value in names.items() if value is not None}

    async def find_session(self, names: dict[str, Any], with_events: bool = True) -> Session | None:
        return await self.runner.session_service.get_session(
            **names, config=None if with_events else _NO_EVENTS
        )

    async def session(self, names: dict[str, Any], with_events: bool = True) -> Session:
        if (session := await self.find_session(names, with_events)) is None:
            raise HTTPException(
                404, f"Session not found: no session has the sessionId {names['session_id']!r}."
            )
        return session

    async def body(self, request: Request, model: type[Body]) -> Body:
        """No body, and `null`, are an empty object."""
        text = bytes(await self._bytes(request)).strip()
        try:
            body = model.model_validate_json(b"{}" if text in (b"", b"null") else text)
        except ValidationError as error:
            found = error.errors(include_url=False, include_context=False, include_input=False)[:10]
            raise HTTPException(422, [{**each, "loc": ["body", *each["loc"]]} for each in found]) from None
        for name, value in body:
            check_size(getattr(model.model_fields.get(name), "alias", None) or name, value)
        return body

    async def screened(self, field: str, session: Session, value: T) -> T:
        """What the app's guards make of a write that no run stores."""
        try:
            return await self.runner.screen(session, value)
        except (Refusal, SecretKeyError, UnicodeError) as error:
            raise HTTPException(422, f"{field} is refused: {error}") from None

    async def _bytes(self, request: Request) -> bytearray:
        limit, data = self.limits.body_bytes, bytearray()
        too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        try:
            async with asyncio.timeout(self.limits.client_timeout):
                async for chunk in request.stream():
                    data += chunk
                    if len(data) > limit:
                        raise too_large
        except TimeoutError:
            raise HTTPException(408, f"The body took more than {self.limits.client_timeout:g} s.") from None
        return data


def unsaved_session(names: dict[str, Any]) -> Session:
    return Session(id=names["session_id"], app_name=names["app_name"], user_id=names["user_id"])


def check_size(field: str, value: object) -> None:
    if reason := excess(value):
        raise HTTPException(422, f"{field} is refused: {reason}.")


def check_id(field: str, id: str) -> None:
    try:
        check_name(field, id)
    except ValueError as error:
        raise HTTPException(422, str(error)) from None
    if "/" in id or id in ("", ".", ".."):
        raise HTTPException(422, f"{field} must fit in one segment of a URL's path, and {id!r} does not.")
