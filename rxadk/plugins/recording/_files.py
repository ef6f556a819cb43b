"""Appending runs to their sessions' files. Other processes may do so too, so a file itself says what it holds."""

import hashlib
import json
import os
import re
import sys
from io import FileIO
from pathlib import Path

from rxadk.plugins.recording._format import WrittenRun, as_bytes

_TAIL = 32_768  # Bytes. They hold the keys of some 200 agents.
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


def append_run(folder: Path, max_bytes: int, run: WrittenRun) -> None:
    name = _file_name(run.session, run.header["session"])
    with _locked(folder, name) as file:
        file.seek(max((size := file.seek(0, os.SEEK_END)) - _TAIL, 0))
        data = as_bytes(run, tail := file.read(_TAIL))
        if tail and not tail.endswith(b"\n"):  # A crash cut the last line short.
            data = b"\n" + data
        if size + len(data) > max_bytes:
            if not size:
                (folder / name).unlink()
            raise OSError(f"{name} would be larger than max_bytes, {max_bytes:,}.")
        if file.write(data) != len(data):
            raise OSError(f"Only part of a run fitted in {folder / name}. Is the disk full?")


def _locked(folder: Path, name: str) -> FileIO:
    if not os.path.isdir(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    file = FileIO(os.open(os.path.join(folder, name), _FLAGS, 0o600), "r+")
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)  # Until it is closed.
    return file


def _file_name(session: tuple[str, str, str], shown: str) -> str:
    """The digest tells sessions apart, also where the file system ignores letter case."""
    digest = hashlib.sha256(json.dumps(session).encode()).hexdigest()[:16]
    return f"{re.sub('[^A-Za-z0-9]+', '-', shown)[:40].strip('-') or 'session'}-{digest}.jsonl"
