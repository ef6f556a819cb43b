"""Which failures are worth another try, and how soon."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from google.genai.errors import APIError

from rxadk.data import LlmResponse

# The error codes that our adapters give to a reply that stopped short, and to one with nothing in it.
INCOMPLETE_RESPONSE = "INCOMPLETE_RESPONSE"
EMPTY_RESPONSE = "EMPTY_RESPONSE"

# By package and class name, so that no optional package is imported. Subclasses count.
_HTTPX = {"TimeoutException", "NetworkError", "RemoteProtocolError"}
_NETWORK_ERRORS = {
    "builtins": {"TimeoutError", "ConnectionError"},
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "openai": {"APIConnectionError"},
    "google": {"TransportError", "TimeoutError"},
}


def is_transient(error: BaseException | LlmResponse) -> bool:
    """Whether the same request may succeed later: status 408, 429 or 5xx, a timeout, or a lost connection.

    A response is transient if its stream was cut before the model finished.
    """
    if isinstance(error, LlmResponse):
        return error.error_code == INCOMPLETE_RESPONSE
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_transient, error.exceptions))
    if getattr(error, "code", None) == "insufficient_quota":  # OpenAI's 429 for an account with no credit.
        return False
    if (status := _status_of(error)) is not None:
        return status in (408, 429) or (status >= 500 and status != 501)
    if getattr(error, "type", None) == "server_error":  # OpenAI's error event, in a stream that began well.
        return True
    return any(
        kind.__name__ in _NETWORK_ERRORS.get(kind.__module__.partition(".")[0], ())
        for kind in type(error).__mro__
    )


def retry_after(error: BaseException | LlmResponse) -> float:
    """The seconds that the server asked us to wait before trying again, or 0 if it did not say.

    That is the longer of a `Retry-After` header and Gemini's `retryDelay`.
    """
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    body = error.details if isinstance(error, APIError) else getattr(error, "body", None)
    asked = [_header_delay(str(headers.get("retry-after", ""))), *_gemini_delays(body)]
    return max([0.0, *filter(math.isfinite, asked)])


def _header_delay(value: str) -> float:
    with suppress(ValueError, OverflowError):
        return mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else float(value)
    return 0.0


def _gemini_delays(body: object) -> Iterator[float]:
    """Gemini's OpenAI endpoint puts the same error in a list."""
    match body:
        case list():
            for item in body:
                yield from _gemini_delays(item)
        case {"retryDelay": str(delay)}:
            with suppress(ValueError):
                seconds = float(delay.removesuffix("s"))
                yield seconds + 1 if seconds.is_integer() else seconds  # A whole number was rounded down.
        case {"error": inside} | {"details": inside}:
            yield from _gemini_delays(inside)


def _status_of(error: BaseException) -> int | None:
    statuses = (
        error.code if isinstance(error, APIError) else None,
        getattr(error, "status_code", None),  # openai
        getattr(error, "status", None),  # aiohttp
        getattr(getattr(error, "response", None), "status_code", None),  # httpx
        body.get("code")
        if isinstance(body := getattr(error, "body", None), dict)
        else None,  # An error event
    )
    return next((status for status in statuses if isinstance(status, int)), None)
