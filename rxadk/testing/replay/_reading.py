"""Reading a recording. Nothing that it names is imported or run."""

import os
from pathlib import Path
from typing import NamedTuple

from rxadk.plugins.internal import LARGEST_FILE
from rxadk.testing.replay._transcript import Damage, RecordedRun, Transcript

_LARGEST = 2 * LARGEST_FILE  # An editor may have made it longer.


class RecordingError(ValueError):
    """A file cannot be read as a recording."""


class Recording(NamedTuple):
    path: Path
    runs: list[RecordedRun]
    damage: list[Damage]


def recordings_at(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or the `.jsonl` files in a folder and under it, by name."""
    if not (place := Path(path)).exists():
        raise RecordingError(f"There is no file or folder {place}.")
    if not place.is_dir():
        return [place]
    files = sorted(each for each in place.rglob("*") if each.suffix.lower() == ".jsonl" and each.is_file())
    if not files:
        raise RecordingError(f"The folder {place} has no recordings. Their names end in .jsonl.")
    return files


def read_recording(path: Path) -> Recording:
    data = _bytes_of(path)
    found = list(Transcript().read(data))
    damage = [each for each in found if isinstance(each, Damage)]
    # Workers write their runs a moment late, and so not always in order.
    if runs := [each for each in found if isinstance(each, RecordedRun)]:
        return Recording(path, sorted(runs, key=lambda run: run.wall_time), damage)
    if found and b'"recording"' not in data:
        start = '{"type": "recording", ...}'
        raise RecordingError(f"{path} is not a recording: those are UTF-8, and begin with {start}.")
    cause = f" Line {damage[0].line} is damaged: {damage[0].reason}." if damage else ""
    raise RecordingError(f"{path} has no whole run, so there is nothing to replay.{cause}")


def _bytes_of(path: Path) -> bytes:
    try:
        if not path.is_file():
            what = "is a folder. Name one file in it" if path.is_dir() else "is not a file that exists"
            raise RecordingError(f"{path} {what}.")
        if (size := path.stat().st_size) > _LARGEST:
            raise RecordingError(f"{path} has {size:,} bytes, and replay reads {_LARGEST:,} at most.")
        return path.read_bytes()
    except OSError as error:
        raise RecordingError(f"Cannot read {path}: {error}.") from None
