"""Clients that keep cutting their streams, while workers are killed: `python -m benchmarks.reconnects`.

Two `rxadk serve` workers share a private PostgreSQL and Redis. Each client orders a payment and approves it, reading
one to three events from a random worker at a time. It approves again after any failure, as a careless client would.
"""

import argparse
import asyncio
import json
import random
import tempfile
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2

from tests.support.postgres import Cluster
from tests.support.server import (
    SESSIONS,
    Worker,
    answer,
    last_call,
    messages,
    new_client,
    redis_server,
    turn,
)

APP = """
import asyncio
from rxadk import App, FunctionTool, LlmAgent
from tests.support.server import Obedient

async def pay(order: str):
    with open("ledger", "a") as ledger:
        ledger.write(order + "\\n")
    await asyncio.sleep(0.5)
    return {"paid": order}

clerk = LlmAgent("clerk", model=Obedient("obedient"), tools=[FunctionTool(pay, require_confirmation=True)])
app = App(name="shop", root_agent=clerk)
"""
FAULTS = (
    "events lost or doubled in a stream",
    "delivered events not stored",
    "payments made twice",
    "completed but not paid",
)


class Clients:
    def __init__(self, http, urls):
        self._http, self._urls, self._random = http, urls, random.Random(0)
        self.counts, self.paid = Counter(dict.fromkeys(FAULTS, 0)), set()

    async def call(self, method, path):
        while True:
            with suppress(httpx2.TransportError):
                return await self._http.request(method, self._random.choice(self._urls) + path)

    async def run(self, body):
        """Its events, and whether it failed. None for a request that was refused."""
        headers, events = {"idempotency-key": uuid.uuid4().hex}, []
        while True:
            self.counts["connections"] += 1
            url, cut_at = self._random.choice(self._urls), len(events) + self._random.randint(1, 3)
            with suppress(httpx2.TransportError):
                async with self._http.stream(
                    "POST", f"{url}/run_sse", json=body, headers=headers
                ) as response:
                    if response.status_code == 422:
                        return None
                    async for id, event in messages(response):
                        if "error" in event:
                            self.counts["runs failed"] += 1
                            return await self._checked(response, events), True
                        headers["last-event-id"] = id
                        events.append(event)
                        if len(events) == cut_at:
                            break
                    else:
                        return await self._checked(response, events), False

    async def _checked(self, response, events):
        whole = await self.call("GET", f"/runs/{response.headers['x-run-id']}/events")
        uncut = [event async for _, event in messages(whole) if "error" not in event]
        self.counts[FAULTS[0]] += uncut != events
        self.counts["runs"] += 1
        return events

    async def order(self):
        order = uuid.uuid4().hex
        await self.call("POST", f"{SESSIONS}/{order}")
        delivered, failed = await self.run(turn(f'pay {{"order": "{order}"}}', sessionId=order))
        if not failed:
            approval = turn(answer(last_call(delivered), confirmed=True), sessionId=order)
            while (result := await self.run(approval)) is not None:
                delivered += result[0]
                if not result[1]:
                    self.paid.add(order)
                    break
        stored = {event["id"] for event in (await self.call("GET", f"{SESSIONS}/{order}")).json()["events"]}
        self.counts[FAULTS[1]] += sum(
            not event.get("partial") and event["id"] not in stored for event in delivered
        )


async def kill_workers_under_load(kills=6, clients=10):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "shop.py").write_text(APP)
        (ledger := folder / "ledger").touch()
        stores = (
            "--db",
            stack.enter_context(Cluster()).url(),
            "--redis",
            stack.enter_context(redis_server(folder)),
        )
        workers = [stack.enter_context(Worker(folder, "shop.py", *stores)) for _ in range(2)]
        urls, is_over = [await worker.url() for worker in workers], False

        async def keep_ordering():
            while not is_over:
                await load.order()

        async with new_client("") as http, asyncio.TaskGroup() as group:
            load = Clients(http, urls)
            for _ in range(clients):
                group.create_task(keep_ordering())
            for number in range(1, kills + 1):
                enough = len(ledger.read_text().split()) + 2 * clients
                while len(ledger.read_text().split()) < enough:
                    await asyncio.sleep(0.05)
                workers.pop(0).process.kill()
                del urls[0]
                if number < kills:
                    workers.append(stack.enter_context(Worker(folder, "shop.py", *stores)))
                    urls.append(await workers[-1].url())
            is_over = True
        payments = Counter(ledger.read_text().split())
    load.counts[FAULTS[2]] = sum(count > 1 for count in payments.values())
    load.counts[FAULTS[3]] = len(load.paid - set(payments))
    return {"kills": kills, "payments": len(payments), **load.counts}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=6)
    counts = asyncio.run(kill_workers_under_load(parser.parse_args().kills))
    print(json.dumps(counts, indent=2))
    raise SystemExit(any(counts[fault] for fault in FAULTS))
