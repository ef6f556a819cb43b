"""The `rxadk` command."""

from collections.abc import Sequence

import typer

from rxadk.cli._check import check
from rxadk.cli._demo import demo
from rxadk.cli._errors import exit_on_error
from rxadk.cli._parity import parity
from rxadk.cli._replay import replay
from rxadk.cli._run import run
from rxadk.cli._sessions import sessions
from rxadk.cli._text import prepare_streams

__all__ = ["main"]

_commands = typer.Typer(
    help="Run, inspect and check rxadk apps. Set RXADK_DEBUG=1 to see tracebacks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_commands.command()(demo)
_commands.command()(run)
_commands.command()(check)
_commands.command()(replay)
_commands.command()(sessions)
_commands.command()(parity)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    prepare_streams()
    with exit_on_error():
        _commands(arguments, prog_name="rxadk")
