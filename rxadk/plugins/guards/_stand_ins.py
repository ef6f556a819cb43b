"""Stand-ins that only their own session can turn back into values. Each is its value, encrypted, so none is stored."""

import base64
import hashlib
import os
import re

from rxadk import InvocationContext

STAND_IN = re.compile(r"\[REDACTED:([A-Fa-z]+)\]")
# Base32 in letters alone, so that there are no digits for a rule to find.
_AS_LETTERS = ("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", "abcdefghijklmnopqrstuvwxyzABCDEF")
_TO_LETTERS, _FROM_LETTERS = str.maketrans(*_AS_LETTERS), str.maketrans(*_AS_LETTERS[::-1])
_SHORTEST_KEY = 32


class StandIns:
    """AES-SIV gives one value the same stand-in each time, and notices any change to one."""

    def __init__(self, key: str | bytes | None) -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        if key is None:
            key = os.urandom(_SHORTEST_KEY)
        if not isinstance(key, str | bytes) or len(key) < _SHORTEST_KEY:
            raise ValueError(
                f"RedactionPlugin's key is at least {_SHORTEST_KEY} random characters or bytes. Make one with "
                "secrets.token_urlsafe(), and keep it with your other secrets."
            )
        self._cipher = AESSIV(hashlib.sha512(key.encode() if isinstance(key, str) else key).digest())
        self._not_ours = (InvalidTag, ValueError)

    def hide(self, run: InvocationContext, value: str) -> str:
        plain = value.encode()
        padded = plain + b"\xff" * (-len(plain) % 8)  # To blur its length. UTF-8 has no such byte.
        code = base64.b32encode(self._cipher.encrypt(padded, _session_of(run))).decode()
        return f"[REDACTED:{code.rstrip('=').translate(_TO_LETTERS)}]"

    def value_of(self, run: InvocationContext, stand_in: re.Match[str]) -> str | None:
        code = stand_in[1].translate(_FROM_LETTERS)
        try:
            padded = self._cipher.decrypt(base64.b32decode(code + "=" * (-len(code) % 8)), _session_of(run))
        except self._not_ours:
            return None
        return padded.rstrip(b"\xff").decode()


def _session_of(run: InvocationContext) -> list[bytes]:
    return [ascii([run.app_name, run.user_id, run.session_id]).encode()]
