"""One run's hold on a session, against other processes."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from rxadk.rx import Completable
from rxadk.services._codec import digest
from rxadk.services._sessions import SessionKey, check_key
from rxadk.services._sql.lane import Lane

if TYPE_CHECKING:
    from rxadk.services._sql.store import Store

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


class Hold:
    """Runs of one process wait in `queue`. The first of them tries the locks on a timer, so it uses no
    thread or connection while it waits.

    There are two locks. The session's can be taken only from the doorstep, where a waiter stays. So a
    process that has just let go cannot get back in ahead of one that was waiting.
    """

    def __init__(
        self, queue: AbstractAsyncContextManager[None], store: Store, key: SessionKey, lane: Lane
    ) -> None:
        check_key(key)
        self._queue, self._store, self._key, self._lane = queue, store, key, lane
        self._locks = store.database.locks
        self._session = 2 * int(digest(*key)[:10], 16)
        self._doorstep = self._session + 1
        self._taken: list[int] = []

    async def __aenter__(self) -> None:
        await self._queue.__aenter__()
        try:
            pause = _FIRST_PAUSE
            while not (await self._lane.run(self._try) if self._locks.are_remote else self._try()):
                await Completable.timer(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._locks.are_remote:
                await Completable(lambda: self._lane.run(self._let_go)).uncancellable()
            else:
                self._let_go()
        finally:
            await self._queue.__aexit__(None, None, None)

    def _try(self) -> bool:
        for lock in (self._doorstep, self._session)[len(self._taken) :]:
            if not self._locks.take(lock):
                return False
            self._taken.append(lock)
        self._locks.release(self._taken.pop(0))
        if self._locks.are_remote:
            self._store.fence(self._key)
        return True

    def _let_go(self) -> None:
        self._store.unfence(self._key)
        while self._taken:
            self._locks.release(self._taken.pop())
