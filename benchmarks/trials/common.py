"""The databases, the agent and the audit that the trials share."""

import asyncio
import gc
import itertools
import multiprocessing
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from rxadk import BaseLlm, InMemorySessionService, LlmAgent, LlmResponse, Runner
from rxadk.services import DatabaseSessionService
from rxadk.testing import ScriptedLlm
from tests.support import postgres

OWNER = {"app_name": "trial", "user_id": "u"}


class Database(NamedTuple):
    url: str | None  # None is the in-memory store.
    folder: Path
    cluster: postgres.Cluster | None = None


@contextmanager
def new_database(store):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rxadk-trial-")))
        if store != "postgres":
            yield Database(f"sqlite:///{folder}/sessions.db" if store == "sqlite" else None, folder)
        elif postgres.programs() is None:
            sys.exit("PostgreSQL is not installed. Install it, or choose another --store.")
        else:
            cluster = stack.enter_context(postgres.Cluster())
            yield Database(cluster.new_schema(), folder, cluster)


@contextmanager
def connected(url):
    service = DatabaseSessionService(url) if url else InMemorySessionService()
    try:
        yield service
    finally:
        service.close().blocking_await()


def require(holds, promise):
    """Not `assert`, which `python -O` removes."""
    if not holds:
        raise AssertionError(promise)


def start_process(target, *arguments):
    """Gives the process, and a pipe from it. It is forked from a server that has done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "rxadk.services._sql.sqlite", "sqlalchemy.dialects.postgresql", "psycopg"]
    )
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=target, args=(writer, *arguments), daemon=True)
    process.start()
    writer.close()
    return process, reader


def drained(pipe):
    """Everything that a process sent before it ended."""
    with pipe:
        try:
            while True:
                yield pipe.recv()
        except EOFError:
            return


def live_blocks():
    """How many blocks Python has allocated. A leak of one small object a run shows here, and not in RSS."""
    gc.collect()
    return sys.getallocatedblocks()


def require_paired(request):
    def ids(kind):
        return [
            [getattr(part, kind).id for part in each.parts if getattr(part, kind)]
            for each in request.contents
        ]

    require([[], *ids("function_call")] == [*ids("function_response"), []], "each call has its result next")


class CallsThenAnswers(BaseLlm):
    """Calls `count`, and then answers. It keeps nothing."""

    async def generate_content(self, llm_request, stream=False):
        require_paired(llm_request)
        await asyncio.sleep(0)
        has_result = llm_request.contents[-1].parts[0].function_response
        yield LlmResponse.from_text("done") if has_result else ScriptedLlm.call("count")


def count(tool_context):
    """Reads, adds one and writes, so two runs that overlapped would lose an update."""
    total, own = tool_context.state.get("count", 0) + 1, tool_context.session_id
    tool_context.state.update({"count": total, f"user:{own}": total, f"app:{own}": total})
    return {"count": total}


def counting_runner(service, tool=count, **options):
    agent = LlmAgent(name="trial", model=CallsThenAnswers("counting"), tools=[tool])
    return Runner(agent=agent, session_service=service, auto_create_session=True, **options)


def turn(runner, session_id, message="count", **options):
    return runner.run_async(user_id=OWNER["user_id"], session_id=session_id, new_message=message, **options)


def audit(service, session_id, received):
    """Checks a counting session against the ids of the events that callers got, and gives its events."""
    session = service.get_session(**OWNER, session_id=session_id).blocking_get()
    events = list(session.events) if session else []
    ids = {event.id for event in events}
    require(ids >= set(received), f"{session_id}: every event that a caller received is stored")
    require(len(ids) == len(events), f"{session_id}: no event is stored twice")
    runs = [run for run, _ in itertools.groupby(event.invocation_id for event in events)]
    require(len(runs) == len(set(runs)), f"{session_id}: runs do not interleave")
    counts = [event.actions.state_delta["count"] for event in events if event.actions.state_delta]
    require(counts == list(range(1, len(counts) + 1)), f"{session_id}: no update is lost")
    summed = {key: value for event in events for key, value in event.actions.state_delta.items()}
    state = session.state if session else {}
    own = {key: value for key, value in state.items() if key.partition(":")[2] in ("", session_id)}
    require(own == summed, f"{session_id}: the state is the sum of the stored deltas")
    return events


def require_next_turn(runner, session_id):
    """Gives the ids of its events."""
    events = turn(runner, session_id).to_list().timeout(30).blocking_get()
    require(events[-1].text == "done", f"{session_id}: the session takes its next message")
    return [event.id for event in events]
