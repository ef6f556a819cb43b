"""`rxadk check`."""

from typing import Annotated

import typer

from rxadk.checks.internal import HOOKS, RULES, Finding, Role, callbacks_of, findings, roles_of
from rxadk.cli._errors import CommandError, report
from rxadk.cli._load import load_app
from rxadk.cli._text import one_line
from rxadk.tracing.internal import inert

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
        app = load_app(target)
        roles, callbacks = roles_of(app.plugins), callbacks_of(app.root_agent)
        _vet(ignore or [], roles)
    except Exception as error:
        report(error)
        raise typer.Exit(NOT_CHECKED) from None
    every = findings(roles, callbacks)
    found = [each for each in every if not {each.rule, f"{each.rule}:{each.plugin}"} & set(ignore or ())]
    title = f"App {app.name!r} has {_count(len(roles), 'plugin')}" + (
        ", asked in this order:" if roles else "."
    )
    sections = [title, *([_legend(roles), _table(roles, callbacks)] if roles else []), *map(_entry, found)]
    print(inert("\n\n".join([*sections, _summary(found, len(every) - len(found))])))
    if any(each.is_error or strict for each in found):
        raise typer.Exit(FAULTY)


def _vet(ignore: list[str], roles: list[Role]) -> None:
    for rule, _, plugin in (each.partition(":") for each in ignore):
        if rule not in RULES:
            raise CommandError(f"--ignore {rule}: there is no such rule. Choose from: {', '.join(RULES)}.")
        if plugin and plugin not in (names := [role.name for role in roles]):
            raise CommandError(
                f"--ignore {rule}:{plugin}: the app's plugins are {', '.join(names) or 'none'}."
            )


def _legend(roles: list[Role]) -> str:
    names = [one_line(role.name) for role in roles]
    width = max(map(len, names))
    return "\n".join(
        f"{number:>3}  {name:<{width}}  {role.kind}"
        for number, (name, role) in enumerate(zip(names, roles, strict=True), 1)
    )


def _table(roles: list[Role], callbacks: dict[str, list[str]]) -> str:
    def line(label: str, cells: list[str], last: str) -> str:
        return f"{label:<17}{''.join(f'{cell:>3}' for cell in cells)}   {last}".rstrip()

    def cell(role: Role, hook: str) -> str:
        if hook in role.answers:
            return "A" if role.is_declared else "?"
        return "o" if hook in role.hooks else "."

    numbers = [str(number) for number in range(1, len(roles) + 1)]
    rows = [
        line(hook, [cell(role, hook) for role in roles], ", ".join(callbacks.get(hook, ())))
        for hook in HOOKS
        if hook in callbacks or any(hook in role.hooks for role in roles)
    ]
    key = "A may answer   ? may answer, to judge by its source   o observes or edits"
    return "\n".join([line("hook", numbers, "then agents" if callbacks else ""), *rows, "", key])


def _entry(finding: Finding) -> str:
    level = "error" if finding.is_error else "warning"
    return f"{level} [{finding.rule}] {finding.problem}\n  Fix: {finding.fix}"


def _summary(found: list[Finding], ignored: int) -> str:
    errors = sum(each.is_error for each in found)
    counts = f"{_count(errors, 'error')}, {_count(len(found) - errors, 'warning')}" if found else "No faults"
    return counts + (f" ({ignored} ignored)." if ignored else ".")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
