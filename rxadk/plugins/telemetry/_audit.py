"""`AuditLogPlugin`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from google.genai.types import Content

from rxadk.context import Context, InvocationContext
from rxadk.data import Event
from rxadk.plugins._options import switch, whole_number
from rxadk.plugins.telemetry._delivery import Delivery, Row
from rxadk.plugins.telemetry._exporter import (
    OUTCOMES,
    Exporter,
    file_to_write,
    masker_for,
    private,
    timestamp,
)
from rxadk.plugins.telemetry._masking import Masker, masked_text
from rxadk.plugins.telemetry._nesting import AnyContext
from rxadk.plugins.telemetry._outbox import CATCH_UP_ROWS, Outbox
from rxadk.records import (
    AgentRecord,
    EventRecord,
    HookRecord,
    ModelRecord,
    Outcome,
    Record,
    RunRecord,
    ToolRecord,
)
from rxadk.rx import Maybe

FORMAT_VERSION = 1

_PASSED = Outcome.PASSED  # Most records are of a hook that passed, and looking up an enum's member is slow.
# ASCII only, so that no one's text can end a line or steer a terminal.
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode
_TYPES: dict[type[Record], str] = {
    RunRecord: "run",
    AgentRecord: "agent",
    ModelRecord: "model",
    ToolRecord: "tool",
    EventRecord: "event",
    HookRecord: "hook",
}


class AuditLogPlugin(Exporter):
    """Appends a line of JSON to `path` for each run, agent, model call, tool call, stored event and answer.

    Tool arguments are logged, masked. Messages and results are logged only with `include_content`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = "audit.jsonl",
        *,
        name: str = "audit_log",
        include_content: bool = False,
        max_content_length: int = 2000,
        queue_max_size: int = 10_000,
        shutdown_timeout: float = 10.0,
    ) -> None:
        super().__init__(name)
        self._path = file_to_write(path)
        self._include_content = switch("include_content", include_content)
        self._max_text = whole_number("max_content_length", max_content_length)
        delivery = Delivery(
            batch_size=CATCH_UP_ROWS,
            batch_flush_interval=0.1,
            queue_max_size=queue_max_size,
            shutdown_timeout=shutdown_timeout,
        )
        self._outbox = Outbox(name, delivery, self._append, keeps_all=True)
        self.close_timeout = shutdown_timeout + 1

    def on_user_message_callback(
        self, invocation_context: InvocationContext, user_message: Content
    ) -> Maybe[Content]:
        """While the queue is full a new run waits, and fails after `shutdown_timeout`. So no line is dropped."""
        return self._outbox.room().to_maybe()

    def _export(self, record: Record) -> None:
        if type(record) is HookRecord and (record.outcome is _PASSED or not _decided(record)):
            return
        if type(record) in _TYPES and (context := record.context) is not None:
            context.invocation_context.exit.when_judged(lambda: self._outbox.put(self._line(record, context)))

    def _line(self, record: Record, context: AnyContext) -> Row:
        masker = masker_for(context, self._max_text)
        line: Row = {
            "v": FORMAT_VERSION,
            "time": record.end,
            "type": _TYPES[type(record)],
            "name": record.name,
            "outcome": OUTCOMES[record.outcome],
            "app": context.app_name,
            "user": context.user_id,
            "session": context.session_id,
            "invocation": record.invocation_id,
            "agent": record.agent_name,
            "order": record.end_order,
            "duration_ms": round((record.end - record.start) * 1000, 3),
            "by": record.hidden_by,
            "call_id": getattr(context, "function_call_id", None),
            "error": record.error and masker.out(record.error),
        }
        if self._include_content:
            line["content"] = masker.mask(_said_in(record, masker))
        return line | _details(record, masker)

    def _append(self, lines: list[Row]) -> None:
        text = "".join(map(_as_json, lines))
        # Opened for each batch, so that the file can be rotated. One write, so that processes can share it.
        with open(self._path, "a+b", buffering=0, opener=private) as file:
            with _one_writer(file.fileno()):
                if file.seek(0, os.SEEK_END):
                    file.seek(-1, os.SEEK_END)
                    text = text if file.read(1) == b"\n" else "\n" + text  # A crash cut the last line short.
                if file.write(text.encode()) != len(text):
                    raise OSError(f"Only part of a batch fitted in {self._path}. Is the disk full?")
            os.fsync(file.fileno())


@contextmanager
def _one_writer(descriptor: int) -> Iterator[None]:
    """Else a line that another process is still writing would look as if a crash had cut it."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not, if a fork has copied the descriptor.


def _decided(record: HookRecord) -> bool:
    """Whether a hook changed the run's course. Chunks are left out: the whole response follows them."""
    if record.outcome is Outcome.ANSWERED:
        subject = record.arguments.get("llm_response") or record.arguments.get("event")
        return not (subject and subject.partial)
    # A wrap hook also ends as failed when the call's own error only passes through it.
    return record.outcome is Outcome.FAILED and not record.hook.startswith(("wrap_", "gate_"))


def _details(record: Record, masker: Masker) -> Row:
    match record:
        case ToolRecord():
            confirmation = getattr(record.context, "tool_confirmation", None)
            row = {"args": masker.out(record.args), "confirmed": confirmation and confirmation.confirmed}
            return row | {"outcome": "waiting"} if _only_asked(record) else row
        case ModelRecord(response=response) if response:
            usage = response.usage_metadata
            return {"tokens": usage and usage.total_token_count, "error_code": response.error_code}
        case EventRecord():
            return _effects(record.event)
        case HookRecord():
            outcome = "answered" if record.outcome is Outcome.ANSWERED else "failed"
            tool = getattr(record.arguments.get("tool"), "name", None)
            return {"hook": record.hook, "tool": tool, "outcome": outcome}
    return {}


def _only_asked(record: ToolRecord) -> bool:
    """Whether the call ended by asking for a confirmation, so that its work is still to be done."""
    context = record.context
    return (
        record.outcome is Outcome.ANSWERED
        and isinstance(context, Context)
        and context.function_call_id in context.actions.requested_tool_confirmations
    )


def _said_in(record: Record, masker: Masker) -> object:
    match record:
        case ModelRecord():
            return record.response and masker.screened(record.response).content
        case ToolRecord():
            return masker.screened(record.result, "tool")
        case EventRecord():  # It has passed the exit.
            return record.event.content
        case HookRecord():
            return masker.screened(record.answer, "tool" if isinstance(record.answer, dict) else "agent")
    return None


def _effects(event: Event) -> Row:
    actions = event.actions
    return {
        "event_id": event.id,
        "state_keys": [masked_text(key) for key in actions.state_delta if not key.startswith("temp:")]
        or None,
        "artifacts": {masked_text(name): version for name, version in actions.artifact_delta.items()} or None,
        "transfer_to": actions.transfer_to_agent,
        "confirmations_asked": list(actions.requested_tool_confirmations) or None,
    }


def _as_json(line: Row) -> str:
    present = {key: value for key, value in line.items() if value is not None}
    present["time"] = timestamp(line["time"])
    return _encode(present) + "\n"
