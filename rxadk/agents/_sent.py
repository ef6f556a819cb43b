"""Telling a message that is sent again from a new one, whatever hooks and guards make of each."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from google.genai.types import Content

from rxadk.data import Event
from rxadk.data.internal import is_temp, json_safe, parts_of, same_value

# In the `custom_metadata` of a user's message that a hook or a guard changed: a hash, and then its seals.
FINGERPRINT = "rxadk_sent"

# A short secret can be guessed from its hash, but not from a seal, whose key never leaves this process.
_KEY, _KEY_NAME = secrets.token_bytes(32), secrets.token_hex(8)

Pieces = list[str | bytes]


class Sent(NamedTuple):
    """A message and its state before any hook had them. `unscreened` is the same before any guard had."""

    pieces: Pieces
    state: Mapping[str, Any]
    unscreened: tuple[Pieces, Mapping[str, Any]] | None = None

    def metadata_for(self, message: Event) -> dict[str, str]:
        pieces, state = self.unscreened or (self.pieces, self.state)
        if pieces_of(message.content) == pieces and (state is self.state or same_value(state, self.state)):
            return {}
        return {FINGERPRINT: " ".join([_hash(self.pieces, message), _KEY_NAME, *self._seals(message)])}

    def repeats(self, first: Event, message: Event) -> bool:
        """Whether this, which hooks have made into `message`, is `first` again.

        Another process cannot check the seals. It takes two messages that are masked alike for one, since an
        order that was passed over can be given again, and one that was carried out twice cannot be undone.
        """
        if known := (first.custom_metadata or {}).get(FINGERPRINT):
            hash, *seals = known.split()
            is_same = hash == _hash(self.pieces, message)
            if is_same and _KEY_NAME in seals:
                is_same = set(self._seals(first)) <= set(seals)
        else:
            is_same = pieces_of(first.content) in (self.pieces, pieces_of(message.content))
        # If a hook took words out, it may have put them in state.
        is_masked = is_same and any(
            isinstance(each, str) and each not in message.text for each in self.pieces
        )
        keys = message.actions.state_delta if is_masked else self.state
        return is_same and all(is_temp(key) or _is_repeated(key, first, message) for key in keys)

    def drop_repeated_state(self, first: Event, message: Event) -> None:
        """Written again, it would undo what the finished steps have made of it."""
        for key in self.state:
            if not is_temp(key) and _is_repeated(key, first, message):
                message.actions.state_delta.pop(key, None)

    def _seals(self, stored: Event) -> list[str]:
        """One for the message and one for each key. The event's id keeps equal secrets from looking equal."""
        pieces, state = self.unscreened or (self.pieces, self.state)
        writes = [[key, json_safe(value)] for key, value in state.items() if not is_temp(key)]
        sealed = [_digest(pieces), *(json.dumps(each, sort_keys=True) for each in writes)]
        return [hmac.digest(_KEY, f"{stored.id} {each}".encode(), "sha256")[:12].hex() for each in sealed]


def pieces_of(message: Content | None) -> Pieces:
    """Its parts, in a form that no hook can edit."""
    return [
        part.text or (part.inline_data and part.inline_data.data) or repr(part.model_dump()).encode()
        for part in parts_of(message)
    ]


def _is_repeated(key: str, first: Event, message: Event) -> bool:
    return same_value(first.actions.state_delta.get(key), message.actions.state_delta.get(key))


def _hash(pieces: Pieces, stored: Event) -> str:
    """What a hook took out of a text stays out."""
    words = stored.text
    return _digest([piece if isinstance(piece, bytes) or piece in words else words for piece in pieces])


def _digest(pieces: Pieces) -> str:
    whole = hashlib.sha256()
    for piece in pieces:
        data = piece if isinstance(piece, bytes) else piece.encode(errors="surrogatepass")
        whole.update(hashlib.sha256(data).digest())
    return whole.hexdigest()
