"""Telling a message that is sent again from a new one, whatever hooks make of each."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from google.genai.types import Content

from rxadk.data import Event
from rxadk.data.internal import is_temp, parts_of, same_value

# In the `custom_metadata` of a user's message.
RESENT = "rxadk_resent"
FINGERPRINT = "rxadk_sent"  # Only if hooks changed it.

Pieces = list[str | bytes]


class Sent(NamedTuple):
    """A message before any hook had it, and the keys of the state that came with it."""

    pieces: Pieces
    keys: Iterable[str] = ()

    def metadata_for(self, message: Event) -> dict[str, str]:
        is_as_sent = pieces_of(message.content) == self.pieces
        return {} if is_as_sent else {FINGERPRINT: _fingerprint(self.pieces, message)}

    def repeats(self, first: Event, message: Event) -> bool:
        """Whether this, which hooks have made into `message`, is `first` again."""
        if known := (first.custom_metadata or {}).get(FINGERPRINT):
            is_same = known == _fingerprint(self.pieces, message)
        else:
            is_same = pieces_of(first.content) in (self.pieces, pieces_of(message.content))
        # If a hook took words out, it may have put them in state.
        is_masked = any(isinstance(each, str) and each not in message.text for each in self.pieces)
        keys = message.actions.state_delta if is_masked else self.keys
        return is_same and all(is_temp(key) or _is_repeated(key, first, message) for key in keys)

    def drop_repeated_state(self, first: Event, message: Event) -> None:
        """Written again, it would undo what the finished steps have made of it."""
        for key in self.keys:
            if not is_temp(key) and _is_repeated(key, first, message):
                message.actions.state_delta.pop(key, None)


def pieces_of(message: Content | None) -> Pieces:
    """Its parts, in a form that no hook can edit."""
    return [
        part.text or (part.inline_data and part.inline_data.data) or repr(part.model_dump()).encode()
        for part in parts_of(message)
    ]


def _is_repeated(key: str, first: Event, message: Event) -> bool:
    return same_value(first.actions.state_delta.get(key), message.actions.state_delta.get(key))


def _fingerprint(pieces: Pieces, stored: Event) -> str:
    """What a hook took out of a text stays out, since a short secret can be guessed from its hash."""
    words, whole = stored.text, hashlib.sha256()
    for piece in pieces:
        data = piece if isinstance(piece, bytes) else (piece if piece in words else words).encode()
        whole.update(hashlib.sha256(data).digest())
    return whole.hexdigest()
