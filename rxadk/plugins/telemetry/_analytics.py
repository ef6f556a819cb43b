"""`AnalyticsPlugin`."""

import copy
import inspect
import logging
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

from rxadk.data import LlmRequest
from rxadk.plugins._options import switch, whole_number
from rxadk.plugins.telemetry._analytics_content import content_columns
from rxadk.plugins.telemetry._analytics_events import EVENT_TYPES, Entry, RunEvents, is_stand_in, new_id
from rxadk.plugins.telemetry._analytics_sinks import AnalyticsSink, SqliteSink
from rxadk.plugins.telemetry._delivery import Delivery, Row
from rxadk.plugins.telemetry._exporter import Exporter, masker_for, timestamp
from rxadk.plugins.telemetry._masking import masked, well_formed
from rxadk.plugins.telemetry._nesting import AnyContext
from rxadk.plugins.telemetry._outbox import Outbox
from rxadk.records import EventRecord, HookRecord, Record, RunRecord

logger = logging.getLogger("rxadk.plugins")

FORMATTER_FAILED = "[FORMATTER_FAILED]"
# Lists written for ADK may name these, though nothing here produces them.
_ONLY_IN_ADK = (
    "A2A_",
    "AGENT_STATE_",
    "EVENT_COMPACTION",
    "HITL_CREDENTIAL",
    "HITL_INPUT",
    "NODE_",
    "WORKFLOW_",
)


@dataclass(kw_only=True)
class AnalyticsOptions(Delivery):
    enabled: bool = True
    event_allowlist: Collection[str] | None = None
    event_denylist: Collection[str] | None = None
    max_content_length: int = 500 * 1024  # For each text; -1 for no limit.
    content_formatter: Callable[[Any, str], Any] | None = None
    log_multi_modal_content: bool = True
    log_session_metadata: bool = True
    custom_tags: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("enabled", "log_multi_modal_content", "log_session_metadata"):
            switch(option, getattr(self, option))
        if self.max_content_length != -1:
            whole_number("max_content_length", self.max_content_length)
        formatter = self.content_formatter
        if formatter is not None and (not callable(formatter) or inspect.iscoroutinefunction(formatter)):
            raise ValueError("content_formatter must be a plain function of (content, event_type).")
        if not isinstance(self.custom_tags, dict):
            raise ValueError(f"custom_tags must be a dict, not {self.custom_tags!r}.")
        for option in ("event_allowlist", "event_denylist"):
            if isinstance(names := getattr(self, option) or (), str):
                raise ValueError(f"{option} is a list: write {option}=[{names!r}].")
            for name in names:
                if name not in EVENT_TYPES and not str(name).startswith(_ONLY_IN_ADK):
                    raise ValueError(f"{option} has {name!r}. The event types are: {', '.join(EVENT_TYPES)}.")

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with these options changed."""
        known = [each.name for each in fields(self)]
        if unknown := sorted(changes.keys() - known):
            raise TypeError(f"There is no option {unknown[0]!r}. The options are: {', '.join(known)}.")
        return replace(self, **changes)


class AnalyticsPlugin(Exporter):
    """Writes the rows of ADK's `agent_events` table to `sink`: an `AnalyticsSink`, or a SQLite file's path."""

    def __init__(
        self,
        sink: AnalyticsSink | str | os.PathLike[str] = "agent_events.db",
        *,
        name: str = "analytics",
        **options: Any,
    ) -> None:
        super().__init__(name)
        self._options = chosen = AnalyticsOptions().changed(options)
        if not isinstance(sink, AnalyticsSink | str | os.PathLike):
            raise ValueError(
                f"sink must be a path, or an instance of a subclass of AnalyticsSink, not {sink!r}."
            )
        self._sink = sink if isinstance(sink, AnalyticsSink) else SqliteSink(sink)
        self._logged = set(chosen.event_allowlist or EVENT_TYPES) - set(chosen.event_denylist or ())
        self._max_text = None if chosen.max_content_length == -1 else chosen.max_content_length
        self._tags = masked(chosen.custom_tags)
        self._key = f"{name}:events"
        self._outbox = Outbox(name, chosen, self._sink.write, self._sink.close)
        self.close_timeout = chosen.shutdown_timeout + 1

    def _export(self, record: Record) -> None:
        context = record.context
        if context is None or not self._options.enabled:
            return
        if isinstance(record, HookRecord) and not is_stand_in(record):
            return
        data = context.invocation_context.callback_context_data
        run: RunEvents = data.get(self._key) or data.setdefault(self._key, RunEvents())
        if entries := run.entries(record):
            span_ids = run.span_ids(record, context)
            for entry in entries:
                if entry.event_type in self._logged:
                    context.invocation_context.exit.when_judged(
                        partial(self._put, record, context, span_ids, entry)
                    )
        if isinstance(record, RunRecord):
            del data[self._key]

    def _put(
        self, record: Record, context: AnyContext, span_ids: tuple[str, str | None], entry: Entry
    ) -> None:
        masker = masker_for(context, self._max_text)
        who = {"user_id": well_formed(context.user_id), "session_id": well_formed(context.session_id)}
        attributes: Row = {"root_agent_name": context.agent.root_agent.name}
        if self._options.log_session_metadata:
            state = masker.state(context.session.state)
            attributes["session_metadata"] = {"app_name": context.app_name, **who, "state": state}
        if self._tags:
            attributes["custom_tags"] = self._tags
        attributes |= masker.mask(entry.attributes)
        attributes["order"] = record.start_order if entry.is_start else record.end_order
        content, parts = content_columns(self._formatted(entry.event_type, entry.content(masker)), masker)
        by_agent = isinstance(record, EventRecord) and record.name != "user"
        row = {
            "timestamp": timestamp(record.start if entry.is_start else record.end),
            "event_id": new_id(16),
            "event_type": entry.event_type,
            "agent": record.name if by_agent else record.agent_name,
            "invocation_id": record.invocation_id,
            "trace_id": record.invocation_id,
            "span_id": span_ids[0],
            "parent_span_id": span_ids[1],
            "content": content,
            "content_parts": parts if self._options.log_multi_modal_content else [],
            "attributes": attributes,
            "latency_ms": entry.latency_ms,
            "status": entry.status,
            "error_message": masker.out(entry.error_message),
            "is_truncated": masker.truncated,
        }
        self._outbox.put(row | who)

    def _formatted(self, event_type: str, content: object) -> object:
        formatter = self._options.content_formatter
        if formatter is None or content is None:
            return content
        try:
            # A copy, since an observer must not change the run.
            own = content.clone() if isinstance(content, LlmRequest) else copy.deepcopy(content)
            return formatter(own, event_type)
        except Exception as error:  # Its message may quote the content, so only its type is logged.
            logger.warning(
                "[%s] content_formatter raised %s on %s.", self.name, type(error).__name__, event_type
            )
            return FORMATTER_FAILED
