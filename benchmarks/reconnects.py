"""Runs of the example service whose readers keep cutting their connections: `python -m benchmarks.reconnects`."""

import asyncio
import gc
import json
import random
import socket
import sys
import tracemalloc
import uuid
from contextlib import asynccontextmanager

import httpx2
import uvicorn

from rxadk import Runner
from rxadk.examples.service import DEMO_TOKENS, build_api, build_app


@asynccontextmanager
async def serving(app, **options):
    """The service on a loopback port. Gives a client for it, and its runner."""
    runner = Runner(app=app, auto_create_session=True, **options)
    server = uvicorn.Server(uvicorn.Config(build_api(runner), log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        served = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
                yield client, runner
        finally:
            server.should_exit = True
            await served


async def start(client, headers, session_id="s"):
    response = await client.post(f"/sessions/{session_id}/runs", json={"message": "Count."}, headers=headers)
    return response.raise_for_status().json()["run_id"]


async def messages(response):
    fields = {}
    async for line in response.raise_for_status().aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        else:
            yield fields
            fields = {}


async def follow(client, run_id, headers, cut_after=lambda: None):
    """A run's events and its end, read as a browser would over connections that last `cut_after()` messages."""
    events, last_id = [], "0"
    while True:
        cut_at = len(events) + (cut_after() or sys.maxsize)
        resuming = headers | {"Last-Event-ID": last_id}
        async with client.stream("GET", f"/runs/{run_id}/events", headers=resuming) as response:
            async for message in messages(response):
                if message.get("event") == "end":
                    return events, json.loads(message["data"])
                events.append(json.loads(message["data"]))
                last_id = message["id"]
                if len(events) == cut_at:
                    break


def gist(event):
    part = event.get("content", {"parts": [{}]})["parts"][0]
    return event.get("progress", {}).get("value") or part.get("text") or sorted(part)


async def reconnecting_readers(runs=1000, keep_runs_for=30, wait_for_expiry=True):
    draw, counts = random.Random(0), {"connections": 0, "runs with an event lost or doubled": 0}
    at_once = asyncio.Semaphore(50)

    def cut_after():
        counts["connections"] += 1
        return draw.randint(1, 3)

    async def read_one(cut_after):
        token, session_id = draw.choice(list(DEMO_TOKENS)), uuid.uuid4().hex
        headers = {"Authorization": f"Bearer {token}"}
        async with at_once:
            events, ending = await follow(
                client, await start(client, headers, session_id), headers, cut_after
            )
        # Sessions are meant to stay, so they would hide what the runs leave behind.
        await runner.session_service.delete_session(
            app_name="stock", user_id=DEMO_TOKENS[token], session_id=session_id
        )
        return list(map(gist, events)), ending

    async def read_many(count):
        async with asyncio.TaskGroup() as group:
            reads = [group.create_task(read_one(cut_after)) for _ in range(count)]
        counts["runs with an event lost or doubled"] += sum(read.result() != uncut for read in reads)

    async def traced_kib():
        await asyncio.sleep(keep_runs_for + 1)
        gc.collect()
        return tracemalloc.get_traced_memory()[0] // 1024

    async with serving(build_app(0.02, runs_per_tenant=20), keep_runs_for=keep_runs_for) as (client, runner):
        uncut = await read_one(lambda: None)
        if uncut[1] != {"outcome": "completed"}:
            raise SystemExit(f"Even a run with a steady reader ended as {uncut[1]}.")
        if not wait_for_expiry:
            await read_many(runs)
            return counts
        tracemalloc.start()
        await read_many(50)  # Fills the pools and caches of the server and the client.
        counts["connections"], before = 0, await traced_kib()
        await read_many(runs)
        peak = tracemalloc.get_traced_memory()[1] // 1024
        return counts | {"KiB before": before, "KiB at the peak": peak, "KiB afterwards": await traced_kib()}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(reconnecting_readers()), indent=2))
