"""Mapping items to one-shot sources, and waiting for each in turn."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CoroutineType
from typing import Any

from rxadk.rx._completable import COMPLETE, Completable
from rxadk.rx._engine.fiber import checkpoint, stepping, unless_stray
from rxadk.rx._maybe import EMPTY
from rxadk.rx._one_shot import as_one_shot, unwrapped
from rxadk.rx._operators.threads import shielded


async def first_value(items: Iterable[Any], mapper: Callable[[Any], Any]) -> Any:
    """The first value that any item's source gives. Later items are not mapped."""
    fiber = stepping()
    try:
        for item in items:
            if fiber is not None and fiber.cancel_pending:
                checkpoint()
            source = mapper(item)
            if source is EMPTY or source is None or source is COMPLETE:
                continue
            if type(source) is CoroutineType and fiber is None:  # A task needs no source built for it.
                if (result := await source) is None:
                    continue
                source = unwrapped(result)
            if (value := await as_one_shot(source)) is not None:
                return value
            fiber = stepping()
    except asyncio.CancelledError as error:
        raise unless_stray(error)  # noqa: B904 - it sets the cause
    return None


async def concat_map_to_the_end(items: Iterable[Any], mapper: Callable[[Any], Completable | None]) -> None:
    """Run every item's source to its end, and drop its errors. A disposal takes effect after the last.

    Until there is something to wait for, `mapper` is called in the subscriber's own context.
    """

    def sources() -> Iterator[Completable]:
        for item in items:
            try:
                source = mapper(item)
            except Exception:
                continue
            if source is not None:
                yield source

    async def finish(unfinished: Iterable[Completable]) -> None:
        for source in unfinished:
            # A loop that shuts down cuts only this one short.
            with suppress(Exception, asyncio.CancelledError):
                await source

    if first := next(rest := sources(), None):
        await shielded(finish(itertools.chain([first], rest)))
