"""Checks of the options that several plugins share."""

import inspect
import math
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from rxadk.plugins.guards._detectors import CardNumbers

F = TypeVar("F")


def whole_number(option: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return value


def limit(option: str, value: object, *, least: int = 1) -> int | None:
    """A whole number, or None for no limit."""
    return None if value is None else whole_number(option, value, least=least)


def seconds(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{option} is in seconds and must be a number above 0, not {value!r}.")
    return value


def text(option: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{option} must be some text, not {value!r}.")
    return value


def function(option: str, value: F) -> F:
    if not callable(value):
        raise TypeError(f"{option} must be a function, not {value!r}.")
    return value


def plain_function(option: str, value: F) -> F:
    """For one that is never awaited: its coroutine would pass for a true answer."""
    if inspect.iscoroutinefunction(function(option, value)):
        raise TypeError(f"{option} must be a plain function: write def, not async def.")
    return value


def switch(option: str, value: object) -> bool:
    """Strict, since "false" from an environment variable would turn it on."""
    if not isinstance(value, bool):
        raise TypeError(f"{option} is True or False, not {value!r}.")
    return value


def tool_names(option: str, value: Iterable[str], *, has_wildcards: bool = False) -> tuple[str, ...]:
    """One name or several. A bare string would otherwise be read as its letters."""
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError(f'{option} takes the names of tools, such as ["search"], not {value!r}.')
    if not has_wildcards and any("*" in name for name in names):
        raise ValueError(f"{option} takes each tool's whole name, with no *, not {value!r}.")
    return names


def text_rules(option: str, value: Any) -> list[Any]:
    """One rule or several, each as a compiled pattern, a detector or a function."""
    rules = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return [
        rule if callable(rule) or isinstance(rule, CardNumbers) else _pattern(option, rule) for rule in rules
    ]


def _pattern(option: str, rule: object) -> re.Pattern[str]:
    if not isinstance(getattr(rule, "pattern", rule), str):
        raise TypeError(f"{option} takes regular expressions and functions of the text, not {rule!r}.")
    try:
        pattern: re.Pattern[str] = re.compile(rule)  # type: ignore[call-overload]
    except re.error as error:
        raise ValueError(
            f"{option}: {rule!r} is not a regular expression ({error}). For plain text, use re.escape(...)."
        ) from None
    if pattern.search(""):
        raise ValueError(f"{option}: {pattern.pattern!r} matches even empty text. Did you mean + for *?")
    return pattern
