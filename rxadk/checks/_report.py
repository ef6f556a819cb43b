"""What `rxadk check` says about an app."""

from collections.abc import Collection

from rxadk.app import App
from rxadk.checks._order import RULES, Finding, findings
from rxadk.checks._roles import HOOKS, CheckError, Observe, Observed, Role, callbacks_of, roles_of
from rxadk.tracing.internal import inert, printable


class Report:
    """Which plugin takes part in which hook, and the findings that are not in `ignore`, each `RULE[:PLUGIN]`."""

    def __init__(self, app: App, ignore: Collection[str] = (), observe: Observe | None = None) -> None:
        """`observe` runs one plugin. Without it, only the order is judged."""
        self._name, self._callbacks = app.name, callbacks_of(app.root_agent)
        self._roles = roles_of(app.plugins, lambda _: Observed())
        _vet(ignore, self._roles)
        if observe:
            self._roles = roles_of(app.plugins, observe)
        self._has_run = observe is not None
        every = findings(self._roles, self._callbacks)
        self._found = [each for each in every if {each.rule, f"{each.rule}:{each.plugin}"}.isdisjoint(ignore)]
        self._ignored = len(every) - len(self._found)

    def fails(self, strict: bool) -> bool:
        """Whether it has an error; or with `strict`, any finding."""
        return any(each.is_error or strict for each in self._found)

    def __str__(self) -> str:
        roles = self._roles
        title = f"App {self._name!r} has {_count(len(roles), 'plugin')}"
        head = [f"{title}, asked in this order:", _legend(roles), _table(roles, self._callbacks)]
        sections = [*(head if roles else [f"{title}."]), *map(_entry, self._found), *self._gaps()]
        summary = _summary(self._found, self._ignored, is_whole=not self._gaps())
        return inert("\n\n".join([*sections, summary]))

    def _gaps(self) -> list[str]:
        """What was not looked at, as one section."""
        gaps = [f"{role.name!r}: {note}" for role in self._roles for note in role.observed.notes]
        if not self._has_run:
            gaps.append("The plugins themselves were not run.")
        gaps += _unplaced(self._roles)
        return ["\n  ".join(["Not looked at:", *gaps])] if gaps else []


def _unplaced(roles: list[Role]) -> list[str]:
    """What the rule `bad-order` could not look at."""
    wrappers = [role for role in roles if role.wraps]
    names = [
        repr(role.name)
        for role in wrappers
        if not (role.jobs or role.is_guard) and any(role.wraps & each.wraps for each in wrappers if each.jobs)
    ]
    return [f"bad-order, where acts_as is not declared: {', '.join(names)}."] if names else []


def _vet(ignore: Collection[str], roles: list[Role]) -> None:
    for rule, _, plugin in (each.partition(":") for each in ignore):
        if rule not in RULES:
            raise CheckError(f"--ignore {rule}: there is no such rule. Choose from: {', '.join(RULES)}.")
        if plugin and plugin not in (names := [role.name for role in roles]):
            raise CheckError(f"--ignore {rule}:{plugin}: the app's plugins are {', '.join(names) or 'none'}.")


def _legend(roles: list[Role]) -> str:
    names = [printable(role.name) for role in roles]
    width = max(map(len, names), default=0)
    return "\n".join(
        f"{number:>3}  {name:<{width}}  {role.kind}"
        for number, (name, role) in enumerate(zip(names, roles, strict=True), 1)
    )


def _table(roles: list[Role], callbacks: dict[str, list[str]]) -> str:
    def line(label: str, cells: list[str], last: str) -> str:
        return f"{label:<17}{''.join(f'{cell:>3}' for cell in cells)}   {last}".rstrip()

    def cell(role: Role, hook: str) -> str:
        if hook in role.answers | role.unknown:
            return "A" if hook in role.answers else "?"
        return "o" if hook in role.hooks else "."

    numbers = [str(number) for number in range(1, len(roles) + 1)]
    rows = [
        line(hook, [cell(role, hook) for role in roles], ", ".join(callbacks.get(hook, ())))
        for hook in HOOKS
        if hook in callbacks or any(hook in role.hooks for role in roles)
    ]
    key = "A may answer   ? not known   o observes or edits"
    return "\n".join([line("hook", numbers, "then agents" if callbacks else ""), *rows, "", key])


def _entry(finding: Finding) -> str:
    level = "error" if finding.is_error else "warning"
    return f"{level} [{finding.rule}] {finding.problem}\nFix: {finding.fix}".replace("\n", "\n  ")


def _summary(found: list[Finding], ignored: int, is_whole: bool) -> str:
    errors = sum(each.is_error for each in found)
    counts = f"{_count(errors, 'error')}, {_count(len(found) - errors, 'warning')}"
    if not found:
        counts = "No faults" if is_whole else "No faults in what was looked at"
    return counts + (f" ({ignored} ignored)." if ignored else ".")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
