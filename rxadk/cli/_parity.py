"""`rxadk parity`."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer


def parity(
    java: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS|FILE.java", help="The Java plugin. Add ::method to name a static factory."
        ),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="Its port: a class or factory, in a module or file."),
    ] = None,
    classpath: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Jars and folders that the Java plugin needs.")
    ] = None,
    args: Annotated[str, typer.Option(metavar="JSON", help="A list of arguments for both plugins.")] = "[]",
    java_args: Annotated[str | None, typer.Option(metavar="JSON", help="A list, for Java alone.")] = None,
    python_args: Annotated[
        str | None, typer.Option(metavar="JSON", help="A list, or an object of keywords, for Python alone.")
    ] = None,
    scenarios: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A JSON file of your own scenarios. Repeatable.")
    ] = None,
    builtin: Annotated[bool, typer.Option(help="Play the built-in scenarios too.")] = True,
    generated: Annotated[
        int, typer.Option(min=0, max=100_000, metavar="N", help="Also play N seeded random scenarios.")
    ] = 0,
    adk_version: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Another ADK Java than the one rxadk is checked against."),
    ] = None,
) -> None:
    """Compare a Java plugin with its Python port, on the real ADK Java. With neither, compare the runtimes.

    Exits with 1 at a difference, and with 2 if it could not compare. Needs a JDK 17 or later, and Maven.
    """
    from rich.console import Console
    from rich.progress import track

    import rxadk.parity as api
    from rxadk.parity.internal import ADK_JAVA_VERSION, Report, plain

    version, status = adk_version or ADK_JAVA_VERSION, Console(stderr=True)
    report = Report(version)
    try:
        if (java is None) != (python is None):
            raise api.ParityError("Give both --java and --python, or neither to compare the two runtimes.")
        chosen = [scenario for file in scenarios or () for scenario in api.load_scenarios(file)]
        chosen += api.builtin_scenarios() if builtin else []
        chosen += map(api.generate_scenario, range(generated))
        if not chosen:
            raise api.ParityError(
                "There is nothing to play. With --no-builtin, give --scenarios or --generated."
            )
        original = port = None
        if java and python:
            paths = [path for entry in classpath or () for path in entry.split(os.pathsep) if path]
            original = api.JavaPlugin(java, _arguments("--java-args", java_args, args), paths)
            port = _factory(python, _arguments("--python-args", python_args, args))
        status.print(plain(f"Starting ADK Java {version}. The first time, Maven downloads it."))
        results = api.compare(chosen, original, port, adk_version=version)
        with _quiet():
            for result in track(results, "Comparing", len(chosen), console=status, transient=True):
                report.add(result)
    except api.ParityError as error:
        status.print(plain(f"rxadk parity: {error}"), soft_wrap=True)
        raise typer.Exit(2) from None
    Console().print(report)
    raise typer.Exit(1 if report.differing else 0)


def _arguments(option: str, own: str | None, shared: str) -> Any:
    from rxadk.parity import ParityError

    option, text = ("--args", shared) if own is None else (option, own)
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, list) or (isinstance(value, dict) and option == "--python-args"):
            return value
    raise ParityError(f"{option} takes a JSON list, such as '[100, \"text\"]', not: {text[:200]}")


def _factory(target: str, arguments: Any) -> Callable[[], Any]:
    from rxadk.cli._load import load_module
    from rxadk.parity import ParityError

    try:
        module, name = load_module(target)
    except Exception as error:
        raise ParityError(f"Cannot import {target}: {error}") from error
    if not callable(make := getattr(module, name or "", None)):
        raise ParityError(
            f"{target} names no class or function. Write it as acme.guard:Guard or guard.py:Guard."
        )

    def made(text: str) -> Any:
        # Parsed for each plugin, so that one that changes its arguments cannot affect the next.
        fresh = json.loads(text)
        return make(**fresh) if isinstance(fresh, dict) else make(*fresh)

    return functools.partial(made, json.dumps(arguments))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Scenarios fail hooks on purpose. That, and what the plugin prints, would bury the report."""
    logging.disable()
    try:
        with open(os.devnull, "w", encoding="utf-8") as nowhere, contextlib.redirect_stdout(nowhere):
            yield
    finally:
        logging.disable(logging.NOTSET)
