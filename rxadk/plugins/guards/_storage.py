"""Where the rate limit and the token budget keep their counts: in this process, or in a storage of `limits`."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from rxadk import Completable, InvocationContext, Maybe
from rxadk._extras import needs_extra
from rxadk.plugins._locks import MEMORY_LOCK
from rxadk.plugins.guards._redaction import refuse_redacted

T = TypeVar("T")

_REDIS_SCHEMES = ("redis://", "rediss://", "redis+unix://")
_REDIS_TIMEOUT = 2.0  # Seconds. The URL's own socket_timeout and socket_connect_timeout win.


class Storage:
    """`shared` is None for this process's own memory."""

    def __init__(self, owner: str, given: Any) -> None:
        self.shared: Any = None
        self._redis: Any = None
        self._is_remote = False
        if given == "memory://":
            return
        with needs_extra("limits", f"{owner} with a storage"):
            from limits import storage
        if isinstance(given, str) and given.startswith(_REDIS_SCHEMES):
            with needs_extra("redis", f"{owner} with Redis"):
                import redis  # noqa: F401
            given = storage.RedisStorage(
                given, socket_timeout=_REDIS_TIMEOUT, socket_connect_timeout=_REDIS_TIMEOUT
            )
            self._redis = given.get_connection()
        if not isinstance(given, storage.Storage):
            raise ValueError(  # Without the value, which may hold a password.
                f'{owner}\'s storage is "memory://", a URL such as "redis://host:6379", or a synchronous '
                "storage from limits.storage.storage_from_string(...)."
            )
        self.shared = given
        self._is_remote = not isinstance(given, storage.MemoryStorage)

    def call(self, function: Callable[[], T | None]) -> Maybe[T]:
        """Off the event loop, if the storage is across a network. Otherwise it is called now."""
        return Maybe.from_blocking(function) if self._is_remote else Maybe.from_optional(function())

    def close(self) -> Completable:
        return Completable.from_action(self._redis.close) if self._redis else Completable.complete()


def counter_name(run: InvocationContext, plugin: str, who: object) -> str:
    if not isinstance(who, str):
        raise TypeError(f"The key function of plugin {plugin!r} must return a str, not {who!r}.")
    refuse_redacted(run, who, f"The key function of plugin {plugin!r}")
    # Quoted, so that a slash inside one name cannot pass for the start of the next.
    return "/".join(quote(part, safe="") for part in (run.app_name, plugin, who))


class MemoryWindows:
    """One moving window for each key. The memory storage of `limits` keeps every key for good, and scans them all."""

    def __init__(self, allowed: int, seconds: float) -> None:
        self._allowed, self._seconds = allowed, seconds
        self._hits: OrderedDict[str, deque[float]] = OrderedDict()  # The key hit longest ago is first.

    def hit(self, key: str) -> bool:
        """Count a hit, if there is room for one."""
        with MEMORY_LOCK:
            opened = (now := time.time()) - self._seconds
            while self._hits and next(iter(self._hits.values()))[-1] < opened:
                self._hits.popitem(last=False)
            hits = self._hits.get(key) or deque()
            while hits and hits[0] < opened:
                hits.popleft()
            if len(hits) >= self._allowed:
                return False
            hits.append(now)
            self._hits[key] = hits
            self._hits.move_to_end(key)
            return True

    def wait(self, key: str) -> float:
        """The seconds until there is room for a hit, which is not counted."""
        with MEMORY_LOCK:
            hits = self._hits.get(key, ())
            return hits[0] + self._seconds - time.time() if hits and len(hits) >= self._allowed else 0.0


class SharedWindows:
    """`MemoryWindows`, in a storage of `limits`."""

    def __init__(self, limiter: Any, rate: Any) -> None:
        self._limiter, self._rate = limiter, rate

    def hit(self, key: str) -> bool:
        return bool(self._limiter.hit(self._rate, key))

    def wait(self, key: str) -> float:
        stats = self._limiter.get_window_stats(self._rate, key)
        return 0.0 if stats.remaining > 0 else float(stats.reset_time - time.time())


class MemoryCounters:
    """`get` and `incr`, as a storage of `limits` has them. Keys name their period, so expiry only frees them."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._expiries: dict[int, deque[tuple[float, str]]] = {}  # For each lifetime, the oldest first.

    def get(self, key: str) -> int:
        return self._counts.get(key, 0)

    def incr(self, key: str, expiry: int, amount: int) -> int:
        with MEMORY_LOCK:
            if key not in self._counts:
                queue = self._expiries.setdefault(expiry, deque())
                while queue and queue[0][0] < time.time():
                    del self._counts[queue.popleft()[1]]
                queue.append((time.time() + expiry, key))
            self._counts[key] = self.get(key) + amount
            return self._counts[key]
