"""The threads that the library owns: one event loop and a pool of workers, both started on first use."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

# asyncio's default pool has cores + 4 threads, which would queue the blocking tools of one response.
MAX_WORKERS = 256
LOOP_THREAD = "rxadk-loop"

running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop

_starting = threading.Lock()


@functools.cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=_serve, args=(loop,), name=LOOP_THREAD, daemon=True).start()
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


@functools.cache
def workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_WORKERS, thread_name_prefix="rxadk-worker")


def call_on(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    """Run `action` on the thread of `loop`: at once if that is this thread."""
    if running_loop() is loop:
        action()
    elif not loop.is_closed():
        loop.call_soon_threadsafe(action)


if hasattr(os, "register_at_fork"):  # A forked child inherits the objects but not their threads.
    os.register_at_fork(after_in_child=_start_loop.cache_clear)
    os.register_at_fork(after_in_child=workers.cache_clear)
