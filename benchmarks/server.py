"""`rxadk serve` beside `adk api_server`, on one scripted app and SQLite: `python -m benchmarks.server`. Linux only."""

import argparse
import asyncio
import json
import os
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp

CHUNKS = 10
IMPORTS = {
    "rxadk": """
from rxadk import BaseLlm, LlmAgent, LlmResponse
""",
    "google-adk": """
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
""",
}
APP = f"""
import asyncio
from google.genai import types

def reply(part, **fields):
    return LlmResponse(content=types.Content(role="model", parts=[part]), **fields)

async def look_up_order(order_id: int) -> dict:
    '''Find an order.'''
    return {{"status": "sent"}}

class Model(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        last = llm_request.contents[-1].parts[0]
        if last.text == "Where is my order?":
            yield reply(types.Part.from_function_call(name="look_up_order", args={{"order_id": 1}}))
            return
        for _ in range({CHUNKS}):
            yield reply(types.Part(text="word "), partial=True)
        if last.text == "Hold on.":
            await asyncio.sleep(3600)
        yield reply(types.Part(text="word " * {CHUNKS}))

    def generate_content(self, llm_request, stream=False):
        return self.generate_content_async(llm_request, stream)

root_agent = LlmAgent(name="bench", model=Model(model="scripted"), tools=[look_up_order])
"""
COMMANDS = {
    "rxadk": "rxadk.cli serve bench",
    "google-adk": "google.adk.cli api_server . --log_level warning --session_service_uri sqlite:///sessions.db",
}


class Server:
    def __init__(self, process, port, http):
        self._process, self._url, self._http = process, f"http://127.0.0.1:{port}", http

    async def ready(self):
        while self._process.poll() is None:
            with suppress(aiohttp.ClientConnectionError):
                async with self._http.get(f"{self._url}/health"):
                    return
            await asyncio.sleep(0.2)
        raise SystemExit(f"{self._process.args} did not start.")

    def cpu_seconds(self):
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        return (
            int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[1]) / 1000
        )

    async def new_session(self):
        async with self._http.post(f"{self._url}/apps/bench/users/u/sessions/{uuid.uuid4()}") as response:
            return (await response.json())["id"]

    def send(self, session_id, text):
        message = {"role": "user", "parts": [{"text": text}]}
        body = {"appName": "bench", "userId": "u", "sessionId": session_id, "newMessage": message}
        return self._http.post(f"{self._url}/run_sse", json=body | {"streaming": True})

    async def turn(self, session_id):
        """Gives the seconds to its first chunk, which comes after the tool's call and result."""
        started, times = time.perf_counter(), []
        async with self.send(session_id, "Where is my order?") as response:
            async for line in response.content:
                if line.startswith(b"data:"):
                    times.append(time.perf_counter() - started)
                    last = line
        if len(times) != CHUNKS + 3 or b"word " * CHUNKS not in last:
            raise SystemExit(f"A turn gave {len(times)} events, and the last was {last!r}.")
        return times[2]

    async def round(self, clients, turns):
        async def converse(session_id):
            return [await self.turn(session_id) for _ in range(turns)]

        alone, *sessions = [await self.new_session() for _ in range(clients + 1)]
        cpu, started = self.cpu_seconds(), time.perf_counter()
        await asyncio.gather(*map(converse, sessions))
        return {
            "turns a second": clients * turns / (time.perf_counter() - started),
            "server CPU ms a turn": 1000 * (self.cpu_seconds() - cpu) / (clients * turns),
            "ms to the first chunk, one client": 1000 * statistics.median(await converse(alone)),
        }

    async def hold_streams(self, count):
        before, held = self.megabytes(), []
        for _ in range(count):
            held.append(response := await self.send(await self.new_session(), "Hold on."))
            for _ in range(CHUNKS):
                assert b"word " in await response.content.readuntil(b"\n\n")
        holding, cpu = self.megabytes(), self.cpu_seconds()
        await asyncio.sleep(20)
        return {
            "streams still open": sum(not response.closed for response in held),
            "MB before": before,
            "MB with them open": holding,
            "MB 20 s later": self.megabytes(),
            "server CPU seconds in that time": round(self.cpu_seconds() - cpu, 2),
        }


@contextmanager
def started(side):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bench").mkdir()
        Path(folder, "bench", "agent.py").write_text(IMPORTS[side] + APP)
        # An empty home has no consent to ADK's telemetry in it.
        environment = os.environ | {"HOME": folder, "PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, "-m", *COMMANDS[side].split(), "--port", str(port)]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with subprocess.Popen(command, cwd=folder, env=environment, **quiet) as process:
            try:
                yield process, port
            finally:
                process.kill()


async def compare(rounds, clients, turns, streams):
    figures = defaultdict(lambda: defaultdict(list))
    connector, timeout = aiohttp.TCPConnector(limit=0, keepalive_timeout=2), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, raise_for_status=True) as http:
        with ExitStack() as stack:
            servers = {side: Server(*stack.enter_context(started(side)), http) for side in COMMANDS}
            for server in servers.values():
                await server.ready()
                await server.round(2, 2)  # Imports, tables and caches.
            for _ in range(rounds):  # In turn, so that a busy machine slows both alike.
                for side, server in servers.items():
                    for name, value in (await server.round(clients, turns)).items():
                        figures[name][side].append(value)
            print("| Median of the rounds (range) | rxadk | google-adk | Ratio |\n|---|---|---|---|")
            for name, sides in figures.items():
                ours, theirs = map(statistics.median, sides.values())
                cells = [
                    f"{statistics.median(each):.1f} ({min(each):.1f} to {max(each):.1f})"
                    for each in sides.values()
                ]
                print(f"| {name} | {' | '.join(cells)} | {ours / theirs:.2f} |", flush=True)
            if streams:
                print(json.dumps(await servers["rxadk"].hold_streams(streams), indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"rounds": 5, "clients": 8, "turns": 5, "streams": 1000}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(compare(**vars(parser.parse_args())))
