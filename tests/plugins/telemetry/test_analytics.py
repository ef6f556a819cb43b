import json
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from google.genai import types
from reactivex.testing import TestScheduler

from rxadk import (
    AgentTool,
    Flowable,
    FunctionTool,
    LlmAgent,
    LlmResponse,
    LongRunningFunctionTool,
    ParallelAgent,
    RunConfig,
    StreamingMode,
)
from rxadk.plugins import AnalyticsPlugin
from rxadk.testing import ScriptedLlm, marbles
from tests.support.exporters import Retry, answering, ask, converse, lookup, runner_for, shipped, support

JSON = ("content", "content_parts", "attributes", "latency_ms")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.db"


def rows(path, like="%"):
    query = "SELECT * FROM agent_events WHERE event_type LIKE ? ORDER BY json_extract(attributes, '$.order'), rowid"
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        found = [dict(row) for row in database.execute(query, [like])]
    return [row | {name: row[name] and json.loads(row[name]) for name in JSON} for row in found]


def kinds(path, like="%"):
    return [row["event_type"] for row in rows(path, like)]


def test_a_run_goes_to_a_private_file_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    converse(AnalyticsPlugin())
    assert kinds(path := tmp_path / "agent_events.db") == [
        "INVOCATION_STARTING",
        "USER_MESSAGE_RECEIVED",
        "AGENT_STARTING",
        "LLM_REQUEST",
        "LLM_RESPONSE",
        "TOOL_STARTING",
        "TOOL_COMPLETED",
        "LLM_REQUEST",
        "AGENT_RESPONSE",
        "LLM_RESPONSE",
        "AGENT_COMPLETED",
        "INVOCATION_COMPLETED",
    ]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert b"hunter2" not in path.read_bytes()


def test_a_file_in_the_first_format_takes_new_rows(path):
    """Files outlive releases: this table and this row must go on working."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            CREATE TABLE agent_events (timestamp TEXT NOT NULL, event_id TEXT UNIQUE, event_type TEXT, agent TEXT,
                session_id TEXT, invocation_id TEXT, user_id TEXT, trace_id TEXT, span_id TEXT, parent_span_id TEXT,
                content TEXT, content_parts TEXT, attributes TEXT, latency_ms TEXT, status TEXT, error_message TEXT,
                is_truncated INTEGER);
            INSERT INTO agent_events (timestamp, event_type) VALUES ('1970-01-01T00:00:00.000000Z', 'OLD');
        """)
    chunk = LlmResponse.from_text("It", partial=True)
    stream = Flowable.just(chunk, shipped()).concat_map(lambda each: Flowable.just(each).delay(2))
    scheduler, runner = (
        TestScheduler(),
        runner_for(AnalyticsPlugin(path, custom_tags={"a": 1}), agent=support(stream)),
    )
    ask(runner, run_config=RunConfig(streaming_mode=StreamingMode.SSE)).test(scheduler)
    scheduler.advance_by(9)
    runner.close().blocking_await()
    (row,) = rows(path, "LLM_RESPONSE")
    assert kinds(path)[0] == "OLD"
    assert row.pop("trace_id") == row.pop("invocation_id")
    assert [len(row.pop(name)) for name in ("event_id", "span_id", "parent_span_id")] == [32, 16, 16]
    assert row["attributes"].pop("order") > 0
    assert row["attributes"].pop("usage_metadata")["thoughts_token_count"] == 2
    assert row == {
        "timestamp": "1970-01-01T00:00:04.000000Z",
        "event_type": "LLM_RESPONSE",
        "agent": "support",
        "session_id": "s1",
        "user_id": "ann",
        "content": {"response": "text: 'It shipped.'", "usage": {"prompt": 10, "completion": 3, "total": 15}},
        "content_parts": [],
        "attributes": {
            "root_agent_name": "support",
            "session_metadata": {"app_name": "shop", "user_id": "ann", "session_id": "s1", "state": {}},
            "custom_tags": {"a": 1},
            "outcome": "completed",
            "model": "gemini-test",
            "model_version": "v1",
            "finish_reason": "STOP",
        },
        "latency_ms": {"total_ms": 4000, "time_to_first_token_ms": 2000},
        "status": "OK",
        "error_message": None,
        "is_truncated": 0,
    }


def test_a_request_has_its_prompt_and_parts(path):
    converse(AnalyticsPlugin(path), agent=support(instruction="Be kind."))
    row = rows(path, "LLM_REQUEST")[1]
    assert [each["content"] for each in row["content"]["prompt"]] == [
        "Where is order 7?",
        "",
        "Function response: lookup",
    ]
    assert row["content"]["system_prompt"].startswith("Be kind.")
    assert row["content_parts"][1]["text"] == "Function: lookup"
    assert row["attributes"]["tools"] == ["lookup", "broken"]


def test_spans_form_the_tree_of_agents_and_calls(path):
    clerk, other = (LlmAgent(name=name, model=ScriptedLlm("ok")) for name in ("clerk", "other"))
    caller = support(ScriptedLlm.call("clerk", {"request": "go"}), "done", tools=[AgentTool(clerk)])
    converse(AnalyticsPlugin(path), agent=ParallelAgent(name="both", sub_agents=[caller, other]))
    starts = {row["span_id"]: row for row in rows(path, "%STARTING") + rows(path, "LLM_REQUEST")}
    row, chain = next(row for row in rows(path, "LLM_RESPONSE") if row["agent"] == "clerk"), []
    while row := starts.get(row["parent_span_id"]):
        chain.append(f"{row['event_type'].split('_')[0]} {row['agent']}")
    assert chain == ["AGENT clerk", "TOOL support", "AGENT support", "AGENT both", "INVOCATION both"]
    assert {row["span_id"] for row in rows(path)} == starts.keys()


def test_each_attempt_has_its_own_span(path):
    converse(AnalyticsPlugin(path), Retry("retry"), agent=support(ConnectionError("x"), "ok"))
    assert kinds(path, "LLM%") == ["LLM_REQUEST", "LLM_ERROR", "LLM_REQUEST", "LLM_RESPONSE"]
    first, failed, second, done = (row["span_id"] for row in rows(path, "LLM%"))
    assert first == failed != second == done


def test_its_place_in_the_order_hides_nothing_from_it(path):
    plugins = [marbles.plugin("cache", before_model="-a|"), AnalyticsPlugin(path)]
    marbles.run(plugins=plugins, model="b|", close=True).expect("""
        cache.before_model  ^-a
        model                  x
        analytics.close         ^|
    """)
    (row,) = rows(path, "LLM_RESPONSE")
    assert (row["content"], row["attributes"]["answered_by"]) == ({"response": "text: 'a'"}, "cache")


@pytest.mark.parametrize(
    ("hook", "answer", "kind"),
    [
        ("before_run", types.ModelContent("no"), "INVOCATION_COMPLETED"),
        ("before_agent", types.ModelContent("no"), "AGENT_COMPLETED"),
        ("before_tool", {}, "TOOL_COMPLETED"),
    ],
)
def test_an_answer_is_named_on_the_step_that_it_skipped(path, hook, answer, kind):
    converse(answering("policy", hook, answer), AnalyticsPlugin(path))
    assert [row["event_type"] for row in rows(path) if row["attributes"].get("answered_by") == "policy"] == [
        kind
    ]


def test_a_failure_has_a_row_at_each_level_and_no_secret(path):
    converse(AnalyticsPlugin(path), agent=support(ScriptedLlm.call("broken")), fails=OSError)
    assert kinds(path, "%ERROR") == ["TOOL_ERROR", "AGENT_ERROR", "INVOCATION_ERROR"]
    assert {(row["status"], row["error_message"]) for row in rows(path, "%ERROR")} == {
        ("ERROR", "GET /orders?api_key=[REDACTED] failed")
    }
    assert b"hunter2" not in path.read_bytes()


def test_a_cancelled_run_ends_its_spans(path):
    with runner_for(AnalyticsPlugin(path), agent=support(Flowable.never())) as runner:
        ask(runner).subscribe().dispose()
    cancelled = [row["event_type"] for row in rows(path) if row["status"] == "CANCELLED"]
    assert cancelled == ["LLM_RESPONSE", "AGENT_COMPLETED", "INVOCATION_COMPLETED"]


def test_state_and_transfers(path):
    billing = LlmAgent(name="billing", model=ScriptedLlm("paid"))
    agent = support(ScriptedLlm.call("transfer_to_agent", {"agent_name": "billing"}), sub_agents=[billing])
    converse(AnalyticsPlugin(path), agent=agent, state_delta={"plan": "gold", "user:api_key": "hunter2"})
    assert rows(path, "STATE_DELTA")[0]["attributes"]["state_delta"] == {
        "plan": "gold",
        "user:api_key": "[REDACTED]",
    }
    assert rows(path, "AGENT_TRANSFER")[0]["content"] == {"from_agent": "support", "to_agent": "billing"}
    assert rows(path, "AGENT_RESPONSE")[0]["agent"] == "billing"
    assert b"hunter2" not in path.read_bytes()


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        (LongRunningFunctionTool(lookup), ["TOOL_PAUSED", "TOOL_COMPLETED"]),
        (
            FunctionTool(lookup, require_confirmation=True),
            ["HITL_CONFIRMATION_REQUEST", "TOOL_PAUSED", "HITL_CONFIRMATION_REQUEST_COMPLETED"],
        ),
    ],
)
def test_a_pause_and_its_answer_share_a_call_id(path, tool, expected):
    agent = support(ScriptedLlm.call("lookup", {"order": 7}), "Wait.", "Done.", tools=[tool])
    with runner_for(AnalyticsPlugin(path), agent=agent) as runner:
        paused = ask(runner).filter(lambda event: event.long_running_tool_ids).blocking_last()
        (call,) = paused.get_function_calls()
        reply = types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
        ask(runner, types.Part(function_response=reply)).blocking_last()
    pauses = [(row["event_type"], row["attributes"].get("adk", {})) for row in rows(path)]
    assert [(kind, adk["function_call_id"]) for kind, adk in pauses if "pause_kind" in adk] == [
        (kind, call.id) for kind in expected
    ]


def test_files_and_long_or_broken_text(path):
    parts = [
        types.Part(text="x" * 100),
        types.Part.from_bytes(data=b"PIXELS", mime_type="image/png"),
        types.Part.from_uri(file_uri="gs://b/o?sig=hunter2", mime_type="video/mp4"),
    ]
    converse(
        AnalyticsPlugin(path, max_content_length=30), message=types.UserContent(parts), user_id="a'\ud800"
    )
    (row,) = rows(path, "USER%")
    assert [part["text"] or part["uri"] for part in row["content_parts"]] == [
        "x" * 30 + "...[TRUNCATED]",
        "[BINARY DATA]",
        "gs://b/o?sig=[REDACTED]",
    ]
    assert (row["is_truncated"], row["user_id"]) == (1, "a'?")


def test_a_formatter_gets_a_copy_and_its_result_is_masked(path):
    def formatter(content, event_type):
        if event_type == "LLM_REQUEST":
            content.contents[0].parts[0].text = "changed"
            return content
        if event_type == "USER_MESSAGE_RECEIVED":
            content.parts[0].text = "changed"
        return {"password": "hunter2"}

    converse(AnalyticsPlugin(path, content_formatter=formatter), agent=(agent := support()))
    assert agent.model.requests[-1].contents[0].parts[0].text == "Where is order 7?"
    assert rows(path, "USER%")[0]["content"] == {"password": "[REDACTED]"}
    assert b"Where is" not in path.read_bytes()


def test_a_failing_formatter_leaks_nothing(path, caplog):
    def formatter(content, event_type):
        raise ValueError(content)

    converse(AnalyticsPlugin(path, content_formatter=formatter))
    assert {row["content"] for row in rows(path)} == {None, "[FORMATTER_FAILED]"}
    assert "content_formatter raised ValueError" in caplog.text
    assert not any(text in caplog.text + str(rows(path)) for text in ("Where is", "shipped"))


def test_options_leave_things_out(path):
    plugin = AnalyticsPlugin(
        path,
        event_allowlist=["USER_MESSAGE_RECEIVED", "LLM_REQUEST", "A2A_INTERACTION"],
        event_denylist=["LLM_REQUEST"],
        log_session_metadata=False,
        log_multi_modal_content=False,
    )
    converse(plugin, AnalyticsPlugin(path, name="off", enabled=False))
    (row,) = rows(path)
    assert (row["content_parts"], "session_metadata" in row["attributes"]) == ([], False)


def test_a_batch_larger_than_one_statement_is_written_while_someone_reads(path):
    converse(AnalyticsPlugin(path))
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM agent_events").fetchone()
        with runner_for(AnalyticsPlugin(path, batch_size=5000, batch_flush_interval=600)) as runner:
            for session in range(170):
                ask(runner, session_id=str(session)).blocking_last()
    assert len(rows(path)) == 171 * 12


def test_a_file_that_is_not_a_database_is_refused_and_left_alone(path):
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a SQLite database"):
        AnalyticsPlugin(path)
    assert path.read_text() == "my notes"


@pytest.mark.parametrize(
    "options",
    [
        {"sink": print},
        {"batch_size": 0},
        {"batch_flush_interval": -1},
        {"max_content_length": 0},
        {"event_allowlist": "LLM_REQUEST"},
        {"event_denylist": ["llm_request"]},
        {"content_formatter": "json"},
        {"retry_config": 3},
        {"scheduler": "threads"},
        {"gcs_bucket_name": "b"},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        AnalyticsPlugin(**options)


def test_sharing_a_file_leaves_this_processs_locks_on_it(path):
    try_to_write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    with closing(sqlite3.connect(path, isolation_level=None)) as store:
        store.executescript("PRAGMA journal_mode = DELETE; CREATE TABLE sessions (id); BEGIN IMMEDIATE")
        AnalyticsPlugin(path)
        other = subprocess.run([sys.executable, "-c", try_to_write, path], capture_output=True, text=True)
    assert "database is locked" in other.stderr
