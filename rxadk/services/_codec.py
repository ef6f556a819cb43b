"""Values as text that a database or file can hold. This format is part of schema version 1.

It is JSON. What JSON lacks is an object with one tagged key: `{"$bytes": base64}`, `{"$tuple": [...]}`,
`{"$float": "nan"}`, and `{"$dict": [[key, value]]}` for a dict that would look like one of these.
"""

import base64
import hashlib
import json
import math
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rxadk.data.internal import MAX_DEPTH

_UNTAG: dict[str, Callable[[Any], Any]] = {
    "$bytes": base64.b64decode,
    "$tuple": tuple,
    "$float": float,
    "$dict": dict,
}
_ROOM = MAX_DEPTH + 10  # An event wraps a value in a few levels of its own.
_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def encode(value: object) -> str:
    """`decode` gives back an equal value. Raises TypeError for one that it could not."""
    return _text(_tagged(value, _refuse, _ROOM))


def is_encodable(value: object) -> bool:
    try:
        encode(value)
    except TypeError:
        return False
    return True


def encode_model(model: BaseModel) -> str:
    """The fields that are set. A date or the like in a free-form field becomes what a model would be sent."""
    return _text(_tagged(model, _convert, _ROOM))


def decode(text: str) -> Any:
    return json.loads(text, object_hook=_untagged) if '{"$' in text else json.loads(text)


def escape(name: str) -> str:
    """An ordinary name as it is, and any other in a form with no NUL or surrogate."""
    return _text(name)[1:-1]


def unescape(text: str) -> str:
    return str(json.loads(f'"{text}"'))


def digest(*names: str) -> str:
    """A key of fixed length and alphabet, whatever the names hold."""
    return hashlib.blake2b(_text(names).encode(), digest_size=16).hexdigest()


def _text(plain: object) -> str:
    text = _json(plain)
    # UTF-8 has no lone surrogates, and Python's escape for one is also JSON's.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _tagged(value: Any, other: Callable[[Any], Any], room: int) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if room == 0:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        items = {key: _tagged(item, other, room - 1) for key, item in value.items()}
        return {"$dict": list(items.items())} if len(items) == 1 and next(iter(items)) in _UNTAG else items
    if isinstance(value, list | tuple):
        members = [_tagged(item, other, room - 1) for item in value]
        return members if isinstance(value, list) else {"$tuple": members}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    return _tagged(other(value), other, room)


def _untagged(items: dict[str, Any]) -> Any:
    if len(items) == 1:
        [(key, value)] = items.items()
        if key in _UNTAG:
            return _UNTAG[key](value)
    return items


def _convert(value: object) -> object:
    if isinstance(value, BaseModel):
        return {name: field for name, field in value.__dict__.items() if field is not None}
    return to_jsonable_python(value)


def _refuse(value: object) -> object:
    kind = "dict with a key that is not a str" if isinstance(value, dict) else type(value).__name__
    raise TypeError(f"a database keeps JSON values, tuples and bytes, and this holds a {kind}")
