"""Random apps and conversations, recorded and then replayed unchanged. Any difference is a false alarm.

`python -m tests.testing.replay.generated 500` tries that many, recorded in real time.
"""

import asyncio
import logging
import random
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from google.genai.errors import ServerError
from google.genai.types import Content, FunctionResponse, Part

import rxadk
from rxadk import AgentTool, App, BaseLlm, BasePlugin, FunctionTool, LlmAgent, LlmResponse, RunConfig, plugins
from rxadk.examples.production import CARD_NUMBER
from rxadk.testing import ScriptedLlm, marbles
from tests.testing.replay.support import STREAMING, approval, lines_of, recording_runner

WORDS = ["order", "late", "café", "4111 1111 1111 1111", "refund", "forbidden", "ok", "line\nbreak", "why"]


class Outside:
    """The model's and the tools' dice. A replay must never roll them."""

    def __init__(self, seed):
        self.random, self.calls = random.Random(seed), 0

    async def work(self):
        self.calls += 1
        await asyncio.sleep(self.random.choice([0, 0, 0, 0.001, 0.004, 0.012]))
        if (luck := self.random.random()) < 0.08:
            raise ServerError(503, {"error": {"message": "busy"}})
        if luck < 0.11:
            raise ValueError("bad " + self.text())

    def text(self):
        return " ".join(self.random.choices(WORDS, k=self.random.randint(1, 6)))


class RandomModel(BaseLlm):
    def __init__(self, outside, name="random"):
        super().__init__(name)
        self.outside = outside

    async def generate_content(self, llm_request, stream=False):
        dice = self.outside.random
        await self.outside.work()
        if dice.random() < 0.015:
            await asyncio.sleep(dice.choice([2.5, 6]))
        if llm_request.tools_dict and dice.random() < 0.45:
            names = dice.choices([*llm_request.tools_dict, "made_up"], k=dice.choice([1, 1, 2, 3]))
            parts = [Part.from_function_call(name=name, args=self.args(name)) for name in names]
            yield LlmResponse(content=Content(role="model", parts=parts))
            return
        text = self.outside.text()
        for start in range(0, len(text) * stream, 7):
            yield LlmResponse.from_text(text[start : start + 7], partial=True)
            if dice.random() < 0.03:
                raise ConnectionError("lost")
        yield ScriptedLlm.say(text, tokens=dice.randint(10, 90))

    def args(self, name):
        return {"agent_name": "expert"} if name == "transfer_to_agent" else {"request": self.outside.text()}


class Stamp(BasePlugin):
    """Writes ids and clock readings, which are new in every replay."""

    def before_model_callback(self, callback_context, llm_request):
        callback_context.state["stamp"] = [time.time(), str(uuid.uuid4()), callback_context.invocation_id]


class Count(BasePlugin):
    async def after_tool_callback(self, tool, tool_args, tool_context, result):
        await asyncio.sleep(0.001)
        result["checked"] = True


class AgentAgain(BasePlugin):
    def wrap_agent(self, agent, callback_context, source):
        return source.retry(1) if isinstance(agent, LlmAgent) else source

    def wrap_run(self, invocation_context, source):
        return source.map(lambda event: event.model_copy(update={"custom_metadata": {"seen": True}}))


def build_app(seed, outside):
    dice = random.Random(seed)

    async def look_up(request: str, tool_context):
        """Look something up."""
        tool_context.state["last"] = outside.text()
        await outside.work()
        return {"found": outside.text()}

    async def slow(request: str):
        """Report progress."""
        for _ in range(2):
            await outside.work()
            yield outside.text()

    async def pay(request: str):
        """Pay."""
        await outside.work()
        return "paid"

    async def ticket(request: str):
        """Open a ticket."""
        await outside.work()

    def agent(name, *extra, **options):
        tools = [*dice.sample([look_up, FunctionTool(slow, streaming=True)], dice.randint(0, 2)), *extra]
        return LlmAgent(name, model=RandomModel(outside), tools=tools, output_key=f"{name}_said", **options)

    def pair(kind, name):
        return kind(name, sub_agents=[agent(f"{name}_a"), agent(f"{name}_b")])

    shapes = {
        "one agent": lambda: agent("one"),
        "confirmation": lambda: agent("one", FunctionTool(pay, require_confirmation=True)),
        "transfer": lambda: agent("front", sub_agents=[agent("expert")]),
        "parallel": lambda: rxadk.SequentialAgent(
            "all", sub_agents=[pair(rxadk.ParallelAgent, "fan"), agent("sum")]
        ),
        "loop": lambda: rxadk.LoopAgent("loop", sub_agents=[agent("one", rxadk.exit_loop)], max_iterations=2),
        "agent tool": lambda: agent(
            "boss",
            AgentTool(agent("child"), stream_events=dice.random() < 0.5, include_plugins=dice.random() < 0.7),
        ),
        "resumable": lambda: rxadk.SequentialAgent(
            "all", sub_agents=[agent("first", rxadk.LongRunningFunctionTool(ticket)), agent("second")]
        ),
    }
    shape = dice.choice(list(shapes))
    stack = [
        plugins.RateLimitPlugin("3/minute"),
        plugins.GuardrailPlugin(deny_input="forbidden forbidden", deny_output=dice.choice([(), "why why"])),
        plugins.RedactionPlugin(CARD_NUMBER, longest=dice.choice([None, 20])),
        plugins.TokenBudgetPlugin(200),
        Stamp("stamp"),
        Count("count"),
        AgentAgain("again"),
        plugins.GlobalInstructionPlugin("Be brief."),
        plugins.ReflectAndRetryToolPlugin(),
        plugins.FallbackPlugin(RandomModel(outside, "spare")),
        plugins.CachePlugin(),
        plugins.RetryPlugin(2, delay=0.004, tools=["look_up"]),
        plugins.CircuitBreakerPlugin(2, reset_after=0.02),
        plugins.HedgePlugin(2),
        plugins.TimeoutPlugin(4),
    ]
    resumable = rxadk.ResumabilityConfig(is_resumable=shape == "resumable")
    chosen = [plugin for plugin in stack if dice.random() < 0.55]
    return shape, App(name="app", root_agent=shapes[shape](), plugins=chosen, resumability_config=resumable)


def next_message(events, outside):
    if (answers := approval(outside.random.random() < 0.7)(events)).parts:
        return answers
    tickets = [call for event in events for call in event.get_function_calls() if call.name == "ticket"]
    results = [FunctionResponse(id=call.id, name=call.name, response={"done": True}) for call in tickets]
    return (
        Content(role="user", parts=[Part(function_response=each) for each in results])
        if results
        else outside.text()
    )


async def converse(runner, outside):
    dice, events = outside.random, []

    async def turn(message, most_events):
        config = dice.choice([STREAMING, RunConfig(max_llm_calls=8)])
        run = runner.run_async(user_id="u", session_id="s", new_message=message, run_config=config)
        async with run.open() as stream:
            async for event in stream:
                events.extend([] if event.partial else [event])
                if (most_events := most_events - 1) == 0:
                    return

    async with runner:
        for _ in range(dice.randint(1, 4)):
            message = next_message(events, outside)
            events.clear()
            with suppress(Exception):
                patience = dice.choice([0.005, *[60] * 9])
                await asyncio.wait_for(turn(message, dice.choice([1, 3, *[-1] * 14])), patience)


def record(seed, folder):
    outside = Outside(seed)
    return converse(recording_runner(build_app(seed, outside)[1], folder), outside)


def false_alarm(seed, folder, seen):
    """The report of a difference, if the unchanged app shows one."""
    [file] = folder.glob("*.jsonl")
    shape, app = build_app(seed, outside := Outside(seed))
    result = marbles.replay(file, app)
    assert outside.calls == 0
    seen.update([shape, *(line.get("outcome", line["type"]) for line in lines_of(file))])
    return next((f"Seed {seed}, {shape}: {each}" for each in result.differences), None)


async def record_all(folders):
    """A few at a time, so that their timing is disturbed as it is in a service."""
    room = asyncio.Semaphore(4)

    async def one(seed):
        async with room:
            await record(seed, folders[seed])

    await asyncio.gather(*map(one, folders))


def main(count, first=0):
    logging.disable()
    seen, alarms = Counter(), 0
    with tempfile.TemporaryDirectory() as top:
        folders = {seed: Path(top, str(seed)) for seed in range(first, first + count)}
        asyncio.run(record_all(folders))
        for seed, folder in folders.items():
            if report := false_alarm(seed, folder, seen):
                alarms += 1
                print(report, end="\n\n", flush=True)
    print(f"{alarms} false alarms in {count} conversations.", dict(seen))
    return alarms


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) > 0)
