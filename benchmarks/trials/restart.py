"""Crash and restart PostgreSQL SIZE times, while two processes run on the same eight sessions.

A run may fail, with SessionStoreError. Every event received is stored, runs that slept through the restart
and so lost their locks do not interleave with later ones, and both processes go on.
"""

import asyncio
import random
import time
from collections import Counter, defaultdict

from benchmarks.trials import common
from benchmarks.trials.common import audit, connected, counting_runner, require, turn
from rxadk.services import SessionStoreError

SIZE, STORES = 10, ("postgres",)
SESSIONS = [f"s{number}" for number in range(8)]


def worker(pipe, url):
    chance = random.Random(0)

    async def count(tool_context):
        """Counts, sometimes slowly enough to outlast a restart."""
        await asyncio.sleep(chance.choice([0, 0, 0, 0.1, 1.5]))
        return common.count(tool_context)

    async def converse(runner, session_id):
        while True:
            try:
                async for event in turn(runner, session_id):
                    pipe.send((session_id, event.id, event.text))
            except SessionStoreError as error:
                pipe.send((session_id, None, "fenced" if "lost its lock" in str(error) else "refused"))
                await asyncio.sleep(0.1)

    async def work(runner):
        await asyncio.gather(*(converse(runner, session_id) for session_id in SESSIONS))

    with connected(url) as service:
        asyncio.run(work(counting_runner(service, count)))


def run(database, size):
    chance, received, endings = random.Random(0), defaultdict(list), Counter()
    workers = [common.start_process(worker, database.url) for _ in range(2)]

    def note(session_id, event_id, ending):
        received[session_id] += [event_id] if event_id else []
        endings[ending] += 1
        return ending

    def see_both_complete_a_run():
        for _, pipe in workers:
            while pipe.poll():
                note(*pipe.recv())
        deadline = time.monotonic() + 60
        for _, pipe in workers:
            while not pipe.poll(1) or note(*pipe.recv()) != "done":
                require(time.monotonic() < deadline, "each process goes on after a restart")

    try:
        for _ in range(size):
            see_both_complete_a_run()
            time.sleep(chance.uniform(0, 1))
            database.cluster.crash()
            database.cluster.start()
        see_both_complete_a_run()
    finally:
        for process, _ in workers:
            process.kill()
            process.join()
    for message in (message for _, pipe in workers for message in common.drained(pipe)):
        note(*message)
    with connected(database.url) as service:
        for session_id in SESSIONS:
            received[session_id] += common.require_next_turn(counting_runner(service), session_id)
        stored = sum(len(audit(service, session_id, ids)) for session_id, ids in received.items())
    return {
        "restarts": size,
        "runs completed": endings["done"],
        "runs failed while the server was down": endings["refused"],
        "runs stopped because another had taken their session": endings["fenced"],
        "events stored": stored,
    }
