import json
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.genai import types
from reactivex.testing import TestScheduler

from rxadk import (
    AgentTool,
    BasePlugin,
    Flowable,
    FunctionTool,
    LlmAgent,
    LlmResponse,
    RunConfig,
    StreamingMode,
)
from rxadk.plugins import AuditLogPlugin
from rxadk.testing import ScriptedLlm, marbles
from tests.support.exporters import Retry, answering, ask, converse, lookup, runner_for, support


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def lines(path, kind=None):
    every = [json.loads(line) for line in path.read_text().splitlines()]
    return [line for line in every if kind in (None, line["type"])]


def test_a_run_is_logged_step_by_step_with_no_message_text(path):
    converse(AuditLogPlugin(path))
    assert [(line["type"], line["name"]) for line in lines(path)] == [
        ("event", "user"),
        ("event", "support"),
        ("model", "gemini-test"),
        ("tool", "lookup"),
        ("event", "support"),
        ("event", "support"),
        ("model", "gemini-test"),
        ("agent", "support"),
        ("run", "shop"),
    ]
    assert lines(path, "model")[1]["tokens"] == 15
    assert not any(text in path.read_text() for text in ("Where is", "shipped", "hunter2"))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_format_1_of_a_line(path):
    """Files outlive releases: fields may be added, but none of these may change."""
    scheduler, runner = TestScheduler(), runner_for(AuditLogPlugin(path))
    ask(runner).delay_subscription(1.5).test(scheduler)
    scheduler.advance_by(2)
    runner.close().blocking_await()
    (line,) = lines(path, "tool")
    assert [type(line.pop(field)) for field in ("invocation", "call_id", "order")] == [str, str, int]
    assert line == {
        "v": 1,
        "time": "1970-01-01T00:00:01.500000Z",
        "type": "tool",
        "name": "lookup",
        "outcome": "completed",
        "app": "shop",
        "user": "ann",
        "session": "s1",
        "agent": "support",
        "duration_ms": 0,
        "args": {"order": 7, "password": "[REDACTED]"},
    }


def test_content_is_logged_on_request_and_capped(path):
    converse(AuditLogPlugin(path, include_content=True, max_content_length=8))
    assert lines(path, "event")[0]["content"]["parts"] == [{"text": "Where is...[TRUNCATED]"}]
    assert lines(path, "tool")[0]["content"] == {"status": "shipped"}


def test_its_place_in_the_order_hides_nothing_from_it(path):
    policy = marbles.plugin("policy", before_tool="-a|")
    run = marbles.run(
        plugins=[policy, AuditLogPlugin(path)],
        model=marbles.model("C|", "b|"),
        tools=[marbles.tool("lookup", "c|")],
        close=True,
    )
    run.expect("""
        policy.before_tool  ^-a
        tool                   x
        audit_log.close         ^|
    """)
    (hook,), (tool,) = lines(path, "hook"), lines(path, "tool")
    assert (hook["name"], hook["hook"], hook["tool"]) == ("policy", "before_tool", "lookup")
    assert (hook["outcome"], tool["outcome"], tool["by"]) == ("answered", "skipped", "policy")


def test_a_refused_run_names_who_refused(path):
    converse(answering("closed", "before_run", types.ModelContent("Later.")), AuditLogPlugin(path))
    assert [(line["type"], line["name"], line["outcome"]) for line in lines(path)][1:] == [
        ("hook", "closed", "answered"),
        ("event", "model", "completed"),
        ("run", "shop", "completed"),
    ]


def test_a_failure_is_logged_at_each_level_without_its_secret(path):
    converse(AuditLogPlugin(path), agent=support(ScriptedLlm.call("broken")), fails=OSError)
    failed = [(line["type"], line["error"]) for line in lines(path) if line["outcome"] == "failed"]
    error = "OSError: GET /orders?api_key=[REDACTED] failed"
    assert failed == [("tool", error), ("agent", error), ("run", error)]


def test_a_failing_hook_is_named(path):
    class Strict(BasePlugin):
        def before_model_callback(self, callback_context, llm_request):
            raise PermissionError("no")

    converse(Strict("strict"), AuditLogPlugin(path), fails=PermissionError)
    assert [(line["name"], line["error"]) for line in lines(path, "hook")] == [
        ("strict", "PermissionError: no")
    ]


def test_a_wrap_hook_is_not_blamed_for_the_models_error(path):
    converse(Retry("retry"), AuditLogPlugin(path), agent=support(OSError()), fails=OSError)
    assert [line["type"] for line in lines(path) if "error" in line] == ["model", "model", "agent", "run"]


def test_a_cancelled_run_is_logged(path):
    with runner_for(AuditLogPlugin(path), agent=support(Flowable.never())) as runner:
        ask(runner).subscribe().dispose()
    assert [line["type"] for line in lines(path) if line["outcome"] == "cancelled"] == [
        "model",
        "agent",
        "run",
    ]


def test_answers_to_chunks_make_no_lines(path):
    converse(
        answering("censor", "after_model", LlmResponse.from_text("*")),
        AuditLogPlugin(path),
        agent=support(["a", "b", "c"]),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE),
    )
    assert len(lines(path, "hook")) == 1


def test_calls_inside_an_agent_tool_are_logged_under_the_user(path):
    clerk = LlmAgent(
        name="clerk", model=ScriptedLlm([ScriptedLlm.call("lookup", {"order": 1}), "ok"]), tools=[lookup]
    )
    agent = support(ScriptedLlm.call("clerk", {"request": "go"}), "done", tools=[AgentTool(clerk)])
    converse(AuditLogPlugin(path), agent=agent)
    assert [(line["agent"], line["name"], line["user"]) for line in lines(path, "tool")] == [
        ("clerk", "lookup", "ann"),
        ("support", "clerk", "ann"),
    ]


def test_a_confirmation_and_its_answer_are_logged(path):
    agent = support(tools=[FunctionTool(lookup, require_confirmation=True)])
    with runner_for(AuditLogPlugin(path), agent=agent) as runner:
        (question,) = ask(runner).blocking_last().get_function_calls()
        reply = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
        ask(runner, types.Part(function_response=reply)).blocking_last()
    asked, approved = lines(path, "tool")
    assert [asked["call_id"]] in [line.get("confirmations_asked") for line in lines(path)]
    assert (asked.get("confirmed"), approved["confirmed"]) == (None, True)
    assert (asked["outcome"], approved["outcome"]) == ("waiting", "completed")


def test_state_changes_are_logged_by_key_alone(path):
    converse(AuditLogPlugin(path), state_delta={"plan": "gold", "temp:x": 1})
    assert lines(path)[0]["state_keys"] == ["plan"]
    assert "gold" not in path.read_text()


def test_no_text_can_forge_a_line(path):
    user = 'ann\n{"type":"run"}\u2028\x1b[2J'
    converse(AuditLogPlugin(path), user_id=user)
    assert {line["user"] for line in lines(path)} == {user}
    assert path.read_text().replace("\n", "").isprintable()


def test_it_appends_and_starts_a_new_line_after_a_torn_one(path):
    path.write_text('{"v":1}\n{"v":1,"ti')
    converse(AuditLogPlugin(path))
    first, torn, *rest = path.read_text().splitlines()
    assert (first, torn) == ('{"v":1}', '{"v":1,"ti')
    assert [json.loads(line)["v"] for line in rest] == [1] * 9


def test_a_rotated_file_is_made_again(path):
    with runner_for(audit := AuditLogPlugin(path)) as runner:
        ask(runner).ignore_elements().and_then(audit.flush()).blocking_await()
        old = path.rename(path.with_suffix(".1"))
        ask(runner).blocking_last()
    assert len(lines(old)) == len(lines(path)) == 9


def test_concurrent_runners_can_share_a_file(path):
    def serve(user):
        with runner_for(AuditLogPlugin(path)) as runner:
            for session in range(10):
                ask(runner, user_id=user, session_id=str(session)).blocking_last()

    with ThreadPoolExecutor() as pool:
        list(pool.map(serve, "abcd"))
    assert len({(line["user"], line["order"]) for line in lines(path)}) == len(lines(path)) == 4 * 10 * 9


@pytest.mark.slow
def test_a_process_that_never_closes_and_its_forks_each_write_their_lines_once(path):
    script = f"""
import multiprocessing, os
from rxadk.plugins import AuditLogPlugin
from tests.support.exporters import ask, runner_for
runner = runner_for(AuditLogPlugin({str(path)!r}))
ask(runner, user_id="parent").blocking_last()
if os.fork():
    os.wait()
    work = lambda: ask(runner, user_id="worker").blocking_last()
    (worker := multiprocessing.get_context("fork").Process(target=work)).start()
    worker.join()
else:
    ask(runner, user_id="child").blocking_last()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert sorted(line["user"] for line in lines(path, "run")) == ["child", "parent", "worker"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "."}, "is a folder"),
        ({"path": "missing/audit.jsonl"}, "no folder"),
        ({"path": None}, "name of a file"),
        ({"queue_max_size": 0}, "queue_max_size"),
        ({"shutdown_timeout": "10"}, "shutdown_timeout"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        AuditLogPlugin(**options)


def test_a_full_queue_loses_no_line(path):
    plugin = AuditLogPlugin(path, queue_max_size=1)
    with runner_for(plugin, agent=support("ok")) as runner:
        for number in range(5):
            ask(runner, session_id=str(number)).ignore_elements().blocking_await()
    assert plugin.get_drop_stats() == {}
    assert [line["type"] for line in lines(path)] == ["event", "event", "model", "agent", "run"] * 5


def test_while_the_file_cannot_be_written_new_runs_fail_and_so_does_close(path):
    plugin = AuditLogPlugin(path, queue_max_size=1, shutdown_timeout=0.05)
    path.mkdir()
    agent = support("ok")
    runner = runner_for(plugin, agent=agent)
    ask(runner).ignore_elements().blocking_await()
    with pytest.raises(TimeoutError, match="'audit_log' did not write its rows"):
        ask(runner).ignore_elements().blocking_await()
    assert len(agent.model.requests) == 1
    assert plugin.get_drop_stats() == {}
    with pytest.raises(TimeoutError):
        runner.close().blocking_await()


def test_lines_wait_for_a_file_that_can_be_written_again(path, caplog):
    plugin = AuditLogPlugin(path)
    path.mkdir()
    with runner_for(plugin, agent=support("ok")) as runner:
        ask(runner).ignore_elements().blocking_await()
        while "IsADirectoryError" not in caplog.text:
            time.sleep(0.01)
        path.rmdir()
    assert len(lines(path)) == 5


def test_state_keys_and_artifact_names_are_masked(path):
    key = "sk-" + "a" * 20

    def note(tool_context):
        tool_context.state[key] = 1
        return tool_context.save_artifact(key, types.Part(text="a"))

    model = ScriptedLlm([ScriptedLlm.call("note"), "ok"])
    converse(AuditLogPlugin(path), agent=LlmAgent("support", model=model, tools=[note]))
    [line] = [each for each in lines(path) if "artifacts" in each]
    assert (line["state_keys"], line["artifacts"]) == (["[REDACTED]"], {"[REDACTED]": 0})
