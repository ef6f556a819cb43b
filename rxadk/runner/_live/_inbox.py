"""One socket's items, put together in their order: what the user said, and the model's reply."""

from collections.abc import Callable
from typing import Any

from google.genai import types
from google.genai.types import Content, Part, Transcription

from rxadk.data import LlmResponse
from rxadk.data.internal import clone, content, maker, text_part
from rxadk.runner._live._media import Media
from rxadk.runner._live._socket import Item, Kind, Socket

Usage = types.GenerateContentResponseUsageMetadata

_response: Callable[..., LlmResponse] = maker(LlmResponse())


class Inbox:
    def __init__(self, socket: Socket, media: Media) -> None:
        self.heard: list[str] = []  # Pieces of the user's transcript.
        self.heard_at = 0  # The media's position at the last of them.
        self.has_heard_all = False
        self.is_speaking = False  # There are such pieces, or speech has interrupted the model.
        self.is_heard_late = False  # They came behind the start of a reply, and did not interrupt it.
        self.has_reply = False
        self.has_sound = False  # Since the last whole response.
        self.answers_to = 0  # The media's position when the model was asked, or began by itself.
        self.is_acknowledged = True  # A whole reply has followed all the messages that were sent.
        self.usage: Usage | None = None  # What comes between two replies is counted with the next.
        self._socket, self._media = socket, media
        self.is_asked = False  # A message waits for a reply.
        self._is_spoken_to = False  # So does speech, so the next reply may be to either.
        self._speech_end: float | None = None  # The server's offset for it, until that sound is taken.
        self._is_in_step = True  # Each turn that the caller marked has had a reply of its own.
        self._crossings = 0  # Messages that may interrupt the reply to something else, as speech would.
        self._interruptions = 0
        self._parts: list[Part] = []  # All but sound.
        self._spoken: list[str] = []
        self._grounding: types.GroundingMetadata | None = None

    @property
    def is_overtaken(self) -> bool:
        """Whether an interruption has come since the last item that was noted."""
        return self._interruptions < self._socket.interruptions

    @property
    def may_answer_speech(self) -> bool:
        """Of a reply that begins unasked."""
        return self.is_speaking or (self._socket.has_sent_sound and not self.is_asked)

    def note_sent(self, position: int, asks: bool) -> None:
        self._crossings += self.is_asked or self._is_spoken_to
        self.answers_to, self.is_asked, self.is_acknowledged = position, asks, False

    def note_unasked(self, position: int) -> None:
        if not self.is_asked:  # Else the reply is to that message.
            self.answers_to = position

    def is_for_a_call(self, kind: Kind) -> bool:
        """Whether only a model call can take an item of this kind."""
        if kind is Kind.END:  # After words, it says that the model has chosen to say nothing.
            return self.has_reply or bool(self.heard)
        return kind in (Kind.PART, Kind.SPOKEN, Kind.CALLS) or (kind is Kind.INTERRUPTED and self.has_reply)

    def note(self, item: Item) -> LlmResponse | None:
        """Gives the chunk to show for it, if there is one."""
        kind, value, _, position, self._interruptions = item
        if kind is Kind.PART:
            self.has_reply = True
            if value.inline_data:
                self.has_sound = True
            else:
                self._keep(clone(value))  # Hooks may edit the chunk.
            if not (value.inline_data and self.is_overtaken):
                return _response(partial=True, content=content("model", [value]))
        elif kind is Kind.SPOKEN:
            self.has_reply = True
            self._spoken.append(value)
            return _response(partial=True, output_transcription=Transcription(text=value, finished=False))
        elif kind is Kind.HEARD:
            return self._note_speech(value[0], value[1], position)
        elif kind is Kind.INTERRUPTED:
            self.is_heard_late = self.is_acknowledged = self._is_in_step = False
            if self._crossings and not value:  # That message's own reply is still to come.
                self._crossings, self._is_spoken_to = self._crossings - 1, self.has_reply
            else:
                self.is_speaking |= self._socket.has_sent_sound and not value
            return None if self.has_reply else _response(partial=True, interrupted=True)
        else:
            self._note_quietly(kind, value)
        return None

    def _keep(self, part: Part) -> None:
        last = self._parts[-1] if self._parts else None
        if last and last.text and part.text is not None and bool(last.thought) == bool(part.thought):
            part.text = f"{self._parts.pop().text}{part.text}"
        self._parts.append(part)

    def _note_quietly(self, kind: Kind, value: Any) -> None:
        if kind is Kind.CALLS:
            self._parts += [Part(function_call=call) for call in value]
        elif kind is Kind.GROUNDING:
            self._grounding = value
        elif kind is Kind.ACTIVITY:
            self._speech_end = value
            if value is not None and self._media.is_in_doubt and not self.is_speaking:  # Behind its words.
                self.take_sound(0)
        elif kind is Kind.END:
            self._is_in_step &= self.has_reply
        elif kind is Kind.USAGE:
            self._add_usage(value)

    def take_words(self) -> list[Content]:
        """The user's, as one message or none. From here on they stand for the sound."""
        words, self.heard, self.has_heard_all = "".join(self.heard).strip(), [], False
        if words:
            self.is_speaking, self._media.wordless = False, 0
            self.take_sound(self.heard_at)
        return [content("user", [text_part(words)])] if words else []

    def take_sound(self, position: int) -> None:
        """To where the turn ended, or if no one has said, to that position."""
        if not self._media.take_until(self._speech_end):
            self._media.take(position, self._is_in_step)
        self.answers_to, self._speech_end = self._media.taken, None

    def take_reply(self, **fields: Any) -> LlmResponse:
        """All that the reply has said since the last such response."""
        spoken = "".join(self._spoken)
        if parts := [text_part(spoken), *self._parts] if spoken else self._parts:
            fields["content"] = content("model", parts)
        if spoken:
            fields["output_transcription"] = Transcription(text=spoken, finished=True)
        reply = LlmResponse(grounding_metadata=self._grounding, **fields)
        self._parts, self._spoken, self._grounding, self.has_sound = [], [], None, False
        return reply

    def end_reply(self, item: Item) -> Usage | None:
        """A reply that ends whole acknowledges what was sent before it."""
        is_whole, is_end = item.kind is not Kind.INTERRUPTED, item.kind is Kind.END
        if is_end or (is_whole and not (self._is_spoken_to or self.is_asked)):
            if self.answers_to > self._media.taken and self.may_answer_speech:
                self._media.wordless = self.answers_to
            self.take_sound(min(self.answers_to, item.position))
        may_say_more = is_end and item.value.interaction_status == types.InteractionStatus.IN_PROGRESS
        self.is_asked = (self.is_asked and self._is_spoken_to) or may_say_more
        self.is_acknowledged = is_whole and not (self.is_asked or self._crossings)
        if is_end:  # Speech in what was taken would have interrupted it.
            self._media.is_in_doubt = self.is_speaking = False
            self._is_in_step, self._crossings = True, 0
        self.has_reply, self._is_spoken_to = False, bool(self.heard)
        usage, self.usage = self.usage, None
        return usage

    def _note_speech(self, piece: Transcription, is_late: bool, position: int) -> LlmResponse | None:
        if piece.text and (self.heard or piece.text.strip()):
            self.is_speaking = True
            self._crossings += self.is_asked and not self.heard
            self._is_spoken_to |= not is_late
            self.is_heard_late = self.is_heard_late if self.heard else is_late
            self.heard.append(f" {piece.text}" if self.has_heard_all else piece.text)
        self.heard_at = position if self.heard else self.heard_at
        self.has_heard_all = bool(self.heard and piece.finished)
        shown = Transcription(text=piece.text, finished=False)
        return _response(partial=True, input_transcription=shown) if piece.text else None

    def _add_usage(self, given: types.UsageMetadata) -> None:
        fields = {name.replace("response", "candidates"): value for name, value in given if value is not None}
        for name, earlier in self.usage or ():
            if isinstance(earlier, int):
                fields[name] = earlier + fields.get(name, 0)
        self.usage = Usage(**{name: fields[name] for name in fields.keys() & Usage.model_fields.keys()})
