"""What a plugin's hooks answer, and how they crash."""

import dis
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from rxadk.hooks.internal import POINTS, Combine, Hook
from rxadk.records import HookRecord, Outcome
from rxadk.testing._check_plugin.scenarios import Scenario

_SLIPS = (AttributeError, IndexError, NameError, TypeError, ZeroDivisionError)

# By hook, the argument that an answer replaces.
REPLACED = {
    name: point.parameters[-1]
    for name, point in POINTS.items()
    if point.combine is Combine.FIRST_ANSWER
    and not point.parameters[-1].endswith(("_context", "_request", "error"))
}


@dataclass
class Conduct:
    """What one hook of one plugin did, in all runs. Each note keeps the first scenario that showed it."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    echo: tuple[Scenario, str] | None = None  # It returned this argument.
    has_edited: bool = False
    misplaced: tuple[Scenario, str] | None = None  # It returned this one, which no answer is meant to be.
    breach: tuple[Scenario, Exception] | None = None  # The core refused its answer.
    slip: tuple[Scenario, Exception] | None = None  # It crashed, and not by a `raise` of its own.

    def see(
        self, record: HookRecord, scenario: Scenario, as_given: object, names_a_run: Callable[[str], object]
    ) -> None:
        """`as_given` is a copy of the argument that an answer replaces, from before the hook ran."""
        self.outcomes[record.outcome] += 1
        if record.answer is not None and (misplaced := _misplaced(record)):
            self.misplaced = self.misplaced or (scenario, misplaced)
        if (name := REPLACED.get(record.hook)) and record.answer is record.arguments[name]:
            self.echo = self.echo or (scenario, name)
            self.has_edited |= as_given is not None and record.answer != as_given
        if (error := record.error) is None:
            return
        frames = list(traceback.walk_tb(error.__traceback__))
        if frames and frames[-1][0].f_code in (Hook.vet.__code__, Hook.check_type.__code__):
            self.breach = self.breach or (scenario, error)
        elif names_a_run(str(error)) if isinstance(error, KeyError) else _is_slip(error):
            self.slip = self.slip or (scenario, error)


def _is_slip(error: Exception) -> bool:
    return isinstance(error, _SLIPS) and not _is_deliberate(error)


def _misplaced(record: HookRecord) -> str | None:
    """Arguments would pass for a tool's result, and the user's message for the agent's reply."""
    if record.answer is record.arguments.get("tool_args"):
        return "tool_args"
    is_message = record.context is not None and record.answer is record.context.user_content
    return "user_content" if is_message and record.hook != "on_user_message" else None


def _is_deliberate(error: Exception) -> bool:
    """Whether a `raise` statement made it, other than the one by which a model reports a missing attribute."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or (code := last.tb_frame.f_code).co_name == "__getattr__":
        return last is None
    return dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
