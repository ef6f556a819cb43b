"""One connection. It sends, and reads ahead, so that an interruption or a cancellation takes effect at once."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from enum import Enum, auto
from typing import Any, NamedTuple

from google.genai import types

from rxadk.data.internal import MAX_QUEUED, OVERHEAD, new_call_id, parts_of
from rxadk.models import LiveConnection
from rxadk.models.internal import LiveMessage
from rxadk.runner._live._changes import Changes
from rxadk.runner._live._media import Media, is_sound, seconds_of
from rxadk.rx import now
from rxadk.rx.internal import until

Connect = Callable[[], AbstractAsyncContextManager[LiveConnection]]

TOGETHER = 0.05  # Seconds within which a message belongs with the last.
_HEALTHY = 10.0  # A connection that lasted this many seconds got somewhere.
_TOKENS_PER_CHARACTER, _TOKENS_PER_SECOND = 0.25, 32  # The second is Gemini's rate for sound.
_NOTHING_SAID, _NOT_SPOKEN = types.LiveServerContent(), types.Transcription()


class Kind(Enum):
    PART = auto()  # Of the model's reply.
    SPOKEN = auto()  # A piece of its transcript.
    CALLS = auto()
    GROUNDING = auto()
    GENERATED = auto()  # The reply is whole, but its end comes only when its sound would have been played.
    INTERRUPTED = auto()  # Its value is true if a typed message or a hang-up did it, and not speech.
    END = auto()  # Its value is the content that says so.
    HEARD = auto()  # A piece of the user's transcript.
    ACTIVITY = auto()  # Speech starts or ends. For an end, its value is the offset in seconds, if one came.
    USAGE = auto()
    HANDLE = auto()


OF_A_REPLY = (Kind.PART, Kind.SPOKEN, Kind.CALLS, Kind.GROUNDING, Kind.GENERATED)


class Item(NamedTuple):
    kind: Kind
    value: Any
    size: int
    position: int  # How much media had been sent when it came.
    interruptions: int  # How many had come before it.


class Socket:
    def __init__(self, media: Media, changed: Changes) -> None:
        self.items: deque[Item] = deque()
        self.open_calls: set[str | None] = set()
        self.cancelled_calls: set[str | None] = set()
        self.interruptions = 0
        self.unreported = 0.0  # The likely tokens of a reply that has neither ended nor had its usage.
        self.first_handle: str | None = None  # It came before anything was sent.
        self.has_given_handle = False
        self.is_replying = False
        self.has_opened = False
        self.has_sent_sound = False
        self.has_got_somewhere = False
        self.is_going = False  # The server has asked us to leave.
        self.is_over = False
        self.error: Exception | None = None
        self._media, self._changed = media, changed
        self._outbox: deque[tuple[int, LiveMessage]] = deque()  # Each follows the media up to its position.
        self._count = 0  # Messages sent.
        self._last_content = (0, 0)  # The count and the media's position after the last that was not media.
        self._size = 0
        self._ended_at = -math.inf  # When a reply last did, if no handle has come since.
        self._is_generated = self.is_transcribed = False
        self._is_cut = False  # Here, so the server's next interruption is no sign of speech.
        self._is_skipping = False  # The rest of a reply that was cut here.
        self._expects_stray_end = False  # Of a reply that is over here already.

    @property
    def is_busy(self) -> bool:
        return self.is_replying or bool(self.open_calls)

    @property
    def _is_whole(self) -> bool:
        return self.is_replying and self._is_generated and self.is_transcribed

    def put(self, message: LiveMessage, position: int) -> None:
        self._outbox.append((position, message))
        self._media.notify()

    def take(self, at: int = 0) -> Item:
        item = self.items[at]
        del self.items[at]
        self._size -= item.size
        if self._size <= MAX_QUEUED < self._size + item.size:  # The reader waits for this room.
            self._changed.notify()
        return item

    def drop_reply(self, count: int) -> None:
        """From the first `count` items."""
        for at in reversed(range(count)):
            if self.items[at].kind in OF_A_REPLY:
                self.take(at)

    def position_at(self, index: int) -> int | None:
        """How much media is in the first `index` messages. None unless they include all the other messages."""
        count, position = self._last_content
        return None if self._outbox or index < count else position + index - count

    def cut(self, *, drops_sound: bool) -> None:
        """The user has typed or hung up, so what the model is doing ends here."""
        self._is_cut |= self.is_busy
        if self.is_replying:
            self._is_skipping = True
            self._interrupt(drops_sound)
        self._cancel(self.open_calls)

    def end(self, error: Exception | None = None) -> None:
        if not self.is_over:
            if self._is_whole:
                self._end_reply()
            self.is_over, self.error = True, error
            self._changed.notify()

    async def run(self, connect: Connect, closing: list[asyncio.Task[None]], delay: float) -> None:
        self._last_content = (0, self._media.sent)
        try:
            if closing:
                await asyncio.wait(closing)
            await asyncio.sleep(delay)
            async with connect() as connection:
                opened_at, sending = now(), asyncio.create_task(self._send_all(connection))
                self.has_opened = True
                self._changed.notify()
                try:
                    while (message := await connection.receive()) is not None:
                        self._read(message)
                        self._changed.notify()
                        if self._size > MAX_QUEUED:
                            await self._changed.wait(lambda: self._size <= MAX_QUEUED)
                finally:
                    sending.cancel()
                    self.has_got_somewhere |= now() - opened_at > _HEALTHY
        except Exception as error:
            self.end(error)
        finally:
            self.end()

    async def _send_all(self, connection: LiveConnection) -> None:
        media, outbox = self._media, self._outbox
        try:
            while True:
                await until(lambda: outbox or media.sent < media.end, lambda: [media])
                if self.is_over:  # The media is the next socket's.
                    return
                self._count += 1  # First, since a handle may come before `send` returns.
                if outbox and outbox[0][0] <= media.sent:
                    self._count += await connection.send(outbox[0][1]) - 1
                    self._last_content = (self._count, media.sent)
                    outbox.popleft()
                else:
                    request = media.next_to_send()
                    self.has_sent_sound |= is_sound(request)
                    await connection.send(request)
        except ConnectionError:
            pass  # The reader will meet it too, after what it has still to read.
        except Exception as error:
            self.end(error)

    def _read(self, message: types.LiveServerMessage) -> None:
        said = message.server_content or _NOTHING_SAID
        if activity := message.voice_activity:
            offset = activity.voice_activity_type == "ACTIVITY_END" and activity.audio_offset
            self._put(Kind.ACTIVITY, float(offset.removesuffix("s")) if offset else None)
        if said.input_transcription:
            self._put(Kind.HEARD, (said.input_transcription, self.is_busy))
        if message.usage_metadata:
            self._put(Kind.USAGE, message.usage_metadata)
        if not self._is_skipping:
            self._read_output(said, message.tool_call.function_calls if message.tool_call else None)
        if message.usage_metadata or message.tool_call:
            self.unreported = 0
        if message.tool_call_cancellation:
            self._cancel(set(message.tool_call_cancellation.ids or ()))
        if said.interrupted or said.turn_complete:
            self._read_ending(said)
        if (update := message.session_resumption_update) and update.new_handle:
            if not self._count:
                self.first_handle = update.new_handle
            self._put(Kind.HANDLE, (update, now() - self._ended_at < TOGETHER))
            self.has_given_handle, self._ended_at = True, -math.inf
        if message.go_away:
            self.is_going = True

    def _read_output(self, said: types.LiveServerContent, calls: list[types.FunctionCall] | None) -> None:
        spoken, turn = said.output_transcription or _NOT_SPOKEN, said.model_turn
        if not self.is_replying and (turn or spoken.text):
            self.is_replying, self._expects_stray_end = True, False
            self._is_generated = self.is_transcribed = self._is_cut = False
        if spoken.text:
            self.is_transcribed = False
            self.unreported += len(spoken.text) * _TOKENS_PER_CHARACTER
            self._put(Kind.SPOKEN, spoken.text, len(spoken.text))
        for part in parts_of(turn):
            self.unreported += seconds_of(part.inline_data) * _TOKENS_PER_SECOND
            self._put(Kind.PART, part, len(part.text or (part.inline_data and part.inline_data.data) or ""))
        if said.grounding_metadata:
            self._put(Kind.GROUNDING, said.grounding_metadata)
        if said.generation_complete or spoken.finished:
            self._is_generated |= bool(said.generation_complete)
            self.is_transcribed |= bool(spoken.finished)
            if self._is_whole:
                self._put(Kind.GENERATED)
        if calls:
            for call in calls:
                call.id = call.id or new_call_id()
                self.open_calls.add(call.id)
                self.cancelled_calls.discard(call.id)
            self.is_replying, self._expects_stray_end, self.has_got_somewhere = False, False, True
            self._put(Kind.CALLS, calls)

    def _read_ending(self, said: types.LiveServerContent) -> None:
        if said.interrupted and not self._is_skipping:
            self._interrupt(drops_sound=True)
        if said.turn_complete:
            if self.is_replying or not (self._expects_stray_end or self.open_calls):
                self.unreported = 0
                self._end_reply(said)
            self._expects_stray_end = False
        self._is_skipping = self._is_cut = False

    def _end_reply(self, said: types.LiveServerContent = _NOTHING_SAID) -> None:
        self.is_replying, self.has_got_somewhere, self._ended_at = False, True, now()
        self._put(Kind.END, said)

    def _interrupt(self, drops_sound: bool) -> None:
        self.is_replying, self._expects_stray_end = False, True
        self._put(Kind.INTERRUPTED, self._is_cut)
        if drops_sound:
            self.interruptions += 1

    def _cancel(self, ids: set[str | None]) -> None:
        if ids := ids & self.open_calls:
            self.open_calls -= ids
            self.cancelled_calls |= ids
            self._expects_stray_end = True

    def _put(self, kind: Kind, value: Any = None, size: int = 0) -> None:
        self._size += size + OVERHEAD
        self.items.append(Item(kind, value, size + OVERHEAD, self._media.sent, self.interruptions))
