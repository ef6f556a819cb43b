"""Turning what tools return into JSON values."""

from typing import Any

from pydantic_core import to_jsonable_python


def json_safe(value: object) -> Any:
    """A copy made only of JSON's types. Raises ValueError, or TypeError, where there is none."""
    # Twice, because a Pydantic model is dumped by its own settings, which let NaN through.
    plain = to_jsonable_python(value, bytes_mode="base64", by_alias=False)
    return to_jsonable_python(plain, inf_nan_mode="null")
