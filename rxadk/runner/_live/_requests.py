"""Reading the caller's requests. Media goes straight to the socket, and a message waits for its turn."""

import asyncio
from collections import deque
from typing import Any, Self

from google.genai.types import Blob

from rxadk.data import LiveRequest
from rxadk.data.internal import MAX_QUEUED, parts_of, replace, size_of
from rxadk.runner._live._line import Line
from rxadk.runner._messages import user_content
from rxadk.rx.internal import as_flowable, enter_loop, until

AFTER_HANGING_UP = 2.0  # Seconds of the model's silence after which the run ends.
_AFTER_THE_LAST_REQUEST = 10.0
_READ_AHEAD = 32  # Requests.
_MEDIA = ("activity_start", "blob", "activity_end", "audio_stream_end")


class Requests:
    def __init__(self, source: Any, line: Line, keeps_sound: bool) -> None:
        self.messages: deque[LiveRequest] = deque()  # The first stays until the model has it.
        self.has_ended = False
        self.is_a_recording = False  # It sent media and did not hang up, so it may hold more turns.
        self.error: Exception | None = None
        self._source, self._line, self._keeps_sound = as_flowable(source), line, keeps_sound
        self._sound: deque[LiveRequest] = deque()
        self._sound_size = 0

    async def __aenter__(self) -> Self:
        await enter_loop()
        self._task = asyncio.create_task(self._read_all())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await enter_loop()
        await asyncio.wait([self._task])

    def let_go(self, request: LiveRequest) -> None:
        if self.messages and self.messages[0] is request:
            self.messages.popleft()
            self._note_messages()

    def take_sound(self) -> list[Blob]:
        sound = [each.blob for each in self._sound if each.blob]
        self._sound.clear()
        self._sound_size = 0
        return sound

    async def _read_all(self) -> None:
        line, patience = self._line, _AFTER_THE_LAST_REQUEST
        try:
            async with self._source.open() as requests:
                async for request in requests:
                    await self._read(request)
                    if request.close:
                        self._hang_up()
                        patience = AFTER_HANGING_UP
                        break
        except Exception as error:
            self.error = error
            line.socket.inbox.cut(drops_sound=False)
        self.has_ended, line.patience = True, patience
        line.changed.notify()

    def _hang_up(self) -> None:
        inbox, self.is_a_recording = self._line.socket.inbox, False
        if inbox.is_replying or inbox.open_calls:
            inbox.has_new_sound = False
        if not self.messages:
            inbox.cut(drops_sound=False)

    async def _read(self, request: LiveRequest) -> None:
        if not isinstance(request, LiveRequest):
            raise TypeError(
                f"A live run's input gave a {type(request).__name__}. Write LiveRequest(content=...) "
                "or LiveRequest(blob=...)."
            )
        for name in _MEDIA:
            if value := getattr(request, name):
                await self._send(replace(_EMPTY, **{name: value}))
        if request.content or request.state_delta:
            await self._queue(replace(request, content=request.content and user_content(request.content)))

    async def _send(self, request: LiveRequest) -> None:
        line = self._line
        if blob := request.blob:
            if not (blob.mime_type or "").startswith(("audio/", "image/")):
                raise ValueError(
                    'A live blob is sound or one frame, with a mime_type such as "audio/pcm;rate=16000" or '
                    f'"image/jpeg", not {blob.mime_type!r}.'
                )
            if self._keeps_sound and (blob.mime_type or "").startswith("audio/"):
                self._keep(request)
        await until(lambda: len(line.socket.outbox.waiting) < _READ_AHEAD, lambda: [line.socket.outbox])
        line.socket.inbox.has_new_sound = self.is_a_recording = True
        line.socket.outbox.put(request)
        if not line.is_open:
            line.changed.notify()

    def _keep(self, request: LiveRequest) -> None:
        self._sound.append(request)
        self._sound_size += size_of(request)
        while self._sound_size > MAX_QUEUED:  # No turn has come of it.
            self._sound_size -= size_of(self._sound.popleft())

    async def _queue(self, request: LiveRequest) -> None:
        """A typed message interrupts a reply, and nothing overtakes it. Other requests hold up no sound."""
        if is_typed := _is_typed(request):
            self._line.socket.inbox.cut(drops_sound=True)
        self.messages.append(request)
        self._note_messages()
        most = 0 if is_typed else _READ_AHEAD
        await until(lambda: len(self.messages) <= most, lambda: [self._line.changed])

    def _note_messages(self) -> None:
        self._line.is_typing = bool(self.messages)
        self._line.changed.notify()


_EMPTY = LiveRequest()


def _is_typed(request: LiveRequest) -> bool:
    parts = parts_of(request.content)
    return bool(parts) and not request.partial and not any(part.function_response for part in parts)
