"""`RecordingPlugin`."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from reactivex import Observable

from rxadk import InvocationContext
from rxadk.plugins import _options
from rxadk.plugins.recording._capture import Capture
from rxadk.plugins.recording._files import append_run
from rxadk.plugins.recording._format import LARGEST_FILE, WrittenRun
from rxadk.plugins.recording._messages import LastRequests
from rxadk.plugins.recording._values import Values
from rxadk.plugins.telemetry._delivery import Delivery, PartialWriteError, Row
from rxadk.plugins.telemetry._exporter import Exporter
from rxadk.plugins.telemetry._outbox import Outbox
from rxadk.records import MomentRecord, Outcome, Record, RunRecord, detailed


class RecordingPlugin(Exporter):
    """Writes each session's runs to a file in `folder`, for `marbles.replay` and `rxadk replay`.

    `sample` is the share of sessions to record, and `only_failed` keeps only the runs that end in an error.
    A run that would take its file past `max_bytes` is left out. The values of `temp:` state are not written,
    except those of `temp_keys`.
    """

    not_live_because = "a recording holds one message and its replies, and no sound"

    def __init__(
        self,
        folder: str | os.PathLike[str] = "recordings",
        *,
        sample: float = 1.0,
        only_failed: bool = False,
        max_bytes: int = 10_000_000,
        temp_keys: Iterable[str] = (),
        name: str = "recording",
    ) -> None:
        super().__init__(name)
        if isinstance(sample, bool) or not isinstance(sample, int | float) or not 0 <= sample <= 1:
            raise ValueError(f"RecordingPlugin's sample is a share from 0 to 1, such as 0.1, not {sample!r}.")
        if _options.whole_number("RecordingPlugin's max_bytes", max_bytes) > LARGEST_FILE:
            raise ValueError(f"RecordingPlugin's max_bytes is {LARGEST_FILE:,} at most, not {max_bytes:,}.")
        self._temp_keys = frozenset([temp_keys] if isinstance(temp_keys, str) else temp_keys)
        if not all(isinstance(key, str) and key.startswith("temp:") for key in self._temp_keys):
            raise ValueError(f"RecordingPlugin's temp_keys are keys such as 'temp:cart', not {temp_keys!r}.")
        self._sample = sample
        self._only_failed = _options.switch("RecordingPlugin's only_failed", only_failed)
        self._folder, self._max_bytes = _folder_to_write(folder), max_bytes
        self._last_requests = LastRequests()
        self._runs: dict[str, Capture] = {}
        delivery = Delivery(batch_size=100, batch_flush_interval=0.1, queue_max_size=1000)
        self._outbox = Outbox(name, delivery, self._append)
        self.close_timeout = delivery.shutdown_timeout + 1

    def observe_dispatch(self, records: Observable[Record]) -> None:
        """Follow the runs of the sampled sessions."""
        detailed(records, self._is_sampled).subscribe(self._export)

    def _is_sampled(self, run: InvocationContext) -> bool:
        """By the session's ids, so that every run and every process agrees."""
        return self._sample == 1 or _lot_of((run.app_name, run.user_id, run.session_id)) < self._sample

    def _export(self, record: Record) -> None:
        if run := self._runs.get(record.invocation_id):
            run.add(record)
        elif type(record) is MomentRecord and record.name == "message" and record.context:
            context = record.context.invocation_context
            if self._is_sampled(context):
                values = Values(context.exit, self._temp_keys, True, self._last_requests)
                self._runs[record.invocation_id] = Capture(record, values, self._on_end)

    def _on_end(self, run: WrittenRun, record: RunRecord) -> None:
        del self._runs[record.invocation_id]
        if record.outcome is Outcome.FAILED or not self._only_failed:
            self._outbox.put({"run": run})

    def _append(self, rows: list[Row]) -> None:
        failures = []
        for row in rows:
            try:
                if (failure := row["run"].error) is not None:
                    failures.append(type(failure).__name__)
                else:
                    append_run(self._folder, self._max_bytes, row["run"])
            except Exception as error:  # The text of others may quote a value that a guard failed on.
                failures.append(str(error) if isinstance(error, OSError) else type(error).__name__)
        if failures:
            raise PartialWriteError(failures[0], rejected=len(failures), unwritten=[])


@lru_cache(maxsize=1024)  # It is asked for at every hook.
def _lot_of(session: tuple[str, str, str]) -> float:
    """A number from 0 up to 1."""
    return int.from_bytes(hashlib.blake2b(ascii(session).encode(), digest_size=4).digest()) / 2**32


def _folder_to_write(folder: object) -> Path:
    """Checked and made absolute now. It is made at the first write, so that a replay leaves nothing behind."""
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise ValueError(f'RecordingPlugin takes the name of a folder, such as "recordings", not {folder!r}.')
    path = Path(folder).expanduser().absolute()
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if not nearest.is_dir():
        raise ValueError(f"RecordingPlugin needs a folder, and {str(nearest)!r} is a file.")
    if not os.access(nearest, os.W_OK):
        raise ValueError(f"This user may not write in {str(nearest)!r}. Give RecordingPlugin another folder.")
    return path
