"""What a failure means: whether it is worth another try, how soon, and whether the request must shrink first."""

import math
import re
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from google.genai.errors import APIError
from google.genai.types import FinishReason

from rxadk.data import LlmResponse

# The error codes that rxadk adds to Gemini's finish reasons.
INCOMPLETE_RESPONSE = "INCOMPLETE_RESPONSE"
EMPTY_RESPONSE = "EMPTY_RESPONSE"
CONTEXT_WINDOW_EXCEEDED = "CONTEXT_WINDOW_EXCEEDED"

# Few servers have a code for a request that is too long, so it is known by their words.
_TOO_LONG = re.compile(
    "|".join(
        [
            r"context[ _](length|window|size)[ _](has been )?exceed",  # OpenAI's code, llama.cpp, MiniMax
            r"exceed\w{0,3}[ _]([\w']{1,9} ){0,3}context[ _](length|window|size|limit)",  # llama.cpp, Ollama, Anthropic
            r"maximum (context|prompt|model|allowed input) length",  # OpenAI, vLLM, Mistral, xAI
            r"(longer|greater) than the (model's )?context length|context length (is|of) only",  # LM Studio
            r"exceeds the maximum number of tokens|input token count is \d+ but",  # Gemini, Vertex AI
            r"(prompt|input) (is )?too long|too many input tokens",  # Anthropic, Bedrock, Ollama
            r"reduce the length of the (messages|input)",  # Groq, Cerebras
            r"input tokens exceed|prompt token count of \d+ exceeds",  # OpenAI, GitHub
            r"exceeded model token limit|prompt exceeds max length|range of input length",  # Kimi, Z.ai, Qwen
            r"`inputs` tokens \+ `max_new_tokens` must be",  # TGI, Together
            r"request payload size exceeds",  # Gemini's limit in bytes, which others tell by status 413
        ]
    ),
    re.IGNORECASE,
)
_PER_MINUTE = re.compile(r"rate.limit|tokens per min", re.IGNORECASE)

# An error inside a 200 reply may have a name and no status.
_STATUS_OF_NAME = {
    **dict.fromkeys(("rate_limit_exceeded", "rate_limit_error", "too_many_requests"), 429),
    **dict.fromkeys(("server_error", "api_error", "internal_error"), 500),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded", "service_unavailable"), 503),
}
# These come as a 429, and no wait cures them.
_OUT_OF_CREDIT = {"insufficient_quota", "billing_hard_limit_reached", "exceeded_current_quota_error"}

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
    if is_too_long(error) or not _OUT_OF_CREDIT.isdisjoint(_names_of(error)):
        return False
    if (status := _status_of(error)) is not None:
        return status in (408, 429) or (status >= 500 and status != 501)
    return any(
        kind.__name__ in _NETWORK_ERRORS.get(kind.__module__.partition(".")[0], ())
        for kind in type(error).__mro__
    )


def is_too_long(error: BaseException | LlmResponse) -> bool:
    """Whether the provider refused the request as too long for the model. Such a failure is never transient."""
    if isinstance(error, LlmResponse):
        # With a finish reason for its code, the message may be the model's own words.
        if not error.error_code or error.error_code in FinishReason.__members__:
            return False
        return _TOO_LONG.search(f"{error.error_code} {error.error_message}") is not None
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_too_long, error.exceptions))
    said = traceback.format_exception_only(error)[0]  # Unlike `str`, it cannot fail.
    words = f"{said} {getattr(error, 'body', '')}"  # A gateway nests the provider's words in its body.
    status = _status_of(error)
    if status == 413:
        return _PER_MINUTE.search(words) is None
    return status != 429 and _TOO_LONG.search(words) is not None


def retry_after(error: BaseException | LlmResponse) -> float:
    """The seconds that the server asked us to wait before trying again, or 0 if it did not say.

    It reads the headers `retry-after-ms`, or else `Retry-After`, and Gemini's `retryDelay`.
    """
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    body = error.details if isinstance(error, APIError) else getattr(error, "body", None)
    exact = _header_delay(str(headers.get("retry-after-ms", ""))) / 1000
    in_headers = exact if 0 < exact < math.inf else _header_delay(str(headers.get("retry-after", "")))
    return max([0.0, *filter(math.isfinite, [in_headers, *_gemini_delays(body)])])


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


def _names_of(error: BaseException) -> list[str]:
    return [str(getattr(error, field, None)) for field in ("code", "type")]


def _status_of(error: BaseException) -> int | None:
    body = getattr(error, "body", None)
    statuses = (
        error.code if isinstance(error, APIError) else None,
        getattr(error, "status_code", None),  # openai
        getattr(error, "status", None),  # aiohttp
        getattr(getattr(error, "response", None), "status_code", None),  # httpx
        body.get("code") if isinstance(body, dict) else None,  # An error inside a 200 reply
        *map(_STATUS_OF_NAME.get, _names_of(error)),
    )
    return next((int(each) for each in map(str, statuses) if re.fullmatch(r"[45][0-9][0-9]", each)), None)
