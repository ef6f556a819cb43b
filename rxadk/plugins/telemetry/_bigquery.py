"""`BigQueryAgentAnalyticsPlugin`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

from rxadk._extras import needs_extra
from rxadk.plugins._options import text
from rxadk.plugins.telemetry._analytics import AnalyticsOptions, AnalyticsPlugin
from rxadk.plugins.telemetry._analytics_sinks import COLUMNS, AnalyticsSink, as_text
from rxadk.plugins.telemetry._delivery import PartialWriteError, Row

if TYPE_CHECKING:
    from google.auth.credentials import Credentials
    from google.cloud.bigquery import Client

_REQUEST_BYTES = 9_000_000  # BigQuery refuses a request of 10 MB.
_TRANSIENT_REASONS = {"timeout", "backendError", "internalError", "rateLimitExceeded", "stopped"}
_ONE_TRY: dict[str, Any] = {"retry": None, "timeout": 30}  # The client's own retries last ten minutes.


@dataclass(kw_only=True)
class BigQueryLoggerConfig(AnalyticsOptions):
    """The options of `BigQueryAgentAnalyticsPlugin`, which also takes each as a keyword.

    `AnalyticsPlugin` takes all but the last two. `log_multi_modal_content` fills `content_parts`, `custom_tags`
    go in every row, and a `TestScheduler` as `scheduler` writes in virtual time.
    """

    table_id: str = "agent_events"
    clustering_fields: Sequence[str] = ("event_type", "agent", "user_id")

    def __post_init__(self) -> None:
        super().__post_init__()
        _identifier("table_id", self.table_id, r"[\w -]+")
        choices = [name for name, kind in COLUMNS.items() if kind not in ("JSON", "RECORD")]
        if len(self.clustering_fields) > 4 or not set(self.clustering_fields) <= set(choices):
            raise ValueError(f"clustering_fields is a list of up to four of: {', '.join(choices)}.")


class BigQueryAgentAnalyticsPlugin(AnalyticsPlugin):
    """`AnalyticsPlugin` on a BigQuery table, which it creates in an existing dataset.

    With no `credentials`, the client looks for Application Default Credentials at the first write.
    """

    def __init__(
        self,
        project_id: str,
        dataset_id: str,
        table_id: str | None = None,
        config: BigQueryLoggerConfig | None = None,
        location: str = "US",
        credentials: Credentials | None = None,
        *,
        api_endpoint: str | None = None,
        name: str = "bigquery_agent_analytics",
        **options: Any,
    ) -> None:
        if not isinstance(config, BigQueryLoggerConfig | None):
            raise ValueError(f"config must be a BigQueryLoggerConfig(...), not {config!r}.")
        table = {} if table_id is None else {"table_id": table_id}
        self.config = (config or BigQueryLoggerConfig()).changed(options | table)
        client = {
            "project": _identifier("project_id", project_id, r"[\w.:-]+"),
            "location": text("location", location),
            "credentials": credentials,
            "client_options": {"api_endpoint": api_endpoint},
        }
        sink = _BigQuerySink(client, _identifier("dataset_id", dataset_id, r"\w+"), self.config)
        shared = {each.name: getattr(self.config, each.name) for each in fields(AnalyticsOptions)}
        super().__init__(sink, name=name, **shared)


class _BigQuerySink(AnalyticsSink):
    def __init__(self, client_options: dict[str, Any], dataset_id: str, config: BigQueryLoggerConfig) -> None:
        with needs_extra("bigquery", "BigQueryAgentAnalyticsPlugin"):
            import google.cloud.bigquery as bigquery
            from google.api_core.exceptions import Forbidden
        self._forbidden = Forbidden
        dataset = bigquery.DatasetReference(client_options["project"], dataset_id)
        schema = [bigquery.SchemaField.from_api_repr(column) for column in _schema()]
        self._table = bigquery.Table(dataset.table(config.table_id), schema)
        self._table.time_partitioning = bigquery.TimePartitioning("DAY", "timestamp")
        self._table.clustering_fields = list(config.clustering_fields) or None
        self._connect = partial(bigquery.Client, **client_options)
        self._client: Client | None = None
        self._has_table = False

    def write(self, rows: list[Row]) -> None:
        # Not in __init__: looking for credentials is I/O too.
        client = self._client = self._client or self._connect()
        if not self._has_table:
            # A writer often has no right to create tables. If this one is missing, the insert says so.
            with suppress(self._forbidden):
                client.create_table(self._table, exists_ok=True, **_ONE_TRY)
        self._has_table = False  # Until this write succeeds, in case it fails because the table was dropped.
        problems: list[object] = []
        send_again: set[str] = set()
        for request in _requests(rows, problems):
            ids = [row["event_id"] for row in request]  # By these BigQuery drops the repeats of a retry.
            for row in client.insert_rows_json(self._table, request, ids, skip_invalid_rows=True, **_ONE_TRY):
                if all(each.get("reason") in _TRANSIENT_REASONS for each in row["errors"]):
                    send_again.add(ids[row["index"]])
                else:  # Not the messages, which may quote a value.
                    problems.append([(each.get("reason"), each.get("location")) for each in row["errors"]])
        self._has_table = True
        if problems or send_again:
            reason = f"cannot take a row: {problems[0]}" if problems else "was too busy to take some rows."
            unwritten = [row for row in rows if row["event_id"] in send_again]
            raise PartialWriteError(f"BigQuery {reason}", rejected=len(problems), unwritten=unwritten)

    def close(self) -> None:
        if self._client:
            self._client.close()  # type: ignore[no-untyped-call]


def _requests(rows: list[Row], problems: list[object]) -> Iterator[list[Row]]:
    """The rows as the API wants them, in requests that are small enough."""
    request: list[Row] = []
    total = 0
    for row in rows:
        encoded = {
            name: as_text(row[name]) if kind == "JSON" else row[name] for name, kind in COLUMNS.items()
        }
        size = len(json.dumps(encoded)) + 100  # With its envelope.
        if size > _REQUEST_BYTES:
            problems.append(f"it has {size:,} bytes. Lower max_content_length.")
            continue
        if total + size > _REQUEST_BYTES:
            yield request
            request, total = [], 0
        request.append(encoded)
        total += size
    if request:
        yield request


def _schema() -> list[Row]:
    def column(name: str, kind: str = "STRING", **more: object) -> Row:
        return {"name": name, "type": kind, "mode": "NULLABLE", **more}

    reference = [column("uri"), column("version"), column("authorizer"), column("details", "JSON")]
    part = [
        column("mime_type"),
        column("uri"),
        column("object_ref", "RECORD", fields=reference),  # Never filled here, but ADK can share the table.
        column("text"),
        column("part_index", "INTEGER"),
        column("part_attributes"),
        column("storage_mode"),
    ]
    special: dict[str, Row] = {
        "timestamp": {"mode": "REQUIRED"},
        "content_parts": {"mode": "REPEATED", "fields": part},
    }
    return [column(name, kind, **special.get(name, {})) for name, kind in COLUMNS.items()]


def _identifier(option: str, value: str, pattern: str) -> str:
    if not re.fullmatch(pattern, text(option, value)):
        raise ValueError(
            f"{option}={value!r} is not a BigQuery id. Give project, dataset and table separately."
        )
    return value
