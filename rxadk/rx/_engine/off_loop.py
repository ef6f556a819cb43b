"""How a blocking call leaves the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from rxadk.rx._engine.callers import current_actor
from rxadk.rx._engine.clock import is_virtual, sending_loop
from rxadk.rx._engine.fiber import Signal, enter_own_loop, stepping, unless_stray
from rxadk.rx._engine.loops import running_loop
from rxadk.rx._engine.type_vars import T
from rxadk.rx._engine.workers import Job, Workers


def _starved(why: str) -> Exception:
    return RuntimeError(
        f"{why} A blocking call cannot be interrupted, so give it a timeout of its own, "
        "as in requests.get(url, timeout=30)."
    )


# asyncio's default pool has cores + 4 threads, which would queue the blocking tools of one response.
_blocking_calls = Workers("rxadk-worker", 256, ceiling=2048, patience=60, refusal=_starved)


def may_block() -> bool:
    """Whether this code has its thread to itself, or has no other way to wait."""
    if (fiber := stepping()) and fiber.blocks_loop:
        return True
    return is_virtual() or not (running_loop() or (fiber and fiber.execution.shares_thread))


async def off_loop(blocking: Callable[[], T], pool: Workers | None = None) -> T:
    """Call `blocking` on a worker thread if it would hold up an event loop, a timer or a sibling."""
    start = _way_off_the_loop(pool or _blocking_calls)
    if start is None:
        return _called(blocking)
    context, finished = copy_context(), Signal()
    context.run(sending_loop.set, running_loop())
    name = getattr(getattr(blocking, "func", blocking), "__qualname__", "a blocking call")
    job = Job(partial(context.run, blocking), name, finished.set)
    job.caller = current_actor()
    try:
        start(job)
        await enter_own_loop()
        await finished
    finally:
        job.caller = None
        job.cancel()
    return _called(job.outcome)


def _called(function: Callable[[], T]) -> T:
    try:
        return function()
    except asyncio.CancelledError as error:
        raise unless_stray(error)  # noqa: B904 - it sets the cause


def _way_off_the_loop(pool: Workers) -> Callable[[Job[Any]], object] | None:
    # Virtual time starts no thread, unless its loop has an executor of its own and waits for it.
    if is_virtual() and (executor := getattr(running_loop(), "workers", None)):
        fiber = stepping()
        return None if fiber and fiber.blocks_loop else lambda job: executor.submit(job.run)
    return None if may_block() else pool.start


async def to_its_end(
    pool: Workers,
    call: Callable[[], T],
    name: str,
    then: Callable[[], None] | None = None,
    *,
    must_run: bool = False,
) -> T:
    """Call `call` on `pool`. Once it has started, it and `then` finish before a cancellation is raised.

    It goes there even when the caller could block, since Ctrl-C reaches only the main thread.
    """
    finished = Signal()
    job = Job(partial(copy_context().run, call), name, partial(finished.set, inline=False), must_run=must_run)
    try:
        if is_virtual():
            job.run()  # A thread would race the virtual clock.
        else:
            pool.start(job)
            await _until_done(job, finished)
    except asyncio.CancelledError:
        while not (job.is_done or job.cancel()):
            with suppress(asyncio.CancelledError):
                await finished
        raise
    except BaseException:
        if job.started and not job.cancel() and may_block():
            job.wait()
        job.cancel()
        raise
    finally:
        if then is not None and job.is_done and job.error is None:
            then()
    return job.outcome()


async def _until_done(job: Job[T], finished: Signal) -> None:
    if may_block():
        job.wait()
    else:
        await enter_own_loop()
        await finished
