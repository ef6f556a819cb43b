"""A run of this worker, on its way into the log."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from typing import cast

from rxadk.runner import RunHandle
from rxadk.server._adk_json import Frames
from rxadk.server._log import FRAMES_PER_READ, Log, Record, Status

logger = logging.getLogger("rxadk")


class OwnRun:
    def __init__(self, record: Record, log: Log, max_bytes: int) -> None:
        self.record, self._log, self._max_bytes = record, log, max_bytes
        self.news = asyncio.Event()
        self.task: asyncio.Task[None] | None = None
        self._handle: RunHandle | None = None
        self._unlogged: list[str] = []
        self._writing: asyncio.Task[None] | None = None
        self._kept_sizes: deque[int] = deque()
        self._length = self._kept_bytes = 0

    def wake_readers(self) -> None:
        self.news.set()
        self.news = asyncio.Event()

    def cancel(self) -> None:
        if self._handle is not None:
            self._handle.cancel()

    async def copy_to_log(self, start: Callable[[], RunHandle], frames: Frames) -> None:
        status: Status = "failed"
        try:
            handle = self._handle = start()
            try:
                await self._add(frames.opening())
                async with handle.events().open() as events:
                    async for event in events:
                        await self._add(frames.of(event))
                outcome = cast(Status, str(handle.outcome))
                await self._add(frames.closing(outcome))
            finally:
                await self._written()
            status = outcome
        except Exception as error:
            logger.error("A run failed. Its error id is %s", self.record.id, exc_info=error)
        finally:
            self.cancel()  # If it is the copying that failed, no one could read or stop the run.
            await self._log.end(self.record.id, status)

    async def _add(self, frames: Iterable[str]) -> None:
        """A task does the writing, so that frames which come together share one write."""
        self._unlogged += frames
        if len(self._unlogged) >= FRAMES_PER_READ or (self._writing and self._writing.done()):
            await self._written()
        if self._unlogged and self._writing is None:
            self._writing = asyncio.create_task(self._write())

    async def _written(self) -> None:
        if self._writing is not None:
            await self._writing
            self._writing = None

    async def _write(self) -> None:
        try:
            while frames := self._unlogged:
                after, self._unlogged = self._length, []
                self._count(frames)
                oldest_kept = self._length - len(self._kept_sizes) + 1
                if not await self._log.append(self.record.id, after, frames, oldest_kept):
                    raise RuntimeError(
                        "The run log gave this run up, after worker_timeout or a loss of data."
                    )
                self.wake_readers()
        except Exception:
            self.cancel()
            raise

    def _count(self, frames: list[str]) -> None:
        self._length += len(frames)
        self._kept_sizes += map(len, frames)
        self._kept_bytes += sum(map(len, frames))
        while self._kept_bytes > self._max_bytes and len(self._kept_sizes) > len(frames):
            self._kept_bytes -= self._kept_sizes.popleft()
