"""The events of recent sessions, already decoded, so that a turn decodes only what is new.

Nothing here is trusted. An entry is used only if its `stamp` is that of the rows which the database has
now, or if the database vouches that no one else has written since.
"""

from collections import OrderedDict
from typing import NamedTuple

from rxadk.data import Event
from rxadk.data.internal import Shared
from rxadk.rx.internal import fork_safe_lock

MAX_SESSIONS = 256
_BYTES_PER_EVENT = 4_000  # What the objects of a small event take, besides its text.

_lock = fork_safe_lock()


class CachedEvents(NamedTuple):
    events: Shared[Event]  # A later entry of the session may have added to them.
    length: int
    last_number: int
    stamp: str  # Each row's stamp, in order, with a line end between them.
    size: int  # Roughly, in bytes.
    version: object = None  # The database's `outside_version` when the stamp was last right.

    def extended(
        self, events: list[Event], last_number: int, stamps: list[str], characters: int
    ) -> "CachedEvents":
        size = self.size + characters + sum(map(len, stamps)) + _BYTES_PER_EVENT * len(events)
        stamp = "\n".join([self.stamp, *stamps] if self.length else stamps)
        with _lock:
            is_latest = 0 < self.length == len(self.events)
            shared = self.events if is_latest else Shared(self.events[: self.length])
            shared += events
        return CachedEvents(shared, self.length + len(events), last_number, stamp, size, self.version)


EMPTY = CachedEvents(Shared(), 0, 0, "", 0)


class EventCache:
    """Forgets the least recently read first."""

    def __init__(self, max_size: int) -> None:
        self._max_size, self._size = max_size, 0
        self._by_id: OrderedDict[str, CachedEvents] = OrderedDict()

    def get(self, session: str) -> CachedEvents:
        return self._by_id.get(session, EMPTY)

    def put(self, session: str, entry: CachedEvents) -> None:
        with _lock:
            self._size -= self._by_id.pop(session, EMPTY).size
            if 0 < entry.size <= self._max_size:
                self._by_id[session] = entry
                self._size += entry.size
            while self._by_id and (self._size > self._max_size or len(self._by_id) > MAX_SESSIONS):
                self._size -= self._by_id.popitem(last=False)[1].size

    def clear(self) -> None:
        with _lock:
            self._by_id.clear()
            self._size = 0
