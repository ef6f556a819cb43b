"""One socket after another, with no input lost or repeated between them.

A socket and a handle each hold a start of the conversation, and a new connection is sent the rest.
"""

import asyncio
import copy
import math
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.genai.types import Content, LiveClientContent
from google.genai.types import GenerateContentResponseUsageMetadata as Usage

from rxadk.data import LlmRequest, LlmResponse, RunConfig
from rxadk.data.internal import replace
from rxadk.models import BaseLlm, is_transient
from rxadk.runner._live._changes import Changes
from rxadk.runner._live._inbox import Inbox
from rxadk.runner._live._media import Media
from rxadk.runner._live._socket import Item, Kind, Socket
from rxadk.rx.internal import enter_loop

_WAITS = (0.0, 0.0, 0.1, 0.3, 1.0, 2.0, 4.0)  # Seconds before a connection, by the losses in a row.
_LOSSES_OF_A_HANDLE = 4  # After that many, it may be the handle that the server cannot take.
_LISTENING = 1.0  # Seconds in which a server answers speech that it has been sent.
_SPEECH_LOST = {
    "error_code": "SPEECH_MAY_BE_LOST",
    "error_message": "The connection closed before it was known to have heard all of the user's speech.",
}


@dataclass
class Known:
    """What a socket or a handle holds: a request, and what was said aloud since."""

    request: LlmRequest | None = None
    replies: int = 0
    heard: tuple[Content, ...] = ()
    handle: str | None = None
    position: int = 0  # Of the media that the handle holds.

    def lacks(self, request: LlmRequest) -> list[Content] | None:
        """None if the request does not go on from this."""
        told = self.request
        if told is None or (told.model, told.config) != (request.model, request.config):
            return None
        known, contents = told.peek_contents(), request.peek_contents()
        if contents[: len(known)] != known:
            return None
        rest, replies, heard = [], self.replies, list(self.heard)
        for each in contents[len(known) :]:
            if each.role == "model" and replies:
                replies -= 1
            elif each in heard:
                heard.remove(each)
            else:
                rest.append(each)
        return rest


class Link:
    def __init__(self, config: RunConfig) -> None:
        self.changed = Changes()
        self.media = Media(config.save_live_blob)
        self.socket = Socket(self.media, self.changed)
        self.inbox = Inbox(self.socket, self.media)
        self.known = Known()
        self.late: deque[Content] = deque()  # Heard in the middle of a reply, and still to be stored.
        self.unanswered: deque[Content] = deque()  # Heard by a socket that is gone.
        self.errors: deque[dict[str, Any]] = deque()  # The fields of events that are still to be stored.
        self.uncounted: deque[tuple[LlmRequest, LlmResponse]] = deque()  # Paid for, but given to no call.
        self.must_ask = False  # A message was sent to a socket that was then lost, and got no reply.
        self._config = config
        self._callers_handle = config.session_resumption and config.session_resumption.handle
        self._start = Known()  # What the socket started from.
        self._at_a_turn = Known()  # The last handle that holds whole turns alone.
        self._latest = Known()  # A later one, whose sound may be the start of a turn.
        self._takes_by_latest = -1
        self._losses = 0
        self._has_ever_opened = False
        self._running: asyncio.Task[None] | None = None  # The socket's.
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def must_open(self) -> bool:
        return self.known.request is None and (self.must_ask or self.media.end > self.media.taken)

    def note_handle(self, item: Item) -> None:
        """Between turns. It is kept only if it is known what it holds.

        Vertex AI says so. Otherwise it must follow a whole reply with no speech since: speech would have
        interrupted that reply.
        """
        (update, is_with_a_replys_end), media, inbox = item.value, self.media, self.inbox
        is_at_a_turn = inbox.is_acknowledged and (is_with_a_replys_end or item.position <= media.taken)
        if (index := update.last_consumed_client_message_index) is not None:
            position = self.socket.position_at(index)
        else:
            position = media.taken if is_at_a_turn else None
        if position is not None and not (inbox.heard or inbox.has_reply or self.socket.open_calls):
            self._latest = copy.copy(self.known)
            self._latest.handle, self._latest.position = update.new_handle, position
            self._takes_by_latest = media.takes
            if is_at_a_turn:
                self._at_a_turn = self._latest
            media.cover(position)

    def open(self, model: BaseLlm, request: LlmRequest, *, asks: bool) -> None:
        if self.unanswered:  # Their turn comes at once, and opens it.
            return
        history = request.peek_contents()
        if handle := self._callers_handle:  # It holds the history.
            held = replace(request, contents=history[:-1] if asks else history)
            self._at_a_turn, self._callers_handle = Known(held, handle=handle), None
        # Words that were taken since would repeat the start of their sound.
        start = self._latest if self._takes_by_latest == self.media.takes else self._at_a_turn
        if (rest := start.lacks(request)) is None or (asks and not rest):
            start, rest = Known(replace(request, contents=[])), history
            self._at_a_turn = self._latest = start
        self._start, self.known, self.must_ask = start, Known(request), False
        if not self.media.rewind(start.position) or (self.media.is_in_doubt and not start.handle):
            self.media.is_in_doubt = False
            self.errors.append(_SPEECH_LOST)
        if rest:
            self.socket.put(LiveClientContent(turns=rest, turn_complete=asks), self.media.sent)
            self.inbox.note_sent(self.media.sent, asks)
        connect = partial(model.connect, replace(request, contents=rest), self._config, start.handle)
        # The server resumes no session that is still open.
        closing = list(self._tasks) if start.handle else []
        self._running = self._start_task(self.socket.run(connect, closing, _WAITS[self._losses]))

    def lose(self) -> bool:
        """The socket is over, or must go. Whether to open another."""
        socket, error = self.socket, self.socket.error
        is_refusal = error is not None and not (is_transient(error) or socket.is_going)
        self._has_ever_opened |= socket.has_opened
        if error and (not self._has_ever_opened or (is_refusal and not self._start.handle)):
            raise error
        self._losses = 1 if socket.has_got_somewhere else self._losses + 1
        if self._losses == len(_WAITS):
            raise ConnectionError(f"The live connection was lost {len(_WAITS)} times running.") from error
        self._start.handle = socket.first_handle or self._start.handle
        if is_refusal or self._losses == _LOSSES_OF_A_HANDLE:
            self._at_a_turn = self._latest = Known()
        self.must_ask = self.inbox.is_asked and error is not None
        self._leave(self.unanswered)
        return bool(error or socket.is_going or socket.has_given_handle or self._start.handle)

    def hang_up(self, *, is_answered: bool = False) -> None:
        """The next socket gets the whole of its request."""
        self._at_a_turn = self._latest = Known()
        self._leave(self.late if is_answered else self.unanswered)

    async def close(self) -> None:
        self.media.is_in_doubt = False
        self.hang_up()
        if tasks := list(self._tasks):
            for task in tasks:
                _stop(task)
            await enter_loop()
            await asyncio.wait(tasks)

    def _leave(self, for_late_words: deque[Content]) -> None:
        """Sound that had no turn will be sent again, so its words are kept only if they would not come again."""
        socket, inbox, media = self.socket, self.inbox, self.media
        while socket.items:
            if (item := socket.take()).kind is Kind.END and not inbox.is_speaking:
                media.is_in_doubt = False
            elif item.kind in (Kind.HEARD, Kind.ACTIVITY, Kind.INTERRUPTED, Kind.USAGE):
                inbox.note(item)
        likely = Usage(candidates_token_count=math.ceil(socket.unreported)) if socket.unreported else None
        for usage in (inbox.usage, likely):
            if usage and self.known.request:
                self.uncounted.append((self.known.request, LlmResponse(partial=True, usage_metadata=usage)))
        if inbox.heard and (inbox.is_heard_late or inbox.has_heard_all or inbox.heard_at <= media.taken):
            (for_late_words if inbox.is_heard_late else self.unanswered).extend(inbox.take_words())
        self._has_ever_opened |= socket.has_opened
        self.socket, self.known = Socket(self.media, self.changed), Known()
        self.inbox = Inbox(self.socket, self.media)
        running, self._running = self._running, None
        is_held = self._latest.handle and self._takes_by_latest == media.takes
        if media.is_in_doubt and not is_held:
            media.is_in_doubt = False
            if running and not (socket.is_over or inbox.is_speaking):
                self._start_task(self._listen_on(socket, running))
                running = None
            else:
                self.errors.append(_SPEECH_LOST)
        socket.end()
        _stop(running)

    async def _listen_on(self, socket: Socket, running: asyncio.Task[None]) -> None:
        """If the sound in doubt holds more speech, the server will say so before its reply ends."""

        def sign() -> Kind | None:
            kinds = (item.kind for item in socket.items)
            return next((kind for kind in kinds if kind in (Kind.HEARD, Kind.INTERRUPTED, Kind.END)), None)

        running.add_done_callback(lambda _: self.changed.notify())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LISTENING):
                    await self.changed.wait(lambda: sign() or running.done())
                if sign() is not Kind.END:
                    self.errors.append(_SPEECH_LOST)
                    self.changed.notify()
        finally:
            _stop(running)

    def _start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


def _stop(task: asyncio.Task[None] | None) -> None:
    """Once, since a second cancellation would cut its closing short."""
    if task and not task.cancelling():
        task.cancel()
