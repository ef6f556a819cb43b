"""The lines that no scenario reached, and the file in which a porter accepts those that nothing can."""

import json
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from rxadk.parity._error import ParityError
from rxadk.parity._port.source import SourceLine
from rxadk.parity._report import counted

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


def by_line(places: list[SourceLine]) -> list[SourceLine]:
    """A line can hold several conditions and lambdas."""
    missed: dict[tuple[str, int], dict[str, None]] = {}
    for place in places:
        missed.setdefault(place[:2], {})[place.missed] = None
    return [SourceLine(*line, "; ".join(filter(None, missed[line]))) for line in sorted(missed)]


class Unreached:
    """Sorts the lines that were missed into gaps and accepted lines."""

    def __init__(self, sources: Sequence[Path], accepted: Path) -> None:
        self._files, self._name = {file.name: file for file in sources}, accepted.name
        self._reasons, self._used = accepted_in(accepted), set[str]()
        self.accepted: dict[str, str] = {}

    def gaps(self, lines: Sequence[SourceLine]) -> list[str]:
        entries = []
        for line in (line for line in lines if line.missed):
            label, entry = self.look_up(line)
            if entry:
                self.accepted[f"{label}  ({line.missed})"] = self._reasons[entry]
                self._used.add(entry)
            else:
                key = json.dumps(label, ensure_ascii=False) if "'" in label else f"'{label}'"
                entries.append(f'  {key} = ""  # {line.missed}')
        advice = (
            f"Not reached: {counted(len(entries), 'line')}. Write a scenario for each. If nothing can reach it, "
            f"copy it to {self._name}, beside the port, and give the reason."
        )
        return [advice, *entries] if entries else []

    def look_up(self, line: SourceLine) -> tuple[str, str | None]:
        """The line as the report names it, and the entry that accepts it."""
        code = "".join(self._lines(line.file)[line.number - 1 : line.number])
        label = f"{line.file}:{line.number}: {code}".removesuffix(": ")
        return label, label if label in self._reasons else self._moved(line.file, code)

    def warnings(self) -> list[str]:
        return [
            f"{self._name} accepts no unreached line with: {each}"
            for each in self._reasons
            if each not in self._used
        ]

    def _lines(self, name: str) -> list[str]:
        text = self._files[name].read_text("utf-8", "replace") if name in self._files else ""
        return [line.strip() for line in text.split("\n")]

    def _moved(self, file: str, code: str) -> str | None:
        """An entry follows its line to another number, unless the file has two such lines."""
        moved = re.compile(rf"{re.escape(file)}:\d+: {re.escape(code)}")
        return (
            next(filter(moved.fullmatch, self._reasons), None) if self._lines(file).count(code) == 1 else None
        )
