"""Appending runs to their sessions' files. Other processes may do so too, so a file itself says what it holds."""

import hashlib
import json
import os
import re
import sys
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

from rxadk import Event
from rxadk.plugins.recording._format import (
    Held,
    Json,
    as_bytes,
    held_in,
    held_start,
    key_of,
    shortened,
    some_keys,
)
from rxadk.plugins.recording._values import Values

_TAIL = 32_768  # Bytes. They hold the keys of some 200 agents.
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


@dataclass
class WrittenRun:
    """What waits for the writer. It keeps little of the run alive, since the collector would go through that."""

    session: tuple[str, str, str]
    history_length: int
    header: Json = field(default_factory=dict)
    last_turn: list[Json] = field(default_factory=list)  # The end of the history.
    history: tuple[list[Event], Values] | None = None  # For what the file turns out to lack of the rest.
    lines: list[Json] = field(default_factory=list)
    error: Exception | None = None  # Why there are no lines.


def append_run(folder: Path, max_bytes: int, run: WrittenRun) -> None:
    name = _file_name(run.session, run.header["session"])
    with _locked(folder, name) as file:
        tail = b""
        if size := file.seek(0, os.SEEK_END):
            file.seek(max(size - _TAIL, 0))
            tail = file.read(_TAIL)
        data = as_bytes(_lines_of(run, held_in(tail) if tail else {}))
        if tail and not tail.endswith(b"\n"):  # A crash cut the last line short.
            data = b"\n" + data
        if size + len(data) > max_bytes:
            if not size:
                (folder / name).unlink()
            raise OSError(f"{name} would be larger than max_bytes, {max_bytes:,}.")
        if file.write(data) != len(data):
            raise OSError(f"Only part of a run fitted in {folder / name}. Is the disk full?")


def _locked(folder: Path, name: str) -> FileIO:
    path = os.path.join(folder, name)
    try:
        descriptor = os.open(path, _FLAGS, 0o600)
    except FileNotFoundError:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, _FLAGS, 0o600)
    file = FileIO(descriptor, "r+")
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)  # Until it is closed.
    return file


def _file_name(session: tuple[str, str, str], shown: str) -> str:
    """The digest tells sessions apart, also where the file system ignores letter case."""
    digest = hashlib.sha256(json.dumps(session).encode()).hexdigest()[:16]
    return f"{re.sub('[^A-Za-z0-9]+', '-', shown)[:40].strip('-') or 'session'}-{digest}.jsonl"


def _lines_of(run: WrittenRun, held: Held) -> list[Json]:
    first, *rest = shortened(run.lines, held)
    if run.history is None:
        return [run.header, first | {"history": 0}, *rest]
    (events, values), older = run.history, run.history_length - len(run.last_turn)

    def key_at(at: int) -> int:
        return key_of(at + 1, events[at].id)

    same = min(older, held_start(run.history_length, key_at, held.get("", ())))
    rest[-1]["held"][""] = some_keys(run.history_length, key_at)
    first = first | {"history": same, "keys": [key_at(same - 1)] if same else []}
    history = [*map(values.response, events[same:older]), *run.last_turn]
    return [run.header, first, *({"type": "history", "event": each} for each in history), *rest]
