"""The middleware in front of every route: access, the limits on connections, and errors without their text."""

import asyncio
import logging
import uuid

from fastapi import HTTPException
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rxadk.server._access import Access
from rxadk.server._limits import Limits

logger = logging.getLogger("rxadk")

RETRY_SOON = {"Retry-After": "1"}
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]


class Front:
    def __init__(self, app: ASGIApp, access: Access, limits: Limits) -> None:
        self._app, self._access, self._limits = app, access, limits
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        has_answered = False

        async def send_in_time(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *_HEADERS]}
            try:
                async with asyncio.timeout(self._limits.client_timeout):
                    await send(message)
            except TimeoutError:
                raise ClientDisconnect from None

        self._in_flight += 1
        try:
            if self._in_flight > self._limits.requests:
                raise HTTPException(503, "This worker has too many requests in flight.", RETRY_SOON)
            await self._access.admit(HTTPConnection(scope))
            await self._app(scope, receive, send_in_time)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = _response_for(error)
            if not has_answered:  # Otherwise the stream is cut short, which tells its client to come back.
                await response(scope, receive, send)
        finally:
            self._in_flight -= 1


def _response_for(error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    error_id = logged("request", error)
    return JSONResponse(
        {"detail": f"The request failed. Its error id is {error_id}.", "errorId": error_id}, 500
    )


def logged(what: str, error: Exception) -> str:
    """Gives the id under which the log has it."""
    logger.error("A %s failed. Its error id is %s", what, error_id := uuid.uuid4().hex, exc_info=error)
    return error_id
