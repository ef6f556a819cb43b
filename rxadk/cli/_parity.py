"""`rxadk parity`."""

import contextlib
import json
import os
import traceback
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
    project: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A Maven or Gradle project that holds the Java plugin."),
    ] = None,
    args: Annotated[str, typer.Option(metavar="JSON", help="A list of arguments for both plugins.")] = "[]",
    java_args: Annotated[str | None, typer.Option(metavar="JSON", help="A list, for Java alone.")] = None,
    java_fields: Annotated[
        str,
        typer.Option(
            metavar="JSON", help="An object of the Java plugin's fields, which Spring would inject."
        ),
    ] = "{}",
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
    search: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Search for up to N more. By default 800; with --no-builtin, none.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed repeats a search.")] = 0,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 3 if the port is not proven. This is the default.")
    ] = True,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="A field that is not compared. Repeatable.")
    ] = None,
    logs: Annotated[bool, typer.Option("--logs", help="Compare what the two plugins log.")] = False,
    real_clock: Annotated[
        bool, typer.Option("--real-clock", help="Leave the plugins the system's clock, not the scripted one.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save the scenario that differs in this folder.")
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the scenarios with Java's traces, for assert_parity."),
    ] = None,
    adk_version: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Another ADK Java than the one rxadk is checked against."),
    ] = None,
) -> None:
    """Compare a Java plugin with its Python port, on the real ADK Java. With neither, compare the runtimes.

    Exits with 0 if they are the same, 1 if they differ, 2 if it could not compare, and 3 if that is not proven.
    Needs a JDK 17 or later, and Maven.
    """
    from rich.console import Console
    from rich.progress import Progress

    import rxadk.parity as api
    from rxadk.parity.internal import ADK_JAVA_VERSION, is_downloaded, plain

    version, status = adk_version or ADK_JAVA_VERSION, Console(stderr=True)
    try:
        if (java is None) != (python is None):
            raise api.ParityError("Give both --java and --python, or neither to compare the two runtimes.")
        chosen = [scenario for file in scenarios or () for scenario in api.load_scenarios(file)]
        original = port = None
        if java and python:
            paths = [path for entry in classpath or () for path in entry.split(os.pathsep) if path]
            fields = _arguments("--java-fields", java_fields, "")
            original = api.JavaPlugin(
                java, _arguments("--java-args", java_args, args), paths, project, fields
            )
            port = api.PythonPlugin(_factory(python), _arguments("--python-args", python_args, args))
        doing = "Starting" if is_downloaded(version) else "Asking Maven for"
        status.print(plain(f"{doing} ADK Java {version}."))
        with Progress(console=status, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Comparing", total=None)
            report = api.check_port(
                original,
                port,
                scenarios=[*chosen, *map(api.generate_scenario, range(generated))],
                builtin=builtin,
                search=search,
                seed=seed,
                ignore=ignore or (),
                logs=logs,
                real_clock=real_clock,
                record=record,
                save=save,
                adk_version=version,
                progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
    except Exception as error:  # Left alone, it would end with the status that means "differs".
        said = error if isinstance(error, api.ParityError | OSError) else traceback.format_exc()
        for line in f"rxadk parity: {said}".splitlines():
            status.print(plain(line), soft_wrap=True)
        raise typer.Exit(2) from None
    Console().print(report, crop=False)
    raise typer.Exit(report.exit_status(strict=strict))


def _arguments(option: str, own: str | None, shared: str) -> Any:
    from rxadk.parity import ParityError

    option, text = ("--args", shared) if own is None else (option, own)
    kinds = {"--java-fields": (dict,), "--python-args": (list, dict)}.get(option, (list,))
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), kinds):
            return value
    form = """list, such as '[100, "text"]'""" if list in kinds else """object, such as '{"limit": 100}'"""
    raise ParityError(f"{option} takes a JSON {form}, not: {text[:200]}")


def _factory(target: str) -> Any:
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
    return make
