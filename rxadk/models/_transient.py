"""Which failures are worth another try."""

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
