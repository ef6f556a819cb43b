"""The runs that one runner has started, and how long it remembers them."""

import asyncio
from collections import OrderedDict
from contextlib import suppress

from rxadk._run_handle import RunHandle
from rxadk.data import Event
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
        self._live: dict[str, RunHandle] = {}
        self._ended: OrderedDict[str, tuple[RunHandle, float]] = OrderedDict()  # With when each expires.
        self._ended_bytes = 0

    def start(self, id: str, user_id: str, session_id: str, events: Flowable[Event]) -> RunHandle:
        handle = self._live[id] = RunHandle(id, user_id, session_id, self._max_bytes)
        handle._begin(events, self._retire)
        return handle

    def find(self, id: str) -> RunHandle | None:
        with _lock:
            self._forget_old(now())
            return self._ended[id][0] if id in self._ended else self._live.get(id)

    def ended(self) -> Completable:
        """Completes when the runs that are live at subscription have ended."""
        return Completable.defer(
            lambda: Flowable.from_iterable(list(self._live.values())).concat_map_completable(RunHandle._ended)
        )

    def cancel_all(self) -> None:
        for handle in list(self._live.values()):
            handle.cancel()

    def _retire(self, handle: RunHandle) -> None:
        with _lock:
            expiry = now() + self._keep_for
            self._ended[handle.id] = self._live.pop(handle.id), expiry
            self._ended_bytes += _weight(handle)
            self._forget_old(now())
        # The timer frees the memory of an idle runner. If its loop ends first, the next call here does.
        with suppress(RuntimeError):
            asyncio.get_running_loop().call_later(self._keep_for, self._forget_old, expiry)

    def _forget_old(self, until: float) -> None:
        with _lock:
            while self._ended:
                handle, expiry = next(iter(self._ended.values()))
                if expiry > until and self._ended_bytes <= ENDED_RUNS_SHARE * self._max_bytes:
                    return
                del self._ended[handle.id]
                self._ended_bytes -= _weight(handle)
                handle._kept = {}  # A reader who is part of the way through still holds the old one.


def _weight(handle: RunHandle) -> int:
    return handle._bytes + 2000  # A run with no events takes memory too.
