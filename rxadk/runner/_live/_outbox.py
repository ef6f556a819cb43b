"""What is still to be sent, and what must be sent again if the connection is lost."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from google.genai.types import Content, LiveClientContent, LiveClientToolResponse, Part

from rxadk.data import LiveRequest
from rxadk.data.internal import MAX_QUEUED, content, parts_of, size_of
from rxadk.models import LiveConnection
from rxadk.models.internal import LiveMessage
from rxadk.rx.internal import Condition, until


@dataclass(slots=True)
class _Sent:
    message: LiveMessage
    number: float = math.inf  # Among the messages of its connection, from 1, once it has gone.


class Outbox(Condition):
    """A handle restores the model as it was when the handle was made, so all that came since is kept.

    What the model has answered is kept as history, which it does not answer again.
    """

    def __init__(self, media: Iterable[LiveMessage] = ()) -> None:
        super().__init__()
        self.waiting = deque(media)
        self._sent: deque[_Sent] = deque()
        self._count = 0
        self._media_size = 0
        self._retold_calls: set[str | None] = set()  # The server knows them only from that history.

    def put(self, message: LiveMessage) -> None:
        self.waiting.append(message)
        self.notify()

    async def send_all(self, connection: LiveConnection) -> None:
        self._count = 0
        while True:
            await until(lambda: self.waiting, lambda: [self])
            message = self.waiting.popleft()
            if isinstance(message, LiveClientToolResponse) and self._answers_retold_call(message):
                message = LiveClientContent(turns=_turns_of(message), turn_complete=True)
            self._keep(sent := _Sent(message))
            self.notify()
            self._count += await connection.send(message)
            sent.number = self._count

    def cover(self, last: int | None) -> None:
        """A new handle holds the messages up to number `last`. With none, it holds all that have gone."""
        while self._sent and self._sent[0].number <= (self._count if last is None else last):
            self._media_size -= _media_size(self._sent.popleft().message)

    def note_heard(self, words: str) -> None:
        """The model has taken the sound so far for a turn, so its transcript stands for it."""
        had_media = bool(self._media_size)
        self._sent = deque(each for each in self._sent if not isinstance(each.message, LiveRequest))
        self._media_size = 0
        if had_media and words:
            turn = content("user", [Part(text=words)])
            self._keep(_Sent(LiveClientContent(turns=[turn], turn_complete=True), self._count))

    def note_answered(self, reply: Content | None) -> None:
        asked = [each for each in self._sent if not isinstance(each.message, LiveRequest)]
        for each in asked:
            each.message = LiveClientContent(turns=_turns_of(each.message), turn_complete=False)
        if asked and reply:
            self._keep(_Sent(LiveClientContent(turns=[reply], turn_complete=False), self._count))

    def rewind(self) -> bool:
        """For a new connection. Whether the model will be asked again for a reply that it had not finished."""
        said = [each.message for each in self._sent if not isinstance(each.message, LiveRequest)]
        turns = [turn for message in said for turn in _turns_of(message)]
        self._retold_calls |= {
            part.function_call.id for turn in turns for part in parts_of(turn) if part.function_call
        }
        asks = any(getattr(message, "turn_complete", True) for message in said)
        again = [LiveClientContent(turns=turns, turn_complete=asks)] if said[1:] else said
        media = [each.message for each in self._sent if isinstance(each.message, LiveRequest)]
        self.waiting.extendleft(reversed([*again, *media]))
        self._sent.clear()
        self._media_size = 0
        return asks

    def unanswered_media(self) -> list[LiveMessage]:
        messages = [*(each.message for each in self._sent), *self.waiting]
        return [each for each in messages if isinstance(each, LiveRequest)]

    def _keep(self, sent: _Sent) -> None:
        self._sent.append(sent)
        self._media_size += _media_size(sent.message)
        while self._media_size > MAX_QUEUED:  # The server has had it for long, and made nothing of it.
            oldest = next(at for at, each in enumerate(self._sent) if isinstance(each.message, LiveRequest))
            self._media_size -= _media_size(self._sent[oldest].message)
            del self._sent[oldest]

    def _answers_retold_call(self, message: LiveClientToolResponse) -> bool:
        return any(each.id in self._retold_calls for each in message.function_responses or ())


def _media_size(message: LiveMessage) -> int:
    return size_of(message) if isinstance(message, LiveRequest) else 0


def _turns_of(message: LiveMessage) -> list[Content]:
    if isinstance(message, LiveClientToolResponse):
        return [content("user", [Part(function_response=each) for each in message.function_responses or ()])]
    return getattr(message, "turns", None) or []
