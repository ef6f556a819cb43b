"""What `check_plugin` says about each fault: what it saw, why it matters, and the fix."""

import textwrap
import traceback
from collections.abc import Hashable, Sequence
from typing import Any

from rxadk.hooks.internal import POINTS, Combine
from rxadk.records import Outcome
from rxadk.testing._check_plugin.accesses import Race
from rxadk.testing._check_plugin.background import Origin
from rxadk.testing._check_plugin.conduct import Conduct
from rxadk.testing._check_plugin.leaks import Leak
from rxadk.testing._check_plugin.levels import ENTRIES, SUBSCRIBERS
from rxadk.testing._check_plugin.outputs import Mixup
from rxadk.testing._check_plugin.plugin_code import Line, PluginCode
from rxadk.testing._check_plugin.scenarios import Case, Scenario
from rxadk.testing._check_plugin.watchdog import Stall

_SCENARIOS_SHOWN = 4
_KEEP_IT_ON_THE_RUN = (
    "Fix: one plugin serves every run, so keep this in a local variable, or in "
    "context.invocation_context.callback_context_data, under the step's context.event_id if it is one call's."
)
_GIVE_IT_BACK = (
    "with .do_finally(...), try/finally or `async with`, or in on_run_end_callback. Those also run after a "
    "failure or a cancellation, which after-hooks and do_on_terminate do not."
)
# By kind: the title, what the three lines did, and the fix.
_RACES = {
    "overwritten": (
        "Cross-talk: {place} holds one {who}'s data, and another {who} overwrites it before it is used",
        ("One writes it", "another writes it", "and the first then reads the other's value"),
        _KEEP_IT_ON_THE_RUN,
    ),
    "lost update": (
        "Lost update: {place} is read, and written back after a wait in which another {who} has changed it",
        ("One reads it", "another changes it", "and the first writes over that"),
        "Fix: read and write it with no await in between, or hold an asyncio.Lock across both.",
    ),
    "lost reset": (
        "Lost update: {place} is read, and emptied or replaced after a wait in which another {who} has added to it",
        ("One reads it", "another adds to it", "and the first throws that away"),
        "Fix: take it and empty it before the await, as in `batch, self.rows = self.rows, []`.",
    ),
    "late start": (
        "Lost update: {place} is found missing, and set after a wait in which another {who} has added to it",
        ("One finds it missing", "another adds to it", "and the first replaces it"),
        "Fix: look again after the await, as setdefault does, or hold an asyncio.Lock across both.",
    ),
    "stale check": (
        "Lost update: {place} is checked, and taken after a wait in which another {who} has taken it too",
        ("One checks it", "another takes it", "and the first takes it as well"),
        "Fix: check and take it with no await in between, or hold an asyncio.Lock across both.",
    ),
}


def topics(key: tuple[Hashable, ...], detail: Any) -> set[object]:
    """What a sign is about, so that one mistake is told once."""
    if isinstance(detail, Race):
        return {(detail.kind, detail.first), (detail.kind, detail.place.rpartition(".")[2])}
    if isinstance(detail, Mixup):
        return {("overwritten", each.rpartition(".")[2]) for each in detail.holders} | {key}
    return {key[:2]}


def of_sign(key: tuple[Hashable, ...], detail: Any, scenario: Scenario, code: PluginCode) -> str:
    match key, detail:
        case _, Race() as race:
            title, steps, fix = _RACES[race.kind]
            lines = zip(steps, (race.first, race.between, race.last), strict=True)
            title = title.format(place=race.place, who="run" if race.across_runs else "call")
            return "\n".join([f"{title}, in {scenario}.", *(f"{step}:\n{line}" for step, line in lines), fix])
        case _, Mixup(what, where, holders):
            kept = f"It was kept in {' and '.join(holders)}.\n" if holders else _hooks(code, _answering())
            return (
                f"Cross-talk: {what} turned up in {where}, in {scenario}.\n{kept}{_KEEP_IT_ON_THE_RUN} "
                "If it is a cache, put all that the answer depends on into its key, and hand out copies."
            )
        case ("gauge", str(place), str(kind)), offset:
            return _gauge(place, kind, offset, scenario)
        case ("left", Origin(kind, line)), _:
            return (
                f"A {kind} outlives its run: each run starts one, and it is still pending after {scenario}.\n{line}\n"
                f"Fix: cancel, dispose or await it {_GIVE_IT_BACK} If it is background work that ends by itself, "
                "keep it in a set, and await those in close()."
            )
        case ("call",), kind:
            return (
                f"A {kind} call outlives its run: it is still going on after {scenario}.\n{_hooks(code, _wraps())}"
                "Fix: return operators on `source`, which pass a cancellation on. If you subscribe to it or start "
                f"a task yourself, dispose or cancel that {_GIVE_IT_BACK}"
            )
    return (
        f"Dropped reply: the run completed, but the caller got neither a whole reply nor an error, in {scenario}.\n"
        f"{_hooks(code, _answering())}"
        "Fix: filter, throttle or cut short only the chunks (those with .partial), and pass on every whole "
        "response. Let an error through, or answer in its place."
    )


def _gauge(place: str, kind: str, offset: float, scenario: Scenario) -> str:
    if kind == SUBSCRIBERS:
        return (
            f"A subscription outlives its run: {place} has more subscribers each time, after {scenario}.\n"
            f"Fix: keep what subscribe() returns, and dispose it {_GIVE_IT_BACK}"
        )
    title = (
        f"State leak: {place} still holds state"
        if kind == ENTRIES and offset > 0
        else f"Not given back: {place} is"
    )
    amount = "" if kind == ENTRIES and offset > 0 else f" off by {abs(offset):g}"
    return (
        f"{title}{amount} after {scenario}, and later runs do not put it right.\n"
        f"Fix: give it back exactly once, and only if it was taken, {_GIVE_IT_BACK}"
    )


def _wraps() -> list[str]:
    return [point.method for point in POINTS.values() if point.combine is Combine.WRAP]


def _answering() -> list[str]:
    return [point.method for point in POINTS.values() if point.answer]


def _hooks(code: PluginCode, methods: list[str]) -> str:
    """Where the plugin has any of `methods`. If some are wrap hooks, they are the likeliest."""
    found = [Line(each.co_filename, each.co_firstlineno, each.co_name) for each in code.functions()]
    found = [line for line in found if line.function in methods]
    return "".join(f"{line}\n" for line in [each for each in found if each.function in _wraps()] or found)


def to_replay(factory: object, smallest: tuple[Case, str] | None) -> str:
    if smallest is None:
        return ""
    name = getattr(factory, "__name__", "")
    call = f'check_plugin({name if name.isidentifier() else "factory"}, case="{smallest[0]}")'
    return f"\nThe smallest case: {call}\n{textwrap.indent(smallest[1], '  ')}".rstrip()


def leak(place: str, found: Leak) -> str:
    listed = "".join(f"\n  - {scenario}" for scenario in found.scenarios[:_SCENARIOS_SHOWN])
    unlisted = len(found.scenarios) - _SCENARIOS_SHOWN
    return (
        f"State leak: {place} still holds state for {found.held:,} of {found.runs:,} finished invocations. "
        f"It is left behind by:{listed}" + f"\n  - and {unlisted} more" * (unlisted > 0) + "\n"
        "Fix: release it in on_run_end_callback, the one hook that runs however a run ends, or keep it in "
        "context.invocation_context.callback_context_data, which ends with the run. If it is a log, "
        "bound it with deque(maxlen=...); if it has a larger bound of its own, pass max_kept=."
    )


def blocking(scenario: Scenario, stall: Stall, *, for_good: bool = False) -> str:
    methods = [point.method for point in POINTS.values()]
    hook = next((frame.name for frame in stall.stack if frame.name in methods), stall.hook)
    how_long = "and never ends" if for_good else f"for at least {stall.seconds * 1000:.0f} ms"
    frames = [stall.stack[0], *stall.stack[1:][-2:]]
    return (
        f"{hook} blocks the thread {how_long}, in {scenario}. Every run on that event loop waits for it.\n"
        f"{''.join(traceback.format_list(frames))}"
        "Fix: await an async client, return Maybe.from_blocking(...) or Completable.from_blocking(...), "
        "or hand the work to a queue."
    )


def endless(hook: str, scenario: Scenario, timeout: float, locks: Sequence[str] = ()) -> str:
    held = f"Not given back: {', '.join(locks)}.\n" * bool(locks)
    return (
        f"{hook} never ends: it made no progress for {timeout:g} s, in {scenario}.\n{held}"
        "Fix: complete on every path (Maybe.empty() carries on), put .timeout(...) on what it waits for, "
        "and give back locks in on_run_end_callback. If it is only slow, pass timeout=."
    )


def flood(scenario: Scenario) -> str:
    return (
        f"The plugin's stream never ends: thousands of events came from {scenario}.\nFix: bound its repeat."
    )


def misconduct(who: str, hook: str, conduct: Conduct) -> str | None:
    method = f"{who}{POINTS[hook].method}"
    if echo := conduct.misplaced or (None if conduct.has_edited else conduct.echo):
        scenario, argument = echo
        harm = "skips the tool, and " * (hook == "before_tool")
        return (
            f"{method} returns the very {argument} that it was given, in {scenario}. That is an answer: it "
            f"{harm}hides every later plugin and the agent's own callbacks.\n"
            "Fix: an observer returns Maybe.empty(), or None from an async def. Edits in place need no answer."
        )
    if conduct.breach:
        scenario, error = conduct.breach
        kind = "an undeclared answer" if "answers_in" in str(error) else "an answer of the wrong type"
        return f"{method} gives {kind}, in {scenario}.\n{error}"
    if conduct.slip and not (conduct.outcomes[Outcome.PASSED] or conduct.outcomes[Outcome.ANSWERED]):
        return crash(f"{method} crashes whenever it is asked, as", *conduct.slip)
    return None


def crash(what: str, scenario: Scenario, error: Exception) -> str:
    where = "".join(traceback.format_list(traceback.extract_tb(error.__traceback__)[-1:]))
    return f"{what} in {scenario}:\n{where}{type(error).__name__}: {error}"
