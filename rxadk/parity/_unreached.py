"""The lines that no scenario reached, and the file in which a porter accepts those that nothing can."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from rxadk.parity._error import ParityError
from rxadk.parity._port.source import SourceLine

_VERSION = 1


def accepted_in(path: Path) -> dict[str, str]:
    """Each line that has a reason, as `File:number: source`, with that reason."""
    if not path.is_file():
        return {}
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ParityError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ParityError(f"{path} is not valid TOML: {error}") from None
    if (version := entries.pop("version", _VERSION)) != _VERSION:
        raise ParityError(f"{path} is of version {version!r}, and this rxadk reads version {_VERSION}.")
    for line, reason in entries.items():
        if not isinstance(reason, str) or not re.match(r"[^:]+:\d+", line):
            raise ParityError(f"{path}: write {line!r} as the report does: 'File.java:12: its code' = 'why'")
    return {line: reason.strip() for line, reason in entries.items() if reason.strip()}


class Sources:
    """The text of both plugins' files, by name."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = {file.name: file for file in files}

    def _lines(self, name: str) -> list[str]:
        text = self._files[name].read_text("utf-8", "replace") if name in self._files else ""
        return [line.strip() for line in text.split("\n")]

    def _code(self, line: SourceLine) -> str:
        return "".join(self._lines(line.file)[line.number - 1 : line.number])

    def label(self, line: SourceLine) -> str:
        return f"{line.file}:{line.number}: {self._code(line)}".removesuffix(": ")

    def entry_for(self, line: SourceLine, accepted: Mapping[str, str]) -> str | None:
        """An entry follows its line to another number, unless the file has two such lines."""
        if self.label(line) in accepted:
            return self.label(line)
        code = self._code(line)
        if not code or self._lines(line.file).count(code) > 1:
            return None
        moved = re.compile(rf"{re.escape(line.file)}:\d+: {re.escape(code)}")
        return next(filter(moved.fullmatch, accepted), None)
