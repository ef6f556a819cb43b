"""Making values fit to be written down: no secrets, no binary data, no endless text."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

REDACTED = "[REDACTED]"
TRUNCATED = "...[TRUNCATED]"
MAX_DEPTH = 32
MAX_CONTAINERS = 100_000

# Matched with case and separators removed, so `X-Api-Key`, `apiKey` and `api_key` are one name.
# `token` counts only at the end, which spares `max_tokens` and `prompt_token_count`.
_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret(?!ar)|credential|(api|private|access)key"
    r"|(token|authorization|cookie|authcode|codeverifier|authresponseuri|googleaccessid)$"
    r"|^(sig|pwd|jwt|(xamz|xgoog)?signature)$"
)
_WORD_START = r"(?:\b|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4}))"  # Also after a JSON escape.
# Each is (what the lower-cased text must contain, pattern). Group 1 is kept and the rest is masked.
_SECRETS_IN_TEXT = (
    (
        "private key",
        re.compile(r"()-----BEGIN [A-Z ]{0,40}PRIVATE KEY.*?(?:-----END [A-Z ]*+-----|\Z)", re.S),
    ),
    ("bearer ", re.compile(r"\b(bearer )(?=[a-z]*+[\d._~+/=-]\w|\w{20})[\w.~+/=-]{8,}", re.I)),
    ("://", re.compile(r"(://[^\s/:@]*+:)[^\s/@]++(?=@)")),
    ("aiza", re.compile(rf"(){_WORD_START}AIza[\w-]{{30,}}", re.ASCII)),
    ("sk-", re.compile(rf"(){_WORD_START}sk-[\w-]{{20,}}", re.ASCII)),
)
_NAME_HINT = re.compile("pass|secret|cred|key|token|auth|cookie|verifier|sig|pwd|jwt|accessid")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{3,64}+)\\?["']?[ \t]{0,8}[:=][ \t]{0,8}""")
_ASSIGNED = re.compile(
    r"""\\"(?:[^\\]|\\[^"])*+(?:\\")?|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?"""
    r"""|(?i:(?:basic|bearer) )?[^\s,;&}"']+"""
)


@functools.lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    """Whether the value under `key` must not be written down. `temp:` state is where ADK keeps credentials."""
    name = key.lower().removeprefix("user:").removeprefix("app:")
    return name.startswith("temp:") or bool(_SECRET_NAME.search(re.sub("[^a-z0-9]", "", name)))


def well_formed(text: str) -> str:
    """A lone surrogate would fail whoever writes the text as UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def masked_text(text: str) -> str:
    """`text` without private keys, bearer tokens, URL passwords, API keys and `password=...` values."""
    if len(text) < 30 and text.isidentifier():  # Most keys and many values, and too short for an API key.
        return text
    text = well_formed(text)
    lowered = text.lower()
    for hint, pattern in _SECRETS_IN_TEXT:
        if hint in lowered:
            text = pattern.sub(rf"\1{REDACTED}", text)
    if (":" in text or "=" in text) and _NAME_HINT.search(lowered):
        return _without_assignments(text)
    return text


def _without_assignments(text: str) -> str:
    pieces, done = [], 0
    for name in _ASSIGNMENT.finditer(text):
        if name.start() >= done and is_secret_key(name[1]) and (value := _ASSIGNED.match(text, name.end())):
            pieces += [text[done : name.end()], REDACTED]
            done = value.end()
    return "".join(pieces) + text[done:]


def masked(value: object, max_text: int | None = None) -> Any:
    """A copy of `value` made of JSON's types alone, with each text cut at `max_text` characters."""
    return Masker(max_text).mask(value)


class Masker:
    """`masked`, for a caller that wants to know afterwards whether anything was `truncated`."""

    def __init__(self, max_text: int | None = None) -> None:
        self.truncated = False
        self._max_text = max_text
        self._inside: set[int] = set()
        self._containers = 0

    def redacted(self, value: Any) -> Any:
        """`value` without the secrets that only a subclass knows, and otherwise as it is."""
        return value

    def key(self, key: str) -> str:
        # A low limit is meant for values: it must not cut two field names down to one.
        return masked_text(key) if len(key) < 100 else self.text(key)

    def text(self, text: str) -> str:
        text = masked_text(text)  # Before the cut, which could leave half a secret that no pattern knows.
        if self._max_text is None or len(text) <= self._max_text:
            return text
        self.truncated = True
        return text[: self._max_text] + TRUNCATED

    def mask(self, value: object) -> Any:
        if type(value) is str:
            return self.text(value)
        if value is None or type(value) is int or type(value) is bool:
            return value
        if type(value) is float:
            return value if math.isfinite(value) else None
        self._containers += 1
        if id(value) in self._inside or len(self._inside) >= MAX_DEPTH or self._containers > MAX_CONTAINERS:
            self.truncated = True
            return TRUNCATED
        self._inside.add(id(value))
        try:
            return self._members(value.items()) if type(value) is dict else self._other(value)
        except Exception:  # Such as a broken __str__, or a dict that another thread is changing.
            return f"<{type(value).__name__}>"
        finally:
            self._inside.discard(id(value))

    def _members(self, members: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        copy = {}
        for key, value in members:
            name = key if type(key) is str else str(self.mask(key))
            is_secret = is_secret_key(name if len(name) < 200 else name[:100] + name[-100:])
            copy[self.key(name)] = REDACTED if is_secret else self.mask(value)
        return copy

    def _other(self, value: object) -> Any:
        match value:
            case list() | tuple() | Set() if not hasattr(value, "_fields"):
                return [self.mask(item) for item in value]
            case Enum():
                return self.mask(value.value)
            case bytes() | bytearray() | memoryview():
                return f"<{len(value)} bytes>"
            case str() | date() | time() | timedelta() | Decimal() | UUID() | PurePath():
                return self.text(str(value))
            case int() | float():
                return self.mask(int(value) if isinstance(value, int) else float(value))
            case BaseException():
                return self.text(f"{type(value).__name__}: {value}")
        members = _members_of(value)
        # Never its repr, which may show anything.
        return f"<{type(value).__name__}>" if members is None else self._members(members)


def _members_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        set_fields = [(name, each) for name, each in vars(value).items() if each is not None]
        shown = [(name, each) for name, each in set_fields if name in fields and not fields[name].exclude]
        return shown + list((value.model_extra or {}).items())
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple):
        return value._asdict().items()  # type: ignore[attr-defined,no-any-return]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value) if field.repr]
    return None
