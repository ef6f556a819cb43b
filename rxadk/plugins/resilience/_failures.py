"""What retry, hedge and fallback share: a second try is safe only while nothing of the first has been passed on."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from typing import Any

from rxadk import Flowable, LlmResponse

Failure = Exception | LlmResponse
"""An error, or a response with an `error_code`, as when a stream is cut."""


class CircuitOpenError(ConnectionError):
    """A `CircuitBreakerPlugin` refused a model call. `FallbackPlugin` acts on it, and `RetryPlugin` does not."""


def is_refusal(reply: LlmResponse) -> bool:
    return bool(reply.custom_metadata and reply.custom_metadata.get("refused_by"))


def on_early_failure(
    source: Flowable[Any], instead: Callable[[Failure], Flowable[Any] | None], *, or_refusal: bool = False
) -> Flowable[Any]:
    """If the first signal of `source` is a failure, follow `instead(failure)`, unless that is None."""

    async def attempt() -> AsyncGenerator[Any, None]:
        following: Flowable[Any] | None = None
        started = False
        try:
            async with source.open() as items:
                async for item in items:
                    is_failure = (
                        not started
                        and isinstance(item, LlmResponse)
                        and (item.error_code or (or_refusal and is_refusal(item)))
                    )
                    if is_failure and (following := instead(item)) is not None:
                        break
                    started = True
                    yield item
        except Exception as error:
            if started or (following := instead(error)) is None:
                raise
        if following is not None:
            async with following.open() as items:
                async for item in items:
                    yield item

    return Flowable.defer(attempt)


def cause(failure: Failure) -> str:
    """For a log line. An error's own message may quote the user."""
    return str(failure.error_code) if isinstance(failure, LlmResponse) else type(failure).__name__
