"""`rxadk check`."""

import copy
import io
import threading
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from rxadk.checks.internal import RULES, CheckError, Observed, Report
from rxadk.cli._errors import CommandError, report
from rxadk.cli._load import load_app
from rxadk.hooks.internal import POINTS, overrides
from rxadk.rx import Limiter
from rxadk.testing import check_plugin
from rxadk.testing.internal import PluginFaultError

FAULTY, NOT_CHECKED = 1, 2
_SAFE_TO_SHARE = (type(threading.Lock()), type(threading.RLock()), threading.Semaphore, Limiter)


def check(
    target: Annotated[
        str, typer.Argument(metavar="FILE_OR_MODULE[:NAME]", help="Where the App, Runner or agent is.")
    ],
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE[:PLUGIN]", help=f"Accept a finding. The rules: {', '.join(RULES)}."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    order_only: Annotated[bool, typer.Option("--order-only", help="Run none of the plugins' hooks.")] = False,
) -> None:
    """Find faults in the order of an app's plugins, and in each of its own plugins.

    This runs those plugins' code, beside a stand-in model and tools. Exits with 0 if there is no error, 1 if
    there is, and 2 if the app cannot be checked.
    """
    try:
        found = Report(load_app(target), ignore or (), None if order_only else _observe)
    except Exception as error:
        report(CommandError(str(error)) if isinstance(error, CheckError) else error)
        raise typer.Exit(NOT_CHECKED) from None
    print(found)
    if found.fails(strict):
        raise typer.Exit(FAULTY)


def _observe(plugin: Any) -> Observed:
    """The shipped plugins declare where they answer, and the project's tests check them."""
    if type(plugin).__module__.startswith("rxadk.plugins"):
        return Observed()
    written = getattr(plugin, "original", plugin)
    if type(written).__module__.startswith("google.adk."):
        return Observed(notes=["It is one of ADK's own, and was not run."])
    has_close = overrides(plugin, POINTS["close"].method)
    plugin = written if getattr(plugin, "stays_on_adk", False) else plugin
    shared: list[str] = []
    _copy(plugin, shared)
    if shared and has_close:
        note = f"It was not run, since its close() would close {shared[0]}, which cannot be copied. Use check_plugin."
        return Observed(notes=[note])
    try:
        with redirect_stdout(io.StringIO()):
            seen = check_plugin(lambda: _copy(plugin, []))
    except PluginFaultError as error:
        seen = error.report
    return Observed(seen.answers_in, seen.hooks_ran_whole, seen.faults, seen.gaps)


def _copy(plugin: Any, shared: list[str]) -> Any:
    """The plugin as the app built it. What cannot be copied is shared, and named in `shared`."""
    fresh = copy.copy(plugin)
    copies: dict[int, Any] = {id(plugin): fresh}
    for name, value in vars(plugin).items():
        attempt = dict(copies)
        try:
            is_plugin = hasattr(value, "before_model_callback")
            vars(fresh)[name] = _copy(value, shared) if is_plugin else copy.deepcopy(value, attempt)
        except Exception:
            if not isinstance(value, _SAFE_TO_SHARE):
                shared.append(f"self.{name}")
        else:
            copies = attempt
    return fresh
