"""The server on a loopback port, in this process or its own, with an app and a client for it."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import uvicorn

from rxadk import App, BaseLlm, Flowable, FunctionTool, LlmAgent, LongRunningFunctionTool
from rxadk.testing import ScriptedLlm

SESSIONS = "/apps/shop/users/u/sessions"
SESSION = f"{SESSIONS}/s"
ROOT = Path(__file__).parents[2]


class Obedient(BaseLlm):
    """Calls the tool that a message names, as in `refund {"amount": 5}`. Otherwise it says three chunks."""

    def generate_content(self, llm_request, stream=False):
        part = llm_request.contents[-1].parts[0]
        name, _, arguments = (part.text or "").partition(" ")
        if name in llm_request.tools_dict:
            turn = ScriptedLlm.call(name, json.loads(arguments or "{}"))
        elif part.function_response:
            turn = ["Got ", json.dumps(part.function_response.response)]
        else:
            turn = RuntimeError("the password is hunter2") if name == "fail" else ["One ", "two ", "three."]
        return Flowable.from_observable(ScriptedLlm([turn]).generate_content(llm_request, stream))


class Shop:
    """An app whose `count` tool stops half way until `go_on` is set."""

    def __init__(self, *plugins):
        self.refunds, self.go_on = [], asyncio.Event()

        async def count():
            yield {"counted": 1}
            await self.go_on.wait()
            yield {"counted": 2}

        def refund(amount: int):
            self.refunds.append(amount)
            return {"refunded": amount}

        def note(key: str, tool_context):
            tool_context.state[key] = "noted"
            tool_context.state["temp:handle"] = object()

        def ask_manager():
            """The result comes later."""

        tools = [
            FunctionTool(count, streaming=True),
            FunctionTool(refund, require_confirmation=True),
            LongRunningFunctionTool(ask_manager),
            note,
        ]
        agent = LlmAgent("clerk", model=Obedient("obedient"), tools=tools)
        self.app = App(name="shop", root_agent=agent, plugins=plugins)


def new_client(url, **options):
    return httpx2.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=100, **options)


@asynccontextmanager
async def serving(api):
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, access_log=False, timeout_keep_alive=100))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        served = asyncio.create_task(server.serve([listener]))
        try:
            async with new_client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                (await client.get("/health")).raise_for_status()
                yield client
        finally:
            server.should_exit = True
            await served


class Worker:
    """`rxadk serve` in a process of its own."""

    def __init__(self, folder, *arguments):
        self._output = Path(folder, f"worker-{time.monotonic_ns()}.log")
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "rxadk.cli", "serve", *arguments, "--port", "0"],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": str(ROOT)},
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._output.read_text()

    async def url(self):
        while not (found := re.search(r"Serving .* at (http://[\d.:]+)", self.output)):
            assert self.process.poll() is None, self.output
            await asyncio.sleep(0.05)
        return found[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


@contextmanager
def redis_server(folder):
    """A private Redis on a Unix socket. Gives its URL."""
    path = Path(folder, "redis")
    command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            while not path.exists():
                assert process.poll() is None
                time.sleep(0.02)
            yield f"unix://{path}"
        finally:
            process.kill()


def turn(message, **fields):
    """The body of /run and /run_sse, for some text or one part."""
    part = {"text": message} if isinstance(message, str) else message
    said = {"role": "user", "parts": [part]}
    return {
        "appName": "shop",
        "userId": "u",
        "sessionId": "s",
        "newMessage": said,
        "streaming": True,
    } | fields


def answer(call, **response):
    return {"functionResponse": {"id": call["id"], "name": call["name"], "response": response}}


def last_call(events):
    return next(part["functionCall"] for part in reversed(parts(events)) if "functionCall" in part)


def parts(events):
    return [part for event in events for part in event.get("content", {}).get("parts", ())]


def texts(events):
    return [part["text"] for part in parts(events) if "text" in part]


async def messages(response):
    """Each server-sent event's id and data."""
    id = None
    async for line in response.raise_for_status().aiter_lines():
        if line.startswith("id: "):
            id = line.removeprefix("id: ")
        elif line.startswith("data: "):
            yield id, json.loads(line.removeprefix("data: "))


async def read(client, body, headers=None, limit=None, path="/run_sse"):
    """The last id and the events of a stream that is dropped after `limit` of them."""
    last_id, events = None, []
    async with client.stream("POST", path, json=body, headers=headers) as response:
        async for last_id, event in messages(response):  # noqa: B007 - the last is returned.
            events.append(event)
            if len(events) == limit:
                break
    return last_id, events


async def status(client, last_id):
    return (await client.get(f"/runs/{last_id.partition(':')[0]}")).json()["status"]
