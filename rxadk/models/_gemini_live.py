"""One WebSocket to Gemini's Live API."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Any

from google import genai
from google.genai import errors, live, types
from websockets import ConnectionClosed, InvalidStatus

from rxadk.data import LiveRequest, LlmRequest, RunConfig
from rxadk.data.internal import parts_of, replace
from rxadk.models._base import LiveConnection, LiveMessage
from rxadk.models._conversation import GO_ON, edit_parts
from rxadk.models._gemini_request import api_version_for, without_own_id
from rxadk.models._gemini_rules import acceptable
from rxadk.models._gemini_tools import real_names

# These take typed text only as realtime input, and a history only if the set-up announces it.
_GEMINI_3_LIVE = re.compile(r"(^|/)gemini-([3-9]|\d\d).*-live")
_SETTINGS = types.LiveConnectConfig.model_fields.keys()
_NORMAL_CLOSE = 1000
_REFUSALS = (1002, 1003, 1007, 1008, 1009)  # Close codes that blame the request, so it would fail again.
_SET_UP_SECONDS = 30.0
_FIRST_HANDLE_SECONDS = 0.02


@asynccontextmanager
async def connection(
    client: genai.Client, model: str, request: LlmRequest, run_config: RunConfig, handle: str | None
) -> AsyncIterator[LiveConnection]:
    config = _setup(client, model, request, run_config, handle)
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(_SET_UP_SECONDS):
                session = await stack.enter_async_context(client.aio.live.connect(model=model, config=config))
        except errors.APIError as error:
            raise _translated(error) from error
        except InvalidStatus as error:
            raise errors.APIError(error.response.status_code, {"message": str(error)}) from error
        except (ConnectionClosed, EOFError, OSError) as error:
            raise ConnectionError(f"Could not open a live connection to {model}: {error!r}") from error
        opened = _Connection(session, model, real_names(request.config), client.vertexai)
        history = config.history_config
        opened.awaits_history = bool(history and history.initial_history_in_client_content)
        stack.push_async_callback(opened.close)
        # A handle that comes with the set-up is of use only if it is read before anything is sent.
        await asyncio.sleep(_FIRST_HANDLE_SECONDS)
        yield opened


def _setup(
    client: genai.Client, model: str, request: LlmRequest, run_config: RunConfig, handle: str | None
) -> types.LiveConnectConfig:
    config = acceptable(replace(request, contents=[]), model, on_vertex=client.vertexai).config
    given = {name: value for name, value in config if value is not None}
    if request.config.tool_config is None:
        given.pop("tool_config", None)  # A flag that only other calls need.
    if foreign := sorted(given.keys() - _SETTINGS):
        raise ValueError(f"The Live API has no {', '.join(foreign)}. Leave that out of a live run's request.")
    given |= {name: value for name, value in run_config if name in _SETTINGS and value is not None}
    given.setdefault("response_modalities", [types.Modality.AUDIO])
    options = config.http_options or types.HttpOptions()
    given["http_options"] = types.HttpOptions(
        api_version=options.api_version or api_version_for(client), headers=options.headers
    )
    # Only Vertex AI can say which messages a handle covers.
    given["session_resumption"] = types.SessionResumptionConfig(
        handle=handle, transparent=client.vertexai or None
    )
    if _GEMINI_3_LIVE.search(model) and request.peek_contents()[1:]:
        given.setdefault("history_config", types.HistoryConfig(initial_history_in_client_content=True))
    return types.LiveConnectConfig(**given)


def _translated(error: errors.APIError) -> Exception:
    text = f"The live connection was closed with code {error.code}: {error.details}"
    return ValueError(text) if error.code in _REFUSALS else ConnectionError(text)


class _Connection(LiveConnection):
    def __init__(self, session: live.AsyncSession, model: str, names: dict[str, str], vertex: bool) -> None:
        self.awaits_history = False
        self._session, self._model = session, model
        self._real_names, self._on_vertex = names, vertex

    async def send(self, message: LiveMessage) -> int:
        try:
            if isinstance(message, types.LiveClientContent):
                return await self._send_turns(message.turns or [], bool(message.turn_complete))
            if isinstance(message, LiveRequest):
                await self._session.send_realtime_input(**_realtime(message))
            else:
                await self._send_results(message.function_responses or [])
        except ConnectionClosed as error:
            raise ConnectionError(str(error)) from error
        return 1

    async def _send_turns(self, turns: list[types.Content], wants_reply: bool) -> int:
        turns = self._mended(turns)
        if not wants_reply and turns[-1] is GO_ON:
            turns.pop()
        # An announced history lasts until `turn_complete`, and the model does not reply to it.
        is_history, self.awaits_history = self.awaits_history, False
        if not (wants_reply and (is_history or _GEMINI_3_LIVE.search(self._model))):
            await self._session.send_client_content(turns=[*turns], turn_complete=wants_reply or is_history)
            return 1
        last = parts_of(turns[-1])
        text = last[0].text if len(last) == 1 else None
        if (earlier := turns[:-1] if text else turns) or is_history:
            await self._session.send_client_content(
                turns=[*earlier] or None, turn_complete=is_history or not text
            )
        await self._session.send_realtime_input(text=text or ".")  # Nothing else makes it reply.
        return 2 if earlier or is_history else 1

    async def _send_results(self, results: list[types.FunctionResponse]) -> None:
        calls = [types.Part(function_call=types.FunctionCall(id=each.id, name=each.name)) for each in results]
        answers = [types.Part(function_response=each) for each in results]
        mended = self._mended([types.ModelContent(calls), types.UserContent(answers)])[-1]
        responses = [part.function_response for part in parts_of(mended) if part.function_response]
        await self._session.send_tool_response(function_responses=responses)

    def _mended(self, turns: list[types.Content]) -> list[types.Content]:
        request = acceptable(LlmRequest(contents=turns), self._model, on_vertex=self._on_vertex)
        return [edit_parts(message, without_own_id) for message in request.peek_contents()]

    async def receive(self) -> types.LiveServerMessage | None:
        try:
            async with aclosing(self._session.receive()) as messages:  # type: ignore[type-var]
                message = await anext(messages)
        except errors.APIError as error:
            if error.code == _NORMAL_CLOSE:
                return None
            raise _translated(error) from error
        for call in (message.tool_call and message.tool_call.function_calls) or ():
            call.name = self._real_names.get(call.name or "", call.name)
        return message

    async def close(self) -> None:
        """The server's last word comes behind all that is unread, so that is read too."""
        reading = asyncio.create_task(self._read_to_the_end())
        try:
            await self._session.close()
        finally:
            reading.cancel()

    async def _read_to_the_end(self) -> None:
        with suppress(Exception):
            while await self.receive():
                pass


def _realtime(request: LiveRequest) -> dict[str, Any]:
    if blob := request.blob:
        return {"audio" if (blob.mime_type or "").startswith("audio/") else "video": blob}
    return {name: value for name, value in request if value}
