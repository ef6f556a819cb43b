"""Seeded live conversations, with barge-ins, lost sockets, failing stores and callers who leave."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from google.genai import types

from rxadk import BaseLlm, BasePlugin, Completable, InMemoryRunner, LiveRequest, LlmAgent, RunOutcome
from rxadk.models import LiveConnection
from rxadk.plugins import GuardrailPlugin, RedactionPlugin, RetryPlugin, TimeoutPlugin, TokenBudgetPlugin
from rxadk.testing.harness import Clock, quiet_runs

SECRET = "sk-123456"
PLUGINS = [
    lambda: RedactionPlugin([r"sk-\d{6}"]),
    lambda: GuardrailPlugin(deny_output="sk-"),
    lambda: RetryPlugin(jitter=False),
    lambda: TimeoutPlugin(5),
    lambda: TokenBudgetPlugin(10_000),
]


class Service(BaseLlm):
    """A handle restores what it knew when it gave that handle. It pays for a `pay` that it has no call for."""

    def __init__(self, world):
        super().__init__("live")
        self.world, self.snapshots, self.open = world, {}, 0

    def generate_content(self, llm_request, stream=False):
        raise AssertionError("A live run made a text call.")

    @asynccontextmanager
    async def connect(self, llm_request, run_config, handle):
        await self.world.pause(30)
        connection = Connection(self, list(self.snapshots.get(handle, ())))
        self.open += 1
        try:
            yield connection
        finally:
            self.open -= 1
            connection.stop()


class Connection(LiveConnection):
    def __init__(self, service, known):
        self.service, self.world, self.known = service, service.world, known
        self.out, self.count, self.reply, self.call = asyncio.Queue(), 0, None, None
        self.is_lost = False
        self.trouble = asyncio.create_task(self._trouble())

    def stop(self):
        self.is_lost = True
        for task in filter(None, (self.trouble, self.reply)):
            task.cancel()

    async def _trouble(self):
        if self.world.troubles and self.world.random.random() < 0.7:
            self.world.troubles -= 1
            await self.world.pause(400)
            if self.world.random.random() < 0.5:
                self._say(go_away={"time_left": "0.2s"})
                await asyncio.sleep(0.2)
            self.out.put_nowait(None)
            self.stop()

    async def receive(self):
        if (message := await self.out.get()) is None:
            raise ConnectionError("simulated")
        return message

    def _say(self, **message):
        self.out.put_nowait(types.LiveServerMessage.model_validate(message))

    async def send(self, message):
        if self.is_lost:
            return 1  # Into the void, as with a socket that is not yet known to be lost.
        self.count += 1
        if isinstance(message, LiveRequest):
            self._hear(message.blob.data.decode())
        elif isinstance(message, types.LiveClientToolResponse):
            if [each.id for each in message.function_responses] != [self.call]:
                self.world.broken.append("A result was sent for a call that is not open.")
            self.call, self.reply = None, asyncio.create_task(self._reply(""))
        else:
            parts = [part for turn in message.turns for part in turn.parts]
            self.known += [part.text or (part.function_call and part.function_call.id) for part in parts]
            self._barge_in()
            if message.turn_complete:
                self.reply = asyncio.create_task(self._reply(parts[-1].text or ""))
        return 1

    def _hear(self, words):
        if words in self.known:
            self.world.broken.append(f"The model got {words!r} twice.")
        self.known.append(words)
        self._barge_in()
        for piece in (words[:2], words[2:]):
            self._say(server_content={"input_transcription": {"text": piece}})
        if self.world.marks_transcripts:
            self._say(server_content={"input_transcription": {"finished": True}})
        self.reply = asyncio.create_task(self._reply(words))

    def _barge_in(self):
        if self.call:
            self._say(tool_call_cancellation={"ids": [self.call]})
        if self.call or (self.reply and self.reply.cancel()):
            self._say(server_content={"interrupted": True})
            self._say(server_content={"turn_complete": True})
        self.call = None

    async def _reply(self, words):
        await self.world.pause(30)
        if words.startswith("pay") and f"call {words}" not in self.known:
            self.call = f"call {words}"
            self.known.append(self.call)
            self._say(
                tool_call={"function_calls": [{"id": self.call, "name": "pay", "args": {"key": words}}]}
            )
            return
        for piece in (SECRET[:2], SECRET[2:]) if words.startswith("leak") else ("re ", words or "result"):
            sound = {"data": words.encode() or b"-", "mime_type": "audio/pcm"}
            self._say(server_content={"model_turn": {"parts": [{"inline_data": sound}]}})
            self._say(server_content={"output_transcription": {"text": piece}})
            await self.world.pause(30)
        self._say(server_content={"turn_complete": True}, usage_metadata={"total_token_count": 1})
        self.service.snapshots[handle := f"h{len(self.service.snapshots)}"] = list(self.known)
        self._say(
            session_resumption_update={"new_handle": handle, "last_consumed_client_message_index": self.count}
        )


class World(BasePlugin):
    def __init__(self, seed):
        super().__init__("world")
        self.random = draw = random.Random(seed)
        self.troubles, self.marks_transcripts = draw.choice([0, 1, 3]), draw.random() < 0.5
        self.said = [f"{draw.choice(['ask', 'pay', 'leak'])} {n}" for n in range(draw.randint(0, 5))] + [
            "last"
        ]
        self.leaves_after = draw.randint(1, 20) if draw.random() < 0.2 else None
        self.fails_at = draw.randint(1, 12) if draw.random() < 0.1 else None
        self.plugins = [make() for make in PLUGINS if draw.random() < 0.3]
        self.broken, self.paid, self.ends, self.events, self.typed = [], Counter(), [], [], []
        self.service = Service(self)

    async def pause(self, most):
        await asyncio.sleep(self.random.randint(0, most) / 1000)

    def on_run_end_callback(self, invocation_context, outcome):
        self.ends.append(outcome)

    async def before_persist_callback(self, invocation_context, event):
        await self.pause(3)
        if len(invocation_context.session.events) == self.fails_at and not event.get_function_responses():
            raise OSError("simulated")

    async def requests(self):
        for words in self.said:
            await self.pause(self.random.choice([5, 60, 300]))
            if self.random.random() < 0.5:
                self.typed.append(words)
                yield LiveRequest(content=types.UserContent(words))
            else:
                yield LiveRequest(blob=types.Blob(data=words.encode(), mime_type="audio/pcm"))

    async def play(self):
        async def pay(key: str, tool_context):
            await self.pause(60)
            self.paid[key] += 1
            tool_context.state[key] = True
            return {"paid": key}

        agent = LlmAgent("clerk", model=self.service, tools=[pay])
        runner = InMemoryRunner(agent, app_name="a", plugins=[self, *self.plugins], auto_create_session=True)
        try:
            async with runner.run_live(
                user_id="u", session_id="s", live_request_queue=self.requests()
            ).open() as run:
                async for event in run:
                    self.events.append(event)
                    await self.pause(self.random.choice([0, 0, 20]))
                    if len(self.events) == self.leaves_after:
                        break
        except OSError as error:
            assert str(error) == "simulated"
        self.session = await runner.session_service.get_session(app_name="a", user_id="u", session_id="s")

    def broken_laws(self):
        yield from self.broken
        stored = self.session.events
        ids = Counter(event.id for event in stored)
        results = [each.response for event in stored for each in event.get_function_responses()]
        if len(self.ends) != 1 or self.service.open:
            yield f"Law 7: the run ended as {self.ends}, with {self.service.open} sockets open."
        if any(ids[event.id] != 1 for event in self.events if not event.partial):
            yield "Law 2: an event that the caller got is not stored once."
        if any(count > 1 for count in self.paid.values()):
            yield f"Law 2: the payments are {self.paid}."
        if any({"paid": key} not in results for key in self.paid) or set(self.session.state) != set(
            self.paid
        ):
            yield f"Law 2 or 3: {self.paid} left {results} and {self.session.state}."
        if "inline_data" in self.session.model_dump_json(exclude_none=True):
            yield "Sound is stored."
        if any(plugin.name in ("redaction", "guardrail") for plugin in self.plugins):
            spoken = "".join(e.output_transcription.text for e in self.events if e.output_transcription)
            if SECRET in f"{spoken} {stored}" or "data=b'leak" in str(self.events):
                yield "Law 5: the secret, or its sound, got out."
        if self.ends == [RunOutcome.COMPLETED] and self.leaves_after is None:
            heard = "".join(event.text for event in stored if event.author == "user")
            if wrong := [words for words in self.said if heard.count(words) != 1]:
                yield f"Law 6: {wrong} is not stored once, in {heard!r}."
            if not any(event.text.endswith("re last") and not event.interrupted for event in stored):
                yield "Law 6: the last message got no whole reply."


def broken_laws(seed):
    world, clock = World(seed), Clock()
    with quiet_runs():
        played = clock.call(lambda: Completable.from_async(world.play).test(clock))
        clock.play("The conversation never ends.", lambda: played.completed or played.error is not None)
    return list(world.broken_laws()) if played.completed else [f"Law 7: it hung or failed: {played.error!r}"]


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 300), marks=pytest.mark.slow)], ids=str)
def test_live_conversations_keep_the_laws(seeds):
    assert {seed: broken for seed in seeds if (broken := broken_laws(seed))} == {}
