"""SIZE sessions, spread over four processes, each add one to the same `app:` key at once.

No update is lost, and the number of transactions grows no faster than the number of sessions.
"""

import asyncio

from benchmarks.trials import common
from benchmarks.trials.common import OWNER, connected, require
from rxadk import Event, EventActions, State
from rxadk.data import StateConflictError
from rxadk.services.internal import holding_keys

SIZE, STORES = 1_000, ("sqlite", "postgres")
PROCESSES, KEY = 4, "app:count"


async def add_one(service, session):
    """Gives the number of tries."""
    expected, tries = {KEY: session.state.get(KEY, State.REMOVED)}, 0

    async def is_stored():
        nonlocal expected, tries
        tries += 1
        total = 1 if expected[KEY] == State.REMOVED else expected[KEY] + 1
        event = Event(author="trial", actions=EventActions(state_delta={KEY: total}))
        try:
            await service.append_event_if(session, event, expected)
        except StateConflictError as conflict:
            expected = conflict.current
            return False
        return True

    if not await is_stored():
        async with holding_keys(service, session, [KEY]):
            while not await is_stored():
                pass
    return tries


def worker(pipe, url, count):
    async def work(service):
        sessions = [await service.create_session(**OWNER) for _ in range(count)]
        return sum(await asyncio.gather(*(add_one(service, each) for each in sessions)))

    with connected(url) as service:
        pipe.send(asyncio.run(work(service)))


def run(database, size):
    each = size // PROCESSES
    workers = [common.start_process(worker, database.url, each) for _ in range(PROCESSES)]
    tries = [count for _, pipe in workers for count in common.drained(pipe)]
    require(len(tries) == PROCESSES, "every write ends")
    with connected(database.url) as service:
        total = service.create_session(**OWNER).blocking_get().state[KEY]
    require(total == each * PROCESSES, "no update is lost")
    # Two tries find the stored value. After that, a success fails at most one try in each other process.
    require(sum(tries) <= (2 + PROCESSES) * total, "the tries grow no faster than the sessions")
    return {"sessions": total, "transactions": sum(tries)}
