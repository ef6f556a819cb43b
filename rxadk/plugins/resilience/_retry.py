"""`RetryPlugin`."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable, Iterable
from typing import Any

from rxadk import BasePlugin, BaseTool, Context, Flowable, LlmRequest, LlmResponse, Single
from rxadk.models import is_transient, retry_after
from rxadk.plugins import _options
from rxadk.plugins.resilience._failures import CircuitOpenError, Failure, cause, on_early_failure

_MOST_RETRIES = 50

logger = logging.getLogger("rxadk.plugins")


class RetryPlugin(BasePlugin):
    """Repeats a failed model call up to `retries` times, unless a chunk of it has already been passed on.

    The wait starts at `delay` seconds and doubles up to `max_delay`; `jitter` takes up to half off each wait,
    at random. A tool may have acted before it failed, so only those named in `tools` are repeated.
    """

    answers_in = ()
    acts_as = ("retry",)

    def __init__(
        self,
        retries: int = 3,
        *,
        delay: float = 1.0,
        max_delay: float = 30.0,
        jitter: bool = True,
        tools: Iterable[str] = (),
        when: Callable[[Failure], object] = is_transient,
        name: str = "retry",
    ) -> None:
        super().__init__(name)
        self._retries = _options.whole_number("RetryPlugin's retries", retries, least=0)
        if retries > _MOST_RETRIES:
            raise ValueError(f"RetryPlugin's retries can be {_MOST_RETRIES} at most, not {retries}.")
        self._delay = _options.seconds("RetryPlugin's delay", delay)
        self._max_delay = _options.seconds("RetryPlugin's max_delay", max_delay)
        self._jitter = _options.switch("RetryPlugin's jitter", jitter)
        self._tools = _options.tool_names("RetryPlugin's tools", tools)
        self._when = _options.plain_function("RetryPlugin's when", when)

    def wrap_model(
        self, callback_context: Context, llm_request: LlmRequest, source: Flowable[LlmResponse]
    ) -> Flowable[LlmResponse]:
        """Subscribes to `source` again after each early failure."""
        return self._retried(source, f"model {llm_request.model!r}", self._retries, self._delay)

    def wrap_tool(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, source: Single[dict[str, Any]]
    ) -> Single[dict[str, Any]] | Flowable[dict[str, Any]]:
        """The same, for a tool that is named in `tools`."""
        if tool.name not in self._tools:
            return source
        return self._retried(source.to_flowable(), f"tool {tool.name!r}", self._retries, self._delay)

    def _retried(self, call: Flowable[Any], what: str, left: int, delay: float) -> Flowable[Any]:
        def again(failure: Failure) -> Flowable[Any] | None:
            if isinstance(failure, CircuitOpenError):  # Waiting here would undo the breaker's failing fast.
                return None
            if not self._when(failure) or (asked := retry_after(failure)) > self._max_delay:
                return None
            wait = max(asked, min(delay, self._max_delay) * (random.uniform(0.5, 1) if self._jitter else 1))
            logger.warning(
                "[%s] The %s failed (%s). Trying again in %.1f s.", self.name, what, cause(failure), wait
            )
            return self._retried(call, what, left - 1, delay * 2).delay_subscription(wait)

        return on_early_failure(call, again) if left else call
