"""`rxadk serve`, and what only real processes show: signals and deaths."""

import shutil
import socket

import pytest

from benchmarks.reconnects import FAULTS, kill_workers_under_load
from tests.support import postgres
from tests.support.command import rxadk, write  # noqa: F401 - a fixture.
from tests.support.server import SESSION, Worker, messages, new_client, read, status, texts, turn

APP = """
import asyncio, pathlib
from rxadk import BasePlugin, InMemoryRunner
from tests.support.server import Shop

class Closer(BasePlugin):
    async def on_event_callback(self, invocation_context, event):
        if invocation_context.session.state.get("ends"):
            asyncio.get_running_loop().call_later(1, shop.go_on.set)

    async def close(self):
        await asyncio.sleep(0.1)
        print("closed")

shop = Shop(Closer("closer"))
runner = InMemoryRunner(app=shop.app)
"""


def test_what_cannot_be_served_is_one_line(rxadk):  # noqa: F811
    write("a.py", "agent = LlmAgent('a', model=ScriptedLlm())")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in [
            (["--host", "0.0.0.0"], "Add --authenticate"),
            (["--host", ""], "Add --authenticate"),
            (["--authenticate", "a.py:nothing"], "names no function"),
            (["--port", str(taken.getsockname()[1])], "already in use"),
        ]:
            result = rxadk("serve", "a.py", *arguments)
            assert (result.status, result.err.count("\n")) == (1, 1) and message in result.err


@pytest.mark.slow
async def test_a_killed_run_has_failed_after_a_restart_and_sigterm_drains(tmp_path):
    (tmp_path / "shop.py").write_text(APP)
    key = {"idempotency-key": "k"}
    with Worker(tmp_path, "shop.py") as worker:
        async with new_client(await worker.url()) as client:
            assert str(tmp_path / ".rxadk" / "sessions.db") in worker.output
            await client.post(SESSION)
            last_id, before = await read(client, turn("count"), key, limit=2)
    with Worker(tmp_path, "shop.py") as worker:
        async with new_client(await worker.url()) as client:
            *again, ending = (await read(client, turn("count"), key))[1]
            assert (again, ending["status"], await status(client, last_id)) == (before, "failed", "failed")
            async with client.stream(
                "POST", "/run_sse", json=turn("count", stateDelta={"ends": 1})
            ) as response:
                worker.process.terminate()
                assert texts([event async for _, event in messages(response)])[-1] == 'Got {"counted": 2}'
        assert (worker.process.wait(), worker.output.split()[-1]) == (0, "closed")


@pytest.mark.slow
@pytest.mark.skipif(
    not (postgres.programs() and shutil.which("redis-server")), reason="Needs PostgreSQL and Redis."
)
async def test_a_worker_killed_under_load_loses_no_event_and_pays_nothing_twice():
    counts = await kill_workers_under_load(kills=1, clients=12)
    assert counts["runs failed"] > 0
    assert {fault: counts[fault] for fault in FAULTS} == dict.fromkeys(FAULTS, 0)
