"""32 threads and an event loop share one runner and 16 sessions, with SIZE runs each.

The threads iterate, block, subscribe, run loops of their own, and leave runs early. Nothing is lost or
interleaved, each run ends once, and each hook sees the context variables of its own caller.
"""

import asyncio
import contextvars
import random
import sys
import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from benchmarks.trials.common import audit, connected, counting_runner, require, turn
from rxadk import BasePlugin

SIZE, STORES = 25, ("memory", "sqlite", "postgres")
THREADS, TASKS, SESSIONS = 32, 8, [f"s{number}" for number in range(16)]

caller = contextvars.ContextVar("caller")


class Witness(BasePlugin):
    def __init__(self):
        super().__init__("witness")
        self.ended = []

    def before_tool_callback(self, tool, tool_args, tool_context):
        require(
            tool_context.user_content.parts[0].text == caller.get(), "a hook sees its own caller's context"
        )

    def on_run_end_callback(self, invocation_context, outcome):
        self.ended.append(invocation_context.invocation_id)


def iterate(events):
    return list(events.blocking_iterable())


def block(events):
    return events.to_list().blocking_get()


def subscribe(events):
    seen, done = [], Future()
    events.subscribe(seen.append, done.set_exception, lambda: done.set_result(seen))
    return done.result(120)


def own_loop(events):
    async def read():
        return [event async for event in events]

    return asyncio.run(read())


def leave_early(events):
    with closing(events.blocking_iterable()) as items:
        return [next(items)]


def run(database, size):
    witness, received, noting = Witness(), defaultdict(list), threading.Lock()

    def note(session_id, events):
        with noting:
            received[session_id] += [event.id for event in events]

    def thread(runner, name):
        caller.set(name)
        chance = random.Random(name)
        for session_id in chance.choices(SESSIONS, k=size):
            read = chance.choice([iterate, block, subscribe, own_loop, leave_early])
            note(session_id, read(turn(runner, session_id, name)))

    async def task(runner, name):
        caller.set(name)
        for session_id in random.Random(name).choices(SESSIONS, k=size):
            note(session_id, await turn(runner, session_id, name).to_list())

    async def tasks(runner):
        await asyncio.gather(*(task(runner, f"task {number}") for number in range(TASKS)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # So that threads change places inside the shortest of races.
    try:
        with connected(database.url) as service, ThreadPoolExecutor(THREADS) as pool:
            runner = counting_runner(service, plugins=[witness])
            threads = [pool.submit(thread, runner, f"thread {number}") for number in range(THREADS)]
            asyncio.run(tasks(runner))
            for each in threads:
                each.result()
            stored = sum(len(audit(service, session_id, ids)) for session_id, ids in received.items())
    finally:
        sys.setswitchinterval(interval)
    runs = (THREADS + TASKS) * size
    require(len(witness.ended) == len(set(witness.ended)) == runs, "each run ends once")
    return {"runs": runs, "events stored": stored}
