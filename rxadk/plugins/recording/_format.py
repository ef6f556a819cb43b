"""How a run is written. docs/replay.md describes the format.

A run holds all that it needs, but for the starts of two lists that grow: its session's events, and each request's
messages. Every start of such a list has a key, and a run's last line gives some keys that the file holds.
"""

import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rxadk import Event

Json = dict[str, Any]
Held = dict[str, list[int]]  # Keys of each agent's messages, and of the events under "".

FORMAT_VERSION = 3
LARGEST_FILE = 50_000_000
SAME = "same"

# JSON escapes the first control codes. These too could end a line or steer a terminal.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@dataclass
class WrittenRun:
    """What waits for the writer. It keeps little of the run alive, since the collector would go through that."""

    session: tuple[str, str, str]
    history_length: int
    header: Json = field(default_factory=dict)
    last_turn: list[Json] = field(default_factory=list)  # The end of the history.
    history: tuple[list[Event], Callable[[Event], Json]] | None = None  # In case the file lacks the rest.
    lines: list[Json] = field(default_factory=list)
    error: Exception | None = None  # Why there are no lines.


def key_of(count: int, text: str, previous: int = 0) -> int:
    """For a list's first `count` items. `text` is the last of them, and `previous` the key of the others."""
    return count << 32 | zlib.crc32(text.encode(errors="replace"), previous & 0xFFFFFFFF)


def _held_start(length: int, key_at: Callable[[int], int], held: Collection[int]) -> int:
    """How many of a list's first items the file holds."""
    return next((count for count in range(length, 0, -1) if key_at(count - 1) in held), 0)


def _some_keys(length: int, key_at: Callable[[int], int]) -> list[int]:
    """The last, and ever fewer before it. The next list may end otherwise, or come from a worker that is behind."""
    return [key_at(length - 1 - back) for back in (0, 1, 4, 16, 64, 256, 1024) if back < length]


def _shortened(lines: list[Json], held: Held) -> Iterator[Json]:
    """A run's lines, as they are written. It brings `held` up to date."""
    known = {key for keys in held.values() for key in keys}
    longest: dict[str, list[int]] = {}
    configs: dict[str, Json] = {}
    stored: Json = {}
    for line in lines:
        if line["type"] == "stored":
            stored = line["event"]
        elif line["type"] == "sent" and line["event"] == stored:
            line = {"type": "sent", "stored": stored["id"]}
        elif "request" in line:
            agent, keys, request = line["agent"], line["keys"], dict(line["request"])
            if same := _held_start(len(keys), keys.__getitem__, known):
                request["contents"] = [{SAME: same}, *request["contents"][same:]]
            if request["config"] == configs.get(agent):
                request["config"] = SAME
            configs[agent] = line["request"]["config"]
            known.update(keys[same:])
            longest[agent] = max(keys, longest.get(agent, []), key=len)
            line = line | {"request": request, "keys": keys[max(same - 1, 0) :]}
        elif line["type"] == "end":
            held.update({agent: _some_keys(len(keys), keys.__getitem__) for agent, keys in longest.items()})
            line = line | {"held": held}
        yield line


def _lines_of(run: WrittenRun, held: Held) -> list[Json]:
    first, *rest = _shortened(run.lines, held)
    if run.history is None:
        return [run.header, first | {"history": 0}, *rest]
    (events, write), older = run.history, run.history_length - len(run.last_turn)

    def key_at(at: int) -> int:
        return key_of(at + 1, events[at].id)

    same = min(older, _held_start(run.history_length, key_at, held.get("", ())))
    rest[-1]["held"][""] = _some_keys(run.history_length, key_at)
    first = first | {"history": same, "keys": [key_at(same - 1)] if same else []}
    history = enumerate([*map(write, events[same:older]), *run.last_turn], same)
    return [run.header, first, *({"type": "history", "at": at, "event": each} for at, each in history), *rest]


def _held_in(tail: bytes) -> Held:
    """What a file's last line says. Nothing, if that is damaged or in an earlier format."""
    try:
        held = json.loads(b"{" + tail[tail.rindex(b'"held":') :])["held"]
        return {name: list(map(int, keys)) for name, keys in held.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return {}


def as_text(lines: Iterable[Json]) -> str:
    return "\n".join(map(_encode, lines))


def check_of(text: str) -> int:
    """In UTF-16, where two halves of a character are as one. JSON reads them so."""
    return zlib.crc32(text.encode("utf-16-le", "surrogatepass"))


def as_bytes(run: WrittenRun, tail: bytes) -> bytes:
    """For a file that ends in `tail`."""
    text = as_text(_lines_of(run, _held_in(tail)))
    text = f'{text.removesuffix("}")}, "check": {check_of(text)}}}\n'
    if not text.isascii() or "\x7f" in text:
        text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode()
