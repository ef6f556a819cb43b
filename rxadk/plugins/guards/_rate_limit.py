"""`RateLimitPlugin`."""

import math
from collections.abc import Callable
from typing import Any

from google.genai.types import Content, ModelContent

from rxadk import BasePlugin, Completable, InvocationContext, Maybe
from rxadk._extras import needs_extra
from rxadk.plugins import _options
from rxadk.plugins.guards._storage import MemoryWindows, SharedWindows, Storage, counter_name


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
        self._storage = Storage("RateLimitPlugin", storage)
        self._windows: list[MemoryWindows | SharedWindows] = [
            MemoryWindows(rate.amount, rate.get_expiry())
            if self._storage.shared is None
            else SharedWindows(limits.strategies.MovingWindowRateLimiter(self._storage.shared), rate)
            for rate in rates
        ]

    def before_run_callback(self, invocation_context: InvocationContext) -> Maybe[Content]:
        """Counts the run, or answers with `message` if there is no room for it."""
        counter = counter_name(invocation_context, self.name, self._key(invocation_context))
        return Maybe.defer(lambda: self._storage.call(lambda: self._refusal(counter)))

    def _refusal(self, counter: str) -> Content | None:
        if all(each.hit(counter) for each in self._windows):
            return None
        wait = max(each.wait(counter) for each in self._windows)
        return ModelContent(self._message.replace("{seconds}", str(max(1, math.ceil(wait)))))

    def close(self) -> Completable:
        """Closes the connection to Redis, if this plugin opened one."""
        return self._storage.close()
