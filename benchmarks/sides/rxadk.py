"""rxadk, with plugins that implement every hook but wrap_run and wrap_agent."""

import tempfile
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import rxadk
from benchmarks.sides.adk_shaped import AsyncHooks, Rows, scripted
from benchmarks.work import LiveSession, Measure, repeated
from rxadk import BaseLlm, BasePlugin, Completable, LlmResponse, Maybe, RunConfig, StreamingMode


class Passing(BasePlugin):
    def on_user_message_callback(self, invocation_context, user_message):
        return Maybe.empty()

    def before_run_callback(self, invocation_context):
        return Maybe.empty()

    def on_event_callback(self, invocation_context, event):
        return Maybe.empty()

    def after_run_callback(self, invocation_context):
        return Completable.complete()

    def on_run_error_callback(self, invocation_context, error):
        return Completable.complete()

    def before_agent_callback(self, agent, callback_context):
        return Maybe.empty()

    def after_agent_callback(self, agent, callback_context):
        return Maybe.empty()

    def on_agent_error_callback(self, agent, callback_context, error):
        return Completable.complete()

    def before_model_callback(self, callback_context, llm_request):
        return Maybe.empty()

    def after_model_callback(self, callback_context, llm_response):
        return Maybe.empty()

    def on_model_error_callback(self, callback_context, llm_request, error):
        return Maybe.empty()

    def before_tool_callback(self, tool, tool_args, tool_context):
        return Maybe.empty()

    def after_tool_callback(self, tool, tool_args, tool_context, result):
        return Maybe.empty()

    def on_tool_error_callback(self, tool, tool_args, tool_context, error):
        return Maybe.empty()

    def before_persist_callback(self, invocation_context, event):
        return Maybe.empty()

    def on_run_end_callback(self, invocation_context, outcome):
        return Completable.complete()

    def wrap_model(self, callback_context, llm_request, source):
        return source

    def wrap_tool(self, tool, tool_args, tool_context, source):
        return source

    def close(self):
        return Completable.complete()


class AsyncPassing(AsyncHooks, Passing):
    pass


class Model(BaseLlm):
    def __init__(self, **script):
        super().__init__("scripted")
        self.script = script

    def generate_content(self, llm_request, stream=False):
        return scripted(LlmResponse, llm_request.contents, stream, **self.script)


class Side(Rows):
    api = rxadk
    model = Model

    def __init__(self, async_hooks=False):
        self.passing_plugin = AsyncPassing if async_hooks else Passing

    def live_model(self, messages):
        class Connection(LiveSession):
            receive = LiveSession.next_message

        class Live(Model):
            def connect(self, llm_request, run_config, handle):
                return nullcontext(Connection(messages))

        return Live()

    def live_queue(self):
        return rxadk.LiveRequestQueue()

    def gemini(self, base_url):
        return rxadk.Gemini(model="gemini-3.5-flash", api_key="dummy", base_url=base_url)

    def sqlite(self, path):
        return rxadk.DatabaseSessionService(f"sqlite:///{path}")

    def streaming(self):
        return RunConfig(streaming_mode=StreamingMode.SSE)

    async def bare_turn(self, times=500):
        return await self.turn(times, plugins=0)

    async def built_turn(self, times=500):
        return await repeated(lambda: self.ask(self.runner(plugins=[])), times)

    async def watched_turn(self, times=500):
        runner = self.runner()
        runner.dispatch_records.subscribe(lambda record: None)
        return await repeated(lambda: self.ask(runner), times)

    @asynccontextmanager
    async def production(self, model=None, on_sqlite=False, recorded=False):
        """Each turn has its own instruction, so that the cache misses and the work stays the same."""
        from opentelemetry.sdk.trace import TracerProvider

        from rxadk.examples.production import build_plugins
        from rxadk.plugins import RecordingPlugin

        with tempfile.TemporaryDirectory() as folder:
            plugins = build_plugins(
                rate="1000000/second",
                audit_log=Path(folder) / "audit.jsonl",
                tracer_provider=TracerProvider(),
            )
            if recorded:
                plugins.append(RecordingPlugin(Path(folder) / "recordings"))
            sessions = self.sqlite(Path(folder) / "sessions.db") if on_sqlite else None
            async with self.runner(model, plugins, sessions) as runner:
                runner.agent.instruction = lambda context: context.invocation_id
                yield runner
            await runner.session_service.close()

    async def production_turn(self, times=500):
        async with self.production() as runner:
            return await repeated(lambda: self.ask(runner), times)

    async def recorded_turn(self, times=500):
        """The time includes writing the files, and every turn must have one."""
        async with self.production(recorded=True) as runner:
            recorder = runner.plugin_manager.plugins[-1]
            with Measure(times) as measure:
                for _ in range(times):
                    await self.ask(runner)
                await recorder.flush()
            assert not recorder.get_drop_stats()
            return measure

    async def production_chunk(self, chunks=2000):
        async with self.production(self.model(chunks=chunks)) as runner:
            with Measure(chunks) as measure:
                await self.ask(runner, run_config=self.streaming())
            # Redaction holds back the last words, which come only in the whole reply. So the events cannot be equal.
            assert measure.work["answers"] and measure.work["events"] > 0.99
            return measure

    async def production_history(self, length, times=5):
        """The turns of a conversation that is going on, so this process has read the session before."""
        async with self.production(on_sqlite=True) as runner:
            session = await self.long_session(runner, length)
            await self.ask(runner, session)
            return await repeated(lambda: self.ask(runner, session), times)

    async def ask_plugins(self, runner, callback_context, llm_request, times):
        manager = runner.plugin_manager
        for _ in range(times):
            await manager.before_model_callback(callback_context, llm_request)
