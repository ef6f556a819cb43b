"""Replaying an unchanged app."""

import asyncio
import random
import time
from collections import Counter

import pytest
from google.genai.errors import ClientError
from google.genai.types import Part
from reactivex.testing import TestScheduler

from rxadk import (
    AgentTool,
    App,
    BaseAgent,
    BasePlugin,
    BaseToolset,
    Completable,
    Event,
    EventsCompactionConfig,
    FunctionTool,
    InMemoryRunner,
    LlmAgent,
    LlmEventSummarizer,
    LlmResponse,
    ParallelAgent,
    PluginManager,
    SequentialAgent,
    plugins,
)
from rxadk.models import is_transient, retry_after
from rxadk.testing import ScriptedLlm, make_request, marbles
from rxadk.text import Refusal
from tests.testing.replay import generated
from tests.testing.replay.support import (
    STREAMING,
    approval,
    lines_of,
    record,
    recording_runner,
    say,
    write_edited,
)

CALL = ScriptedLlm.call("look_up", {"key": "a"})


def look_up(key: str, tool_context):
    """Find a value."""
    tool_context.state["found"] = key
    look_up.calls += 1
    return {"value": 1}


look_up.calls = 0


def app_of(turns=(), *stack, tools=(look_up,), **options):
    """With no turns, a call to its model fails."""
    agent = LlmAgent("clerk", model=ScriptedLlm(turns), tools=tools, **options)
    return App(name="shop", root_agent=agent, plugins=stack)


def test_a_conversation_replays_with_no_model_and_no_tool(tmp_path):
    file = record(app_of([CALL, "a", "b"]), tmp_path, "one", "two")
    calls, app = look_up.calls, app_of()
    result = marbles.replay(file, app)
    result.expect_same()
    assert [event.text for event in result.events] == ["", "", "a", "b"]
    assert (result.run_count, result.session.state) == (2, {"found": "a"})
    assert (look_up.calls, app.root_agent.model.requests) == (calls, [])


def test_the_result_is_a_marble_run_with_the_recorded_timing(tmp_path):
    app = app_of((), plugins.RetryPlugin(delay=0.002, jitter=False))
    app.root_agent.model = marbles.model("---#", "-a|", error=ConnectionError("lost"))
    with recording_runner(app, tmp_path) as runner:
        marbles.run(runner)
    result = marbles.replay(next(tmp_path.iterdir()), app)
    result.expect_same()
    result.expect(
        """
        model   ^---#--^-a |
        events            a |
        """
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_generated_conversations_raise_no_alarm(seed, tmp_path, monkeypatch):
    """Recorded in virtual time here, so that a busy machine cannot change them."""
    monkeypatch.setattr(random, "uniform", random.Random(seed).uniform)  # A retry's wait.
    clock = TestScheduler()
    recorded = Completable.from_async(lambda: generated.record(seed, tmp_path)).test(clock)
    clock.advance_by(3600.0)
    assert recorded.completed
    assert generated.false_alarm(seed, tmp_path, Counter()) is None


def test_parallel_branches_keep_their_recorded_order(tmp_path):
    class SlowOutside(BasePlugin):
        async def after_model_callback(self, callback_context, llm_response):
            await asyncio.sleep(delays.get(callback_context.agent_name, 0))

    def build():
        fan = ParallelAgent("fan", sub_agents=[LlmAgent(name, model=ScriptedLlm([name])) for name in "ab"])
        root = SequentialAgent("all", sub_agents=[fan, LlmAgent("c", model=ScriptedLlm(["c"]))])
        return App(name="app", root_agent=root, plugins=[SlowOutside("slow")])

    delays = {"a": 0.02}
    file = record(build(), tmp_path)
    delays.clear()
    result = marbles.replay(file, build())
    result.expect_same()
    assert [event.text for event in result.events] == ["b", "a", "c"]


@pytest.mark.parametrize("confirmed", [True, False])
def test_a_confirmation_is_asked_and_answered_again(tmp_path, confirmed):
    def build(turns=(), ask=True):
        return app_of(turns, tools=[FunctionTool(look_up, require_confirmation=ask)])

    file = record(build([CALL, "a", "b"]), tmp_path, "go", approval(confirmed), "more")
    marbles.replay(file, build()).expect_same()
    with pytest.raises(AssertionError, match=r"cannot answer a call to tool 'look_up'.*confirmation"):
        marbles.replay(file, build(ask=False)).expect_same()


def test_an_approval_is_as_old_as_it_was(tmp_path, monkeypatch):
    app = app_of([CALL, "a"], tools=[FunctionTool(look_up, require_confirmation=True)])
    app.max_approval_age = 60
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda real=time.time: real() - 86400)
        file = record(app, tmp_path, "go", approval(True))
    marbles.replay(file, app).expect_same()


def test_the_agent_of_an_agent_tool_is_run_again(tmp_path):
    def build(instruction):
        child = LlmAgent("child", model=ScriptedLlm([["x", "y"]]), instruction=instruction)
        return app_of(
            [ScriptedLlm.call("child", {"request": "go"}), "a"], tools=[AgentTool(child, stream_events=True)]
        )

    file = record(build("Help."), tmp_path, run_config=STREAMING)
    marbles.replay(file, build("Help.")).expect_same()
    with pytest.raises(AssertionError, match=r"by agent 'child', request.config.system_instruction differs"):
        marbles.replay(file, build("Hinder.")).expect_same()


def test_the_progress_of_a_childs_parallel_tools_is_compared_call_by_call(tmp_path):
    async def count(key: str):
        """Count."""
        for number in range(2):
            await Completable.timer(0.001)
            yield f"{key}{number}"

    def build():
        calls = [Part.from_function_call(name="count", args={"key": key}) for key in "ab"]
        turns = [LlmResponse(content={"role": "model", "parts": calls}), "Counted."]
        child = LlmAgent("child", model=ScriptedLlm(turns), tools=[FunctionTool(count, streaming=True)])
        call = ScriptedLlm.call("child", {"request": "Count."})
        return app_of([call, "Done."], tools=[AgentTool(child, stream_events=True)])

    lines = lines_of(file := record(build(), tmp_path))
    places = [at for at, line in enumerate(lines) if "progress" in line.get("event", {})]
    by_call = sorted((lines[at] for at in places), key=lambda line: line["event"]["progress"]["value"])
    for at, line in zip(places, by_call, strict=True):  # As if one call had been quicker.
        lines[at] = line
    write_edited(file, lines)
    assert len(places) == 4
    marbles.replay(file, build()).expect_same()


def test_a_tool_replays_its_progress_and_parts_but_not_its_own_model_calls(tmp_path):
    async def look_up(key: str, tool_context):
        """Draw."""
        await tool_context.report_progress({"done": 1})
        await tool_context.call_model(ScriptedLlm(["inner"]), make_request()).ignore_elements()
        return Part.from_bytes(data=b"\xff\x00", mime_type="image/png")

    def build(turns=()):
        return app_of(turns, plugins.MultimodalToolResultsPlugin(), tools=[look_up])

    result = marbles.replay(record(build([CALL, "a"]), tmp_path), build())
    result.expect_same()
    assert [event.progress.value for event in result.events if event.progress] == [{"done": 1}]


def test_an_artifact_that_a_tool_saved_is_listed_again_and_keeps_its_version(tmp_path):
    async def look_up(key: str, tool_context):
        """Save."""
        await tool_context.save_artifact("a.txt", Part(text="One."))

    async def saves(tool, args, tool_context, tool_response):
        tool_context.state["files"] = await tool_context.list_artifacts()
        await tool_context.save_artifact("a.txt", Part(text="Two."))

    def build(turns=()):
        return app_of(turns, tools=[look_up], after_tool_callback=saves)

    result = marbles.replay(record(build([CALL, "a", CALL, "b"]), tmp_path, "one", "two"), build())
    result.expect_same()
    assert result.events[-2].actions.artifact_delta == {"a.txt": 3}


def test_a_remote_toolset_is_not_asked(tmp_path):
    class Remote(BaseToolset):
        in_replay = "recorded"

        def get_tools(self, readonly_context):
            assert is_up
            return [look_up]

    is_up = True
    file = record(app_of([CALL, "a"], tools=[Remote()]), tmp_path)
    is_up = False
    marbles.replay(file, app_of(tools=[Remote()])).expect_same()
    assert (
        marbles.replay(file, app_of(tools=[Remote(tool_filter=[])])).differences[0].path
        == "request.config.tools"
    )


def test_a_caller_who_left_leaves_again(tmp_path):
    with recording_runner(app_of([CALL, "never"]), tmp_path) as runner:
        events = runner.run(user_id="u", session_id="s", new_message="hi")
        next(events)
        events.close()
    result = marbles.replay(next(tmp_path.iterdir()), app_of())
    result.expect_same()
    assert (result.outcome, len(result.events)) == ("cancelled", 1)


def test_a_caller_who_left_at_the_last_reply_leaves_again(tmp_path):
    def build():
        return app_of(["a"], after_agent_callback=lambda callback_context: callback_context.state.update(n=1))

    with recording_runner(build(), tmp_path) as runner:
        events = runner.run(user_id="u", session_id="s", new_message="hi")
        next(events)
        events.close()
    result = marbles.replay(next(tmp_path.iterdir()), build())
    result.expect_same()
    assert (len(result.events), result.session.state) == (1, {"n": 1})


def test_a_workflow_resumes_past_a_step_that_only_a_mark_ended(tmp_path):
    class Silent(BaseAgent):
        async def run_async_impl(self, ctx):
            runs.append(ctx.invocation_id)
            return
            yield

    def build(turns=()):
        payer = app_of(turns, tools=[FunctionTool(look_up, require_confirmation=True)]).root_agent
        steps = [Silent("silent"), payer, LlmAgent("last", model=ScriptedLlm(["Done."]))]
        return App(name="shop", root_agent=SequentialAgent("steps", sub_agents=steps))

    runs = []
    file = record(build([CALL, "a"]), tmp_path, "go", approval(True))
    result = marbles.replay(file, build())
    result.expect_same()
    assert (len(runs), result.events[-1].text) == (2, "Done.") and lines_of(file, "mark")


def test_a_summary_is_masked_and_stands_for_its_events_again(tmp_path):
    def build(turns=(), summaries=()):
        summarizer = LlmEventSummarizer(llm=ScriptedLlm(summaries, model="writer", repeat=bool(summaries)))
        config = EventsCompactionConfig(compaction_interval=1, overlap_size=0, summarizer=summarizer)
        return App(name="shop", root_agent=app_of(turns).root_agent, events_compaction_config=config)

    file = record(build([*"abc"], ["Has password=fake-1."]), tmp_path, *["word " * 50] * 3)
    result = marbles.replay(file, build())
    result.expect_same()
    assert result.run_count == 3 and "fake-1" not in file.read_text() and lines_of(file, "mark")


def test_what_parallel_tools_modify_adds_up_again(tmp_path):
    async def add(seconds: float, tool_context):
        """Count."""
        tool_context.state.modify("n", lambda n: n + 1, 0)
        await asyncio.sleep(seconds)

    calls = [Part.from_function_call(name="add", args={"seconds": each}) for each in (0.01, 0)]
    file = record(
        app_of([LlmResponse(content={"role": "model", "parts": calls}), "a"], tools=[add]), tmp_path
    )
    result = marbles.replay(file, app_of(tools=[add]))
    result.expect_same()
    assert result.session.state == {"n": 2}


def test_a_guard_that_must_be_waited_for_cleans_the_recording(tmp_path):
    class Moderates(BasePlugin):
        async def screen_text(self, invocation_context, text, origin):
            await asyncio.sleep(0)
            return text.replace("rude", "****")

    file = record(app_of([CALL, "So rude.", "b"], Moderates("moderates")), tmp_path, "rude", "two")
    result = marbles.replay(file, app_of((), Moderates("moderates")))
    result.expect_same()
    assert result.run_count == 2 and "rude" not in file.read_text()


def test_a_store_that_failed_fails_again(tmp_path):
    store = marbles.store("|", "#", error=OSError("disk full"))
    with recording_runner(app_of(["a"]), tmp_path, {"session_service": store}) as runner:
        say(runner, "hi")
    result = marbles.replay(next(tmp_path.iterdir()), app_of())
    result.expect_same()
    assert repr(result.error) == "OSError('disk full')"


def test_what_others_wrote_between_runs_is_there(tmp_path):
    def build(turns=()):
        return app_of(turns, instruction="Tier: {user:tier?}")

    with recording_runner(build(["a", "b"]), tmp_path) as runner:
        say(runner, "one")
        session = runner.session_service.get_session(
            app_name="shop", user_id="u", session_id="s"
        ).blocking_get()
        note = Event.from_text("A note.", author="desk", actions={"state_delta": {"user:tier": "gold"}})
        runner.session_service.append_event(session, note).blocking_get()
        say(runner, "two")
    [file] = tmp_path.iterdir()
    assert [line["event"]["author"] for line in lines_of(file, "history")] == ["user", "clerk", "desk"]
    marbles.replay(file, build()).expect_same()


def test_answers_that_depend_on_other_sessions_are_given_as_recorded(tmp_path):
    class Shout(BasePlugin):
        def after_model_callback(self, callback_context, llm_response):
            llm_response.content.parts[0].text += "!"

    def build(turns=(), **options):
        shared = PluginManager([plugins.RateLimitPlugin("2/hour"), plugins.CachePlugin()], name="shared")
        return app_of(turns, shared, Shout("shout"), **options)

    with recording_runner(build(["a"]), tmp_path) as runner:
        said = [say(runner, "hi", session)[0].text for session in ("first", "second", "second")]
    [file] = tmp_path.glob("second*")
    result = marbles.replay(file, build())
    result.expect_same()
    assert [event.text for event in result.events] == said[1:]
    assert said[1] == "a!" and said[2].startswith("Too many")
    assert sum("recorded answers were given: 1" in note for note in result.notes) == 2
    assert (
        marbles.replay(file, build(instruction="New.")).differences[0].path
        == "request.config.system_instruction"
    )


def test_a_recorded_plugin_can_be_run_to_try_its_present_settings(tmp_path):
    def first_difference(plugin):
        plugin.in_replay = "run"
        replays = [marbles.replay(file, app_of((), plugin)) for file in sorted(tmp_path.iterdir())]
        return next((each.plugin for replay in replays for each in replay.differences), "none")

    with recording_runner(app_of(["a"], plugins.CachePlugin()), tmp_path) as runner:
        assert [say(runner, "hi", session)[0].text for session in ("first", "second")] == ["a", "a"]
    assert first_difference(plugins.CachePlugin()) == "none"
    assert first_difference(plugins.CachePlugin(scope="session")) == "cache"
    assert marbles.replay(next(tmp_path.glob("second*")), app_of()).differences[0].plugin == "cache"


def test_exporters_and_the_recorder_write_nothing(tmp_path):
    file = record(app_of(["a"]), tmp_path / "old")
    writers = [plugins.AuditLogPlugin(tmp_path / "audit.jsonl"), plugins.RecordingPlugin(tmp_path / "new")]
    result = marbles.replay(file, app_of((), *writers))
    result.expect_same()
    PluginManager(writers).close().blocking_await()
    assert [each.name for each in tmp_path.iterdir()] == ["old"]
    assert "Not run, since they only export: audit_log, recording." in result.notes


def test_a_runner_of_the_apps_own_calls_no_model(tmp_path):
    class Judge(BasePlugin):
        async def before_run_callback(self, invocation_context):
            inner = InMemoryRunner(LlmAgent("judge", model=judge), auto_create_session=True)
            await inner.run_async(user_id="u", session_id="s", new_message="Well?").ignore_elements()

    judge = ScriptedLlm(["Fine."], model="judge", repeat=True)
    result = marbles.replay(record(app_of(["a"], Judge("judge")), tmp_path), app_of((), Judge("judge")))
    with pytest.raises(AssertionError, match=r"cannot answer a call to model 'judge'.*Set in_replay"):
        result.expect_same()
    assert len(judge.requests) == 1


class OrderError(KeyError):
    pass


class NetworkError(Exception):
    __module__ = "httpx"


QUOTA = ClientError(429, {"error": {"message": "Slow down", "details": [{"retryDelay": "2.5s"}]}})


@pytest.mark.parametrize(
    "error", [QUOTA, ClientError(400, {}), OrderError("A-1"), NetworkError("cut"), OSError(2, "x")]
)
def test_an_error_keeps_its_name_message_status_and_transience(tmp_path, error):
    result = marbles.replay(record(app_of([error]), tmp_path), app_of())
    result.expect_same()

    def facts(each):
        return (
            type(each).__name__,
            str(each),
            getattr(each, "code", None),
            is_transient(each),
            retry_after(each),
        )

    assert facts(result.error) == facts(error)


def test_an_error_is_of_the_users_class_only_if_the_test_passes_it(tmp_path):
    file = record(app_of([OrderError("A-1")]), tmp_path)
    plain = marbles.replay(file, app_of())
    assert isinstance(plain.error, KeyError) and not isinstance(plain.error, OrderError)
    assert any("errors=[OrderError]" in note for note in plain.notes)
    assert isinstance(marbles.replay(file, app_of(), errors=[OrderError]).error, OrderError)


def test_a_slow_reader_is_not_taken_for_a_silent_model(tmp_path):
    async def read_slowly(runner):
        async with runner.run_async(
            user_id="u", session_id="s", new_message="hi", run_config=STREAMING
        ).open() as run:
            async for _ in run:
                await asyncio.sleep(100)

    app = app_of([["a", "b", LlmResponse.from_text("c")]], plugins.TimeoutPlugin(60))
    with recording_runner(app, tmp_path) as runner:
        marbles.expect(Completable.from_async(lambda: read_slowly(runner)), "300s |")
    marbles.replay(next(tmp_path.iterdir()), app).expect_same()


def test_a_refusal_inside_a_tool_is_a_refusal_again(tmp_path):
    def save():
        """Save what a guard refuses."""
        raise Refusal("Not that.")

    def build():
        model = ScriptedLlm([ScriptedLlm.call("save"), "Sorry."])
        return App(name="shop", root_agent=LlmAgent("clerk", model=model, tools=[save]))

    marbles.replay(record(build(), tmp_path), build()).expect_same()
