"""A scenario's errors. They have the same class names in `java/ScriptedError.java`, since plugins print those."""

from rxadk.parity._scenarios.turn import Failure


class ScriptedError(RuntimeError):
    """In Java, an IllegalStateException."""


class ScriptedTimeout(TimeoutError):
    """In Java, a TimeoutException."""


class ScriptedBadArgument(ValueError):
    """In Java, an IllegalArgumentException."""


class ScriptedIoError(OSError):
    """In Java, an IOException."""


ERROR_KINDS: dict[str, type[Exception]] = {
    "state": ScriptedError,
    "timeout": ScriptedTimeout,
    "argument": ScriptedBadArgument,
    "io": ScriptedIoError,
}


def scripted_error(script: Failure) -> Exception:
    error = ERROR_KINDS[script.error_kind](script.error)
    error.__cause__ = None if script.cause is None else ScriptedError(script.cause)
    return error
