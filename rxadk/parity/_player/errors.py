"""A scenario's errors. They have the same class names in `java/ScriptedError.java`, since plugins print those."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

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


@dataclass(frozen=True)
class Errors:
    """Makes errors whose classes have Java's names. Each extends the port's twin of that class, if there is one."""

    by_message: Mapping[str, type[Exception]] = field(default_factory=dict)
    by_arguments: Mapping[str, Callable[[list[Any]], Exception]] = field(default_factory=dict)

    def named(self, name: str, message: str, args: list[Any] | None = None) -> Exception:
        if args is not None:
            try:
                return self.by_arguments[name](args)
            except Exception as refusal:
                # Java's constructor took them, so this is what the port's tool would raise.
                return refusal
        kind: type[Exception] = _BY_NAME.get(name) or type(
            name, (self.by_message.get(name, RuntimeError),), {}
        )
        error = kind(message)
        error.args = error.args if message else ()
        return error

    def scripted(self, script: Failure) -> Exception:
        def made(kind: str, message: str, args: list[Any] | None) -> Exception:
            of_api = ClientException if message < "500" else ServerException
            return self.named(_KINDS.get(kind, of_api).__name__ if kind.islower() else kind, message, args)

        error = made(script.error_kind, script.error or "", script.error_args)
        if script.cause is not None:
            error.__cause__ = made(script.cause_kind, script.cause, script.cause_args)
        return error
