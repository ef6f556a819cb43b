"""What a caller sends to a live run."""

from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from google.genai import types
from pydantic import ConfigDict

from rxadk.data._content import parts_of
from rxadk.data._value import Value
from rxadk.rx.internal import Condition, fork_safe_lock, until

MAX_QUEUED = 32_000_000  # Bytes: a quarter of an hour of speech.
OVERHEAD = 1000  # What a request or a chunk costs besides its data, so that tiny ones are bounded too.

_lock = fork_safe_lock()


class LiveRequest(Value):
    """One piece of a live run's input. `content` is a typed message, and `blob` is sound or a frame of video.

    A `partial` message is told to the model, which does not reply to it.
    """

    model_config = ConfigDict(defer_build=True)

    content: types.Content | None = None
    blob: types.Blob | None = None
    activity_start: types.ActivityStart | None = None
    activity_end: types.ActivityEnd | None = None
    audio_stream_end: bool = False
    close: bool = False
    partial: bool = False
    state_delta: dict[str, Any] | None = None


def size_of(request: LiveRequest) -> int:
    size = OVERHEAD + len((request.blob and request.blob.data) or b"")
    for part in parts_of(request.content):
        size += len(part.text or (part.inline_data and part.inline_data.data) or "")
    return size


class LiveRequestQueue:
    """The input of one live run. Any thread may send, and no method waits.

    A send raises `BufferError` while 32 MB wait to be read, and `ValueError` after `close`.
    """

    def __init__(self) -> None:
        self.closed = False
        """Whether it has been closed."""
        self._requests: deque[tuple[LiveRequest, int]] = deque()
        self._size = 0
        self._changed = Condition()

    def send(self, req: LiveRequest) -> None:
        """Queue any request."""
        if not isinstance(req, LiveRequest):
            raise TypeError(f"send takes a LiveRequest, not a {type(req).__name__}.")
        size = size_of(req)
        with _lock:
            if self.closed and not req.close:
                raise ValueError("This LiveRequestQueue is closed. Make a new one for each live run.")
            if self._size >= MAX_QUEUED and not req.close:
                raise BufferError(
                    f"{MAX_QUEUED:,} bytes of live input are waiting. Send at the pace of speech, or give "
                    "run_live an async generator, which it reads only as fast as the model does."
                )
            self.closed = req.close
            self._requests.append((req, size))
            self._size += size
        self._changed.notify()

    def send_content(self, content: types.Content | str, partial: bool = False) -> None:
        """A typed message, or the answer to a question or a long-running call."""
        message = types.UserContent(content) if isinstance(content, str) else content
        self.send(LiveRequest(content=types.Content(role=message.role, parts=message.parts), partial=partial))

    def send_realtime(self, blob: types.Blob) -> None:
        """A piece of sound, or a frame of video."""
        self.send(LiveRequest(blob=blob))

    def send_activity_start(self) -> None:
        """The user starts to speak. For runs that turn the server's own detection off."""
        self.send(LiveRequest(activity_start=types.ActivityStart()))

    def send_activity_end(self) -> None:
        """The user has stopped speaking."""
        self.send(LiveRequest(activity_end=types.ActivityEnd()))

    def send_audio_stream_end(self) -> None:
        """The microphone is off, so the server should not wait for more sound."""
        self.send(LiveRequest(audio_stream_end=True))

    def close(self) -> None:
        """Hang up, after all that was sent before."""
        self.send(LiveRequest(close=True))

    async def get(self) -> LiveRequest:
        """The next request, when there is one."""
        await until(lambda: self._requests, lambda: [self._changed])
        with _lock:
            request, size = self._requests.popleft()
            self._size -= size
        return request

    async def __aiter__(self) -> AsyncIterator[LiveRequest]:
        while self._requests or not self.closed:
            yield await self.get()
