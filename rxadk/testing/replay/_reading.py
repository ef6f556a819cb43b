"""Reading a recording. Nothing that it names is imported or run."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rxadk.data.internal import MAX_DEPTH
from rxadk.hooks.internal import POINTS
from rxadk.plugins.internal import FORMAT_VERSION, LARGEST_FILE, REPEATED, SAME, Json
from rxadk.testing.replay._lines import LINES

_DEEPEST = MAX_DEPTH + 20  # A line wraps a value in a few levels of its own.
_MOST_REPEATS = 20_000_000  # Of messages and events that lines take over from earlier ones.


class RecordingError(ValueError):
    """A file cannot be read as a recording."""


@dataclass
class RecordedRun:
    """One whole run. `lines` begin with its `run` line and stop at its `end`, with nothing left shortened."""

    history: list[Json]
    lines: list[Json]
    line_numbers: list[int]


@dataclass
class Recording:
    path: Path
    header: Json = field(default_factory=dict)
    runs: list[RecordedRun] = field(default_factory=list)
    cut_at: list[int] = field(default_factory=list)  # The first line of each run that a crash cut short.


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


def read_recording(file: str | os.PathLike[str]) -> Recording:
    reader = _Reader(path := Path(file))
    for number, line in _parsed(path):
        try:
            reader.read(number, line)
        except ValidationError as error:
            first = error.errors()[0]
            raise _damaged(path, number, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise _damaged(path, number, f"a field is missing or of the wrong type ({error})") from None
    reader.drop_unfinished_run()
    if not reader.recording.runs:
        raise RecordingError(f"{path} has no whole run, so there is nothing to replay.")
    return reader.recording


def _parsed(path: Path) -> Iterator[tuple[int, Json | None]]:
    """None stands for a line that a crash cut short: one that is last, or that a fresh header follows."""
    broken: RecordingError | None = None
    is_first, number = True, 0
    for number, text in enumerate(_text_of(path).replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not text.strip():
            continue
        try:
            line = json.loads(text.encode())  # Encoding fails on the bytes that were not UTF-8.
        except (ValueError, RecursionError) as error:
            if broken or not text.lstrip().startswith("{"):
                raise broken or _not_a_line(path, number, is_first) from None
            reason = (
                "it is not UTF-8" if isinstance(error, UnicodeError) else "it is not one whole JSON object"
            )
            broken = _damaged(path, number, reason)
            if _is_whole(text):
                raise broken from None
            yield number, None
            continue
        if not isinstance(line, dict) or (is_first and line.get("type") != "recording"):
            raise _not_a_line(path, number, is_first)
        if broken and line.get("type") != "recording":
            raise broken
        if text.count("{") + text.count("[") > _DEEPEST and _depth(line) > _DEEPEST:
            raise _damaged(path, number, f"it is nested more than {_DEEPEST} levels deep")
        broken, is_first = None, False
        yield number, line


def _text_of(path: Path) -> str:
    try:
        if not path.is_file():
            what = "is a folder. Name one file in it" if path.is_dir() else "is not a file that exists"
            raise RecordingError(f"{path} {what}.")
        # Twice the writer's limit, since an editor may have saved it as UTF-16.
        if (size := path.stat().st_size) > 2 * LARGEST_FILE:
            raise RecordingError(f"{path} has {size:,} bytes, and replay reads {2 * LARGEST_FILE:,} at most.")
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data), errors="surrogateescape")
    except (OSError, UnicodeError) as error:
        raise RecordingError(f"Cannot read {path}: {error}.") from None


def _is_whole(text: str) -> bool:
    """Whether a line that was refused has its end, so that no crash explains it."""
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return not isinstance(error, json.JSONDecodeError)
    return True


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for each in level for item in _members(each)]:
        depth += 1
    return depth


def _members(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _damaged(path: Path, number: int, reason: str) -> RecordingError:
    return RecordingError(
        f"Line {number} of {path} is damaged: {reason}. Restore the file, or record it again."
    )


def _not_a_line(path: Path, number: int, is_first: bool) -> RecordingError:
    if is_first:
        return RecordingError(f'{path} is not a recording: those begin with {{"type": "recording", ...}}.')
    return _damaged(path, number, "it is not a JSON object")


class _Reader:
    def __init__(self, path: Path) -> None:
        self.recording, self._path = Recording(path), path
        self._run: RecordedRun | None = None
        self._events: list[Json] = []  # The session's, after the last whole run.
        self._stored: dict[str, Json] = {}
        self._last: dict[tuple[str, str], Json] = {}
        self._repeats = 0

    def read(self, number: int, line: Json | None) -> None:
        if line is None:
            self.drop_unfinished_run(number)
            return
        if (kind := line.get("type")) not in LINES:
            raise _damaged(self._path, number, f"its type is not one of {', '.join(LINES)}")
        if kind == "recording" and type(version := line.get("version")) is int and version > FORMAT_VERSION:
            raise RecordingError(
                f"{self._path} is in format {version!r:.20}, and this rxadk reads format {FORMAT_VERSION}. "
                "Upgrade rxadk."
            )
        line = self._in_full(line)
        _check(line)
        if self._repeats > _MOST_REPEATS:
            raise RecordingError(
                f"{self._path} repeats more than {_MOST_REPEATS:,} messages, which is the limit."
            )
        if kind == "recording":
            self.drop_unfinished_run()
            self.recording.header, self._events, self._last = line, [], {}
        elif (kind == "run") != (self._run is None):
            raise _damaged(
                self._path, number, "the run before it has no end" if self._run else "it is in no run"
            )
        else:
            self._add(number, line)

    def drop_unfinished_run(self, broken_line: int | None = None) -> None:
        if start := self._run.line_numbers[0] if self._run else broken_line:
            self.recording.cut_at.append(start)
        self._run = None

    def _add(self, number: int, line: Json) -> None:
        if self._run is None:
            if line["history"] > len(self._events):
                raise _damaged(self._path, number, "its history needs an earlier run that is not in the file")
            self._run = RecordedRun(self._events[: line["history"]], [], [])
            self._repeats += line["history"]
        run = self._run
        if line["type"] == "history":
            run.history.append(line["event"])
            return
        run.lines.append(line)
        run.line_numbers.append(number)
        if line["type"] == "stored":
            self._stored[line["event"]["id"]] = line["event"]
        elif line["type"] == "end":
            stored = [each["event"] for each in run.lines if each["type"] == "stored" and "error" not in each]
            self.recording.runs.append(run)
            self._run, self._events = None, run.history + stored

    def _in_full(self, line: Json) -> Json:
        agent = line.get("agent", "")
        if "request" in line:
            earlier, contents = self._last.get(("request", agent), {}), line["request"]["contents"]
            if contents and SAME in contents[0]:
                contents = earlier["contents"][: contents[0][SAME]] + contents[1:]
                self._repeats += len(contents)
            return line | {
                "request": self._unmarked(line["request"] | {"contents": contents}, ("request", agent))
            }
        if line["type"] == "sent" and "stored" in line:
            return {"type": "sent", "event": self._stored[line["stored"]]}
        return self._unmarked(line, (line["type"], agent)) if line["type"] in REPEATED else line

    def _unmarked(self, fields: Json, key: tuple[str, str]) -> Json:
        last = self._last.get(key, {})
        self._last[key] = fields | {name: last[name] for name in REPEATED[key[0]] if fields[name] == SAME}
        return self._last[key]


def _check(line: Json) -> None:
    LINES[line["type"]].model_validate({name: value for name, value in line.items() if name != "type"})
    if line["type"] in ("answer", "hook"):
        answer_type: Any = POINTS[line["hook"]].answer
        if "answer" in line and answer_type is not dict:
            answer_type.model_validate(line["answer"])
