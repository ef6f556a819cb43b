"""Appending runs to their sessions' files."""

import hashlib
import json
import os
import re
import sys
from collections import OrderedDict
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

from rxadk.plugins.recording._capture import Capture
from rxadk.plugins.recording._format import Json, Transcript, as_bytes

_REMEMBERED_FILES = 128
_OPENING = 512  # Bytes. They hold the first run's id, and so tell one file from a later one of that name.
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


@dataclass
class _Read:
    """How far a file has been read. Forgetting it costs time, and changes nothing that is written."""

    opening: bytes = b""
    size: int = 0
    transcript: Transcript = field(default_factory=Transcript)


class SessionFiles:
    """For one thread. Other processes may append to the same files, so a file itself says what it holds."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._read: OrderedDict[str, _Read] = OrderedDict()

    def append(self, session: tuple[str, str, str], run: Capture) -> None:
        name = _file_name(session, run.header["session"])
        with self._locked(name) as file:
            data, transcript = b"", Transcript()
            if size := file.seek(0, os.SEEK_END):
                self._check_size(name, size)
                file.seek(size - 1)
                data = b"" if file.read(1) == b"\n" else b"\n"  # A crash cut the last line short.
                transcript = self._caught_up(name, file, size)
            data += as_bytes(_lines_of(run, transcript))
            if not size and len(data) > self._max_bytes:
                (self._folder / name).unlink()
            self._check_size(name, size + len(data))
            if file.write(data) != len(data):
                raise OSError(f"Only part of a run fitted in {self._folder / name}. Is the disk full?")

    def _check_size(self, name: str, size: int) -> None:
        if size > self._max_bytes:
            raise OSError(f"{name} would be larger than max_bytes, {self._max_bytes:,}.")

    def _locked(self, name: str) -> FileIO:
        path = os.path.join(self._folder, name)
        try:
            descriptor = os.open(path, _FLAGS, 0o600)
        except FileNotFoundError:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, _FLAGS, 0o600)
        file = FileIO(descriptor, "r+")
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)  # Until it is closed.
        return file

    def _caught_up(self, name: str, file: FileIO, size: int) -> Transcript:
        file.seek(0)
        opening, read = file.read(_OPENING), self._read.pop(name, None)
        if read is None or read.opening != opening or read.size > size:
            read = _Read(opening)
        file.seek(read.size)
        for _ in read.transcript.read(file.readall()):
            pass
        read.size = size
        self._read[name] = read
        if len(self._read) > _REMEMBERED_FILES:
            self._read.popitem(last=False)
        return read.transcript


def _file_name(session: tuple[str, str, str], shown: str) -> str:
    """The digest tells sessions apart, also where the file system ignores letter case."""
    digest = hashlib.sha256(json.dumps(session).encode()).hexdigest()[:16]
    return f"{re.sub('[^A-Za-z0-9]+', '-', shown)[:40].strip('-') or 'session'}-{digest}.jsonl"


def _lines_of(run: Capture, transcript: Transcript) -> list[Json]:
    held_twice, held_once = transcript.holds(run.history_length, lambda at: run.events[at].id)
    unwritten = run.events[held_twice + len(held_once) : run.history_length]
    history = [
        {"type": "history", "event": each} for each in (*held_once, *map(run.values.response, unwritten))
    ]
    first, *rest = transcript.shortened(run.lines)
    return [run.header, first | {"history": held_twice}, *history, *rest]
