"""ADK's /run and /run_sse, and our routes for a run that has started."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from google.genai.types import Content

from rxadk.data import RunConfig, StreamingMode
from rxadk.data.internal import Value
from rxadk.server._access import Caller
from rxadk.server._adk_json import Frames, response
from rxadk.server._client_tools import AG_UI
from rxadk.server._log import Page
from rxadk.server._messages import check_answers, check_message, has_answers
from rxadk.server._service import Service
from rxadk.server._streams import GONE, RUN_ID, event_stream, find_run, start_once

router = APIRouter()


class RunRequest(Value):
    app_name: str | None = None
    user_id: str
    session_id: str
    new_message: Content
    streaming: bool = False
    state_delta: dict[str, Any] | None = None
    custom_metadata: dict[str, Any] | None = None
    # ADK needs these two to find what an answer resumes. Here the answer's own id is enough.
    function_call_event_id: str | None = None
    invocation_id: str | None = None


@router.post("/run_sse")
async def run_sse(request: Request) -> Response:
    return await event_stream(request, await _start(request, may_stream=True))


@router.post("/run")
async def run(request: Request) -> Response:
    run_id, frames = await _start(request, may_stream=False), []
    async for page in Service.of(request).runs.follow(run_id, 0):
        if page.frames is None:
            raise HTTPException(410, GONE)
        frames += page.frames
    if page.status == "failed":
        status, body = 500, page.record.failure_frame
    elif page.status == "cancelled":
        status, body = 409, frames[-1]
    else:
        status, body = 200, f"[{','.join(frames)}]"
    return Response(body, status, {RUN_ID: run_id}, "application/json")


@router.get("/runs/{run_id}")
async def run_status(request: Request, run_id: str) -> Response:
    return _status(await find_run(request, run_id))


@router.get("/runs/{run_id}/events")
async def run_events(request: Request, run_id: str) -> Response:
    return await event_stream(request, run_id)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(request: Request, run_id: str) -> Response:
    if (await find_run(request, run_id)).status == "waiting":
        raise HTTPException(
            409, "This run waits for an answer. Answer it, or POST to its session's /abandon."
        )
    await Service.of(request).runs.cancel(run_id)
    return _status(await find_run(request, run_id))


async def _start(request: Request, may_stream: bool) -> str:
    service = Service.of(request)
    body, runner = await service.body(request, RunRequest), service.runner
    names = service.names(request, app_name=body.app_name, user_id=body.user_id, session_id=body.session_id)
    Caller.of(request).check_state("stateDelta", body.state_delta or ())
    check_message("newMessage", body.new_message)
    if AG_UI in (body.custom_metadata or ()):
        raise HTTPException(422, f"customMetadata.{AG_UI} is for /ag-ui to set.")

    async def prepare() -> tuple[dict[str, Any], Frames]:
        find = service.find_session if runner.auto_create_session else service.session
        session = await find(names, with_events=has_answers(body.new_message))
        check_answers("newMessage", body.new_message, session, runner)
        mode = StreamingMode.SSE if may_stream and body.streaming else StreamingMode.NONE
        config = RunConfig(streaming_mode=mode, custom_metadata=body.custom_metadata)
        return {
            "new_message": body.new_message,
            "state_delta": body.state_delta,
            "run_config": config,
        }, Frames()

    return await start_once(request, body, names, prepare, Frames.failure)


def _status(page: Page) -> Response:
    run = page.record
    error = {"errorId": run.id} if page.status == "failed" else {}
    return response(
        {"id": run.id, "userId": run.user_id, "sessionId": run.session_id, "status": page.status} | error
    )
