"""Turning values into JSON values, and into JSON text."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from rxadk.data._limits import MAX_ITEMS, excess, is_small_and_flat


def json_safe(value: object) -> Any:
    """A copy made only of JSON's types. Raises ValueError, or TypeError, where there is none."""
    if is_small_and_flat(value):
        return value.copy()
    if type(value) is not dict and isinstance(value, Iterator):
        value = list(islice(value, MAX_ITEMS + 1))  # It may never end.
    _refuse_excess(value)
    plain = jsonable(value)
    # Converting can add to it, as a computed field does.
    if type(plain) is not type(value) or plain != value:
        _refuse_excess(plain)
    return plain


def jsonable(value: object) -> Any:
    """`json_safe` without the limits, for what is already in a session: refusing that would block it for good."""
    # Twice, because a Pydantic model is dumped by its own settings, which let NaN through.
    plain = to_jsonable_python(value, bytes_mode="base64", by_alias=False)
    return to_jsonable_python(plain, inf_nan_mode="null")


def to_json(value: object) -> str:
    """JSON text for a person or a model to read. A stored format needs its own encoder, since this may change.

    Letters are not escaped, NaN is null, and bytes are base64. A Pydantic model's None fields are left out.
    An object that has no JSON form is its `str`.
    """
    try:
        return _encode(value)
    except (ValueError, TypeError):  # NaN, or a key such as a date: the encoder does not ask about those.
        return _encode(_readable(value))


def _readable(value: object) -> Any:
    plain = to_jsonable_python(value, bytes_mode="base64", by_alias=False, exclude_none=True, fallback=str)
    return to_jsonable_python(plain, inf_nan_mode="null")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_readable).encode


def _refuse_excess(value: object) -> None:
    if reason := excess(value):
        raise ValueError(reason)
