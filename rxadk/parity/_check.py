"""The two ways in: `compare` gives each scenario's result, and `check_port` gives a verdict."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from rxadk.parity._departures.compare import Comparison
from rxadk.parity._error import ParityError
from rxadk.parity._judge import Playthrough
from rxadk.parity._jvm.build import ADK_JAVA_VERSION, JavaPlugin, source_files
from rxadk.parity._pair import Pair, PortFactory, open_pair
from rxadk.parity._recording import write_recording
from rxadk.parity._report import ParityReport
from rxadk.parity._scenarios.builtin import builtin_scenarios
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._search.loop import Search
from rxadk.parity._search.shrink import shrunk
from rxadk.parity._verdict import Evidence

DEFAULT_BUDGET = 800
_SEARCHED_TO_RECORD = 100  # Besides those that are needed to reach every branch that was reached.


def compare(
    scenarios: Sequence[Scenario],
    java: JavaPlugin | None = None,
    python: PortFactory | None = None,
    *,
    adk_version: str = ADK_JAVA_VERSION,
    search: int = 0,
    seed: int = 0,
    ignore: Sequence[str] = (),
    logs: bool = False,
    real_clock: bool = False,
) -> Iterator[Comparison]:
    """Play each scenario on ADK Java and on rxadk. A plugin and its port are made anew for each.

    If none differs, up to `search` more are then searched for. The search ends with its first
    difference, shrunk.
    """
    with open_pair(java, python, adk_version, ignore=ignore, logs=logs, real_clock=real_clock) as pair:
        searcher = _searcher(pair, java, search, seed)
        yield from (played.comparison for played in _playthroughs(pair, scenarios, [], searcher, search))


def check_port(
    java: JavaPlugin | None = None,
    python: PortFactory | None = None,
    *,
    scenarios: Sequence[Scenario] = (),
    builtin: bool = True,
    search: int | None = None,
    seed: int = 0,
    ignore: Sequence[str] = (),
    logs: bool = False,
    real_clock: bool = False,
    record: str | Path | None = None,
    save: str | Path | None = None,
    adk_version: str = ADK_JAVA_VERSION,
    progress: Callable[[int, int], object] | None = None,
) -> ParityReport:
    """Do what `rxadk parity` does; its options mean the same. With no plugin, compare the runtimes.

    `progress` is told how many scenarios have been played, and how many there may be.
    """
    budget = (DEFAULT_BUDGET if builtin and java else 0) if search is None else search
    shipped = builtin_scenarios() if builtin else []
    given = len(scenarios) + len(shipped)
    if not given and not budget:
        raise ParityError(
            "There is nothing to play. With --no-builtin, give --scenarios, --generated or --search."
        )
    _check_outputs(java, record, save)
    with (
        _quiet(),
        open_pair(java, python, adk_version, ignore=ignore, logs=logs, real_clock=real_clock) as pair,
    ):
        evidence = Evidence(pair, source_files(java) if java else [], adk_version)
        searcher = _searcher(pair, java, budget, seed)
        recorded: list[Playthrough] = []
        for number, played in enumerate(
            _playthroughs(pair, scenarios, shipped, searcher, budget, evidence.misses_a_line), 1
        ):
            evidence.add(played, is_users=number <= len(scenarios))
            if record and number <= given + _SEARCHED_TO_RECORD:
                recorded.append(played)
            if progress:
                progress(
                    given + min(budget, int(searcher.spent)) if searcher and searcher.spent else number,
                    given + budget,
                )
        first = next(iter(evidence.differing), None)
        if first and searcher and not searcher.spent:
            first = shrunk(pair, first)
        report = evidence.report(first.comparison if first else None, searcher.mutation if searcher else None)
    if record and searcher:
        write_recording(
            record, adk_version, pair.settings, [*filter(None, [first]), *recorded, *searcher.kept]
        )
    if save and first:
        report.saved_to = _save(first.comparison.scenario, Path(save))
    report.warnings += [
        f"Scenario {scenario.name} calls the tool {tool}, which its agent does not declare. Java drops such a call."
        for scenario in scenarios
        for tool in scenario.undeclared_tools()
        if not re.fullmatch(r"seed_\d+", scenario.name)  # A generated scenario does so on purpose.
    ]
    return report


def _searcher(pair: Pair, java: JavaPlugin | None, budget: int, seed: int) -> Search | None:
    if java is None and budget > 0:
        raise ParityError("A search needs a plugin and its port. To compare the runtimes, use --generated.")
    return Search(pair, [*java.args, *java.fields.values()], seed) if java else None


def _playthroughs(
    pair: Pair,
    users: Sequence[Scenario],
    shipped: Sequence[Scenario],
    searcher: Search | None,
    budget: int,
    misses_a_line: Callable[[], bool] = bool,
) -> Iterator[Playthrough]:
    differs = False
    for number, scenario in enumerate([*users, *shipped]):
        played = pair.play(scenario)
        if searcher and number >= len(users) and pair.sets_aside(played):
            continue
        yield played
        differs |= played.comparison.difference is not None
        if searcher:
            searcher.learn(played)
    if searcher and not differs:
        yield from searcher.run(budget, misses_a_line)


def _check_outputs(java: JavaPlugin | None, record: str | Path | None, save: str | Path | None) -> None:
    """Refuse at once what would fail after a minute's search."""
    if record and java is None:
        raise ParityError("--record needs a plugin and its port.")
    if record and (Path(record).is_dir() or not Path(record).parent.is_dir()):
        raise ParityError(f"Cannot record to {record}. Name a file in a folder that exists.")
    if save and Path(save).is_file():
        raise ParityError(f"Cannot save in {save}, which is a file. Name a folder.")


def _save(scenario: Scenario, folder: Path) -> Path:
    """Under the scenario's name, with a number after it if that file exists."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"[^\w-]", "_", scenario.name)[:100]
    path, number = folder / f"{stem}.json", 1
    while path.exists():
        path = folder / f"{stem}-{(number := number + 1)}.json"
    path.write_text(json.dumps(scenario.as_data(), indent=1) + "\n", "ascii")
    return path


@contextmanager
def _quiet() -> Iterator[None]:
    """Scenarios fail hooks on purpose. That, and what the port prints and logs, would bury the report."""
    with (
        open(os.devnull, "w", encoding="utf-8", errors="replace") as nowhere,
        redirect_stdout(nowhere),
        patch.object(logging.getLogger(), "handlers", [logging.NullHandler()]),
    ):
        yield
