"""The histograms of OpenTelemetry's GenAI conventions, with the buckets that those advise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rxadk.plugins.telemetry._gen_ai import Attributes
from rxadk.records import AgentRecord, ModelRecord, Record, RunRecord, ToolRecord

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, Meter

_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_AGENT_SECONDS = [0.1 * 2**power for power in range(13)]
_RUN_SECONDS = [1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200]
_TOKENS = [4**power for power in range(14)]


class Metrics:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, buckets: Sequence[float], unit: str = "s") -> Histogram:
            return meter.create_histogram(f"gen_ai.{name}", unit, explicit_bucket_boundaries_advisory=buckets)

        def under_new_and_old_names(measure: str) -> list[Histogram]:
            return [
                histogram(f"client.{each}.{measure}", _CALL_SECONDS) for each in ("inference", "operation")
            ]

        self._durations: dict[type[Record], list[Histogram]] = {
            RunRecord: [histogram("invoke_workflow.duration", _RUN_SECONDS)],
            AgentRecord: [histogram("invoke_agent.duration", _AGENT_SECONDS)],
            ModelRecord: under_new_and_old_names("duration"),
            ToolRecord: [histogram("execute_tool.duration", _CALL_SECONDS)],
        }
        self._first_chunk = under_new_and_old_names("time_to_first_chunk")
        self._tokens = histogram("client.token.usage", _TOKENS, "{token}")

    def measure(self, record: Record, labels: Attributes, details: Attributes) -> None:
        for histogram in self._durations[type(record)]:
            histogram.record(max(0.0, record.end - record.start), labels)
        if (wait := details.get("gen_ai.response.time_to_first_chunk")) is not None:
            for histogram in self._first_chunk:
                histogram.record(wait, labels)
        for kind in ("input", "output"):
            if (count := details.get(f"gen_ai.usage.{kind}_tokens")) is not None:
                self._tokens.record(count, labels | {"gen_ai.token.type": kind})
