"""The runs that one runner has started, and how long it remembers them."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from contextvars import Context

from rxadk.data import Event
from rxadk.runner._handle import RunHandle, RunLog
from rxadk.rx import Completable, Flowable, now
from rxadk.rx.internal import fork_safe_lock

ENDED_RUNS_SHARE = 8  # Together, ended runs keep at most this many times what one run may.

_lock = fork_safe_lock()


class StartedRuns:
    """Live runs, and ended ones until they are too old or hold too much."""

    def __init__(self, keep_for: float, max_bytes: int) -> None:
        if not keep_for >= 0 or not max_bytes > 0:
            raise ValueError(
                "keep_runs_for is in seconds, 0 or more, and keep_run_bytes must be above 0. "
                f"They are {keep_for!r} and {max_bytes!r}."
            )
        self._keep_for, self._max_bytes = keep_for, max_bytes
        self._handles: dict[RunLog, RunHandle] = {}
        self._live: dict[str, RunLog] = {}
        self._ended: OrderedDict[str, tuple[RunLog, float]] = OrderedDict()  # With when each expires.
        self._ended_bytes = 0

    def new_log(self, id: str, user_id: str, session_id: str) -> RunLog:
        return RunLog(id, user_id, session_id, self._max_bytes)

    def start(self, log: RunLog, events: Flowable[Event]) -> RunHandle:
        handle = self._handles[log] = RunHandle(log)
        self._live[log.id] = log
        log.begin(events, self._retire)
        return handle

    def find(self, id: str) -> RunHandle | None:
        with _lock:
            self._forget_old(now())
            log = self._ended[id][0] if id in self._ended else self._live.get(id)
            return None if log is None else self._handles[log]

    def ended(self) -> Completable:
        """Completes when the runs that are live at subscription have ended."""
        return Completable.defer(
            lambda: Flowable.from_iterable(list(self._live.values())).concat_map_completable(RunLog.ended)
        )

    def cancel_all(self) -> None:
        for log in list(self._live.values()):
            log.cancel()

    def _retire(self, log: RunLog) -> None:
        with _lock:
            expiry = now() + self._keep_for
            self._ended[log.id] = self._live.pop(log.id), expiry
            self._ended_bytes += _weight(log)
            self._forget_old(now())
        # The timer frees the memory of an idle runner. If its loop ends first, the next call here does.
        with suppress(RuntimeError):
            asyncio.get_running_loop().call_later(self._keep_for, self._forget_old, expiry, context=Context())

    def _forget_old(self, until: float) -> None:
        with _lock:
            while self._ended:
                log, expiry = next(iter(self._ended.values()))
                if expiry > until and self._ended_bytes <= ENDED_RUNS_SHARE * self._max_bytes:
                    return
                del self._ended[log.id], self._handles[log]
                self._ended_bytes -= _weight(log)
                log.forget_events()


def _weight(log: RunLog) -> int:
    return log.bytes + 2000  # A run with no events takes memory too.
