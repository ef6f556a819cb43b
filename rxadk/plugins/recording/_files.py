"""Appending runs to their sessions' files. docs/replay.md describes the format."""

import hashlib
import json
import os
import re
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path

from rxadk import Event
from rxadk.plugins.recording._capture import Capture
from rxadk.plugins.recording._values import Json, shared_start

FORMAT_VERSION = 1
LARGEST_FILE = 50_000_000
SAME = "same"  # In place of a value that the last line of its kind also had.
REPEATED = {"run": ("config", "plugins", "state"), "toolset": ("tools",), "request": ("config",)}

_REMEMBERED_FILES = 128
# JSON escapes the first control codes. These too could end a line or steer a terminal.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


@dataclass
class _Known:
    """What a file already holds, so that a run need not repeat it."""

    size: int = -1
    last: dict[tuple[str, str], Json] = field(default_factory=dict)  # By kind of line and agent.
    histories: list[tuple[int, str]] = field(default_factory=list)  # Each a length and its last event's id.


class SessionFiles:
    """For one thread. Other processes may append to the same files."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._known: OrderedDict[str, _Known] = OrderedDict()

    def append(self, session: tuple[str, str, str], run: Capture) -> None:
        app, user, session_id = map(run.values.redacted, session)
        path = self._folder / file_name(session, session_id)
        known = self._known.pop(path.name, _Known())  # Put back only if the write succeeds.
        with open(_opened(path), "r+b", buffering=0) as file:
            size, lines, start = file.seek(0, os.SEEK_END), [], b""
            if size != known.size:
                known = _Known()
                header = {"type": "recording", "version": FORMAT_VERSION}
                lines.append(header | {"app": app, "user": user, "session": session_id})
                if size:
                    file.seek(size - 1)
                    start = b"" if file.read(1) == b"\n" else b"\n"  # A crash cut the last line short.
            data = start + _as_bytes([*lines, *_shortened(run, known)])
            if size + len(data) > self._max_bytes:
                if not size:
                    path.unlink()
                raise OSError(f"{path.name} would be larger than max_bytes, {self._max_bytes:,}.")
            if file.write(data) != len(data):  # One write, so that runs of two processes do not mix.
                raise OSError(f"Only part of a run fitted in {path}. Is the disk full?")
        known.size = size + len(data)
        self._known[path.name] = known
        if len(self._known) > _REMEMBERED_FILES:
            self._known.popitem(last=False)


def _opened(path: Path) -> int:
    try:
        return os.open(path, _FLAGS, 0o600)
    except FileNotFoundError:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return os.open(path, _FLAGS, 0o600)


def file_name(session: tuple[str, str, str], shown: str) -> str:
    """The digest tells sessions apart, also where the file system ignores letter case."""
    digest = hashlib.sha256(json.dumps(session).encode()).hexdigest()[:16]
    return f"{re.sub('[^A-Za-z0-9]+', '-', shown)[:40].strip('-') or 'session'}-{digest}.jsonl"


def _shortened(run: Capture, known: _Known) -> list[Json]:
    first, *rest = (_without_repeats(line, known) for line in run.lines)
    kept = next((length for length, last in known.histories if _id_at(run.history, length) == last), 0)
    history = [{"type": "history", "event": run.values.response(event)} for event in run.history[kept:]]
    events = {line["event"]["id"]: line["event"] for line in rest if line["type"] == "stored"}
    stored = [line["event"]["id"] for line in rest if line["type"] == "stored" and "error" not in line]
    for at, line in enumerate(rest):
        if line["type"] == "sent" and line["event"] == events.get(line["event"]["id"]):
            rest[at] = {"type": "sent", "stored": line["event"]["id"]}
    known.histories = [(len(run.history) + len(stored), stored[-1])] if stored else []
    known.histories += [(len(run.history), run.history[-1].id)] if run.history else []
    return [first | {"history": kept}, *history, *rest]


def _id_at(history: list[Event], length: int) -> str | None:
    return history[length - 1].id if length <= len(history) else None


def _without_repeats(line: Json, known: _Known) -> Json:
    agent = line.get("agent", "")
    if "request" in line:
        request, last = line["request"], known.last.get(("request", agent), {})
        count = shared_start(request["contents"], last.get("contents", []))
        contents = [{SAME: count}] * bool(count) + request["contents"][count:]
        return line | {"request": _marked(request, ("request", agent), known) | {"contents": contents}}
    return _marked(line, (line["type"], agent), known) if line["type"] in REPEATED else line


def _marked(fields: Json, key: tuple[str, str], known: _Known) -> Json:
    last, known.last[key] = known.last.get(key, {}), fields
    return fields | {
        name: SAME for name in REPEATED[key[0]] if fields[name] and fields[name] == last.get(name)
    }


def _as_bytes(lines: list[Json]) -> bytes:
    text = "".join(f"{_encode(line)}\n" for line in lines)
    if not text.isascii() or "\x7f" in text:
        text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode()
