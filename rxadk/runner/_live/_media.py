"""The user's sound, frames and signals. They are kept until the model has made a turn of them."""

from collections import deque
from itertools import islice

from google.genai.types import Blob

from rxadk.data import LiveRequest
from rxadk.data.internal import MAX_QUEUED, size_of
from rxadk.rx.internal import Condition


class Media(Condition):
    """A position is a count of requests, from the start of the run."""

    def __init__(self, saves_sound: bool) -> None:
        super().__init__()
        self.taken = 0  # A turn stands for all before this, so a new connection starts here.
        self.takes = 0
        self.sent = 0
        self.end = 0
        self.unsaved: list[Blob] = []  # Taken, and to become an artifact.
        self._saves_sound = saves_sound
        self._kept: deque[LiveRequest] = deque()
        self._size = 0

    def add(self, request: LiveRequest) -> None:
        self._kept.append(request)
        self._size += size_of(request)
        self.end += 1
        while self._size > MAX_QUEUED and self._start < self.sent:
            self._drop_oldest()
        self.notify()

    def next_to_send(self) -> LiveRequest:
        request = self._kept[self.sent - self.end]
        self.sent += 1
        self.notify()
        return request

    def take(self, position: int, is_one_turn: bool = True) -> None:
        """Turns have come of what was sent by then. If the caller marks turns, each ends at its mark."""
        first = max(self.taken, self._start)
        turn = list(islice(self._kept, first - self._start, max(position, first) - self._start))
        if marks := [at for at, each in enumerate(turn) if each.activity_end]:
            del turn[marks[0 if is_one_turn else -1] + 1 :]
        self.taken = first + len(turn)
        self.takes += 1
        if self._saves_sound:
            self.unsaved += [each.blob for each in turn if each.blob and is_sound(each)]

    def cover(self, position: int) -> None:
        """A new handle holds just this much."""
        self.taken = min(self.taken, position)
        while self._start < self.taken:
            self._drop_oldest()

    def rewind(self, held: int) -> None:
        """For a new connection, whose handle holds that much."""
        self.sent = max(self._start, self.taken, held)

    @property
    def _start(self) -> int:
        return self.end - len(self._kept)

    def _drop_oldest(self) -> None:
        self._size -= size_of(self._kept.popleft())


def is_sound(request: LiveRequest) -> bool:
    return bool(request.blob and (request.blob.mime_type or "").startswith("audio/"))
