"""One run's hold on a session, against other processes."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from rxadk.rx import Completable
from rxadk.rx.internal import after_fork, is_virtual, watch
from rxadk.services._codec import digest
from rxadk.services._errors import SessionKey, described
from rxadk.services._holding import stalls
from rxadk.services._holding.hold import Hold
from rxadk.services._sessions import check_key
from rxadk.services._sql.lane import Lane

if TYPE_CHECKING:
    from rxadk.services._sql.store import Store

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05

_holders: WeakValueDictionary[tuple[str | int, SessionKey], DatabaseHold] = WeakValueDictionary()
after_fork(_holders.clear)


class DatabaseHold(Hold):
    """The first in this service's queue tries the locks on a timer, so it waits with no thread or connection.

    There are two locks. The session's can be taken only with the turnstile's, which a waiter keeps. So a
    process that has just let go cannot get back in ahead of one that was waiting.
    """

    key: SessionKey

    def __init__(self, store: Store, key: SessionKey, work: Lane, locking: Lane) -> None:
        check_key(key)
        super().__init__(store, key)
        self._store, self._work, self._locking = store, work, locking
        self._locks = store.database.locks
        self._session = 2 * int(digest(*key)[:10], 16)
        self._turnstile = self._session + 1
        self._has_turnstile = self._may_have_locks = False
        self._signature: str | None = None
        self._in_use = threading.Lock()  # By a write, so that a hold is not abandoned in the middle of one.

    @staticmethod
    def on(store: Store, key: SessionKey) -> DatabaseHold | None:
        """The hold that has this session through this store."""
        return _holders.get((id(store), key))

    @contextmanager
    def signing(self) -> Iterator[str | None]:
        """Round a write. Gives the signature that the session's row must have, where a lock can be lost."""
        with self._in_use:
            self.require_held()
            yield self._signature if self._may_have_locks else None

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._may_have_locks and self._locks.are_remote:
                await self._locking.run(self._unlock, self._doing("letting go of"), must_run=True)
            else:
                self._unlock()
        except BaseException:
            self.abandon()
            raise
        self._leave()

    def abandon(self, error: Exception | None = None) -> None:
        def let_go() -> None:
            with self._in_use:
                self._unlock()
            self._leave()

        if not self._may_have_locks:
            super().abandon(error)
            return
        self.error = error
        self._locking.start(let_go, self._doing("letting go of"))

    def abandon_if_wanted(self, error: Exception) -> None:
        def try_turnstile() -> None:
            if self._locks.take(self._turnstile, visitor := object()):
                self._locks.release(self._turnstile, visitor)
            else:
                self.abandon(error)

        if len(self._queue or ()) > 1:
            self.abandon(error)
        elif self._may_have_locks:
            self._locking.start(try_turnstile, self._doing("looking for waiters of"))

    def blocker(self) -> Hold | None:
        # Another service of this process may have the session, and may be waiting for us.
        found = super().blocker() or _holders.get((self._store.database.name, self.key))
        return None if found is self else found

    def outside_holder(self) -> str:
        return self._locks.holder_of(self._session)

    async def _acquire(self) -> None:
        self._may_have_locks = True
        if not is_virtual():
            stalls.cross_process.add(self)
            watch(stalls.check_all)
        if not await self._try():
            with stalls.Wait(self):
                pause = _FIRST_PAUSE
                while not await self._try():
                    await Completable.timer(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
        if self._locks.are_remote:
            self._signature = uuid.uuid4().hex
            await self._work.run(self._sign, self._doing("taking"))

    async def _try(self) -> bool:
        if self._locks.are_remote:
            return await self._locking.run(self._lock, self._doing("locking"))
        return self._lock()

    def _lock(self) -> bool:
        with self._in_use:
            self.require_held()
            self._has_turnstile = self._has_turnstile or self._locks.take(self._turnstile, self)
            if not (self._has_turnstile and self._locks.take(self._session, self)):
                return False
            self._locks.release(self._turnstile, self)
            for name in self._names():
                _holders[name] = self
            return True

    def _sign(self) -> None:
        with self.signing() as signature:
            self._store.fence(self.key, signature)

    def _unlock(self) -> None:
        """Safe to repeat, since Ctrl-C may cut it short."""
        for name in self._names():
            if _holders.get(name) is self:
                _holders.pop(name, None)
        self._locks.release(self._session, self)
        self._locks.release(self._turnstile, self)
        stalls.cross_process.discard(self)
        self._has_turnstile = self._may_have_locks = False

    def _names(self) -> tuple[tuple[str | int, SessionKey], ...]:
        return (id(self._store), self.key), (self._store.database.name, self.key)

    def _doing(self, verb: str) -> str:
        return f"{verb} {described(self.key)}"
