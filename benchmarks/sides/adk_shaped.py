"""The rows, written once for rxadk and google-adk, whose runners take the same calls."""

import asyncio
import gc
import resource
import tempfile
from pathlib import Path

from benchmarks.work import (
    ANSWER,
    INSTRUCTION,
    PLUGINS,
    QUESTION,
    USAGE,
    Measure,
    look_up_order,
    past_message,
    pause,
    repeated,
    reply_to,
    said,
    spoken_reply,
    tally,
)

APP = {"app_name": "bench", "user_id": "u"}


async def scripted(response, contents, stream, delay=0.0, chunks=0, reads_all=False):
    await pause(delay)
    if reads_all:
        tally["characters read"] += sum(
            len(part.text or "") for content in contents for part in content.parts
        )
    if stream:
        for _ in range(chunks):
            yield response(content=said("model", "word "), partial=True)
        yield response(content=said("model", ANSWER), usage_metadata=USAGE)
    else:
        yield response(content=reply_to(contents), usage_metadata=USAGE)


class Rows:
    """A subclass gives `api`, `passing_plugin`, `model`, `gemini`, `sqlite`, `ask_plugins` and `streaming`."""

    def runner(self, model=None, plugins=None, sessions=None, **agent_options):
        agent = self.api.LlmAgent(
            name="clerk",
            model=model or self.model(),
            instruction=INSTRUCTION,
            tools=[look_up_order],
            **agent_options,
        )
        app = self.api.App(
            name="bench", root_agent=agent, plugins=self.plugins() if plugins is None else plugins
        )
        return self.api.Runner(app=app, session_service=sessions or self.api.InMemorySessionService())

    def plugins(self, count=PLUGINS):
        return [self.passing_plugin(f"p{index}") for index in range(count)]

    async def ask(self, runner, session=None, run_config=None):
        session = session or await runner.session_service.create_session(**APP)
        message = said("user", QUESTION)
        async for event in runner.run_async(
            user_id="u", session_id=session.id, new_message=message, run_config=run_config
        ):
            tally["events"] += 1
            tally["answers"] += event.content.parts[0].text == ANSWER

    async def long_session(self, runner, length):
        session = await runner.session_service.create_session(**APP)
        for index in range(length):
            author, content = past_message(index)
            event = self.api.Event(author=author, content=content, invocation_id=f"past-{index // 2}")
            await runner.session_service.append_event(session, event)
        return session

    async def with_history(self, runner, length, times):
        measure = Measure(times)
        for _ in range(times):
            session = await self.long_session(runner, length)
            with measure:
                await self.ask(runner, session)
            await runner.session_service.delete_session(**APP, session_id=session.id)
        return measure

    async def hooks_reached(self):
        """A last plugin counts the hooks that both contracts have, which it sees only if all ten passed."""
        runner = self.runner(plugins=[*self.plugins(), counting_plugin(self.api.BasePlugin)])
        return await repeated(lambda: self.ask(runner), 1)

    async def dispatch(self, times=20_000):
        measure = Measure(times)

        async def inside_a_run(callback_context, llm_request):
            if not measure.seconds:
                with measure:
                    await self.ask_plugins(runner, callback_context, llm_request, times)

        runner = self.runner(before_model_callback=inside_a_run)
        await self.ask(runner)
        return measure

    async def turn(self, times=500, plugins=PLUGINS):
        runner = self.runner(plugins=self.plugins(plugins))
        return await repeated(lambda: self.ask(runner), times)

    async def history(self, length=1000, reads_all=False):
        return await self.with_history(self.runner(self.model(reads_all=reads_all)), length, 3)

    async def next_turn(self, length=1000, times=20):
        """Later turns of one long session, with a hook that reads the last message. The first is not timed."""

        def read_last(callback_context, llm_request):
            tally["parts read"] += len(llm_request.contents[-1].parts)

        runner = self.runner(before_model_callback=read_last)
        session = await self.long_session(runner, length)
        await self.ask(runner, session)
        return await repeated(lambda: self.ask(runner, session), times)

    async def chunk(self, chunks=2000):
        runner = self.runner(self.model(chunks=chunks))
        with Measure(chunks) as measure:
            await self.ask(runner, run_config=self.streaming())
        return measure

    async def live_chunk(self, chunks=2000):
        """From the SDK's parsed message to the caller. `live_model` and `live_queue` come from the subclass."""
        runner, queue = self.runner(self.live_model(spoken_reply(chunks))), self.live_queue()
        session = await runner.session_service.create_session(**APP)
        queue.send_content(said("user", QUESTION))
        with Measure(chunks) as measure:
            events = aiter(runner.run_live(user_id="u", session_id=session.id, live_request_queue=queue))
            async for event in events:
                if event.turn_complete:
                    break
                if event.content and (sound := event.content.parts[0].inline_data):
                    tally["bytes of sound"] += len(sound.data)
        await events.aclose()
        return measure

    async def concurrent(self, turns=1000):
        runner = self.runner(self.model(delay=0.02))
        with Measure(1) as measure:
            await asyncio.gather(*(self.ask(runner) for _ in range(turns)))
        return measure

    async def concurrent_uncollected(self, turns=1000):
        """With Python's cycle collector paused, to tell its share of the growth from the runtime's."""
        gc.collect()
        gc.disable()
        try:
            return await self.concurrent(turns)
        finally:
            gc.enable()

    async def concurrent_memory(self):
        """Meant for a new process. Gives the growth of peak memory, in bytes, where others give seconds."""
        await self.concurrent(5)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        measure = await self.concurrent()
        measure.seconds = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
        return measure

    async def gemini_turn(self, base_url):
        runner = self.runner(self.gemini(base_url))
        await self.ask(runner)  # Builds the client and opens the connection.
        return await self.with_history(runner, 200, 3)

    async def sqlite_turn(self, times=20, **options):
        with tempfile.TemporaryDirectory() as folder:
            sessions = self.sqlite(Path(folder) / "sessions.db", **options)
            runner = self.runner(sessions=sessions)
            await self.ask(runner)  # Makes the tables.
            measure = await repeated(lambda: self.ask(runner), times)
            if hasattr(sessions, "close"):
                await sessions.close()
        return measure

    async def first_event(self):
        runner = self.runner()
        session = await runner.session_service.create_session(**APP)
        await anext(
            aiter(runner.run_async(user_id="u", session_id=session.id, new_message=said("user", QUESTION)))
        )


def counting_plugin(base):
    def counter(hook):
        async def count(self, **_):
            tally[hook] += 1

        return count

    steps = [f"{when}_{what}" for when in ("before", "after") for what in ("run", "agent", "model", "tool")]
    hooks = [f"{step}_callback" for step in (*steps, "on_user_message", "on_event")]
    return type("Counting", (base,), {hook: counter(hook) for hook in hooks})(name="counting")


class AsyncHooks:
    """Every hook of ADK Python, written its way. Both runtimes take this class as it is."""

    async def on_user_message_callback(self, *, invocation_context, user_message):
        return None

    async def before_run_callback(self, *, invocation_context):
        return None

    async def on_event_callback(self, *, invocation_context, event):
        return None

    async def after_run_callback(self, *, invocation_context):
        return None

    async def on_run_error_callback(self, *, invocation_context, error):
        return None

    async def before_agent_callback(self, *, agent, callback_context):
        return None

    async def after_agent_callback(self, *, agent, callback_context):
        return None

    async def on_agent_error_callback(self, *, agent, callback_context, error):
        return None

    async def before_model_callback(self, *, callback_context, llm_request):
        return None

    async def after_model_callback(self, *, callback_context, llm_response):
        return None

    async def on_model_error_callback(self, *, callback_context, llm_request, error):
        return None

    async def before_tool_callback(self, *, tool, tool_args, tool_context):
        return None

    async def after_tool_callback(self, *, tool, tool_args, tool_context, result):
        return None

    async def on_tool_error_callback(self, *, tool, tool_args, tool_context, error):
        return None

    async def close(self):
        return None
