import asyncio
from contextlib import suppress

import pytest
from google.genai import types

from rxadk import App, BasePlugin, Gemini, InMemoryRunner, LiveRequestQueue, LlmAgent
from tests.support.live_server import LiveServer, write_certificate


class Ends(BasePlugin):
    def __init__(self):
        super().__init__("ends")
        self.outcomes = []

    def on_run_end_callback(self, invocation_context, outcome):
        self.outcomes.append(outcome)


class Call:
    """A live run that is read in the background."""

    def __init__(self, runner, ends, requests, config):
        self.runner, self.outcomes, self.events = runner, ends.outcomes, []
        self.queue = LiveRequestQueue()
        self.run = runner.run_live(
            user_id="u", session_id="s", live_request_queue=requests or self.queue, run_config=config
        )
        self._unread = asyncio.Queue()
        self.task = asyncio.create_task(self._read())

    async def _read(self):
        try:
            async for event in self.run:
                self.events.append(event)
                self._unread.put_nowait(event)
        finally:
            self._unread.put_nowait(None)

    def speak(self, data=b"\0\0"):
        self.queue.send_realtime(types.Blob(data=data, mime_type="audio/pcm;rate=16000"))

    async def until(self, is_wanted=lambda event: event.turn_complete):
        async with asyncio.timeout(30):
            while (event := await self._unread.get()) is not None:
                if is_wanted(event):
                    return event
        await self.task
        raise AssertionError(f"The run ended after {self.events}.")

    async def end(self):
        self.queue.close()
        await asyncio.wait_for(self.task, 30)

    async def session(self):
        return await self.runner.session_service.get_session(app_name="shop", user_id="u", session_id="s")

    async def stored(self):
        return [(event.author, event.text) for event in (await self.session()).events if event.text]

    @property
    def sound(self):
        parts = [part for event in self.events if event.content for part in event.content.parts]
        return b"".join(part.inline_data.data for part in parts if part.inline_data)


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("live"))


@pytest.fixture
async def server(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with LiveServer(certificate) as server:
        yield server


@pytest.fixture
def gemini(server, request, monkeypatch):
    if getattr(request, "param", None) == "vertex":  # With a key, so that no credentials are looked for.
        monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    return Gemini("gemini-live-2.5-flash", api_key="dummy", base_url=server.url)


@pytest.fixture
async def call(gemini):
    calls = []

    def start(*plugins, requests=None, config=None, store=None, compaction=None, **agent):
        clerk = LlmAgent("clerk", **{"model": gemini} | agent)
        plugins = [ends := Ends(), *plugins]
        app = App(name="shop", root_agent=clerk, plugins=plugins, events_compaction_config=compaction)
        runner = InMemoryRunner(app=app, session_service=store, auto_create_session=True)
        calls.append(Call(runner, ends, requests, config))
        return calls[-1]

    yield start
    for each in calls:
        if not each.task.done():
            each.task.cancel()
            with suppress(asyncio.CancelledError):
                await each.task
    await gemini.close()
