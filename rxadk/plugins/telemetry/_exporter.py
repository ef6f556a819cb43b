"""What the plugins that export the dispatch record share."""

import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from google.genai.types import Content, Part
from reactivex import Observable

from rxadk.data import LlmResponse
from rxadk.hooks import BasePlugin
from rxadk.plugins._registered import registered
from rxadk.plugins.guards._redaction import RedactionPlugin
from rxadk.plugins.guards._screening import when_judged
from rxadk.plugins.telemetry._masking import REDACTED, Masker
from rxadk.plugins.telemetry._nesting import AnyContext
from rxadk.plugins.telemetry._outbox import Outbox
from rxadk.records import EventRecord, HookRecord, ModelRecord, Outcome, Record, ToolRecord
from rxadk.rx import Completable

# How a run, agent or call ended, in the words that we write down.
OUTCOMES = {
    Outcome.PASSED: "completed",
    Outcome.ANSWERED: "completed",
    Outcome.FAILED: "failed",
    Outcome.CANCELLED: "cancelled",
    Outcome.NEVER_ASKED: "skipped",
}


class Exporter(BasePlugin):
    """An observer that turns the dispatch record into rows, and leaves them in an `Outbox`."""

    answers_in = ()
    in_replay = "skipped"
    _outbox: Outbox

    def observe_dispatch(self, records: Observable[Record]) -> None:
        """Subscribes to the record, which no answer hides."""
        records.subscribe(self._export)

    def _export(self, record: Record) -> None:
        raise NotImplementedError

    def get_drop_stats(self) -> dict[str, int]:
        """How many rows were lost, by reason."""
        return self._outbox.dropped

    def flush(self) -> Completable:
        """Wait until the rows so far are written or lost. Fails after `shutdown_timeout`."""
        return self._outbox.flush()

    def close(self) -> Completable:
        """Write the rows that are left, for `shutdown_timeout` at most."""
        return self._outbox.close()


class RedactingMasker(Masker):
    """Also applies a run's `RedactionPlugin`s: the dispatch record has values from before they saw them."""

    def __init__(self, max_text: int | None, redactions: Iterable[Callable[[Any], Any]]) -> None:
        super().__init__(max_text)
        self._redactions = redactions

    def redacted(self, value: Any) -> Any:
        try:
            for redact in self._redactions:
                value = redact(value)
        except Exception:
            return Content(parts=[Part(text=REDACTED)]) if isinstance(value, Content) else REDACTED
        return value

    def key(self, key: str) -> str:
        return super().key(self.redacted(key))

    def text(self, text: str) -> str:
        return super().text(self.redacted(text))

    def mask(self, value: object) -> Any:
        # A card number may be a number, and a secret may lie across two of a message's parts.
        is_read_whole = isinstance(value, int | float | Content) or type(value) is LlmResponse
        return super().mask(self.redacted(value) if is_read_whole else value)


def masker_for(context: AnyContext, max_text: int | None) -> Masker:
    redactions = [each.redact for each in registered(RedactionPlugin, context)]
    return RedactingMasker(max_text, redactions) if redactions else Masker(max_text)


def said_in(record: Record) -> Any:
    """The response, result, event or answer that a record holds, if any."""
    match record:
        case ModelRecord():
            return record.response
        case ToolRecord():
            return record.result
        case EventRecord():
            return record.event
    return record.answer if isinstance(record, HookRecord) else None


def when_record_is_judged(
    record: Record, context: AnyContext, said: object, keep: Callable[[bool], None]
) -> None:
    """Call `keep(is_allowed)`, now or once the guardrails have judged what the record `said`."""
    if isinstance(record, EventRecord):  # It has been through them.
        return keep(True)
    is_input = isinstance(said, dict) or (isinstance(record, HookRecord) and record.hook == "on_user_message")
    return when_judged(context, said, keep, is_input=is_input)


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC. Its length is fixed, so it sorts as text."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def file_to_write(path: str | os.PathLike[str]) -> Path:
    """Checked and made absolute now, since the first write comes later, on another thread."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be the name of a file, not {path!r}.")
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        raise ValueError(f"{str(file)!r} is a folder. Give the name of a file in it.")
    if not file.parent.is_dir():
        raise ValueError(f"There is no folder {str(file.parent)!r} for {file.name!r}. Create it first.")
    if not os.access(file if file.exists() else file.parent, os.W_OK):
        raise ValueError(f"This user may not write {str(file)!r}. Choose another path.")
    return file


def private(path: str, flags: int) -> int:
    """An `opener` whose new files only their owner can read."""
    return os.open(path, flags, 0o600)
