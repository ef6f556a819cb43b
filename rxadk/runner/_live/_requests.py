"""Reading the caller's requests. Media goes straight to the socket, and a message waits for its turn."""

import asyncio
from typing import Any, Self

from rxadk.data import LiveRequest
from rxadk.data.internal import parts_of, replace
from rxadk.runner._live._line import Line
from rxadk.runner._messages import user_content
from rxadk.rx.internal import as_flowable, enter_loop, until

AFTER_HANGING_UP = 2.0  # Seconds of the model's silence after which the run ends.
_AFTER_THE_LAST_REQUEST = 10.0
_READ_AHEAD = 32  # Requests.
_MEDIA = ("activity_start", "blob", "activity_end", "audio_stream_end")
_EMPTY = LiveRequest()


class Requests:
    def __init__(self, source: Any, line: Line) -> None:
        self.has_ended = False
        self.error: Exception | None = None
        self._source, self._line = as_flowable(source), line
        self._answered: int | None = None  # Set by a hang-up: the media that is to start no more turns.

    @property
    def may_start_turn(self) -> bool:
        """Whether sound that was given may yet do so. A recording may hold any number of turns."""
        media = self._line.media
        return media.end > (0 if self._answered is None else max(self._answered, media.taken))

    async def __aenter__(self) -> Self:
        await enter_loop()
        self._task = asyncio.create_task(self._read_all())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await enter_loop()
        await asyncio.wait([self._task])

    async def _read_all(self) -> None:
        line, patience = self._line, _AFTER_THE_LAST_REQUEST
        try:
            async with self._source.open() as requests:
                async for request in requests:
                    await self._read(request)
                    if request.close:
                        self._answered = line.media.end if line.socket.is_busy else 0
                        if not line.typed:
                            line.socket.cut(drops_sound=False)
                        patience = AFTER_HANGING_UP
                        break
        except Exception as error:
            self.error = error
            line.socket.cut(drops_sound=False)
        self.has_ended, line.patience = True, patience
        line.changed.notify()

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
        if (blob := request.blob) and not (blob.mime_type or "").startswith(("audio/", "image/")):
            raise ValueError(
                'A live blob is sound or one frame, with a mime_type such as "audio/pcm;rate=16000" or '
                f'"image/jpeg", not {blob.mime_type!r}.'
            )
        media = self._line.media
        await until(lambda: media.end - media.sent < _READ_AHEAD, lambda: [media])
        media.add(request)
        if self._line.must_open:
            self._line.changed.notify()

    async def _queue(self, request: LiveRequest) -> None:
        """A typed message interrupts a reply, and nothing overtakes it. Other requests hold up no sound."""
        line, parts = self._line, parts_of(request.content)
        if interrupts := parts and not request.partial and not any(part.function_response for part in parts):
            line.socket.cut(drops_sound=True)
        line.typed.append(request)
        line.changed.notify()
        await line.changed.wait(lambda: len(line.typed) <= (0 if interrupts else _READ_AHEAD))
