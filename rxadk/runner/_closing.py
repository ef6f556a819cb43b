"""Closing a runner: first its runs end, and then its parts close."""

from collections.abc import Iterable
from typing import Any

from rxadk.hooks import PluginManager
from rxadk.hooks.internal import registry_of
from rxadk.runner._started_runs import StartedRuns
from rxadk.rx import Completable, Flowable, Limiter
from rxadk.rx.internal import Signal
from rxadk.services.internal import Hold


class Closing:
    """What one runner has left to wait for and to close."""

    def __init__(self, parts: Iterable[Any], plugins: PluginManager, started: StartedRuns) -> None:
        self.in_flight: set[InFlight] = set()
        self._unclosed, self._plugins, self._started = list(parts), plugins, started
        self._has_begun = False
        self._one_caller = Limiter(1)

    def refuse_if_begun(self) -> None:
        if self._has_begun:
            raise RuntimeError(
                "This runner is closed. Subscribe to its runs before closing it, or build a new one."
            )

    async def close(self) -> None:
        self._has_begun = True
        async with self._one_caller:  # A second caller returns only when all is closed.
            if self._unclosed:
                await self._within_timeout(self._started.ended().and_then(Completable(self._runs_ended)))
                self._started.cancel_all()  # They have no reader who would.
                await self._within_timeout(self._started.ended())
                parts = Flowable.from_iterable(list(self._unclosed))
                closed = parts.concat_map_completable_delay_error(self._close_part)
                await closed.do_on_terminate(registry_of(self._plugins).recorder.complete)

    def _within_timeout(self, wait: Completable) -> Completable:
        return wait.timeout(self._plugins.close_timeout, Completable.complete())

    async def _runs_ended(self) -> None:
        for run in list(self.in_flight):
            await run.ended

    def _close_part(self, part: Any) -> Completable:
        """A part whose closing is cancelled stays listed, so that the next `close` finishes it."""
        return Completable.defer(part.close).do_on_terminate(lambda: self._unclosed.remove(part))


class InFlight:
    """A run's place in its session's queue, and on the list of runs that `close` waits for."""

    def __init__(self, all_runs: set["InFlight"], hold: Hold) -> None:
        self.ended, self._all, self._hold = Signal(), all_runs, hold

    async def __aenter__(self) -> None:
        self._all.add(self)
        try:
            await self._hold.__aenter__()
        except BaseException:
            self._leave()
            raise

    async def __aexit__(self, *ending: Any) -> None:
        try:
            await self._hold.__aexit__(*ending)
        finally:
            self._leave()

    def _leave(self) -> None:
        self._all.discard(self)
        self.ended.set()
