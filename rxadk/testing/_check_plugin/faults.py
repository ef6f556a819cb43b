"""What `check_plugin` says about each fault: what it saw, why it matters, and the fix."""

import traceback

from rxadk.hooks.internal import POINTS
from rxadk.records import Outcome
from rxadk.testing._check_plugin.loop import Stall
from rxadk.testing._check_plugin.roads import Road
from rxadk.testing._check_plugin.trial import Conduct

_ROADS_SHOWN = 4


def leak(place: str, roads: list[Road], held: int, runs: int) -> str:
    listed = "".join(f"\n  - {road}" for road in roads[:_ROADS_SHOWN])
    more = f"\n  - and {len(roads) - _ROADS_SHOWN} more" if len(roads) > _ROADS_SHOWN else ""
    return (
        f"State leak: {place} still holds state for {held:,} of {runs:,} finished invocations. "
        f"It is left behind by:{listed}{more}\n"
        "Fix: release it in on_run_end_callback, the one hook that runs however a run ends, or keep it in "
        "context.invocation_context.callback_context_data, which ends with the run. If it is a log, "
        "bound it with deque(maxlen=...); if it has a larger bound of its own, pass max_kept=."
    )


def blocking(road: Road, stall: Stall, *, for_good: bool = False) -> str:
    methods = [point.method for point in POINTS.values()]
    hook = next((frame.name for frame in stall.stack if frame.name in methods), stall.hook)
    how_long = "and never ends" if for_good else f"for at least {stall.seconds * 1000:.0f} ms"
    frames = [stall.stack[0], *stall.stack[1:][-2:]]
    return (
        f"{hook} blocks the thread {how_long}, in {road}. Every run on that event loop waits for it.\n"
        f"{''.join(traceback.format_list(frames))}"
        "Fix: await an async client, return Maybe.from_blocking(...) or Completable.from_blocking(...), "
        "or hand the work to a queue."
    )


def endless(hook: str, road: Road, timeout: float) -> str:
    return (
        f"{hook} never ends: it made no progress for {timeout:g} s, in {road}.\n"
        "Fix: complete on every path (Maybe.empty() carries on), put .timeout(...) on what it waits for, "
        "and give back locks in on_run_end_callback. If it is only slow, pass timeout=."
    )


def flood(road: Road) -> str:
    return f"The plugin's stream never ends: thousands of events came from {road}.\nFix: bound its repeat."


def misconduct(who: str, hook: str, conduct: Conduct) -> str | None:
    method = f"{who}{POINTS[hook].method}"
    if echo := conduct.misplaced or (None if conduct.has_edited else conduct.echo):
        road, argument = echo
        harm = "skips the tool, and " * (hook == "before_tool")
        return (
            f"{method} returns the very {argument} that it was given, in {road}. That is an answer: it "
            f"{harm}hides every later plugin and the agent's own callbacks.\n"
            "Fix: an observer returns Maybe.empty(), or None from an async def. Edits in place need no answer."
        )
    if conduct.breach:
        road, error = conduct.breach
        kind = "an undeclared answer" if "answers_in" in str(error) else "an answer of the wrong type"
        return f"{method} gives {kind}, in {road}.\n{error}"
    if conduct.slip and not (conduct.outcomes[Outcome.PASSED] or conduct.outcomes[Outcome.ANSWERED]):
        return crash(f"{method} crashes whenever it is asked, as", *conduct.slip)
    return None


def crash(what: str, road: Road, error: Exception) -> str:
    where = "".join(traceback.format_list(traceback.extract_tb(error.__traceback__)[-1:]))
    return f"{what} in {road}:\n{where}{type(error).__name__}: {error}"
