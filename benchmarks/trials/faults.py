"""A failure, and three kinds of disposal, at every step of a multi-agent run (or every SIZE-th such case).

Each plugin gets one end signal, last. No task, model request, thread, connection or lock is left, and the
session takes its next message.
"""

import asyncio
import logging
import threading
import time

from benchmarks.trials.common import OWNER, connected, require, turn
from benchmarks.trials.faults_app import Injected, Steps, build
from rxadk import RunConfig, StreamingMode
from rxadk.rx._engine.loops import library_loop
from rxadk.services._sql import file_locks

SIZE, STORES = 1, ("memory", "sqlite", "postgres")
STREAMING = RunConfig(streaming_mode=StreamingMode.SSE)


async def failing(start):
    def fail():
        raise Injected

    try:
        await start(fail).to_list()
    except Injected:
        return {"failed"}
    return {"completed"}  # Only on_run_end may fail in silence, which `one_case` checks.


async def cancelling(start, stalls=True):
    loop = asyncio.get_running_loop()
    task = asyncio.ensure_future(start(lambda: loop.call_soon_threadsafe(task.cancel), stalls).to_list())
    await asyncio.gather(task, return_exceptions=True)
    require(task.cancelled() or not task.exception(), "a cancelled run raises nothing else")
    return {"cancelled"} if stalls else {"cancelled", "completed"}


async def cancelling_on_the_move(start):
    """The step goes on, so the cancellation lands in whatever waits next, such as a write."""
    return await cancelling(start, stalls=False)


async def disposing_from_a_thread(start):
    def subscribe_and_dispose():
        reached, ended = threading.Event(), threading.Event()
        subscription = start(reached.set, True).do_finally(ended.set).subscribe()
        require(reached.wait(30), "the run reaches the step")
        subscription.dispose()
        require(ended.wait(30), "a disposed run ends")

    await asyncio.to_thread(subscribe_and_dispose)
    return {"cancelled"}


FAULTS = (failing, cancelling, cancelling_on_the_move, disposing_from_a_thread)


async def one_case(database, store, fault, target):
    made, running_before = [], running()

    def start(action, stalls=False):
        steps = Steps(target, action, stalls)
        made.extend([steps, build(store, steps)])
        return turn(made[1], "s", run_config=STREAMING)

    allowed = await asyncio.wait_for(fault(start), 60)
    steps, runner = made
    case = f"{fault.__name__} at step {target} ({steps.hit})"
    require(steps.hit, f"{case}: the step is reached")
    require(allowed != {"completed"} or "on_run_end" in steps.hit, f"{case}: the caller gets the failure")
    deadline = (
        time.monotonic() + 5
    )  # A blocking tool cannot be interrupted, and a task ends after its last line.
    while left := left_behind(database, store, steps, running_before):
        require(time.monotonic() < deadline, f"{case}: nothing is left behind, not {left}")
        await asyncio.sleep(0.001)
    first, second = (plugin.outcomes for plugin in runner.plugin_manager.plugins)
    hooks = [name for name in steps.names if name.endswith("_callback")]
    if hooks:  # There is no run for plugins to hear of until its session is loaded.
        allowed = {"completed"} if "on_run_end" in steps.hit else allowed
        require(len(first) == 1 and first == second, f"{case}: one end signal each, not {first} and {second}")
        require(first[0] in allowed, f"{case}: the outcome is not {first[0]}")
        require(
            all("on_run_end" in name for name in hooks[-2:]), f"{case}: the end is last, not {hooks[-4:]}"
        )
    await asyncio.wait_for(turn(build(store, Steps()), "s").to_list(), 60)
    await store.delete_session(**OWNER, session_id="s")


def running():
    """Tasks, and threads other than the pools', whose work shows as open steps and connections."""
    pooled = ("rxadk-worker", "rxadk-loop", "rxadk-store", "rxadk-watchdog", "asyncio_")
    threads = {each for each in threading.enumerate() if not each.name.startswith(pooled)}
    return asyncio.all_tasks() | asyncio.all_tasks(library_loop()) | threads


def left_behind(database, store, steps, running_before):
    found = {
        "steps": list(steps.open),
        "tasks and threads": running() - running_before,
        "connections": database.url and store._database.engine.pool.checkedout(),
        "file locks": dict(file_locks._open),
        "advisory locks": database.cluster
        and database.cluster.query(database.url, "SELECT objid FROM pg_locks WHERE locktype = 'advisory'"),
    }
    return {kind: things for kind, things in found.items() if things}


def run(database, size):
    async def every_case(store):
        await turn(build(store, steps := Steps()), "s", run_config=STREAMING).to_list()
        await store.delete_session(**OWNER, session_id="s")
        cases = [(fault, target) for target in range(len(steps.names)) for fault in FAULTS][::size]
        for fault, target in cases:
            await one_case(database, store, fault, target)
        return {"steps": len(steps.names), "faults": len(cases)}

    logger = logging.getLogger("rxadk")
    logger.addHandler(quiet := logging.NullHandler())  # Each injected failure of a hook is logged.
    try:
        with connected(database.url) as store:
            return asyncio.run(every_case(store))
    finally:
        logger.removeHandler(quiet)
