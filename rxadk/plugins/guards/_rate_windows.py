"""Moving windows in this process's memory."""

import time
from collections import OrderedDict, deque

from rxadk.plugins._locks import MEMORY_LOCK


class MemoryWindows:
    """One window for each key. The memory storage of `limits` keeps every key for good, and scans them all."""

    def __init__(self, allowed: int, seconds: float) -> None:
        self._allowed, self._seconds = allowed, seconds
        self._hits: OrderedDict[str, deque[float]] = OrderedDict()  # The key hit longest ago is first.

    def hit(self, key: str) -> float | None:
        """Count a hit, or give the seconds until there is room for one."""
        with MEMORY_LOCK:
            opened = (now := time.time()) - self._seconds
            while self._hits and next(iter(self._hits.values()))[-1] < opened:
                self._hits.popitem(last=False)
            hits = self._hits.get(key) or deque()
            while hits and hits[0] < opened:
                hits.popleft()
            if len(hits) >= self._allowed:
                return hits[0] - opened if hits else 0.0
            hits.append(now)
            self._hits[key] = hits
            self._hits.move_to_end(key)
            return None
