"""Reading a streaming tool's items, one for each that the caller takes."""

import inspect
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import Any

from reactivex import Observable

from rxadk.context import Context
from rxadk.context.internal import ToolStep, step_of
from rxadk.data.internal import json_safe
from rxadk.rx import Flowable, Maybe
from rxadk.rx.internal import enter_loop, is_virtual
from rxadk.text.internal import last_of

_LOOK_BACK = 200  # Items in which a secret that ends in the last one may have begun.


async def last_reported(returned: Any, context: Context) -> Any:
    """Report each item of what a streaming tool returned, and give the last."""
    if inspect.iscoroutine(returned):
        await enter_loop()
        returned = await returned
    if (
        isinstance(returned, Iterator)
        and isinstance(attempt := step_of(context), ToolStep)
        and not is_virtual()
    ):
        attempt.call.has_own_thread = True
    exit, last = context.invocation_context.exit, None
    latest: deque[Any] = deque(maxlen=_LOOK_BACK if exit.is_guarded else 0)
    async with _boxed_items(returned).open() as items:
        async for (last,) in items:
            await context.report_progress(last)
            latest.append(last)
    if len(latest) < 2:
        return last
    plain = list(map(json_safe, latest))
    return last if (clean := await last_of(exit, plain)) == plain[-1] else clean


def _boxed_items(returned: Any) -> Flowable[tuple[Any]]:
    """Each item is in a tuple, since a generator may yield None and a Flowable may not."""
    if isinstance(returned, Observable):
        return Flowable.from_observable(returned).map(lambda item: (item,))
    if isinstance(returned, AsyncIterable):
        return Flowable.from_async_iterable(_awaited(returned))
    if isinstance(returned, Iterator):
        return Flowable(lambda: _inline(returned) if is_virtual() else _on_its_own_thread(returned))
    return Flowable.empty() if returned is None else Flowable.just((returned,))


async def _awaited(source: AsyncIterable[Any]) -> AsyncGenerator[tuple[Any], None]:
    items = aiter(source)
    try:
        async for item in items:
            yield (item,)
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()


async def _inline(items: Iterator[Any]) -> AsyncGenerator[tuple[Any], None]:
    try:
        for item in items:
            yield (item,)
    finally:
        _close(items)


async def _on_its_own_thread(items: Iterator[Any]) -> AsyncGenerator[tuple[Any], None]:
    """One thread and one set of context variables for all steps, as a cursor or a span across a `yield` needs."""
    steps: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
    step: Future[Any] | None = None

    def serve() -> None:
        for future, call in iter(steps.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)

    def submit(call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        steps.put((future, call))
        return future

    def advance() -> tuple[Any] | None:
        for item in items:
            return (item,)
        return None

    # A daemon, unlike an executor's, so that a step which hangs does not keep the process.
    Thread(target=copy_context().run, args=(serve,), name="rxadk-generator", daemon=True).start()
    try:
        while box := await Maybe[Any].from_future(step := submit(advance)):
            yield box
    finally:
        closed = submit(lambda: _close(items))
        steps.put(None)
        if step is None or step.done():  # Nothing can interrupt a step, so one under way is left behind.
            await Maybe.from_future(closed)


def _close(items: Iterator[Any]) -> None:
    if hasattr(items, "close"):
        items.close()
