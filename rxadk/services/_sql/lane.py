"""How blocking database calls leave the event loop, and how they wait for another transaction's locks."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from rxadk.rx import Completable
from rxadk.rx.internal import Job, Workers, is_virtual, may_block, to_its_end
from rxadk.services._errors import SessionBusyError

if TYPE_CHECKING:
    from rxadk.services._sql.database import Database

T = TypeVar("T")

# The database itself waits only this long for a lock. After that the call gives up its connection and tries
# again later, so a blocked call delays no other, and can be cancelled.
LOCK_WAIT_MS = 20
_LONGEST_PAUSE = 0.5
_PATIENCE = 30.0


class Blocked(Exception):
    """Another transaction holds a lock. Nothing was changed."""


class Lane:
    """Threads that do nothing but calls to one database, so that tools cannot starve them."""

    def __init__(self, database: Database, width: int) -> None:
        def refusal(why: str) -> Exception:
            return SessionBusyError(f"The session database {database.name} does not answer. {why}")

        self._database = database
        self._pool = Workers("rxadk-store", width, ceiling=width, patience=_PATIENCE, refusal=refusal)

    async def run(
        self,
        call: Callable[[], T],
        name: str,
        then: Callable[[], None] | None = None,
        must_run: bool = False,
        turn: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
    ) -> T:
        """Once a try starts, it and `then` finish before a cancellation is raised: nothing is left running.

        Each try runs inside `turn`. The wait for that is no wait for the database, so the timeout omits it.
        """
        waited = 0.0
        while True:
            async with turn():
                began = time.monotonic()
                try:
                    return await to_its_end(self._pool, call, name, then, must_run=must_run)
                except Blocked:
                    waited += time.monotonic() - began
            if (left := self._database.timeout - waited) <= 0:
                blocker = await to_its_end(self._pool, self._database.blocker, name)
                raise SessionBusyError(
                    f"The session database {self._database.name} is locked: {name} was blocked for {waited:.1f} s "
                    f"by {blocker}. End that transaction, or wait longer with DatabaseSessionService(timeout=...)."
                )
            pause = min(waited / 2, left, _LONGEST_PAUSE)
            waited += pause
            if may_block():
                time.sleep(pause)
            else:
                await Completable.timer(pause)

    def start(self, call: Callable[[], object], name: str) -> None:
        """Run `call`, for which no one waits."""
        if is_virtual():
            call()  # A thread would race the virtual clock.
        else:
            self._pool.start(Job(call, name, must_run=True))
