"""How a file says each thing about twice, however long its session. docs/replay.md describes the format.

A run refers only to what two earlier runs both hold, so one damaged run takes no other with it.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Json = dict[str, Any]
Key = tuple[str, str]  # A kind of line, and its agent.

FORMAT_VERSION = 2
LARGEST_FILE = 50_000_000

_SAME = "same"  # In place of a value that the last line of its kind also had.
_REPEATED = {"run": ("config", "plugins", "state"), "toolset": ("tools",), "request": ("config",)}
_DEEPEST = 120  # State may have 100 levels, and a line adds a few of its own.
_MOST_REPEATS = 50_000_000  # Of messages and events that lines take over from earlier ones.
# JSON escapes the first control codes. These too could end a line or steer a terminal.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@dataclass
class RecordedRun:
    """`lines` begin with its `run` line and stop at its `end`, with nothing left shortened."""

    header: Json
    history: list[Json] = field(default_factory=list)
    lines: list[Json] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)


class Damage(NamedTuple):
    line: int
    reason: str


class Transcript:
    """What a file holds so far. `check` may refuse a line with a `ValueError`."""

    def __init__(self, check: Callable[[Json], None] = lambda line: None) -> None:
        self._check = check
        self._header: Json = {}
        self._repeats = 0
        self._forget()
        self._drop_run()

    def _forget(self) -> None:
        self._sessions: tuple[list[Json], list[Json]] = ([], [])  # The events, after the last two whole runs.
        self._earlier: dict[Key, tuple[Json, Json]] = {}  # From the last two whole runs that had one.

    def _drop_run(self) -> None:
        self._run: RecordedRun | None = None
        self._own: dict[Key, Json] = {}
        self._stored: dict[str, Json] = {}

    def read(self, data: bytes) -> Iterator[RecordedRun | Damage]:
        """The next runs of the file. Lines are counted from the start of `data`."""
        is_skipping, number = False, 0
        for number, text in enumerate(data.splitlines(), 1):
            if not text.strip():
                continue
            try:
                line = _parsed(text)
                if line["type"] in ("recording", "run"):
                    if self._run:
                        yield Damage(number, "the run before it has no end")
                    self._drop_run()
                    is_skipping = False
                if not is_skipping and (run := self._take(number, line)):
                    yield run
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                if not is_skipping:
                    is_ours = isinstance(error, ValueError)
                    yield Damage(number, str(error) if is_ours else f"a field is missing or wrong: {error!r}")
                self._drop_run()
                is_skipping = True
        if self._run:
            yield Damage(number, "the file ends in the middle of a run")
            self._drop_run()

    def _take(self, number: int, line: Json) -> RecordedRun | None:
        kind = line["type"]
        if kind == "recording":
            self._begin(line)
            return None
        if not self._header or (self._run is None and kind != "run"):
            raise ValueError("it is in no run")
        self._check(line := self._in_full(line))
        if self._run is None:
            self._run = RecordedRun(self._header, self._start_of(self._sessions[1], line["history"]))
        if kind in ("history", "stored", "mark"):
            self._stored[line["event"]["id"]] = line["event"]
        if kind == "history":
            self._run.history.append(line["event"])
        else:
            self._run.lines.append(line)
            self._run.line_numbers.append(number)
        return self._end(self._run) if kind == "end" else None

    def _begin(self, header: Json) -> None:
        self._check(header)
        if header["version"] > FORMAT_VERSION:
            self._header = {}
            raise ValueError(
                f"it is in format {header['version']!r:.20}, and this rxadk reads up to {FORMAT_VERSION}. Upgrade rxadk"
            )
        self._header = header
        if header["version"] == 1:  # Its writer knew nothing of the lines before it.
            self._forget()

    def _end(self, run: RecordedRun) -> RecordedRun:
        writes = [line for line in run.lines if line["type"] in ("stored", "mark") and "error" not in line]
        self._sessions = (self._sessions[1], run.history + [line["event"] for line in writes])
        for key, fields in self._own.items():
            self._earlier[key] = (self._two_earlier(key)[1], fields)
        self._drop_run()
        return run

    def _two_earlier(self, key: Key) -> tuple[Json, Json]:
        return self._earlier.get(key, ({}, {}))

    def _in_full(self, line: Json) -> Json:
        if line["type"] == "sent" and "stored" in line:
            return {"type": "sent", "event": self._stored[line["stored"]]}
        if (key := _key_of(line)) is None:
            return line
        last, fields = self._own.get(key) or self._two_earlier(key)[1], dict(line.get("request", line))
        fields.update({name: last[name] for name in _REPEATED[key[0]] if fields[name] == _SAME})
        if key[0] == "request" and (contents := fields["contents"]) and _SAME in contents[0]:
            fields["contents"] = self._start_of(last.get("contents", []), contents[0][_SAME]) + contents[1:]
        self._own[key] = fields
        return line | {"request": fields} if key[0] == "request" else fields

    def _start_of(self, items: list[Json], count: int) -> list[Json]:
        if not 0 <= count <= len(items):
            raise ValueError("it needs an earlier run that is not whole in the file")
        self._repeats += count
        if self._repeats > _MOST_REPEATS:
            raise ValueError(f"the file repeats more than {_MOST_REPEATS:,} messages, which is the limit")
        return items[:count]

    def holds(self, length: int, id_at: Callable[[int], str]) -> tuple[int, list[Json]]:
        """How many of a session's first events need not be written, and the next ones, which are here only once."""

        def shared(events: list[Json]) -> int:
            return bisect_left(
                range(min(length, len(events))), True, key=lambda at: id_at(at) != events[at]["id"]
            )

        counts = list(map(shared, self._sessions))
        return min(counts), self._sessions[1][min(counts) : counts[1]]

    def shortened(self, lines: list[Json]) -> Iterator[Json]:
        """The next run's lines, as they are written."""
        own: dict[Key, Json] = {}
        stored: dict[str, Json] = {}
        for line in lines:
            if line["type"] == "stored":
                stored[line["event"]["id"]] = line["event"]
            if line["type"] == "sent" and line["event"] == stored.get(line["event"]["id"]):
                yield {"type": "sent", "stored": line["event"]["id"]}
            elif key := _key_of(line):
                sources = (own[key],) if key in own else self._two_earlier(key)
                own[key] = line.get("request", line)
                fields = _marked(key, own[key], sources)
                yield line | {"request": fields} if key[0] == "request" else fields
            else:
                yield line


def _key_of(line: Json) -> Key | None:
    kind = "request" if "request" in line else line["type"]
    return (kind, line.get("agent", "")) if kind in _REPEATED else None


def _marked(key: Key, fields: Json, sources: Sequence[Json]) -> Json:
    marked = dict(fields)
    for name in _REPEATED[key[0]]:
        if fields[name] and all(fields[name] == each.get(name) for each in sources):
            marked[name] = _SAME
    if key[0] == "request":
        contents = fields["contents"]
        if count := min(shared_start(contents, each.get("contents", [])) for each in sources):
            marked["contents"] = [{_SAME: count}, *contents[count:]]
    return marked


def _parsed(text: bytes) -> Any:
    try:
        line = json.loads(text.decode("utf-8-sig"))
    except UnicodeError:
        raise ValueError("it is not UTF-8") from None
    except (ValueError, RecursionError):
        raise ValueError("it is not one whole JSON object") from None
    level = [line] if text.count(b"{") + text.count(b"[") > _DEEPEST else []
    for _ in range(_DEEPEST):
        members = (
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        )
        if not (level := [item for each in members for item in each]):
            return line
    raise ValueError(f"it is nested more than {_DEEPEST} levels deep")


def as_bytes(lines: list[Json]) -> bytes:
    text = "".join(f"{_encode(line)}\n" for line in lines)
    if not text.isascii() or "\x7f" in text:
        text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode()


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items or characters the two have in common at their start."""
    length = min(len(one), len(other))
    if one[:length] == other[:length]:
        return length
    return next(index for index in range(length) if one[index] != other[index])
