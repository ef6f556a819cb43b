"""Choosing the runtime that an app was written for."""

import copy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rxadk.agents import BaseAgent
from rxadk.app import App
from rxadk.hooks import Plugin
from rxadk.interop.internal import app_from_adk, is_adks, watched_runner
from rxadk.runner import InMemoryRunner, Runner
from rxadk.testing.harness._adk_host import AdkHost
from rxadk.testing.harness._host import RestorableStore, RxadkHost

Swap = Callable[[list[Plugin]], list[Plugin]]


def host_for(
    target: object,
    plugins: Iterable[Any] | None = None,
    store: Any = None,
    *,
    app_name: str = "app",
    swap: Swap | None = None,
) -> RxadkHost:
    """Put an agent with its plugins, an app, a runner or an agent folder on the runtime that it was written for.

    With `swap` it is a copy of the app under `app_name`, with an empty store and what `swap` makes of its plugins.
    """
    plugins = None if plugins is None else list(plugins)
    if isinstance(target, str | Path) and Path(target).is_dir():
        target = app_from_adk(target)
    if is_adks(target) or (isinstance(target, BaseAgent) and any(map(is_adks, plugins or ()))):
        if swap:
            target = copy.copy(app_from_adk(target))
            target.plugins = swap(list(target.plugins))
        return AdkHost(watched_runner(target, plugins, store, app_name if swap else None))
    if swap and isinstance(target, BaseAgent | App | Runner):
        app = target.app if isinstance(target, Runner) else target
        app = copy.copy(app) if isinstance(app, App) else App(name=app_name, root_agent=app)
        app.plugins = swap(list(app.plugins))
        return RxadkHost(InMemoryRunner(app=app, app_name=app_name, session_service=RestorableStore()))
    if isinstance(target, BaseAgent):
        return RxadkHost(InMemoryRunner(target, app_name="app", plugins=plugins, session_service=store))
    if isinstance(target, App) and plugins is None:
        return RxadkHost(InMemoryRunner(app=target, session_service=store))
    if isinstance(target, Runner) and plugins is None and store is None:
        return RxadkHost(target)
    if isinstance(target, App | Runner):
        raise TypeError("An App has its own plugins, and a Runner its own store too. Pass the agent instead.")
    raise TypeError(
        f"marbles.run takes an agent, an App, a Runner or an agent folder, not a {type(target).__name__}. "
        "The rest goes by name: marbles.run(plugins=[...], message=...)."
    )
