"""Digests of what a request says. They go by content, so they stay right whoever edits or replaces a message."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from google.genai import types
from pydantic import BaseModel

from rxadk.plugins.text._files import is_text_file
from rxadk.plugins.text._readable import plain

_ONLY_TEXT = {"text"}
_CALLS = (types.FunctionCall, types.FunctionResponse)


def request_digest(settings: object, messages: list[types.Content]) -> bytes:
    """Of all that a model gets, except the ids of calls, which are new in every run."""
    return _digest(_encode_all, [settings, _outline(messages)])


def text_digest(messages: list[types.Content]) -> bytes:
    """The same for messages alone, and without reading images and other files that hold no text."""
    return _digest(_encode_text, _outline(messages))


def _outline(messages: list[types.Content]) -> list[Any]:
    """Most parts are only text, and this spares the encoder its call to `_in_json` for each."""
    grouped = [message.parts or () for message in messages]
    parts = [part.text if part.model_fields_set == _ONLY_TEXT else part for each in grouped for part in each]
    return [[message.role for message in messages], list(map(len, grouped)), parts]


def _digest(encode: Callable[[object], str], value: object) -> bytes:
    try:
        text = encode(value)
    except TypeError:  # A dict has a key that JSON has no form for.
        text = ascii(value)
    return hashlib.sha256(text.encode()).digest()


def _in_json(value: object) -> object:
    if isinstance(value, BaseModel):
        fields = {name: each for name, each in vars(value).items() if each is not None}
        if isinstance(value, _CALLS):
            fields.pop("id", None)
        return fields | (value.model_extra or {})
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else plain(value)


def _text_in_json(value: object) -> object:
    return None if isinstance(value, types.Blob) and not is_text_file(value) else _in_json(value)


_encode_all = json.JSONEncoder(default=_in_json).encode
_encode_text = json.JSONEncoder(default=_text_in_json).encode
