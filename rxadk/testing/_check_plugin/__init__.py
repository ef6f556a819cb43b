"""`check_plugin`."""

import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rxadk.hooks import Plugin
from rxadk.hooks.internal import POINTS
from rxadk.runner import Message
from rxadk.testing._check_plugin import faults
from rxadk.testing._check_plugin.background import Background
from rxadk.testing._check_plugin.check import Check
from rxadk.testing._check_plugin.clock import WatchedClock
from rxadk.testing._check_plugin.coverage import PluginReport, lines_not_reached
from rxadk.testing._check_plugin.plugin_code import PluginCode
from rxadk.testing._check_plugin.scenarios import Case
from rxadk.testing._check_plugin.stand_ins import OwnData
from rxadk.testing._check_plugin.tracer import Tracer
from rxadk.testing._check_plugin.trial import Bench
from rxadk.testing._check_plugin.watchdog import StuckError, Watchdog
from rxadk.testing.harness import quiet_runs

__all__ = ["PluginReport", "check_plugin"]


def check_plugin(
    factory: Callable[[], Plugin],
    *,
    state: Mapping[str, Any] | None = None,
    timeout: float = 5.0,
    max_blocking: float = 0.015,
    max_kept: int = 1024,
    messages: Sequence[Message] = (),
    tools: Sequence[Any] = (),
    tool_args: Mapping[str, Mapping[str, Any]] | None = None,
    schedules: int = 50,
    seed: int = 0,
    case: str | None = None,
) -> PluginReport:
    """Play fresh plugins through runs that succeed, fail, are cancelled and overlap, then search for races.

    Raises an `AssertionError` that explains each fault, or else reports what it never reached. Each session
    starts with `state`. Some runs send your `messages`, and call your `tools` with `tool_args[name]`. A log
    may keep the last `max_kept` runs, and a hook may hold the thread for `max_blocking` seconds and make no
    progress for `timeout`. `case` replays one that a failure printed.
    """
    __tracebackhide__ = True
    _vet(factory, {"timeout": timeout, "max_blocking": max_blocking, "max_kept": max_kept}, schedules)
    own = OwnData(state or {}, _listed("messages", messages), _listed("tools", tools), tool_args or {})
    only, code = None if case is None else Case.parse(case), PluginCode()
    watchdog = Watchdog(code, max_blocking)
    clock = WatchedClock(watchdog, background := Background(code), timeout)
    bench = Bench(factory, own, code, watchdog, clock, Tracer(code, background.add_thread))
    check = Check(bench, timeout, max_kept)
    try:
        with quiet_runs():
            watchdog.run(lambda: check.run(schedules, seed, only))
    except StuckError as stuck:
        check.found.append(
            faults.blocking(check.scenario, stuck.stall, for_good=True)
            if stuck.stall
            else faults.endless(watchdog.hook, check.scenario, timeout)
        )
    for slip in check.slips():
        warnings.warn(slip, stacklevel=2)
    report = _report(check, bench)
    if found := check.all_faults():
        count = "a fault" if len(found) == 1 else f"{len(found)} faults"
        entries = [f"{n}. {textwrap.indent(fault, '   ').lstrip()}" for n, fault in enumerate(found, 1)]
        raise AssertionError("\n\n".join([f"Plugin {check.name!r} has {count}.", *entries, str(report)]))
    return report


def _vet(factory: object, limits: Mapping[str, float], schedules: int) -> None:
    if isinstance(factory, Plugin) or not callable(factory):
        name = type(factory).__name__ if isinstance(factory, Plugin) else "MyPlugin"
        raise TypeError(
            f"check_plugin builds a fresh plugin for each kind of run, so it takes a function or a class: "
            f"write check_plugin({name}) or check_plugin(lambda: {name}(...))."
        )
    for option, value in limits.items():
        if not value > 0:
            raise ValueError(f"check_plugin's {option} must be above 0, not {value!r}.")
    if not isinstance(schedules, int) or schedules < 0:
        raise ValueError(f"check_plugin's schedules is how many to play, so 0 or more, not {schedules!r}.")


def _listed(option: str, given: Any) -> list[Any]:
    if not isinstance(given, list | tuple):
        raise TypeError(f"check_plugin's {option} is a list: write {option}=[...].")
    return list(given)


def _report(check: Check, bench: Bench) -> PluginReport:
    asked = {hook for _, hook in bench.conduct}
    hooks = [point.method for name, point in POINTS.items() if name in check.own_hooks - asked]
    lines = lines_not_reached(bench.code.functions(), bench.tracer.reached)
    return PluginReport(
        check.name, check.scenarios, check.schedules, hooks, lines, sorted(bench.tracer.unread)
    )
