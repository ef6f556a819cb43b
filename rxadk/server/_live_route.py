"""ADK's `/run_live`: each frame from the client is a `LiveRequest`, and each frame to it is an event."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, WebSocket, WebSocketDisconnect
from google.genai.types import Modality, ProactivityConfig
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from rxadk.data import LiveRequest, RunConfig
from rxadk.server._access import Caller
from rxadk.server._adk_json import event_json, text
from rxadk.server._front import logged
from rxadk.server._messages import check_answers, check_message, has_answers
from rxadk.server._service import Service, check_size

router = APIRouter()

_NORMAL, _INVALID, _FAILED = 1000, 1007, 1011
_CLOSE_CODES = {403: 1008, 413: 1009}
_LONGEST_REASON = 123  # Bytes, by the protocol.


@router.websocket("/run_live")
async def run_live(
    socket: WebSocket,
    user_id: str,
    session_id: str,
    app_name: str | None = None,
    modalities: Annotated[list[Literal["TEXT", "AUDIO"]] | None, Query()] = None,
    proactive_audio: bool | None = None,
    enable_affective_dialog: bool | None = None,
    explicit_vad_signal: bool | None = None,
    save_live_blob: bool = False,
) -> None:
    service = Service.of(socket)
    names = service.names(socket, app_name=app_name, user_id=user_id, session_id=session_id)
    if not service.runner.auto_create_session:
        await service.session(names, with_events=False)
    config = RunConfig(
        response_modalities=list(map(Modality, modalities or ["AUDIO"])),
        proactivity=None if proactive_audio is None else ProactivityConfig(proactive_audio=proactive_audio),
        enable_affective_dialog=enable_affective_dialog,
        explicit_vad_signal=explicit_vad_signal,
        save_live_blob=save_live_blob,
    )
    client = _Client(socket, service, names)
    run = service.runner.run_live(
        user_id=user_id, session_id=session_id, live_request_queue=client.requests(), run_config=config
    )
    with service.runs.place_for_live_run(Caller.of(socket).user_id):
        await socket.accept()
        try:
            async with run.open() as events:
                async for event in events:
                    if client.has_left:
                        return
                    await socket.send_text(text(event_json(event)))
        except (WebSocketDisconnect, ClientDisconnect):
            return
        except Exception as error:
            client.farewell = _FAILED, f"The run failed. Its error id is {logged('live run', error)}."
    code, reason = client.farewell
    with suppress(WebSocketDisconnect):
        if not client.has_left:
            await socket.close(code, reason.encode()[:_LONGEST_REASON].decode(errors="ignore"))


class _Client:
    def __init__(self, socket: WebSocket, service: Service, names: dict[str, Any]) -> None:
        self.farewell = _NORMAL, ""
        self.has_left = False
        self._socket, self._service, self._names = socket, service, names

    async def requests(self) -> AsyncGenerator[LiveRequest, None]:
        """A frame that is refused hangs up, as leaving does."""
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                yield await self._checked(frame.get("text") or frame.get("bytes") or "")
            self.has_left = True
        except HTTPException as refusal:
            self.farewell = _CLOSE_CODES.get(refusal.status_code, _INVALID), refusal.detail
        yield LiveRequest(close=True)

    async def _checked(self, frame: str | bytes) -> LiveRequest:
        service = self._service
        if len(frame) > service.limits.body_bytes:
            raise HTTPException(413, f"A frame may have {service.limits.body_bytes:,} bytes.")
        try:
            request = LiveRequest.model_validate_json(frame)
        except ValidationError as error:
            fault = error.errors()[0]
            raise HTTPException(
                422, f"{'.'.join(map(str, fault['loc'])) or 'frame'}: {fault['msg']}"
            ) from None
        check_size("The request", [request.content, request.state_delta])
        if request.blob and not (request.blob.mime_type or "").startswith(("audio/", "image/")):
            raise HTTPException(422, 'blob.mimeType must be of sound or an image, as "audio/pcm;rate=16000".')
        Caller.of(self._socket).check_state("stateDelta", request.state_delta or ())
        if message := request.content:
            check_message("content", message)
            if has_answers(message):
                check_answers("content", message, await service.find_session(self._names), service.runner)
        return request
