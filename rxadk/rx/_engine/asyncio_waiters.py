"""The one module that reads the private parts of asyncio and of its threads.

asyncio keeps no list of who awaits a task, and a context variable cannot tell a task that is awaited from
one that was only started. So this reads the callbacks that asyncio's helpers leave on a task. It changes
nothing. Where asyncio differs it finds fewer waiters, and a wait that can never end then ends at its timeout.
"""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rxadk.rx._engine import fiber as fibers
from rxadk.rx._engine.callers import Actor, callers
from rxadk.rx._engine.stacks import stack_of


def waiting_for(actor: Actor, underneath: Actor) -> set[Actor]:
    """Its callers, and whatever awaits them through asyncio. `underneath` is its `thread_actor`."""
    found: set[Actor] = set()
    pending = [actor]
    while pending:
        for each in set(callers(pending.pop())) - found:
            found.add(each)
            with suppress(Exception):  # No future, or private parts of another shape.
                for callback in _done_callbacks(each):
                    is_main_task = getattr(callback, "__name__", "") == "_run_until_complete_cb"
                    pending += [underneath] if is_main_task else _woken_by(callback)
    return found


def _done_callbacks(actor: Any) -> list[Any]:
    if not isinstance(actor, threading.Thread):
        return [callback for callback, _ in actor._callbacks]
    pool = "concurrent.futures.thread"  # As under `asyncio.to_thread`.
    frame = next(each for each in stack_of(actor) if each.f_globals.get("__name__") == pool)
    return list(frame.f_locals["self"].future._done_callbacks)


def _woken_by(callback: Any) -> Iterator[Actor]:
    function = getattr(callback, "func", callback)
    owner = getattr(function, "__self__", None)
    if asyncio.isfuture(owner):
        yield fibers._tasks.get(owner, owner)  # type: ignore[call-overload]
    elif (getattr(function, "__module__", None) or "").startswith("asyncio."):
        held = [getattr(owner, "_on_completed_fut", None), *getattr(callback, "args", ())]
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # The cell is empty.
                held.append(cell.cell_contents)
        # A helper waits on a plain future. Tasks that it also knows of are its siblings or children.
        yield from (each for each in held if asyncio.isfuture(each) and not isinstance(each, asyncio.Task))
