"""The SDK clients that an adapter builds for itself: their settings, their keys and their life."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from httpx2 import URL

from rxadk.rx import Completable

C = TypeVar("C")

DEFAULT_TIMEOUT = 600.0
# The SDKs insist on a key. A server that does too will often quote this in its refusal.
NO_KEY = "no-api_key-was-given"


def may_have_keys(base_url: str | None, *, variable: str, domain: str) -> bool:
    """Whether it may be sent the environment's keys: the provider's `domain` over HTTPS, or the URL in `variable`."""
    if not base_url:
        return True
    url = URL(base_url.rstrip("/"))
    if url.scheme == "https" and f".{url.host}".endswith(f".{domain}"):
        return True
    return url == URL(os.getenv(variable, "").rstrip("/"))


def check_settings(client: object, api_key: str | None, base_url: str | None, timeout: float | None) -> None:
    if client is not None and (api_key or base_url):
        raise ValueError("Give a model either client=, or api_key= and base_url=: a client has its own.")
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise ValueError(f"A base URL starts with http:// or https://, and {base_url!r} does not.")
    if timeout is not None and not 0 < timeout < float("inf"):
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}.")


@dataclass
class _Held(Generic[C]):
    client: C
    calls: int = 0
    retired: bool = False


class Clients(Generic[C]):
    """Builds a client on first use, for each set of arguments; with `per_loop`, also for each event loop.

    Two runners may share an agent, so closing spares the calls in flight, and a later call builds anew.
    """

    def __init__(
        self, build: Callable[..., C], close: Callable[[C], Coroutine[Any, Any, None]], *, per_loop: bool
    ) -> None:
        self._build, self._close, self._per_loop = build, close, per_loop
        self._held: dict[tuple[asyncio.AbstractEventLoop | None, Hashable], _Held[C]] = {}
        self._lock = threading.Lock()

    @asynccontextmanager
    async def borrow(self, *arguments: Hashable) -> AsyncIterator[C]:
        key = (asyncio.get_running_loop() if self._per_loop else None, arguments)
        with self._lock:
            if key not in self._held:
                self._held = {
                    (loop, given): each
                    for (loop, given), each in self._held.items()
                    if not (loop and loop.is_closed())
                }
                self._held[key] = _Held(self._build(*arguments))
            held = self._held[key]
            held.calls += 1
        try:
            yield held.client
        finally:
            with self._lock:
                held.calls -= 1
                was_last = held.retired and not held.calls
            if was_last:
                await self._close(held.client)

    def close(self) -> Completable:
        return Completable.defer(
            lambda: Completable.from_async(self._close_idle) if self._held else Completable.complete()
        )

    async def _close_idle(self) -> None:
        with self._lock:
            retired, self._held = self._held, {}
            for held in retired.values():
                held.retired = True
            idle = [(loop, held.client) for (loop, _), held in retired.items() if not held.calls]
        for loop, client in idle:
            if loop is None or loop is asyncio.get_running_loop():
                await self._close(client)
            elif loop.is_running():  # Not awaited, since that loop's thread may be waiting for this close.
                asyncio.run_coroutine_threadsafe(self._close(client), loop)
