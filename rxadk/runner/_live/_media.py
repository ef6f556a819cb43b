"""The user's sound, frames and signals. They are kept until the model has made a turn of them."""

import re
from bisect import bisect_right
from collections import deque
from itertools import islice
from operator import itemgetter

from google.genai.types import Blob

from rxadk.data import LiveRequest
from rxadk.data.internal import MAX_QUEUED, replace, size_of
from rxadk.rx.internal import Condition

_RATE = re.compile(r"rate=([1-9]\d*)")
_ROUNDING = 0.001  # Seconds.


class Media(Condition):
    """A position is a count of requests, and a time is seconds of sound, both from the start of the run."""

    def __init__(self, saves_sound: bool) -> None:
        super().__init__()
        self.taken = 0  # A turn stands for all before this, so a new connection starts here.
        self.is_in_doubt = False  # No one said where that turn ended, so some of this may be the next.
        self.wordless = 0  # Up to here, sound has had a reply but no transcript, so only a handle holds it.
        self.takes = 0
        self.sent = 0
        self.end = 0
        self.unsaved: list[Blob] = []  # Taken, and to become an artifact.
        self._saves_sound = saves_sound
        self._kept: deque[tuple[LiveRequest, float]] = deque()  # Each with the time at its end.
        self._size = 0
        self._time = 0.0  # At the end of them all.
        self._origin = 0.0  # The time at which this connection's sound starts.
        self._turn_end = 0.0  # The last time that the server named. It may be inside a request.
        self._is_marked = False  # The caller says where turns end.

    def add(self, request: LiveRequest) -> None:
        self._time += seconds_of(request.blob)
        self._kept.append((request, self._time))
        self._size += size_of(request)
        self._is_marked |= bool(request.activity_end)
        self.end += 1
        while self._size > MAX_QUEUED and self._start < self.sent:
            self._drop_oldest()
        self.notify()

    def next_to_send(self) -> LiveRequest:
        (request, _), taken = self._kept[self.sent - self.end], self._turn_end - self._time_at(self.sent)
        if taken > _ROUNDING and (blob := request.blob) and blob.data and is_sound(request):
            request = replace(request, blob=replace(blob, data=blob.data[2 * round(taken * _rate(blob)) :]))
        self.sent += 1
        self.notify()
        return request

    def take(self, position: int, is_one_turn: bool = True) -> None:
        """Turns have come of what was sent by then. If the caller marks turns, each ends at its mark."""
        first = max(self.taken, self._start)
        turn = [
            each for each, _ in islice(self._kept, first - self._start, max(position, first) - self._start)
        ]
        if marks := [at for at, each in enumerate(turn) if each.activity_end]:
            del turn[marks[0 if is_one_turn else -1] + 1 :]
        if sound := [each.blob for each in turn if each.blob and is_sound(each)]:
            self.is_in_doubt = not (marks and len(turn) == marks[0] + 1)
            self.unsaved += sound if self._saves_sound else []
        self.taken = first + len(turn)
        self.takes += 1

    def take_until(self, offset: float | None) -> bool:
        """To where the server says that speech ended, in this connection's sound. False if it cannot have."""
        if offset is None or self._is_marked:
            return False
        if not self._turn_end <= (time := self._origin + offset) <= self._time_at(self.sent) + _ROUNDING:
            return False
        position = self._start + bisect_right(self._kept, time + _ROUNDING, key=itemgetter(1))
        self.take(position := min(position, self.sent))
        self.taken, self._turn_end, self.is_in_doubt = position, time, False
        return True

    def cover(self, position: int) -> None:
        """A new handle holds just this much."""
        self.taken = min(self.taken, position)
        while self._start < self.taken:
            self._drop_oldest()

    def rewind(self, held: int) -> bool:
        """For a new connection, whose handle holds that much. False if it will lack some of the rest."""
        is_whole, self.wordless = min(self.wordless, self.taken) <= held, min(self.wordless, held)
        self.taken, needed = max(self.taken, self._start), max(self.taken, held)
        self.sent = max(self._start, needed)
        self._origin = max(self._time_at(self.sent), self._turn_end)
        return is_whole and self.sent == needed

    @property
    def _start(self) -> int:
        return self.end - len(self._kept)

    def _time_at(self, position: int) -> float:
        if position == self.end:
            return self._time
        request, time = self._kept[position - self.end]
        return time - seconds_of(request.blob)

    def _drop_oldest(self) -> None:
        self._size -= size_of(self._kept.popleft()[0])


def is_sound(request: LiveRequest) -> bool:
    return request.blob is not None and _is_audio(request.blob)


def _is_audio(blob: Blob) -> bool:
    return (blob.mime_type or "").startswith("audio/")


def _rate(sound: Blob) -> int:
    return int(found[1]) if (found := _RATE.search(sound.mime_type or "")) else 16_000


def seconds_of(blob: Blob | None) -> float:
    """0 unless it is sound. The Live API's samples have two bytes."""
    return len(blob.data or b"") / 2 / _rate(blob) if blob and _is_audio(blob) else 0.0
