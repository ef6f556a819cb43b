"""The work that every side does, and the tally that shows that it did."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from google.genai import types

PLUGINS = 10
INSTRUCTION = "Answer from the order book."
QUESTION = "What is the total of order 7?"
ANSWER = "The total of order 7 is 120."

USAGE = types.GenerateContentResponseUsageMetadata(
    total_token_count=40
)  # Without it, google-adk logs a warning.

tally = Counter()


async def look_up_order(order: int) -> dict:
    """Find an order's total."""
    tally["tool calls"] += 1
    return {"order": order, "total": 120}


def said(role, text):
    return types.Content(role=role, parts=[types.Part(text=text)])


def reply_to(contents):
    """The script: call the tool, then answer."""
    tally["model calls"] += 1
    tally["messages sent"] += len(contents)
    if contents[-1].parts[0].function_response:
        return said("model", ANSWER)
    call = types.FunctionCall(name="look_up_order", args={"order": 7})
    return types.Content(role="model", parts=[types.Part(function_call=call)])


def spoken_reply(chunks):
    """What a live server sends: sound in pieces of 40 ms, and then the end."""
    sound = {"inline_data": {"data": bytes(1920), "mime_type": "audio/pcm;rate=24000"}}
    pieces = [{"model_turn": {"role": "model", "parts": [sound]}}] * chunks
    messages = [types.LiveServerMessage(server_content=each) for each in [*pieces, {"turn_complete": True}]]
    messages[-1].usage_metadata = types.UsageMetadata(total_token_count=40)
    return messages


class LiveSession:
    """Stands in for the SDK's. Each message takes a turn of the event loop, as one from a socket does."""

    session_id = None

    def __init__(self, messages):
        self._messages, self._asked = iter(messages), asyncio.Event()

    async def send(self, *_, **__):
        self._asked.set()
        return 1

    send_client_content = send

    async def next_message(self):
        await self._asked.wait()
        await asyncio.sleep(0)
        return next(self._messages, None) or await asyncio.Future()

    async def receive(self):
        while True:
            yield await self.next_message()

    async def close(self):
        pass


def past_message(index):
    """The author and content of one message of a long history."""
    text = f"Message {index}: a sentence of about the length that people write in a chat."
    return ("clerk", said("model", text)) if index % 2 else ("user", said("user", text))


@dataclass
class Measure:
    """Seconds for one unit of work, and what one unit consisted of."""

    units: int
    seconds: float = 0.0
    work: dict = field(default_factory=dict)

    clock = time.perf_counter  # The worker sets it.

    def __enter__(self):
        tally.clear()
        self._start = self.clock()
        return self

    def __exit__(self, *_):
        self.seconds += (self.clock() - self._start) / self.units
        for name, count in tally.items():
            self.work[name] = self.work.get(name, 0) + count / self.units


async def repeated(turn, times):
    with Measure(times) as measure:
        for _ in range(times):
            await turn()
    return measure


async def pause(seconds):
    if seconds:
        await asyncio.sleep(seconds)
