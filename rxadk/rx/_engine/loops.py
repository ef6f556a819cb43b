"""Where steps run when their subscriber has no loop: one event loop and a pool, both started on first use."""

import asyncio
import functools
import math
from collections.abc import Callable
from contextlib import suppress

from rxadk.rx._engine.forks import after_fork, fork_safe_lock
from rxadk.rx._engine.watchdog import start_thread
from rxadk.rx._engine.workers import Workers

LOOP_THREAD = "rxadk-loop"

running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop

_starting = fork_safe_lock()
_steps = Workers("rxadk-worker", 256, ceiling=math.inf, patience=math.inf)


@functools.cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    start_thread(LOOP_THREAD, lambda: _serve(loop))
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these out of a task, and one run's sys.exit() must not end every other run.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def library_loop() -> asyncio.AbstractEventLoop:
    """The loop that runs coroutines for subscribers that have none."""
    with _starting:
        return _start_loop()


def workers() -> Workers:
    """The pool that resumes fibers. Blocking calls have their own, so that they cannot starve it."""
    return _steps


def call_on(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    """Run `action` on the thread of `loop`: at once if that is this thread."""
    if running_loop() is loop:
        action()
    else:
        with suppress(RuntimeError):  # The loop is closed. Asking first would race with its closing.
            loop.call_soon_threadsafe(action)


after_fork(_start_loop.cache_clear)
