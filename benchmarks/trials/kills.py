"""SIGKILL a process SIZE times, at random moments of its runs.

After each kill, every event that it had received is stored, the state is the sum of the stored deltas,
every artifact is whole, and the session takes its next message.
"""

import asyncio
import random
import signal
import time
from collections import defaultdict

from google.genai.types import Part

from benchmarks.trials import common
from benchmarks.trials.common import OWNER, audit, connected, counting_runner, require, turn
from rxadk.services import FileArtifactService

SIZE, STORES = 200, ("sqlite", "postgres")
KILLS_PER_SESSION = 3  # With a long history most kills would land in reading it.
REPORT = Part(text="report " * 2_000)


async def count(tool_context):
    """Counts, and saves an artifact."""
    await tool_context.save_artifact("report", REPORT)
    return common.count(tool_context)


def victim(pipe, url, folder, session_id):
    async def work(runner):
        while True:
            async for event in turn(runner, session_id):
                pipe.send(event.id)

    with connected(url) as service:
        asyncio.run(work(counting_runner(service, count, artifact_service=FileArtifactService(folder))))


def run(database, size):
    chance, received, mid_run = random.Random(0), defaultdict(list), 0
    artifacts = FileArtifactService(database.folder / "artifacts")
    with connected(database.url) as service:
        runner = counting_runner(service)
        for number in range(size):
            session_id = f"s{number // KILLS_PER_SESSION}"
            process, pipe = common.start_process(victim, database.url, artifacts.root_dir, session_id)
            if number % 10:  # Every tenth, the first included, may die while it connects or makes the tables.
                pipe.poll(60)
            time.sleep(chance.uniform(0, 0.05))
            process.kill()
            process.join()
            require(process.exitcode == -signal.SIGKILL, "the process works until it is killed")
            received[session_id] += common.drained(pipe)
            events = audit(service, session_id, received[session_id])
            mid_run += bool(events) and events[-1].text != "done"
            require_whole(artifacts, session_id, events)
            received[session_id] += common.require_next_turn(runner, session_id)
        stored = sum(len(audit(service, session_id, ids)) for session_id, ids in received.items())
    return {"kills": size, "kills that left a run half stored": mid_run, "events stored": stored}


def require_whole(artifacts, session_id, events):
    name = {**OWNER, "session_id": session_id, "filename": "report"}
    versions = artifacts.list_versions(**name).blocking_get()
    recorded = {version for event in events for version in event.actions.artifact_delta.values()}
    require(recorded <= set(versions), "every artifact that an event names is there")
    for version in versions:
        require(
            artifacts.load_artifact(**name, version=version).blocking_get() == REPORT, "artifacts are whole"
        )
