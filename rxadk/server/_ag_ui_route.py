"""POST /ag-ui. A thread is a session, and the session is the history: only what is new in a request is read."""

import base64
import json
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ag_ui import core
from fastapi import APIRouter, HTTPException, Request, Response
from google.genai.types import Content, FileData, FunctionCall, FunctionResponse, Part

from rxadk.context.internal import ABANDONED
from rxadk.data import RunConfig, Session, StreamingMode
from rxadk.server._access import Caller
from rxadk.server._adk_json import changes, plain
from rxadk.server._ag_ui_frames import OWN_RESULT, AgUiFrames, is_threads
from rxadk.server._client_tools import AG_UI, offer_client_tools
from rxadk.server._messages import CONFIRMATION, check_answers, check_message, long_running_calls
from rxadk.server._service import Service, check_id, check_size
from rxadk.server._streams import digest, event_stream, start_once
from rxadk.services import SessionExistsError

router = APIRouter()


@router.post("/ag-ui")
async def ag_ui(request: Request) -> Response:
    service, caller = Service.of(request), Caller.of(request)
    body, runner = await service.body(request, core.RunAgentInput), service.runner
    check_id("threadId", body.thread_id)
    names = service.names(request, user_id=caller.user_id or "user", session_id=body.thread_id)

    async def prepare() -> tuple[dict[str, Any], AgUiFrames]:
        session = await service.find_session(names)
        message = Content(role="user", parts=[*_answers(body, session), *_new_words(body, session)])
        if not message.parts:
            raise HTTPException(
                422, "messages has nothing new: end it with a user's message or a tool's result."
            )
        check_size("messages", message)
        check_message("messages", message)
        check_answers("resume", message, session, runner)
        state = session.state if session else {}
        delta = _state_delta(body.state, state, caller)
        offer_client_tools(runner.agent, body.tools or [])
        if session is None:
            with suppress(SessionExistsError):
                await runner.session_service.create_session(**names)
        sent = {"tools": plain(body.tools or []), "forwardedProps": body.forwarded_props}
        config = RunConfig(streaming_mode=StreamingMode.SSE, custom_metadata={AG_UI: sent})
        arguments = {"new_message": message, "state_delta": delta, "run_config": config}
        return arguments, AgUiFrames(body, state | delta)

    # The body has a runId, so the same body twice is the same run.
    key = digest(body.model_dump(mode="json"))
    return await event_stream(
        request, await start_once(request, body, names, prepare, AgUiFrames.failure, key)
    )


def _state_delta(sent: object, state: dict[str, Any], caller: Caller) -> dict[str, Any]:
    if not isinstance(sent, dict | None):
        raise HTTPException(422, "state must be an object.")
    # A client sends its whole copy back, however old. The run's snapshot corrects the keys that are the app's.
    delta = {
        key: value for key, value in (sent or {}).items() if caller.may_write(key) or not is_threads(key)
    }
    caller.check_state("state", delta)
    return changes(state, delta)


def _answers(body: core.RunAgentInput, session: Session | None) -> list[Part]:
    calls, results = long_running_calls(session), {}
    answered = {
        result.id
        for event in (session.events if session else ())
        if event.author == "user" or ABANDONED in (event.custom_metadata or ())
        for result in event.get_function_responses()
    }
    for message in (each for each in body.messages if isinstance(each, core.ToolMessage)):
        is_clients = not message.id.startswith(OWN_RESULT)
        if is_clients and message.tool_call_id in calls and message.tool_call_id not in answered:
            results[message.tool_call_id] = _result(message)
    for index, entry in enumerate(body.resume or ()):
        results[entry.interrupt_id] = _approval(f"resume[{index}]", entry, calls.get(entry.interrupt_id))
    return [
        Part(function_response=FunctionResponse(id=id, name=calls[id].name, response=result))
        for id, result in results.items()
    ]


def _result(message: core.ToolMessage) -> dict[str, Any]:
    if message.error:
        return {"error": message.error}
    value = plain(message.content)
    with suppress(ValueError, TypeError, RecursionError):  # It need not be JSON.
        value = json.loads(value)
    return value if isinstance(value, dict) else {"result": value}


def _approval(field: str, entry: core.ResumeEntry, question: FunctionCall | None) -> dict[str, Any]:
    if question is None or question.name != CONFIRMATION:
        raise HTTPException(422, f"{field}.interruptId names no interrupt of this thread.")
    if entry.status == "cancelled":
        return {"confirmed": False}
    given = entry.payload if isinstance(entry.payload, dict) else {"approved": entry.payload}
    if not isinstance(approved := given.get("approved", given.get("confirmed")), bool):
        raise HTTPException(422, f'{field}.payload must be {{"approved": true}} or {{"approved": false}}.')
    return {"confirmed": approved, "payload": given.get("payload")}


def _new_words(body: core.RunAgentInput, session: Session | None) -> list[Part]:
    """The user's messages that end the list, less those of runs that stored them and gave no reply."""
    spoken = [each for each in body.messages if each.role in ("user", "assistant", "tool")]
    last = list(takewhile(lambda each: isinstance(each, core.UserMessage), reversed(spoken)))
    stored = [event for event in (session.events if session else ()) if event.content]
    unanswered = takewhile(lambda event: event.author == "user", reversed(stored))
    known = sum(not event.get_function_responses() for event in unanswered)
    parts = [
        part for message in reversed(last[: max(1, len(last) - known)]) for part in _parts(message.content)
    ]
    if parts and body.context:  # As the user's words, so that it passes the guards and has no more authority.
        lines = [f"{each.description}: {each.value}" for each in body.context]
        parts.append(Part(text="\n".join(["\n\nContext from my application:", *lines])))
    return parts


def _parts(content: Any) -> list[Part]:
    return [Part(text=content)] if isinstance(content, str) else [_part(each) for each in content]


def _part(given: Any) -> Part:
    if given.type == "text":
        return Part(text=given.text)
    source = given.source
    if source.type != "data":
        return Part(file_data=FileData(file_uri=source.value, mime_type=source.mime_type))
    try:
        return Part.from_bytes(data=base64.b64decode(source.value, validate=True), mime_type=source.mime_type)
    except ValueError:
        raise HTTPException(422, "messages: the value of a data source must be base64.") from None
