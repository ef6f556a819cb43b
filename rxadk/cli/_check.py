"""`rxadk check`."""

from typing import Annotated

import typer

from rxadk.checks.internal import RULES, CheckError, Report
from rxadk.cli._errors import CommandError, report
from rxadk.cli._load import load_app

FAULTY, NOT_CHECKED = 1, 2


def check(
    target: Annotated[
        str, typer.Argument(metavar="FILE_OR_MODULE[:NAME]", help="Where the App or Runner is.")
    ],
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE[:PLUGIN]", help=f"Accept a finding. The rules: {', '.join(RULES)}."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Print which plugin takes part in which hook, and find faults in their order.

    No agent runs. Exits with 0 if there is no error, 1 if there is, and 2 if the app cannot be checked.
    """
    try:
        found = Report(load_app(target), ignore or ())
    except Exception as error:
        report(CommandError(str(error)) if isinstance(error, CheckError) else error)
        raise typer.Exit(NOT_CHECKED) from None
    print(found)
    if found.fails(strict):
        raise typer.Exit(FAULTY)
