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

from google.genai.types import Content, Part
from pydantic import BaseModel

from rxadk import LlmRequest, LlmResponse
from rxadk.plugins.guards._detectors import API_KEY
from rxadk.text import WITHHELD, Exit, Origin, cleaned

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
# Each is (what the lower-cased text must contain, pattern). Group 1 is kept and the rest is masked.
_SECRETS_IN_TEXT = (
    (
        "private key",
        re.compile(r"()-----BEGIN [A-Z ]{0,40}PRIVATE KEY.*?(?:-----END [A-Z ]*+-----|\Z)", re.S),
    ),
    ("bearer ", re.compile(r"\b(bearer )(?=[a-z]*+[\d._~+/=-]\w|\w{20})[\w.~+/=-]{8,}", re.I)),
    ("://", re.compile(r"(://[^\s/:@]*+:)[^\s/@]++(?:@[^\s/@\"',?]*+(?=@))*+(?=@)")),
    ("", re.compile(f"(){API_KEY.pattern}", API_KEY.flags)),
)
_SHORTEST_KEY = 19
_NAME_HINT = re.compile("pass|secret|cred|key|token|auth|cookie|verifier|sig|pwd|jwt|accessid")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{3,64}+)(["']?)[ \t]{0,8}[:=][ \t]{0,8}""")
_QUOTED = r"""[bru]?(["'])(?:(?!\1)[^\\]|\\.)*+\1?"""
_ASSIGNED = re.compile(_QUOTED + r"""|(?i:(?:basic|bearer|token) )?(?:[^\s,;&}"'\\]|\\(?![nrt"\\]))+""")
# A header's value is the rest of its line, or of the string that it stands in.
_HEADER = re.compile(r"(?i)authorization$|cookie$")
_REST_OF_LINE = re.compile(r"""(?:="[^"\s,:}\]][^"\n]*+"|[^\r\n"'\\]|\\(?![nrt"\\]))++""")
_OPENING = re.compile(r"""[\[({][\s\[({]*+(?:[bru]?["']|-?\d++\s*+[,.\])]|[\])}]|null|None)""")
_STRINGS = re.compile(r"""[\[({][\s\[({]*+[bru]?["']""")
_MEMBER = re.compile(_QUOTED + r"""(\s*+:)?|[\[({]|[\])}]|-?\d[\w.+-]*+""")
_NO_SCALAR = ("{", "[", "null", "true", "false")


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
    if len(text) < _SHORTEST_KEY and text.isidentifier():  # Most keys, and many values.
        return text
    clean: str = cleaned(well_formed(text), _without_secrets)
    return clean


def _without_secrets(text: str) -> str:
    lowered = text.lower()
    for hint, pattern in _SECRETS_IN_TEXT:
        if hint in lowered:
            text = pattern.sub(rf"\1{REDACTED}", text)
    if not ((":" in text or "=" in text) and _NAME_HINT.search(lowered)):
        return text
    pieces, done = [], 0
    for name in _ASSIGNMENT.finditer(text):
        if name.start() >= done and is_secret_key(name[1]):
            mark, end = _masked_value(text, name)
            pieces += [text[done : name.end()], mark]
            done = end
    return "".join(pieces) + text[done:]


def _masked_value(text: str, name: re.Match[str]) -> tuple[str, int]:
    """What takes the place of the value that follows `name`, and where that value ends."""
    start, quote = name.end(), name[2]
    # After a bare name, brackets with no string in them may be the start of a password.
    if (_OPENING if quote else _STRINGS).match(text, start):
        return _masked_members(text, start)
    if not (value := _ASSIGNED.match(text, start)):
        return "", start
    if value[1]:
        return value[1] + REDACTED + value[1], value.end()
    if quote:  # JSON stays valid, and its numbers stay numbers.
        mark = "0" if value[0].isdigit() else quote + REDACTED + quote
        return (value[0] if value[0].startswith(_NO_SCALAR) else mark), value.end()
    line = ":" in name[0] and _HEADER.search(name[1]) and _REST_OF_LINE.match(text, start)
    return REDACTED, (line or value).end()


def _masked_members(text: str, start: int) -> tuple[str, int]:
    """The same for a list or an object, which keeps its keys and its shape."""
    pieces, done, depth = [], start, 0
    for member in _MEMBER.finditer(text, start):
        kept = member[0]
        if kept in ("[", "(", "{"):
            depth += 1
        elif kept in ("]", ")", "}"):
            depth -= 1
        elif not member[2]:
            kept = member[1] + REDACTED + member[1] if member[1] else "0"
        pieces += [text[done : member.start()], kept]
        done = member.end()
        if not depth:
            break
    return "".join(pieces), done


def without_secret_values(data: Any, is_secret: bool = False) -> Any:
    """JSON in which each value under a secret key is masked, and keeps its type, so that a replay can use it."""
    if isinstance(data, dict):
        return {
            key: without_secret_values(each, is_secret or is_secret_key(key)) for key, each in data.items()
        }
    if isinstance(data, list):
        return [without_secret_values(each, is_secret) for each in data]
    if not is_secret or not data or data is True:
        return data
    return REDACTED if isinstance(data, str) else 0


def masked(value: object, max_text: int | None = None) -> Any:
    """A copy of `value` made of JSON's types alone, with each text cut at `max_text` characters."""
    return Masker(max_text).mask(value)


class Masker:
    """`masked`, for an exporter. It can tell afterwards whether anything was `truncated`.

    The dispatch record has values from before the exit, so what was said goes through `screened` first.
    """

    def __init__(self, max_text: int | None = None, exit: Exit | None = None) -> None:
        self.truncated = False
        self._max_text = max_text
        self._exit = exit if exit and exit.is_guarded else None
        self._inside: set[int] = set()
        self._containers = 0

    def out(self, value: object, origin: Origin = "agent") -> Any:
        return self.mask(self.screened(value, origin))

    def screened(self, value: Any, origin: Origin = "agent") -> Any:
        """A message, response, error or JSON value as it passes the exit. A message's role gives its origin."""
        if self._exit is None or value is None:
            return value
        if isinstance(value, Content):
            results = [part for part in value.parts or () if part.function_response]
            origin = "tool" if results else "user" if value.role == "user" and origin == "agent" else origin
            return self._exit.screen_now(
                value, origin, lambda _: Content(role=value.role, parts=[Part(text=WITHHELD)])
            )
        if isinstance(value, LlmResponse):
            blank = LlmResponse.from_text(
                WITHHELD, usage_metadata=value.usage_metadata, finish_reason=value.finish_reason
            )
            # The last chunk of a stream that broke off may hold the end of a secret.
            return blank if value.partial else self._exit.screen_now(value, origin, lambda _: blank)
        return self._exit.screen_now(
            f"{type(value).__name__}: {value}" if isinstance(value, Exception) else value, origin
        )

    def request(self, request: LlmRequest) -> LlmRequest:
        if self._exit is None:
            return request
        instruction = self.screened(request.config.system_instruction, "instruction")
        config = request.config.model_copy(update={"system_instruction": instruction})
        return request.model_copy(
            update={"contents": list(map(self.screened, request.peek_contents())), "config": config}
        )

    def state(self, state: Mapping[str, Any]) -> Any:
        """Each write has been judged. This is for state that a session began with."""
        return self.out(Masker().mask(state), "instruction") if self._exit else self.mask(state)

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
