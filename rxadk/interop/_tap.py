"""Intercepting one run's calls to a method of an object that many runs share.

ADK has no hook around a model call, a tool call or a write to its store. A tap stands in for the method
on that one instance, passes all other callers straight through, and is removed with its last handler.
"""

import threading
from collections.abc import Callable
from typing import Any

_lock = threading.RLock()


class _Tap:
    def __init__(self, owner: object, name: str) -> None:
        self.method = getattr(owner, name)
        self.was_own = name in vars(owner)
        self.handlers: dict[int, tuple[object, Callable[..., Any]]] = {}

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        for argument in (*args, *keywords.values()):
            if found := self.handlers.get(id(argument)):
                return found[1](self.method, *args, **keywords)
        return self.method(*args, **keywords)


def tap(owner: object, name: str, argument: object, handler: Callable[..., Any]) -> Callable[[], None]:
    """Send calls that pass `argument` to `handler(method, ...)`, until the returned function is called."""
    entry = (argument, handler)
    with _lock:
        if not isinstance(vars(owner).get(name), _Tap):
            vars(owner)[name] = _Tap(owner, name)
        found: _Tap = vars(owner)[name]
        if found.handlers.setdefault(id(argument), entry) is not entry:
            raise RuntimeError(
                "Converted plugins cannot share a run from inside another ADK plugin. Give each to the App "
                "directly, or convert them together: to_adk(PluginManager([...]))."
            )

    def remove() -> None:
        with _lock:
            if found.handlers.get(id(argument)) is not entry:
                return
            del found.handlers[id(argument)]
            if not found.handlers and vars(owner).get(name) is found:
                if found.was_own:
                    vars(owner)[name] = found.method
                else:
                    del vars(owner)[name]

    return remove
