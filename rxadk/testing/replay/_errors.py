"""Stand-ins for recorded errors."""

import builtins
import json
from collections.abc import Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from google.genai.errors import APIError, ClientError, ServerError

from rxadk.context import LlmCallsLimitExceededError
from rxadk.models import is_transient
from rxadk.plugins import CircuitOpenError
from rxadk.plugins.internal import Json
from rxadk.services import SessionStoreError
from rxadk.text import Refusal

_CLASSES = [kind for kind in vars(builtins).values() if isinstance(kind, type)]
_BUILT_IN = [kind for kind in _CLASSES if issubclass(kind, Exception) and kind is not ExceptionGroup]
_OTHERS = [APIError, ClientError, ServerError, json.JSONDecodeError]
_OURS = [CircuitOpenError, LlmCallsLimitExceededError, Refusal, SessionStoreError]


class Errors:
    """Rebuilds an error from a fixed table of classes, and those that the test itself has passed in."""

    def __init__(self, extra: Iterable[type[Exception]]) -> None:
        self._table = {kind.__name__: kind for kind in (*_BUILT_IN, *_OTHERS, *_OURS)}
        for kind in extra:
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                raise TypeError(f"errors takes exception classes, such as [OrderError], not {kind!r}.")
            self._table[kind.__name__] = kind
        self.unknown: dict[str, str] = {}  # Each name that the table lacks, and the class that stood in.

    def rebuilt(self, recorded: Json) -> Exception:
        name = recorded["kinds"][0]
        base = next((self._table[each] for each in recorded["kinds"] if each in self._table), Exception)
        error = _instance(name, base, recorded)
        if recorded["transient"] and not is_transient(error):  # As a client library's own network error is.
            base = TimeoutError if "Timeout" in name else ConnectionError
            error = _instance(name, base, recorded)
        if name not in self._table:
            self.unknown[name] = base.__name__
        return error


def _instance(name: str, base: type[Exception], recorded: Json) -> Exception:
    """Made without `__init__`, whose arguments differ from class to class."""
    message, status, code = recorded["message"], recorded.get("status"), recorded.get("code")
    fields: dict[str, Any] = {"message": message, "code": code, "status_code": status}
    if issubclass(base, APIError):
        fields.update(code=status, status=None, details={})
        with suppress(Exception):  # Older recordings have no details.
            fields.update(vars(APIError(status or 0, recorded["details"])))
    if status is not None or "retry_after" in recorded:
        headers = {"retry-after": str(recorded["retry_after"])} if "retry_after" in recorded else {}
        fields["response"] = SimpleNamespace(status_code=status, headers=headers)
    is_plain = name == base.__name__ and base.__str__ in (BaseException.__str__, OSError.__str__)
    kind: Any = base if is_plain else type(name, (base,), {"__str__": lambda _: message})
    error: Exception = kind.__new__(kind, message)
    error.args = (message,)
    vars(error).update(fields)
    return error
