"""From a request to its run, and from a run to server-sent events. Both protocols use this."""

import hashlib
import json
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from rxadk.server._access import Caller
from rxadk.server._adk_json import Frames
from rxadk.server._log import Page, Record
from rxadk.server._service import Service

# Gives the rest of `runner.start`'s arguments.
Prepare = Callable[[], Awaitable[tuple[dict[str, Any], Frames]]]

RUN_ID = "X-Run-Id"
GONE = "These events are no longer kept. Read the session instead."


async def start_once(
    request: Request,
    body: BaseModel,
    names: dict[str, Any],
    prepare: Prepare,
    failure: Callable[[str, str], str],
    default_key: str | None = None,
) -> str:
    """The id of the run that this request starts, or that an earlier copy of it started."""
    service = Service.of(request)
    if resumed := _last_event(request):
        page = await find_run(request, resumed[0])
        if (page.record.user_id, page.record.session_id) != (names["user_id"], names["session_id"]):
            raise HTTPException(422, "Last-Event-ID is from a run of another session.")
        return page.record.id
    key = request.headers.get("idempotency-key") or default_key
    run_id = digest(names["app_name"], names["user_id"], key) if key else uuid.uuid4().hex
    record = Record(
        run_id,
        names["app_name"],
        names["user_id"],
        names["session_id"],
        digest(body.model_dump(mode="json")) if key else "",
        failure(f"The run failed. Its error id is {run_id}.", run_id),
    )
    try:
        arguments, frames = await prepare()
        start = partial(
            service.runner.start, user_id=record.user_id, session_id=record.session_id, **arguments
        )
        if await service.runs.start(record, start, frames, per_user=Caller.of(request).user_id is not None):
            return run_id
    except HTTPException:
        # The first copy may be the reason: it has used the approval up, or taken the last place.
        if not (key and await service.runs.read(run_id)):
            raise
    if (await find_run(request, run_id)).record.request_digest != record.request_digest:
        raise HTTPException(422, "This Idempotency-Key was used for another request. Give each its own.")
    return run_id


async def find_run(request: Request, run_id: str, after: int | None = None) -> Page:
    service, caller = Service.of(request), Caller.of(request)
    page = await service.runs.read(run_id, after)
    if page and page.record.app_name == service.runner.app_name and caller.may_act_as(page.record.user_id):
        return page
    raise HTTPException(404, "You have no such run, or it ended too long ago.")  # Whether or not it exists.


async def event_stream(request: Request, run_id: str) -> StreamingResponse:
    resumed_id, after = _last_event(request) or (run_id, 0)
    page = await find_run(request, run_id, after)
    if resumed_id != run_id or after > page.length:
        raise HTTPException(422, "Last-Event-ID names no event of this run.")
    if page.frames is None:
        raise HTTPException(410, GONE)

    async def messages(position: int) -> AsyncIterator[str]:
        async for page in Service.of(request).runs.follow(run_id, position):
            if page.frames is None:
                raise LookupError(f"Events of run {run_id} expired before a reader got to them.")
            numbered = enumerate(page.frames, position + 1)
            sent = "".join(f"id: {run_id}:{number}\ndata: {frame}\n\n" for number, frame in numbered)
            position += len(page.frames)
            if page.status == "failed":
                sent += f"data: {page.record.failure_frame}\n\n"
            if sent or page.status == "running":
                yield sent or ": waiting\n\n"

    headers = {RUN_ID: run_id, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(messages(after), headers=headers, media_type="text/event-stream")


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _last_event(request: Request) -> tuple[str, int] | None:
    if not (header := request.headers.get("last-event-id")):
        return None
    if not (found := re.fullmatch(r"([0-9a-f]{32}):([0-9]{1,15})", header)):
        raise HTTPException(422, "Last-Event-ID must be the id of the last event that this server sent you.")
    return found[1], int(found[2])
