"""The `rxadk` command."""

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated

import typer

import rxadk
from rxadk.cli._errors import exit_on_error
from rxadk.cli._text import prepare_streams

__all__ = ["load_app", "main"]

# Each is the function of that name in the module `_NAME`, which is imported only when it is needed.
_COMMANDS = (
    "demo",
    "run",
    "serve",
    "check",
    "replay",
    "sessions",
    "parity",
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    first = arguments[0] if arguments else None
    prepare_streams()
    with exit_on_error():
        needed = [first] if first in _COMMANDS else [] if first == "--version" else _COMMANDS
        _command_line(needed)(arguments, prog_name="rxadk")


def load_app(target: str) -> "rxadk.App":
    """The app in a file, folder or module, found as the commands find it. It is for tests, such as a replay's."""
    from rxadk.cli import _load

    return _load.load_app(target)


def _command_line(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    commands = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in names:
        commands.command()(getattr(import_module(f"{__name__}._{name}"), name))
    return commands


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"rxadk {rxadk.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run, inspect and check rxadk apps. Set RXADK_DEBUG=1 to see tracebacks."""
