"""`RateLimitPlugin`."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from google.genai.types import Content, ModelContent

from rxadk import BasePlugin, Completable, InvocationContext, Maybe
from rxadk._extras import needs_extra
from rxadk.plugins import _options
from rxadk.plugins.guards._rate_windows import MemoryWindows

_REDIS_SCHEMES = ("redis://", "rediss://", "redis+unix://")
_REDIS_TIMEOUT = 2.0  # Seconds. The URL's own socket_timeout and socket_connect_timeout win.


class RateLimitPlugin(BasePlugin):
    """Answers a run with `message` once its user has reached `limit`, such as "10/minute; 200/day".

    `key` names whom to count instead, such as a tenant. Processes that give the same Redis URL as `storage`
    share their counts; if it cannot be reached, runs fail. `storage` may also be a `limits` storage object.
    """

    answers_in = ("before_run",)
    in_replay = "recorded"
    acts_as = ("rate_limit",)
    is_guard = True

    def __init__(
        self,
        limit: str,
        *,
        key: Callable[[InvocationContext], str] = lambda context: context.user_id,
        storage: Any = "memory://",
        message: str = "Too many requests. Please try again in {seconds} s.",
        name: str = "rate_limit",
    ) -> None:
        super().__init__(name)
        with needs_extra("limits", "RateLimitPlugin"):
            import limits
        try:
            rates = limits.parse_many(limit)
        except ValueError:
            raise ValueError(
                f'RateLimitPlugin\'s limit is text such as "10/minute" or "2/second; 200/day", not {limit!r}.'
            ) from None
        # Shortest first, so that a burst which is turned away does not use up the day's allowance.
        rates = sorted(set(rates), key=lambda rate: rate.get_expiry())
        self._key = _options.plain_function("RateLimitPlugin's key", key)
        self._message = _options.text("RateLimitPlugin's message", message)
        self._redis: Any = None
        self._is_remote = storage != "memory://" and not isinstance(storage, limits.storage.MemoryStorage)
        if isinstance(storage, str) and storage.startswith(_REDIS_SCHEMES):
            with needs_extra("redis", "RateLimitPlugin with Redis"):
                import redis  # noqa: F401
            storage = limits.storage.RedisStorage(
                storage, socket_timeout=_REDIS_TIMEOUT, socket_connect_timeout=_REDIS_TIMEOUT
            )
            self._redis = storage.get_connection()
        elif storage != "memory://" and not isinstance(storage, limits.storage.Storage):
            raise ValueError(  # Without the value, which may hold a password.
                'RateLimitPlugin\'s storage is "memory://", a URL such as "redis://host:6379", or a synchronous '
                "storage from limits.storage.storage_from_string(...)."
            )
        self._windows: list[Callable[[str], float | None]] = [
            MemoryWindows(rate.amount, rate.get_expiry()).hit
            if storage == "memory://"
            else partial(_hit_in_storage, limits.strategies.MovingWindowRateLimiter(storage), rate)
            for rate in rates
        ]

    def before_run_callback(self, invocation_context: InvocationContext) -> Maybe[Content]:
        """Counts the run, or answers with `message` if there is no room for it."""
        if not isinstance(who := self._key(invocation_context), str):
            raise TypeError(f"The key function of plugin {self.name!r} must return a str, not {who!r}.")
        # Quoted, so that a slash inside one name cannot pass for the start of the next.
        counter = "/".join(quote(part, safe="") for part in (invocation_context.app_name, self.name, who))
        run = Maybe.from_blocking if self._is_remote else Maybe.from_callable
        return run(lambda: self._refusal(counter))

    def _refusal(self, counter: str) -> Content | None:
        for hit in self._windows:
            if (wait := hit(counter)) is not None:
                return ModelContent(self._message.replace("{seconds}", str(max(1, math.ceil(wait)))))
        return None

    def close(self) -> Completable:
        """Closes the connection to Redis, if this plugin opened one."""
        return Completable.from_action(self._redis.close) if self._redis else Completable.complete()


def _hit_in_storage(windows: Any, rate: Any, key: str) -> float | None:
    """`MemoryWindows.hit`, for a storage of `limits`."""
    return None if windows.hit(rate, key) else windows.get_window_stats(rate, key).reset_time - time.time()
