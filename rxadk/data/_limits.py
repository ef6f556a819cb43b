"""How large one message, tool result or state value may be. What is past a limit is refused at the door."""

import dataclasses
from collections import deque
from collections.abc import Collection
from typing import Any, TypeGuard

from pydantic import BaseModel

MAX_DEPTH = 100  # Well inside what Python's stack and Pydantic's serializer can follow.
MAX_ITEMS = 1_000_000
MAX_SIZE = 100_000_000  # Characters of text and bytes of data, together.
MAX_DIGITS = 1_000  # Python takes quadratic time to print an integer, and refuses at 4,300 digits.
MAX_NAME = 256

_TEXTS = (str, bytes, bytearray)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_TOO_BIG = 10**MAX_DIGITS
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, or contains itself"
_TOO_MANY = f"it has more than {MAX_ITEMS:,} items"
_TOO_LARGE = f"it has more than {MAX_SIZE:,} characters and bytes"


def check_message(message: object) -> None:
    """Call this before the message is copied, since copying is what a bad one would break."""
    if reason := excess(message):
        raise ValueError(f"The new message is refused: {reason}.")


def check_name(what: str, name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {type(name).__name__}. Write {what}=str(...).")
    if not name:
        raise ValueError(f"{what} is empty. Give it a name, such as {what}='main'.")
    if len(name) > MAX_NAME:
        raise ValueError(f"{what} has {len(name):,} characters, and the limit is {MAX_NAME}.")


def excess(value: object) -> str | None:
    """Why `value` is past a limit, or None.

    An object that appears twice counts twice, as it would in a copy, and the walk stops at the first limit
    that it meets. So the time is bounded whatever the value.
    """
    if is_small_and_flat(value):
        return None
    level: list[Any] = [value]
    items = size = 0
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for each in level:
            kind = type(each)  # On a model, an `isinstance` that fails is slow.
            if issubclass(kind, _TEXTS):
                if (size := size + len(each)) > MAX_SIZE:
                    return _TOO_LARGE
                if not each.isascii() and (reason := _surrogate_in(each)):
                    return reason
            elif issubclass(kind, int):
                if not -_TOO_BIG < each < _TOO_BIG:
                    return f"it has an integer of more than {MAX_DIGITS:,} digits"
            elif each is not None and (inside := _inside(each)):
                if (items := items + len(inside)) > MAX_ITEMS:
                    return _TOO_MANY
                below += inside
                below += each.values() if issubclass(kind, dict) else ()
        if not below:
            return None
        level = below
    return _TOO_DEEP


def is_small_and_flat(value: object) -> TypeGuard[dict[str, Any]]:
    """Most arguments and results are a few ASCII words and small integers, which need no walk or converting."""
    if type(value) is not dict or len(value) > 100:
        return False
    for key, item in value.items():
        if type(key) is not str or len(key) > 10_000 or not key.isascii():
            return False
        if type(item) is str:
            if len(item) > 10_000 or not item.isascii():
                return False
        elif type(item) is not int or item.bit_length() > 64:
            return False
    return True


def _inside(value: Any) -> Collection[Any]:
    if issubclass(type(value), _CONTAINERS):
        return value  # type: ignore[no-any-return]
    if isinstance(value, BaseModel):
        return [each for each in value.__dict__.values() if each is not None]
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()


def _surrogate_in(text: str | bytes | bytearray) -> str | None:
    try:
        if isinstance(text, str):
            text.encode()
    except UnicodeEncodeError as error:
        return (
            f"it has a lone surrogate, {text[error.start]!a}, which no model accepts "
            '(text.encode(errors="replace").decode() takes it out)'
        )
    return None
