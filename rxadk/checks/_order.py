"""The rules of `rxadk check`. Each finding comes with its fix."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from rxadk.checks._jobs import ANSWERS_LAST, BAD_ORDERS, MAY_BE_DOUBLED, MUST_BE_ASKED
from rxadk.checks._roles import ORDERED, WRAPS, Role
from rxadk.hooks.internal import POINTS, STEPS
from rxadk.plugins import DebugLoggingPlugin, LoggingPlugin

RULES = (
    "ahead-of-guard",
    "skips-guard",
    "hides-callback",
    "late-redaction",
    "logs-content",
    "bad-order",
    "not-judged",
    "plugin-fault",
)

# The hooks that are asked in the ordinary course of a run, and can change that course.
_STEERING = [name for name in ORDERED if POINTS[name].answer and "error" not in POINTS[name].parameters]
# An answer here replaces content that then goes on its way. Elsewhere, a guard's answer is a refusal.
_REWRITES = [name for name in _STEERING if not POINTS[name].replaces]
# For an answer ahead of a call, the hooks that still see it.
_SEES_THE_ANSWER = {"model": {"before_persist"}, "tool": {"after_tool", "before_persist"}}
_REDACTS = re.compile("redact|scrub|saniti[sz]|censor|anonymi[sz]|mask|pii", re.IGNORECASE)
# ADK has no wrap hooks, no Rx types and no way to declare a role.
_ADK_FIXES = {
    "ahead-of-guard": "Register {name!r} after the guard, or have it edit in place and return None.",
    "skips-guard": "Have {name!r} apply the guard's rule to what it answers with.",
    "hides-callback": "Have {name!r} edit in place and return None, or move the callback into a plugin ahead of "
    "it. If it only refuses, pass --ignore hides-callback:{name}.",
    "not-judged": "Put plugins that enforce rules first. If the order is right, pass --ignore not-judged:{name}.",
}


class Finding(NamedTuple):
    """One mistake in an app's order."""

    rule: str
    plugin: str
    problem: str
    fix: str
    is_error: bool = True


def findings(roles: list[Role], callbacks: dict[str, list[str]]) -> list[Finding]:
    """Errors first."""
    found: list[Finding] = []
    for place, role in enumerate(roles):
        earlier, later = roles[:place], roles[place + 1 :]
        for hook in (hook for hook in ORDERED if hook in role.answers | role.unknown):
            harms = [
                *_ahead_of_guard(role, hook, later),
                *_skips_guard(role, hook, earlier, later),
                *_hides_callback(role, hook, callbacks.get(hook, [])),
            ]
            found += harms if hook in role.answers else [_unsure(role, hook, each) for each in harms]
            found += _no_guard(role, hook, later)
        found += [*_late_redaction(role), *_logs_content(role), *_bad_order(role, later), *_faults(role)]
    adks = {role.name for role in roles if role.is_adks}
    found = [_for_adk(each) if each.plugin in adks else each for each in found]
    return sorted(found, key=lambda each: not each.is_error)


def _for_adk(finding: Finding) -> Finding:
    fix = _ADK_FIXES.get(finding.rule)
    return finding._replace(fix=fix.format(name=finding.plugin)) if fix else finding


def _unsure(role: Role, hook: str, harm: Finding) -> Finding:
    problem = f"{role.name!r} was not seen to answer in {hook}, but not all of its code was run. If it can: "
    fix = "Declare where it answers, as in answers_in = (), which every run then enforces."
    return Finding("not-judged", role.name, problem + harm.problem, fix, is_error=False)


def _no_guard(role: Role, hook: str, later: list[Role]) -> Iterator[Finding]:
    """Which of two plugins must come first depends on which is a guard."""
    hidden = [
        each for each in later if hook in each.answers | each.unknown and not (each.is_guard or each.jobs)
    ]
    if hook in role.answers and hook in _STEERING and not role.is_guard:
        for other in hidden:
            problem = f"{_can_answer(role, hook)} ahead of {other.name!r}, and neither is marked as a guard."
            fix = "Set is_guard = True on a plugin that enforces a rule, and register it first."
            yield Finding("not-judged", role.name, problem, fix, is_error=False)


def _faults(role: Role) -> Iterator[Finding]:
    for fault in role.observed.faults:
        problem, _, fix = fault.partition("\nFix: ")
        yield Finding("plugin-fault", role.name, f"{role.name!r}: {problem}", fix)


def _ahead_of_guard(role: Role, hook: str, later: list[Role]) -> Iterator[Finding]:
    guards = [each.name for each in later if each.needs_its_place and hook in each.hooks]
    if not guards or _refuses(role, hook):
        return
    move = f"Register {role.name!r} after {guards[-1]!r}."
    yield Finding(
        "ahead-of-guard",
        role.name,
        f"{_can_answer(role, hook)} ahead of {_the('guard', guards)}, which would never be asked.",
        (_edit_instead(role) if role.is_guard else move),
    )


def _skips_guard(role: Role, hook: str, earlier: list[Role], later: list[Role]) -> Iterator[Finding]:
    """Some answers skip whole later hooks, wherever the plugins stand."""
    skipped = _skipped_by(hook)
    guards = [
        each
        for each in (*earlier, *later)
        if each.needs_its_place and hook not in each.hooks and not each.hooks.isdisjoint(skipped)
    ]
    if not guards or role.is_guard:
        return
    names = [each.name for each in guards]
    lost = " and ".join([each for each in skipped if any(each in guard.hooks for guard in guards)][:2])
    if hook not in WRAPS and (step := POINTS[hook].replaces) in _SEES_THE_ANSWER:
        fix = f"Answer in wrap_{step} instead, with {role.name!r} registered after {names[-1]!r}."
        is_error = any(each in later or not each.hooks & _SEES_THE_ANSWER[step] for each in guards)
    else:
        fix, is_error = (
            "If it only refuses, set is_guard = True. If it serves content, answer in wrap_model.",
            False,
        )
    problem = f"{_can_answer(role, hook)}, which skips {lost} of {_the('guard', names)}."
    yield Finding("skips-guard", role.name, problem, fix, is_error)


def _skipped_by(hook: str) -> list[str]:
    """An answer before or around a step skips the hooks of all that is inside the step."""
    if (step := POINTS[hook].replaces) is None:
        return []
    skipped = set(STEPS[step])
    if hook not in WRAPS:  # The after hooks see what a wrap hook gives, and those of a tool see any answer.
        skipped |= {step}
    later = [
        each for each in _STEERING[_STEERING.index(hook) + 1 :] if (step, each) != ("tool", "after_tool")
    ]
    return [each for each in later if (POINTS[each].replaces or each.partition("_")[2]) in skipped]


def _bad_order(role: Role, later: list[Role]) -> Iterator[Finding]:
    for place, other in enumerate(later):
        doubled = {job for each in later[place + 1 :] for job in each.jobs if job in MAY_BE_DOUBLED}
        for harm in list(_harms(role, other, doubled))[:1]:
            problem = f"{role.name!r} is registered before {other.name!r}, {harm}."
            fix = f"Register {role.name!r} after {other.name!r}."
            yield Finding("bad-order", role.name, problem, fix, is_error=False)


def _harms(first: Role, second: Role, doubled: set[str]) -> Iterator[str]:
    """What goes wrong with the two in this order. Wrap hooks of different steps nest one way in any order."""
    if first.wraps & second.wraps or not (first.wraps or second.wraps):
        pairs = itertools.product(sorted(first.jobs - doubled), sorted(second.jobs))
        yield from (BAD_ORDERS[pair] for pair in pairs if pair in BAD_ORDERS)
    hidden = [] if first.is_guard else [hook for hook in ORDERED if hook in first.answers & second.hooks]
    for hook in hidden:
        for job in sorted(second.jobs & MUST_BE_ASKED.keys()):
            yield f"so when it answers in {hook}, {MUST_BE_ASKED[job]}"
        if ANSWERS_LAST in first.jobs and hook in second.answers and not second.is_guard:
            yield f"so it answers first in {hook}, and the other is never asked"


def _hides_callback(role: Role, hook: str, agents: list[str]) -> Iterator[Finding]:
    if not agents or _refuses(role, hook):
        return
    if hook in _REWRITES:
        fix = _edit_instead(role)
    elif hook in _SEES_THE_ANSWER:
        fix = f"Answer in {hook.replace('before', 'wrap')}, which comes after the agent's callbacks."
    else:
        fix = f"Move the callback into a plugin registered ahead of {role.name!r}."
    problem = f"{_can_answer(role, hook)}, which hides {hook}_callback of {_the('agent', agents)}."
    yield Finding("hides-callback", role.name, problem, fix)


def _late_redaction(role: Role) -> Iterator[Finding]:
    if role.is_adks:  # ADK asks on_event_callback before it stores the event.
        return
    if "on_event" not in role.hooks or role.hooks & {
        "before_persist",
        "wrap_model",
        "wrap_agent",
        "screen_text",
    }:
        return
    must_redact = role.is_guard or _REDACTS.search(f"{role.plugin.get_name()} {type(role.plugin).__name__}")
    if must_redact or ("on_event" in role.answers and not role.is_declared):
        shaping = " If it only shapes what the caller sees, say so by declaring answers_in."
        yield Finding(
            "late-redaction",
            role.name,
            f"{role.name!r} redacts in on_event, when the event is already stored: the session keeps the "
            "original, and the next request sends it to the model.",
            "Redact in screen_text, or use RedactionPlugin." + ("" if must_redact else shaping),
        )


def _logs_content(role: Role) -> Iterator[Finding]:
    if isinstance(role.plugin, LoggingPlugin) and role.plugin.include_content:
        problem = f"{role.name!r} writes users' messages and tools' arguments to the log."
        yield Finding("logs-content", role.name, problem, "Use LoggingPlugin(include_content=False).")
    elif isinstance(role.plugin, DebugLoggingPlugin):
        problem = f"{role.name!r} writes whole conversations to a file."
        yield Finding("logs-content", role.name, problem, "Leave it out in production.", is_error=False)


def _refuses(role: Role, hook: str) -> bool:
    return role.is_guard and hook not in _REWRITES and not hook.endswith("_error")


def _can_answer(role: Role, hook: str) -> str:
    return f"{role.name!r} can answer in {hook}"


def _the(noun: str, names: list[str]) -> str:
    return f"the {noun}{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"


def _edit_instead(role: Role) -> str:
    return f"Have {role.name!r} edit in place and return Maybe.empty(), which hides no one."
