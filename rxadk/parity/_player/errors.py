"""A scenario's errors. They have the same class names in `java/ScriptedError.java`, since plugins print those."""

from collections.abc import Mapping

from google.genai.errors import APIError, ClientError, ServerError

from rxadk.parity._scenarios.turn import API_ERROR, Failure


class ScriptedError(RuntimeError):
    """In Java, an IllegalStateException."""


class ScriptedTimeout(TimeoutError):
    """In Java, a TimeoutException."""


class ScriptedBadArgument(ValueError):
    """In Java, an IllegalArgumentException."""


class ScriptedIoError(OSError):
    """In Java, an IOException."""


class _ApiException(APIError):
    """The model's client words its errors otherwise in Java, so this has Java's text."""

    def __init__(self, text: str) -> None:
        _, code, status, message, _ = API_ERROR.split(text)
        super().__init__(int(code), {"status": status, "message": message})
        self.args = (text,)


class ClientException(_ApiException, ClientError):
    """A status below 500."""


class ServerException(_ApiException, ServerError):
    """A status of 500 or more."""


_KINDS = {
    "state": ScriptedError,
    "timeout": ScriptedTimeout,
    "argument": ScriptedBadArgument,
    "io": ScriptedIoError,
}
_BY_NAME = {kind.__name__: kind for kind in (*_KINDS.values(), ClientException, ServerException)}


# What a port writes where its original tests for one of the JDK's classes.
BUILT_IN_TWINS: dict[str, type[Exception]] = {
    "ConnectException": ConnectionError,
    "FileNotFoundException": FileNotFoundError,
    "HttpTimeoutException": TimeoutError,
    "NumberFormatException": ValueError,
    "SecurityException": PermissionError,
    "SocketException": ConnectionError,
    "SocketTimeoutException": TimeoutError,
    "UnsupportedOperationException": NotImplementedError,
}


def error_named(name: str, message: str, twins: Mapping[str, type[Exception]]) -> Exception:
    """An error of a class that has Java's name. It extends the port's twin of that class, if there is one."""
    kind: type[Exception] = _BY_NAME.get(name) or type(name, (twins.get(name, RuntimeError),), {})
    return kind(message) if message else kind.__new__(kind)


def scripted_error(script: Failure, twins: Mapping[str, type[Exception]]) -> Exception:
    def made(kind: str, message: str) -> Exception:
        of_api = ClientException if message < "500" else ServerException
        return error_named(_KINDS.get(kind, of_api).__name__ if kind.islower() else kind, message, twins)

    error = made(script.error_kind, script.error or "")
    error.__cause__ = None if script.cause is None else made(script.cause_kind, script.cause)
    return error
