"""Waiting for a live run's state to change. Each chunk of sound pays for one wait, so it is a bare future."""

import asyncio
from collections.abc import Callable

from rxadk.rx.internal import enter_loop, running_loop


class Changes:
    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[bool], asyncio.AbstractEventLoop] = {}

    def notify(self) -> None:
        while self._waiters:
            waiter, loop = self._waiters.popitem()
            if loop is running_loop():
                _wake(waiter, True)
            else:  # A wrap hook has moved part of the run.
                loop.call_soon_threadsafe(_wake, waiter, True)

    async def wait(
        self, is_met: Callable[[], object], seconds: Callable[[], float | None] = lambda: None
    ) -> bool:
        """False if nothing has changed for that long."""
        await enter_loop()
        while not is_met():
            loop, limit = asyncio.get_running_loop(), seconds()
            self._waiters[waiter := loop.create_future()] = loop
            timer = None if limit is None else loop.call_later(limit, _wake, waiter, False)
            try:
                if not await waiter:
                    return False
            finally:
                self._waiters.pop(waiter, None)
                if timer:
                    timer.cancel()
        return True


def _wake(waiter: asyncio.Future[bool], has_changed: bool) -> None:
    if not waiter.done():
        waiter.set_result(has_changed)
