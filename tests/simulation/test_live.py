"""Seeded live conversations, with barge-ins, lost sockets, failing stores and callers who leave.

Messages take time in both directions, so sound crosses handles, and a lost socket loses what is on the wire.
"""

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

SECRET, SILENCE = "sk-123456", "~"
PLUGINS = [
    lambda: RedactionPlugin([r"sk-\d{6}"]),
    lambda: GuardrailPlugin(deny_output="sk-"),
    lambda: GuardrailPlugin(deny_input="never said", name="input_guard"),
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
        connection = Connection(self, *map(list, self.snapshots.get(handle, ((), ()))))
        self.world.resumes += handle is not None
        self.open += 1
        try:
            yield connection
        finally:
            self.open -= 1
            connection.stop()


class Wire:
    """One direction. It keeps the order."""

    def __init__(self, world):
        self.world, self.queue, self.clock = world, asyncio.Queue(), asyncio.get_running_loop().time

    def put(self, message):
        self.queue.put_nowait((self.clock() + self.world.random.uniform(0, self.world.latency), message))

    async def get(self):
        due, message = await self.queue.get()
        await asyncio.sleep(max(0, due - self.clock()))
        return message


class Connection(LiveConnection):
    def __init__(self, service, known, speech):
        self.service, self.world, self.known, self.speech = service, service.world, known, speech
        self.up, self.down = Wire(self.world), Wire(self.world)
        self.sent, self.count, self.reply, self.call = [], 0, None, None
        self.seconds = 0.0  # Of the sound that has come.
        self.tasks = [asyncio.create_task(each()) for each in (self._serve, self._trouble, self._tick)]

    def stop(self):
        for task in filter(None, (*self.tasks, self.reply)):
            task.cancel()

    async def _trouble(self):
        if self.world.troubles and self.world.random.random() < 0.8:
            self.world.troubles -= 1
            await self.world.pause(600)
            if self.world.random.random() < 0.3:
                self._say(go_away={"time_left": "0.2s"})
                await asyncio.sleep(0.2)
            while not self.down.queue.empty():
                self.down.queue.get_nowait()
            self.down.put(None)
            self.stop()

    async def _tick(self):
        for _ in range(self.world.random.choice([0, 20])):
            await self.world.pause(100)
            self._give_handle()

    def _give_handle(self):
        if not (self.call or (self.reply and not self.reply.done())):
            handle = f"h{len(self.service.snapshots)}"
            self.service.snapshots[handle] = list(self.known), list(self.speech)
            self.world.crossings += any(each != SILENCE for each in self.sent[self.count :])
            index = {"last_consumed_client_message_index": self.count} if self.world.is_vertex else {}
            self._say(session_resumption_update={"new_handle": handle, **index})

    async def receive(self):
        if (message := await self.down.get()) is None:
            raise ConnectionError("simulated")
        return message

    def _say(self, **message):
        self.down.put(types.LiveServerMessage.model_validate(message))

    def _say_activity(self, kind):
        if self.world.gives_offsets:
            self._say(voice_activity={"voice_activity_type": kind, "audio_offset": f"{self.seconds:.3f}s"})

    async def send(self, message):
        self.sent.append(message.blob.data.decode().strip() if isinstance(message, LiveRequest) else None)
        self.up.put(message)
        return 1

    async def _serve(self):
        while True:
            message = await self.up.get()
            self.count += 1
            if isinstance(message, LiveRequest):
                self.seconds += len(message.blob.data) / 32_000
                self._hear(message.blob.data.decode().strip())
            elif isinstance(message, types.LiveClientToolResponse):
                ids = [each.id for each in message.function_responses]
                if ids == [self.call]:
                    self.call, self.reply = None, asyncio.create_task(self._reply(""))
                elif ids[0] not in self.known:  # Else it has crossed its cancellation.
                    self.world.broken.append("A result was sent for a call that was never made.")
            else:
                parts = [part for turn in message.turns for part in turn.parts]
                self.known += [part.function_call.id for part in parts if part.function_call]
                for turn in message.turns:
                    self._learn(turn.parts[0].text or "" if turn.role == "user" else "")
                self._barge_in()
                if message.turn_complete:
                    self.reply = asyncio.create_task(self._reply(parts[-1].text or ""))

    def _learn(self, text):
        self.world.broken += [f"The model got {word!r} twice." for word in text.split() if word in self.known]
        self.known += text.split()

    def _hear(self, word):
        if word != SILENCE:
            self._learn(word)
            if not self.speech:
                self._say_activity("ACTIVITY_START")
            self._barge_in()
            self.speech.append(word)
            if self.world.transcribes_at_once:
                self._say(server_content={"input_transcription": {"text": f"{word} "}})
        elif self.speech:
            words, self.speech = " ".join(self.speech), []
            if self.world.gives_offsets == "first":
                self._say_activity("ACTIVITY_END")
            if not self.world.transcribes_at_once:
                self._say(server_content={"input_transcription": {"text": f"{words} "}})
            if self.world.marks_transcripts:
                self._say(server_content={"input_transcription": {"finished": True}})
            if self.world.gives_offsets == "last":
                self._say_activity("ACTIVITY_END")
            self._barge_in()
            self.reply = asyncio.create_task(self._reply(words))

    def _barge_in(self):
        if self.call:
            self._say(tool_call_cancellation={"ids": [self.call]})
        if self.call or (self.reply and self.reply.cancel()):
            self._say(server_content={"interrupted": True})
            self._say(server_content={"turn_complete": True})
        self.call = self.reply = None

    async def _reply(self, words):
        await self.world.pause(30)
        self.world.last_known, first = list(self.known), words.partition(" ")[0]
        if first.startswith("pay") and f"call-{first}" not in self.known:
            self.call = f"call-{first}"
            self.known.append(self.call)
            call = {"id": self.call, "name": "pay", "args": {"key": first}}
            self._say(tool_call={"function_calls": [call]})
            return
        for piece in (SECRET[:2], SECRET[2:]) if first.startswith("leak") else ("re ", "ply"):
            sound = {"data": first.encode() or b"-", "mime_type": "audio/pcm"}
            self._say(server_content={"model_turn": {"parts": [{"inline_data": sound}]}})
            self._say(server_content={"output_transcription": {"text": piece}})
            await self.world.pause(30)
        self._say(server_content={"turn_complete": True}, usage_metadata={"total_token_count": 1})
        self.reply = None
        self._give_handle()


class World(BasePlugin):
    def __init__(self, seed):
        super().__init__("world")
        self.random = draw = random.Random(seed)
        self.is_vertex, self.latency = seed % 2, draw.choice([0, 0.02, 0.06])
        self.troubles = draw.choice([0, 1, 3, 3])
        self.marks_transcripts, self.transcribes_at_once = draw.random() < 0.5, draw.random() < 0.5
        verbs = [*draw.choices(["ask", "pay", "leak"], k=draw.randint(0, 5)), "last"]
        self.said = [[f"{verb}{n}", f"now{n}"] for n, verb in enumerate(verbs)]
        self.leaves_after = draw.randint(1, 20) if draw.random() < 0.15 else None
        self.fails_at = draw.randint(1, 12) if draw.random() < 0.1 else None
        self.plugins = [make() for make in PLUGINS if draw.random() < 0.3]
        self.broken, self.paid, self.ends, self.events = [], Counter(), [], []
        self.last_known, self.crossings, self.resumes = [], 0, 0
        self.gives_offsets = draw.choice([None, None, "first", "last"])  # Beside the transcript's end.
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
            is_typed = self.random.random() < 0.3
            quiet = [SILENCE] * self.random.choice([0, 2, 12])
            for sound in quiet if is_typed else [*quiet, *words, SILENCE]:
                await self.pause(50)
                yield LiveRequest(blob=types.Blob(data=sound.encode().ljust(640), mime_type="audio/pcm"))
            if is_typed:
                yield LiveRequest(content=types.UserContent(" ".join(words)))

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
            assert type(error) is OSError, error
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
            yield from self._lost_or_repeated(stored)

    def _lost_or_repeated(self, stored):
        heard = " ".join(event.text for event in stored if event.author == "user").split()
        is_told = any(event.error_code == "SPEECH_MAY_BE_LOST" for event in self.events)
        if is_told and self.gives_offsets == "first":
            yield "Law 6: speech is in doubt, although the server said where each turn ended."
        for place, words in (("stored", heard), ("known to the model", self.last_known)):
            for word in (word for words in self.said for word in words):
                if words.count(word) > 1 or not (word in words or is_told):
                    yield f"Law 6: {word} is not {place} once, in {words}."
        last = [event for event in stored if event.content and not event.get_function_responses()][-1]
        if (last.author == "user" or last.interrupted) and not is_told:
            yield "Law 6: the last message got no whole reply."


def broken_laws(world):
    clock = Clock()
    with quiet_runs():
        played = clock.call(lambda: Completable.from_async(world.play).test(clock))
        clock.play("The conversation never ends.", lambda: played.completed or played.error is not None)
    return list(world.broken_laws()) if played.completed else [f"Law 7: it hung or failed: {played.error!r}"]


@pytest.mark.parametrize("seeds", [range(28), pytest.param(range(28, 200), marks=pytest.mark.slow)], ids=str)
def test_live_conversations_keep_the_laws(seeds):
    worlds = {seed: World(seed) for seed in seeds}
    assert {seed: broken for seed, world in worlds.items() if (broken := broken_laws(world))} == {}
    for count in ("crossings", "resumes"):
        assert {world.is_vertex for world in worlds.values() if getattr(world, count)} == {0, 1}
