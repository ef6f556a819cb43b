"""What the plugins that export the dispatch record share."""

import os
from datetime import UTC, datetime
from pathlib import Path

from reactivex import Observable

from rxadk.hooks import BasePlugin
from rxadk.plugins.telemetry._masking import Masker
from rxadk.plugins.telemetry._nesting import AnyContext
from rxadk.plugins.telemetry._outbox import Outbox
from rxadk.records import Outcome, Record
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


def masker_for(context: AnyContext, max_text: int | None) -> Masker:
    return Masker(max_text, context.invocation_context.exit)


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
