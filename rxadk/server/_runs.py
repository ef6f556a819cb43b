"""A worker's runs. Each is copied into the log, and every reader, live or late, reads only the log."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress

from fastapi import HTTPException

from rxadk.runner import RunHandle
from rxadk.server._adk_json import Frames
from rxadk.server._front import RETRY_SOON
from rxadk.server._limits import Limits
from rxadk.server._log import Log, Page, Record
from rxadk.server._own_run import OwnRun

logger = logging.getLogger("rxadk")

_HEARTBEAT = 1.0
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.25  # For news of another worker's run.
_QUIET = 15.0  # Proxies close a stream that says nothing for much longer.
_TIME_TO_STOP = 5.0


class Runs:
    def __init__(self, log: Log, limits: Limits) -> None:
        self._log, self._limits = log, limits
        self._own: dict[str, OwnRun] = {}
        self._live_users: list[str | None] = []  # One for each live run. Those have no log.
        self._heartbeat: asyncio.Task[None] | None = None
        self._one_start = asyncio.Lock()  # So that the limits count a run from before the log has it.
        self._drain_ends: float | None = None

    async def open(self) -> None:
        await self._log.renew([])
        self._drain_ends = None
        self._keep_beating()

    async def start(
        self, record: Record, start: Callable[[], RunHandle], frames: Frames, per_user: bool
    ) -> bool:
        """False, with nothing started, if the log has a run with this id."""
        async with self._one_start:
            self._check_room(record.user_id if per_user else None)
            if not await self._log.create(record):
                return False
            run = self._own[record.id] = OwnRun(record, self._log, self._limits.run_bytes)
            run.task = asyncio.create_task(self._see_through(run, start, frames))
        self._keep_beating()
        await asyncio.sleep(0)  # The task starts the run, which can be cancelled from then on.
        return True

    @contextmanager
    def place_for_live_run(self, user_id: str | None) -> Iterator[None]:
        self._check_room(user_id)
        self._live_users.append(user_id)
        try:
            yield
        finally:
            self._live_users.remove(user_id)

    async def read(self, run_id: str, after: int | None = None) -> Page | None:
        page = await self._log.read(run_id, after)
        if page is None or not page.is_overdue or run_id in self._own:
            return page
        if await self._log.end(run_id, "failed"):
            logger.error("A run failed, because its worker died or went silent. Its error id is %s", run_id)
        return await self._log.read(run_id, after)

    async def follow(self, run_id: str, after: int | None) -> AsyncGenerator[Page, None]:
        """Pages until the run's end or a gap, and an empty one when it is quiet. Only the last says how it ended."""
        pause, clock = _SHORTEST_POLL, asyncio.get_running_loop().time
        quiet_since = clock()
        while True:
            own = self._own.get(run_id)
            news = own.news if own else asyncio.Event()  # Taken before the read, so that none is missed.
            if (page := await self.read(run_id, after)) is None:
                raise LookupError(f"The run log has lost run {run_id}.")
            if after is not None and page.frames:
                after += len(page.frames)
            has_more = after is not None and after < page.length
            is_last = page.frames is None or not (has_more or page.status == "running")
            if page.frames or is_last or clock() - quiet_since >= _QUIET:
                yield page if is_last else page._replace(status="running")
                pause, quiet_since = _SHORTEST_POLL, clock()
            if is_last:
                return
            if not has_more:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_QUIET if own else pause):
                        await news.wait()
                pause = min(2 * pause, _LONGEST_POLL)

    async def cancel(self, run_id: str) -> None:
        """Returns once it has ended, or has had some time to."""
        if run := self._own.get(run_id):
            run.cancel()
        else:
            await self._log.ask_to_stop(run_id)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_STOP):
                async for _ in self.follow(run_id, None):
                    pass

    async def drain(self) -> None:
        """Refuse new runs, wait for those in flight, and cancel what is left. A second call keeps the deadline."""
        now = asyncio.get_running_loop().time()
        self._drain_ends = self._drain_ends or now + self._limits.drain_timeout
        if self._own and now < self._drain_ends:
            logger.warning("Waiting up to %.0f s for %d runs to end", self._drain_ends - now, len(self._own))
        await self._wait_for_runs(self._drain_ends - now)
        self.cancel_all()
        await self._wait_for_runs(_TIME_TO_STOP)

    def cancel_all(self) -> None:
        for run in list(self._own.values()):
            run.cancel()

    async def close(self) -> None:
        while self._heartbeat is not None and not self._heartbeat.done():
            self._heartbeat.cancel()  # Again if need be: the Redis client can swallow one as its reply comes.
            await asyncio.wait([self._heartbeat], timeout=0.1)
        await self._log.close()

    def _check_room(self, user_id: str | None) -> None:
        if self._drain_ends is not None:
            raise HTTPException(503, "This worker is shutting down.", RETRY_SOON)
        if len(self._own) + len(self._live_users) >= self._limits.runs:
            raise HTTPException(
                503, f"This worker has its limit of {self._limits.runs} runs in flight.", RETRY_SOON
            )
        limit = self._limits.runs_per_user
        own = sum(run.record.user_id == user_id for run in self._own.values()) if user_id else 0
        if user_id and own + self._live_users.count(user_id) >= limit:
            raise HTTPException(429, f"You have your limit of {limit} runs in flight.", RETRY_SOON)

    async def _see_through(self, run: OwnRun, start: Callable[[], RunHandle], frames: Frames) -> None:
        try:
            await run.copy_to_log(start, frames)
        except Exception as error:  # Unrenewed, the run will count as failed.
            logger.error("The end of run %s could not be logged", run.record.id, exc_info=error)
        finally:
            del self._own[run.record.id]
            run.wake_readers()

    async def _wait_for_runs(self, seconds: float) -> None:
        async with self._one_start:
            tasks = [run.task for run in self._own.values() if run.task]
        if tasks:
            await asyncio.wait(tasks, timeout=max(0, seconds))

    def _keep_beating(self) -> None:
        """Also called for each run, since an app that is mounted in another is never opened."""
        if self._heartbeat is None or self._heartbeat.done():
            self._heartbeat = asyncio.create_task(self._beat())

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(min(_HEARTBEAT, self._limits.worker_timeout / 4))
            try:
                for run_id in await self._log.renew(list(self._own)):
                    if run := self._own.get(run_id):
                        run.cancel()
            except Exception as error:
                logger.error("The run log cannot be reached", exc_info=error)
