"""google-adk, with plugins that implement all fifteen of its hooks."""

from contextlib import nullcontext
from types import SimpleNamespace

from google import genai
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService

from benchmarks.sides.adk_shaped import AsyncHooks, Rows, scripted
from benchmarks.work import LiveSession


class Passing(AsyncHooks, BasePlugin):
    pass


class Model(BaseLlm):
    script: dict

    def generate_content_async(self, llm_request, stream=False):
        return scripted(LlmResponse, llm_request.contents, stream, **self.script)


class Side(Rows):
    api = SimpleNamespace(
        App=App,
        BasePlugin=BasePlugin,
        Event=Event,
        InMemorySessionService=InMemorySessionService,
        LlmAgent=LlmAgent,
        Runner=Runner,
    )
    passing_plugin = Passing

    def model(self, **script):
        return Model(model="scripted", script=script)

    def live_model(self, messages):
        from google.adk.models.gemini_llm_connection import GeminiLlmConnection

        class Live(Model):
            def connect(self, llm_request):
                return nullcontext(GeminiLlmConnection(LiveSession(messages)))

        return Live(model="scripted", script={})

    def live_queue(self):
        from google.adk.agents import LiveRequestQueue

        return LiveRequestQueue()

    def gemini(self, base_url):
        from google.adk.models import Gemini

        options = {"base_url": base_url, "api_version": "v1beta"}
        return Gemini(
            model="gemini-3.5-flash",
            client=genai.Client(vertexai=False, api_key="dummy", http_options=options),
        )

    def sqlite(self, path, service="database", wal=False):
        import sqlite3
        from contextlib import closing

        from google.adk.sessions import DatabaseSessionService
        from google.adk.sessions.sqlite_session_service import SqliteSessionService

        if wal:  # The file remembers it. Every commit is still synced, as SQLite's default asks.
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA journal_mode=WAL")
        return (
            DatabaseSessionService(f"sqlite+aiosqlite:///{path}")
            if service == "database"
            else SqliteSessionService(str(path))
        )

    def streaming(self):
        return RunConfig(streaming_mode=StreamingMode.SSE)

    async def ask_plugins(self, runner, callback_context, llm_request, times):
        manager = runner.plugin_manager
        for _ in range(times):
            await manager.run_before_model_callback(
                callback_context=callback_context, llm_request=llm_request
            )
