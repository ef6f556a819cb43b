"""A digest of what a request says. It goes by content, so it stays right whoever edits or replaces a message."""

import hashlib
import json

from google.genai import types
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_ONLY_TEXT = {"text"}


def request_digest(settings: object, messages: list[types.Content]) -> bytes:
    """Of all that a model gets, except the ids of calls, which are new in every run."""
    grouped = [message.parts or () for message in messages]
    # Most parts are only text, and this spares the encoder its call to `_in_json` for each.
    parts = [part.text if part.model_fields_set == _ONLY_TEXT else part for each in grouped for part in each]
    outline = [settings, [message.role for message in messages], list(map(len, grouped)), parts]
    try:
        text = _encode(outline)
    except TypeError:  # A dict has a key that JSON has no form for.
        text = ascii(outline)
    return hashlib.sha256(text.encode()).digest()


def _in_json(value: object) -> object:
    if isinstance(value, BaseModel):
        fields = {name: each for name, each in vars(value).items() if each is not None}
        if isinstance(value, types.FunctionCall | types.FunctionResponse):
            fields.pop("id", None)
        return fields | (value.model_extra or {})
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


_encode = json.JSONEncoder(default=_in_json).encode
