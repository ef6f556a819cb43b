"""Scenarios with Java's traces, in a file, so that a port can be checked where there is no Java."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from rxadk.parity._departures.compare import Comparison
from rxadk.parity._error import ParityError
from rxadk.parity._judge import Playthrough, judge
from rxadk.parity._pair import PortFactory
from rxadk.parity._port.port import Port
from rxadk.parity._port.settings import Settings
from rxadk.parity._report import as_text, difference
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._traces.normalise import Trace

VERSION = 2  # Version 1 has fewer settings, whose defaults compare what it holds.
_FORMAT = "rxadk parity recording"


class _Header(BaseModel):
    format: Literal["rxadk parity recording"]
    version: int
    adk_version: str
    scenarios: int
    settings: Settings


class _Entry(BaseModel):
    scenario: Scenario
    java: Trace
    whole: bool = True  # Whether it was played on rxadk too, or only compared hook by hook.


def write_recording(
    path: str | Path, adk_version: str, settings: Settings, playthroughs: Iterable[Playthrough]
) -> None:
    """One line of JSON for the header, and one for each scenario."""
    distinct = {id(played): played for played in playthroughs}.values()
    entries = [
        {"scenario": each.comparison.scenario.as_data(), "java": each.java, "whole": each.is_whole}
        for each in distinct
    ]
    header = {"format": _FORMAT, "version": VERSION, "adk_version": adk_version, "scenarios": len(entries)}
    lines = [
        json.dumps(line, separators=(",", ":")) for line in (header | {"settings": vars(settings)}, *entries)
    ]
    Path(path).write_text("\n".join(lines) + "\n", "ascii")


def assert_parity(recording: str | Path, python: PortFactory) -> None:
    """Assert that the port does what Java did in the file that `rxadk parity --record` wrote. Needs no Java.

    `python` makes the port, anew for each scenario.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    header, entries = _read(Path(recording))
    settings = header.settings
    port = Port(python, settings)
    with port.running(measured=False):
        if settings.scripted_clock:
            port.script_clock()
        for entry in entries:
            played = Playthrough(Comparison(entry.scenario, []), entry.java)
            result = judge(played, port, settings.masks, whole=entry.whole).comparison
            if result.difference:
                heading = f"The port differs from ADK Java {header.adk_version}, as recorded in {recording}."
                raise AssertionError(f"{heading}\n{as_text(difference(result))}")


def _read(path: Path) -> tuple[_Header, list[_Entry]]:
    again = f"Write it with: rxadk parity --record {path.name} ..."
    try:
        first, *rest = [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
        if (version := first["version"]) not in (1, VERSION):
            raise ParityError(
                f"{path} is a recording of version {version}, and this rxadk reads up to version {VERSION}. "
                "Upgrade rxadk, or record it again."
            )
        header, entries = _Header.model_validate(first), [*map(_Entry.model_validate, rest)]
    except OSError as error:
        raise ParityError(f"{path}: {error.strerror}. {again}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ParityError(f"{path} is not a whole recording. {again}") from None
    if len(entries) != header.scenarios or not entries:
        raise ParityError(f"{path} has {len(entries)} of its {header.scenarios} scenarios. {again}")
    return header, entries
