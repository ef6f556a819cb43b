"""Four processes each send SIZE messages to each of the same 20 sessions, at once.

No event is lost, doubled or interleaved, and no update of a session, `user:` or `app:` key is lost.
"""

import asyncio

from benchmarks.trials import common
from benchmarks.trials.common import audit, connected, counting_runner, require, turn

SIZE, STORES = 10, ("sqlite", "postgres")
PROCESSES, SESSIONS = 4, [f"s{number}" for number in range(20)]


def worker(pipe, url, size):
    async def work(runner):
        runs = [turn(runner, session_id).to_list() for _ in range(size) for session_id in SESSIONS]
        return [[event.id for event in events] for events in await asyncio.gather(*runs)]

    with connected(url) as service:
        pipe.send(asyncio.run(work(counting_runner(service))))


def run(database, size):
    workers = [common.start_process(worker, database.url, size) for _ in range(PROCESSES)]
    reports = [report for _, pipe in workers for report in common.drained(pipe)]
    require(len(reports) == PROCESSES, "every run completes")
    stored = 0
    with connected(database.url) as service:
        for index, session_id in enumerate(SESSIONS):
            received = [id_ for report in reports for ids in report[index :: len(SESSIONS)] for id_ in ids]
            events = audit(service, session_id, received)
            require(len(events) == 4 * PROCESSES * size, f"{session_id}: each run stored its four events")
            stored += len(events)
    return {"runs": sum(map(len, reports)), "events stored": stored}
