"""The server's messages, sorted into what the user said and the model's replies."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby
from typing import Any, NamedTuple

from google.genai import types
from google.genai.types import Part, Transcription

from rxadk.data import LlmResponse
from rxadk.data.internal import (
    MAX_QUEUED,
    OVERHEAD,
    OWN_CALL_ID_PREFIX,
    clone,
    content,
    maker,
    new_id,
    parts_of,
    replace,
    text_part,
)
from rxadk.runner._live._guards import Guards
from rxadk.runner._live._outbox import Outbox

Usage = types.GenerateContentResponseUsageMetadata

_response = maker(LlmResponse())
_NOTHING_SAID = types.LiveServerContent()


class Kind(Enum):
    HEARD = auto()  # What the user said. It starts a turn.
    LATE = auto()  # More of it, which came when its turn had begun.
    CHUNK = auto()
    WORDS = auto()  # The whole of a reply whose end is still to come.
    END = auto()  # A model call's last response.


class Item(NamedTuple):
    kind: Kind
    response: LlmResponse
    size: int


@dataclass(slots=True)
class _Reply:
    parts: list[Part] = field(default_factory=list)  # All but sound.
    spoken: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    held: list[Item] | None = None  # Its chunks, while the user's transcript is not whole.
    is_generated: bool = False
    is_transcribed: bool = False
    is_interrupted: bool = False
    is_complete: bool = False
    has_usage: bool = False


class Inbox:
    def __init__(self, outbox: Outbox, guards: Guards) -> None:
        self.items: deque[Item] = deque()
        self.captions: deque[LlmResponse] = deque()  # Pieces of the user's transcript.
        self.size = 0
        self.open_calls: set[str | None] = set()
        self.cancelled_calls: set[str | None] = set()
        self.interruptions = 0
        self.is_owed = False  # The model has something to answer, and has not begun.
        self.has_new_sound = bool(outbox.waiting)  # Some has been sent since the last reply began.
        self._outbox, self._guards = outbox, guards
        self._reply: _Reply | None = None
        self._heard: list[str] = []
        self._heard_by_handle = 0  # How many of those pieces came before the last handle.
        self._has_heard_all = False
        self._usage: Usage | None = None
        self._is_skipping = False  # The rest of a reply that was cut here.
        self._expects_stray_end = False  # Of a reply that is over here already.

    @property
    def is_replying(self) -> bool:
        return self._reply is not None

    @property
    def is_busy(self) -> bool:
        return bool(self._reply or self.is_owed or self.open_calls or self._heard)

    @property
    def is_ending(self) -> bool:
        """The reply is over, but its usage or its `turn_complete` may be in the next message."""
        return self._reply is not None and (self._reply.is_interrupted or self._reply.is_complete)

    def take(self) -> Item:
        item = self.items.popleft()
        self.size -= item.size
        return item

    def take_caption(self) -> LlmResponse:
        self.size -= OVERHEAD
        return self.captions.popleft()

    def read(self, message: types.LiveServerMessage) -> None:
        said, calls = message.server_content, message.tool_call and message.tool_call.function_calls
        has_output = calls or (said and (said.model_turn or _text_of(said.output_transcription)))
        if has_output and self.is_ending:
            self.end_reply()
        if said and said.input_transcription:
            self._read_speech(said.input_transcription)
        if has_output and not self._is_skipping:
            self._expects_stray_end = False
            self._read_output(self._reply or self._begin_reply(), said or _NOTHING_SAID)
        if message.usage_metadata:
            self._read_usage(message.usage_metadata)
        if calls and not self._is_skipping:
            self.end_reply(calls)
        if message.tool_call_cancellation:
            self._cancel(set(message.tool_call_cancellation.ids or ()))
        if said:
            self._read_ending(said)
        if (reply := self._reply) and reply.is_complete and reply.has_usage:
            self.end_reply()

    def cut(self, *, drops_sound: bool) -> None:
        """The user has typed or hung up, so what the model is doing ends here."""
        if self._reply and not self.is_ending:
            self._is_skipping = True
            self._interrupt(drops_sound)
            self.end_reply()
        self._cancel(set(self.open_calls))

    def cover(self, last: int | None) -> None:
        self._outbox.cover(last)
        self._heard_by_handle = len(self._heard)

    def rewind(self) -> None:
        """For a new connection. Sound that is sent again will be transcribed again."""
        if self._reply:
            self._release(self._reply)
        del self._heard[self._heard_by_handle :]
        self.note_lost_connection(self._outbox.rewind())

    def note_lost_connection(self, is_asked_again: bool) -> None:
        if self._reply and not self.is_ending and is_asked_again:
            self._interrupt(drops_sound=True)
            self._reply, self.is_owed = None, True
        elif self._reply:
            self._reply.is_interrupted = not self._reply.is_complete
            self.end_reply()
        self._is_skipping = self._expects_stray_end = False

    def end_reply(self, calls: list[types.FunctionCall] | None = None) -> None:
        if (reply := self._reply) is None:
            return
        for call in calls or ():
            call.id = call.id or OWN_CALL_ID_PREFIX + new_id()
            self.open_calls.add(call.id)
            self.cancelled_calls.discard(call.id)
            reply.parts.append(Part(function_call=call))
        words = self._words(reply)
        self._reply, usage, self._usage = None, self._usage, None
        self._expects_stray_end = reply.is_interrupted and not reply.is_complete
        self._put(Kind.END, replace(words, usage_metadata=usage, turn_complete=not words.content or None))
        self._outbox.note_answered(clone(words.content))
        if self._has_heard_all:
            self.tell_heard(Kind.HEARD)

    def tell_heard(self, kind: Kind) -> None:
        words = "".join(self._heard).strip()
        self._heard, self._heard_by_handle, self._has_heard_all = [], 0, False
        if words:
            self._put(kind, _response(content=content("user", [text_part(words)])))
            self._outbox.note_heard(words)
            self.is_owed = self.is_owed or (kind is Kind.HEARD and self._reply is None)

    def _read_speech(self, piece: Transcription) -> None:
        if piece.text:
            self._heard.append(piece.text)
            if not self._guards.read_input:
                self.captions.append(_response(partial=True, input_transcription=_piece(piece.text)))
                self.size += OVERHEAD
        self._has_heard_all = bool(piece.finished)
        if piece.finished and self._reply is None:
            self.tell_heard(Kind.HEARD)
        elif piece.finished and self._reply:
            self._release(self._reply)

    def _begin_reply(self) -> _Reply:
        reply = self._reply = _Reply()
        if not self.is_owed:
            if self._guards.read_input and (self._heard or self.has_new_sound):
                reply.held = []
            else:
                self.tell_heard(Kind.HEARD)
                self._outbox.note_heard("")
        self.is_owed = self.has_new_sound = False
        return reply

    def _read_output(self, reply: _Reply, said: types.LiveServerContent) -> None:
        if words := _text_of(said.output_transcription):
            reply.spoken.append(words)
            reply.is_transcribed = False
            self._put_chunk(reply, _response(partial=True, output_transcription=_piece(words)), len(words))
        for part in parts_of(said.model_turn):
            if not part.inline_data:
                reply.parts.append(clone(part))  # Hooks may edit the chunk.
            size = len(part.text or (part.inline_data and part.inline_data.data) or "")
            self._put_chunk(reply, _response(partial=True, content=content("model", [part])), size)

    def _read_usage(self, given: types.UsageMetadata) -> None:
        """Usage that comes between two replies is counted with the next."""
        fields = {name.replace("response", "candidates"): value for name, value in given if value is not None}
        for name, earlier in self._usage or ():
            if isinstance(earlier, int):
                fields[name] = earlier + fields.get(name, 0)
        self._usage = Usage(**{name: fields[name] for name in fields.keys() & Usage.model_fields.keys()})
        if self._reply:
            self._reply.has_usage = True

    def _read_ending(self, said: types.LiveServerContent) -> None:
        if said.interrupted and not self._is_skipping:
            self._interrupt(drops_sound=True)
        if said.turn_complete and self._reply is None:
            is_stray = self._expects_stray_end or self.open_calls
            self._expects_stray_end = False
            if (self.is_owed or self._heard) and not is_stray:
                self._begin_reply()  # The model has chosen to say nothing.
        if said.interrupted or said.turn_complete:
            self._is_skipping = False
        if (reply := self._reply) is None:
            return
        if said.grounding_metadata:
            reply.fields["grounding_metadata"] = said.grounding_metadata
        reply.is_complete |= bool(said.turn_complete)
        reply.is_generated |= bool(said.generation_complete)
        reply.is_transcribed |= bool(said.output_transcription and said.output_transcription.finished)
        # `turn_complete` comes only when the sound would have been played, and held sound must not wait for that.
        if self._guards.read_output and reply.is_generated and reply.is_transcribed and not self.is_ending:
            reply.is_transcribed = False
            self._put(Kind.WORDS, words := self._words(reply))
            self._outbox.note_answered(clone(words.content))

    def _cancel(self, ids: set[str | None]) -> None:
        if ids := ids & self.open_calls:
            self.open_calls -= ids
            self.cancelled_calls |= ids
            self._expects_stray_end = True

    def _interrupt(self, drops_sound: bool) -> None:
        if reply := self._reply:
            reply.is_interrupted = True
            self._put(Kind.WORDS, replace(self._words(reply), interrupted=True))
        else:
            self._expects_stray_end = True
            self._put(Kind.CHUNK, _response(partial=True, interrupted=True))
        if drops_sound:
            self.interruptions += 1
            self.size -= sum(item.size for item in self.items if is_sound(item.response))
            self.items = deque(item for item in self.items if not is_sound(item.response))

    def _words(self, reply: _Reply) -> LlmResponse:
        """All that the reply has said since the last such response."""
        self._release(reply)
        if not reply.is_interrupted:  # Else they start the next turn.
            self.tell_heard(Kind.LATE)
        fields, spoken = reply.fields, "".join(reply.spoken)
        if spoken:
            fields["output_transcription"] = Transcription(text=spoken, finished=True)
        parts = _joined([text_part(spoken), *reply.parts] if spoken else reply.parts)
        reply.parts, reply.spoken, reply.fields = [], [], {}
        words: LlmResponse = _response(content=content("model", parts) if parts else None, **fields)
        return words

    def _release(self, reply: _Reply) -> None:
        if (held := reply.held) is not None:
            reply.held = None
            self.tell_heard(Kind.HEARD)
            self._outbox.note_heard("")
            self.items += held

    def _put_chunk(self, reply: _Reply, chunk: LlmResponse, size: int) -> None:
        self.size += size + OVERHEAD
        (self.items if reply.held is None else reply.held).append(Item(Kind.CHUNK, chunk, size + OVERHEAD))
        if reply.held and self.size > MAX_QUEUED and not self.items:
            raise too_long_to_hold()

    def _put(self, kind: Kind, response: LlmResponse) -> None:
        self.size += OVERHEAD
        self.items.append(Item(kind, response, OVERHEAD))


def too_long_to_hold() -> BufferError:
    return BufferError(f"A reply of more than {MAX_QUEUED:,} bytes cannot be held for the guards to judge.")


def is_sound(response: LlmResponse) -> bool:
    """Or video. Each chunk has one part."""
    parts = response.content and response.content.parts
    return bool(response.partial and parts and parts[0].inline_data)


def _text_of(piece: Transcription | None) -> str | None:
    return piece.text if piece else None


def _piece(text: str) -> Transcription:
    return Transcription(text=text, finished=False)


def _joined(parts: list[Part]) -> list[Part]:
    joined: list[Part] = []
    for (is_text, _), run in groupby(parts, lambda part: (part.text is not None, bool(part.thought))):
        same = list(run)
        joined += [replace(same[-1], text="".join(each.text or "" for each in same))] if is_text else same
    return joined
