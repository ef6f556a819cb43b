import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from rxadk.plugins import BigQueryAgentAnalyticsPlugin, BigQueryLoggerConfig, RetryConfig
from rxadk.testing import ScriptedLlm, marbles
from tests.support.bigquery import emulator
from tests.support.exporters import ask, converse, runner_for, support

QUICK = RetryConfig(initial_delay=0.001)


def plugin_for(endpoint, dataset="agents", **options):
    credentials = AnonymousCredentials()
    return BigQueryAgentAnalyticsPlugin(
        "shop", dataset, credentials=credentials, api_endpoint=endpoint, **options
    )


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with emulator(tmp_path_factory.mktemp("emulator")) as address:
        yield address


@pytest.fixture
def cloud(endpoint):
    client = bigquery.Client("shop", AnonymousCredentials(), client_options={"api_endpoint": endpoint})
    dataset = client.create_dataset(f"d{uuid.uuid4().hex}").dataset_id
    table = f"shop.{dataset}.agent_events"
    yield SimpleNamespace(
        client=client,
        table=table,
        plugin=lambda **options: plugin_for(endpoint, dataset, **options),
        query=lambda sql: [tuple(row) for row in client.query(sql.replace("EVENTS", f"`{table}`")).result()],
    )
    client.close()


@pytest.fixture
def server():
    """Plays `replies` to the inserts, for the faults that the emulator cannot show."""
    replies, inserts, create_replies = [], [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            raw = self.rfile.read(int(self.headers["Content-Length"]))
            status, reply = 200, json.loads(raw)
            if "insertAll" in self.path:
                inserts.append((len(raw), reply["rows"]))
                status, reply = replies.pop(0) if replies else (200, {})
            elif create_replies:
                status, reply = create_replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{http.server_port}",
            replies=replies,
            inserts=inserts,
            create_replies=create_replies,
        )
        http.shutdown()


def test_rows_are_read_back_by_sql(cloud):
    message = "'); DROP TABLE agent_events; -- \U0001f600"
    converse(plugin := cloud.plugin(), message=message)
    assert plugin.get_drop_stats() == {}
    assert cloud.query("SELECT COUNT(DISTINCT event_id) FROM EVENTS WHERE user_id = 'ann'") == [(12,)]
    assert cloud.query("""
        SELECT JSON_VALUE(content, '$.tool'), JSON_VALUE(content, '$.args.password')
        FROM EVENTS WHERE event_type = 'TOOL_STARTING'
    """) == [("lookup", "[REDACTED]")]
    assert cloud.query("""
        SELECT SUM(CAST(JSON_VALUE(content, '$.usage.total') AS INT64)) AS tokens FROM EVENTS
        WHERE event_type = 'LLM_RESPONSE' AND timestamp > TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL 1 HOUR)
    """) == [(15,)]
    ((parts,),) = cloud.query("SELECT content_parts FROM EVENTS WHERE event_type = 'USER_MESSAGE_RECEIVED'")
    assert [part["text"] for part in parts] == [message]


def test_the_table_is_adks(cloud):
    converse(cloud.plugin())
    table = cloud.client.get_table(cloud.table)
    assert (table.time_partitioning.type_, table.time_partitioning.field) == ("DAY", "timestamp")
    assert table.clustering_fields == ["event_type", "agent", "user_id"]
    assert " ".join(column.name for column in table.schema) == (
        "timestamp event_id event_type agent session_id invocation_id user_id trace_id span_id "
        "parent_span_id content content_parts attributes latency_ms status error_message is_truncated"
    )


def test_a_second_process_adds_to_the_table(cloud):
    converse(cloud.plugin())
    converse(cloud.plugin(), agent=support(ScriptedLlm.call("broken")), fails=OSError)
    assert cloud.query("""
        SELECT event_type, status FROM EVENTS
        WHERE event_type IN ('INVOCATION_COMPLETED', 'INVOCATION_ERROR') ORDER BY timestamp
    """) == [("INVOCATION_COMPLETED", "OK"), ("INVOCATION_ERROR", "ERROR")]


def test_a_dropped_table_is_made_again(cloud):
    with runner_for(plugin := cloud.plugin(retry_config=QUICK)) as runner:
        ask(runner).ignore_elements().and_then(plugin.flush()).blocking_await()
        cloud.client.delete_table(cloud.table)
        ask(runner).blocking_last()
    assert cloud.query("SELECT COUNT(*) FROM EVENTS") == [(12,)]


def test_a_missing_dataset_loses_rows_aloud_and_fails_no_run(endpoint, caplog):
    # One request, since a second on the same connection can race the emulator's closing of it.
    once = {"batch_size": 100, "retry_config": RetryConfig(max_retries=0)}
    events = converse(plugin := plugin_for(endpoint, "missing", **once))
    assert events[-1].text == "It shipped."
    assert plugin.get_drop_stats() == {"write_failed": 12}
    assert "missing" in caplog.text


def test_a_retry_sends_the_same_insert_ids(server):
    server.replies.append((503, {"error": {"message": "busy"}}))
    converse(plugin := plugin_for(server.url, batch_size=100, retry_config=QUICK))
    first, second = ([row["insertId"] for row in rows] for _, rows in server.inserts)
    assert (first, len(set(first)), plugin.get_drop_stats()) == (second, 12, {})


def test_a_row_that_is_refused_is_counted_and_not_sent_again(server, caplog):
    errors = [{"reason": "invalid", "location": "content", "message": "Where is order 7?"}]
    server.replies.append((200, {"insertErrors": [{"index": 0, "errors": errors}]}))
    converse(plugin := plugin_for(server.url, batch_size=100))
    assert (len(server.inserts), plugin.get_drop_stats()) == (1, {"rejected": 1})
    assert "invalid" in caplog.text
    assert "Where is" not in caplog.text


def row_errors(*reasons):
    return 200, {
        "insertErrors": [{"index": at, "errors": [{"reason": each}]} for at, each in enumerate(reasons)]
    }


def test_only_the_rows_that_failed_for_a_passing_reason_are_sent_again(server):
    server.replies += [
        row_errors("timeout", "invalid", "stopped", "backendError"),
        row_errors("internalError"),
    ]
    converse(plugin := plugin_for(server.url, batch_size=100, retry_config=QUICK))
    first, second, third = ([row["insertId"] for row in rows] for _, rows in server.inserts)
    assert (second, third) == ([first[0], first[2], first[3]], [first[0]])
    assert plugin.get_drop_stats() == {"rejected": 1}


def test_a_row_that_keeps_timing_out_is_counted_once(server):
    server.replies += [row_errors("timeout")] * 4
    converse(plugin := plugin_for(server.url, batch_size=100, retry_config=QUICK))
    assert (len(server.inserts), plugin.get_drop_stats()) == (4, {"write_failed": 1})


def test_a_writer_needs_no_right_to_create_a_table_that_exists(server):
    server.create_replies.append((403, {"error": {"message": "Permission bigquery.tables.create denied"}}))
    converse(plugin := plugin_for(server.url, batch_size=100, retry_config=RetryConfig(max_retries=0)))
    assert (server.create_replies, len(server.inserts), plugin.get_drop_stats()) == ([], 1, {})


def test_requests_stay_under_the_apis_limit(server):
    plugin = plugin_for(
        server.url, batch_size=100, max_content_length=-1, event_allowlist=["USER_MESSAGE_RECEIVED"]
    )
    with runner_for(plugin, agent=support("ok")) as runner:
        for session, size in enumerate([3_000_000, 5_000_000, 3_000_000]):  # Each is in two columns.
            ask(runner, "x" * size, session_id=str(session)).blocking_last()
    assert [size < 10_000_000 for size, _ in server.inserts] == [True, True]
    assert plugin.get_drop_stats() == {"rejected": 1}


def test_its_place_in_the_order_hides_nothing_from_it(server):
    plugins = [marbles.plugin("cache", before_model="-a|"), plugin_for(server.url, batch_size=100)]
    marbles.run(plugins=plugins, model="b|", close=True).expect("""
        cache.before_model              ^-a
        model                              x
        bigquery_agent_analytics.close      ^|
    """)
    (response,) = [row["json"] for row in server.inserts[0][1] if row["json"]["event_type"] == "LLM_RESPONSE"]
    assert json.loads(response["attributes"])["answered_by"] == "cache"


def test_keywords_override_the_config_and_leave_it_alone(server):
    config = BigQueryLoggerConfig(batch_size=5, table_id="a")
    plugin = plugin_for(server.url, config=config, table_id="b", queue_max_size=9)
    assert (plugin.config.batch_size, plugin.config.table_id, plugin.config.queue_max_size) == (5, "b", 9)
    assert config == BigQueryLoggerConfig(batch_size=5, table_id="a")


@pytest.mark.parametrize(
    "options",
    [{"dataset": "shop.agents"}, {"table_id": "a/b"}, {"clustering_fields": ["content"]}, {"config": {}}],
)
def test_bad_options_are_refused_at_once(server, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        plugin_for(server.url, **options)
