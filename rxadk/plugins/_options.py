"""Checks of the options that several plugins share."""

import math


def whole_number(option: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return value


def seconds(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError(f"{option} is in seconds and must be a number above 0, not {value!r}.")
    return value


def text(option: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{option} must be some text, not {value!r}.")
    return value
