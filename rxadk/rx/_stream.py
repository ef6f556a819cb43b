"""What the four types share: subscription, iteration, and the operators that keep the type."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from reactivex import Observable
from reactivex.abc import DisposableBase, SchedulerBase
from reactivex.disposable import Disposable
from reactivex.internal import default_error, noop
from reactivex.scheduler import CurrentThreadScheduler

from rxadk import rx
from rxadk.rx import _concurrency, _operators
from rxadk.rx._arguments import side_effect, sources_of, takes
from rxadk.rx._engine.clock import Duration, ExecutionScheduler, execution_for
from rxadk.rx._engine.fiber import ExecutionContext, Fiber, checkpoint, current
from rxadk.rx._engine.loops import LOOP_THREAD

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")

_NOT_GIVEN: Any = object()


class Opened(Generic[T]):
    """Like `contextlib.aclosing`, but quiet when Python is already closing the generator at shutdown."""

    __slots__ = ("_items",)

    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items = items

    async def __aenter__(self) -> AsyncGenerator[T, None]:
        return self._items

    async def __aexit__(self, *_: object) -> None:
        if not self._items.ag_running:  # type: ignore[attr-defined]
            await self._items.aclose()


class Stream(Observable[T_co]):
    """A cold observable whose every subscription is a fresh async generator."""

    _home: ExecutionContext | None = (
        None  # Where to run when a stock operator loses the scheduler, as subscribe_on does.
    )

    _with_input: Callable[[Any], Stream[Any]] | None = None  # The same call, for a copy of its request.

    if TYPE_CHECKING:

        def _iterate(self) -> AsyncGenerator[T_co, None]: ...

        def _like(self, iterate: Callable[[], AsyncGenerator[Any, None]]) -> Self:
            """The same type of stream, with other items."""

        def _stream_of(self, source: Any) -> Stream[Any]:
            """Whatever a user's function returned, as a stream of this type's kind."""

    @cached_property
    def lock(self) -> threading.RLock:
        """Some stock operators borrow their source's lock. Made late, since few do."""
        return threading.RLock()

    def subscribe(
        self,
        on_next: Any = None,
        on_error: Callable[[Exception], None] | None = None,
        on_completed: Callable[[], None] | None = None,
        *,
        scheduler: SchedulerBase | None = _NOT_GIVEN,
    ) -> DisposableBase:
        """Start the work and ask for every item. Takes an observer or callbacks, as in RxPY."""
        if hasattr(on_next, "on_next"):
            on_next, on_error, on_completed = on_next.on_next, on_next.on_error, on_next.on_completed
        given = None if scheduler is _NOT_GIVEN else scheduler
        if self._home is not None and type(given) is not ExecutionScheduler:
            given = ExecutionScheduler(self._home)
        fiber = Fiber(execution_for(given))

        def start(*_: object) -> None:
            if not fiber.disposed:
                fiber.start(
                    self._deliver(fiber, on_next or noop, on_error or default_error, on_completed or noop)
                )

        # A stock operator always passes `scheduler`. It can stop a synchronous source, as `take` must,
        # only if it gets the disposable first, which is what RxPY's trampoline is for.
        if scheduler is _NOT_GIVEN:
            start()
        elif type(scheduler) is ExecutionScheduler:
            scheduler.trampoline.schedule(start)
        else:
            CurrentThreadScheduler.singleton().schedule(start)
        return Disposable(fiber.dispose)

    async def _deliver(
        self,
        fiber: Fiber,
        on_next: Callable[[T_co], None],
        on_error: Callable[[Exception], None],
        on_completed: Callable[[], None],
    ) -> None:
        try:
            async with self.open() as items:
                async for item in items:
                    if not fiber.disposed:
                        on_next(item)
                    if fiber.disposed:
                        fiber.cancel_pending = False  # Leaving the block is the cancellation.
                        return
        except asyncio.CancelledError:
            if not fiber.disposed:  # Someone else cancelled the work, and the observer must not wait on.
                on_error(_concurrency.cancelled_from_outside())
        except SystemExit as exiting:
            if threading.current_thread().name == LOOP_THREAD:  # No one else would ever hear of it.
                on_error(RuntimeError(f"The work called sys.exit({exiting.code!r})."))
            raise
        except Exception as error:
            if not fiber.disposed:
                on_error(error)
        else:
            if not fiber.disposed:
                on_completed()

    def open(self) -> Opened[T_co]:
        """`async with source.open() as items:` iterates, and has disposed the source when the block ends."""
        return Opened(self._iterate())

    def __aiter__(self) -> AsyncGenerator[T_co, None]:
        return self._iterate()

    __iter__ = None  # Else `for` would fall back on RxPY's slicing and never end. See blocking_iterable.

    def test(
        self, scheduler: SchedulerBase | None = None, *, request: int | None = None
    ) -> rx.TestObserver[T_co]:
        """Subscribe a `TestObserver`, which asks for `request` items, or for all."""
        return rx.TestObserver(self, scheduler, request)

    def to_flowable(self) -> rx.Flowable[T_co]:
        return rx.Flowable(self._iterate)

    def compose(self, transformer: Callable[[Self], R]) -> R:
        return transformer(self)

    def do_on_subscribe(self, action: Callable[..., object]) -> Self:
        """`action` takes nothing or, as in RxJava, the subscription's disposable."""
        wants_disposable = not takes(side_effect(action), 0)

        async def announced() -> AsyncGenerator[T_co, None]:
            action(*[_own_disposable()] if wants_disposable else ())
            checkpoint()
            async with self.open() as items:
                async for item in items:
                    yield item

        return self._like(announced)

    def _on_end(
        self, action: Callable[..., object], on_end: Callable[[BaseException | None], object]
    ) -> Self:
        side_effect(action)
        return self._like(lambda: _operators.watched(self, on_end))

    def do_on_error(self, action: Callable[[Exception], object]) -> Self:
        return self._on_end(action, lambda ending: isinstance(ending, Exception) and action(ending))

    def do_on_terminate(self, action: Callable[[], object]) -> Self:
        return self._on_end(action, lambda ending: isinstance(ending, Exception | None) and action())

    def do_on_dispose(self, action: Callable[[], object]) -> Self:
        return self._on_end(action, lambda ending: isinstance(ending, Exception | None) or action())

    def do_finally(self, action: Callable[[], object]) -> Self:
        """Run `action` once, however the source ends, just before that is passed on."""
        return self._on_end(action, lambda _: action())

    def retry(
        self,
        times: int | Callable[[Exception], object] | None = None,
        predicate: Callable[[Exception], object] = lambda _: True,
    ) -> Self:
        """Subscribe again up to `times` more times. RxPY's operator counts the first attempt too."""
        if callable(times):
            return self.retry(None, times)
        if times is not None and times < 0:
            raise ValueError(f"retry needs a count of 0 or more, not {times}. For no limit, give none.")

        async def again(error: Exception, retries: int) -> Self:
            if (times is not None and retries >= times) or not predicate(error):
                raise error
            return self

        return self._like(lambda: _operators.recovered(self, again))

    def retry_when(self, handler: Callable[[rx.Flowable[Exception]], Observable[Any]]) -> Self:
        """After an error, subscribe again when `handler(errors)` emits; end as it ends."""

        def go_aheads(errors: Callable[[], AsyncGenerator[Exception, None]]) -> Stream[Any]:
            return rx.Flowable.from_observable(handler(rx.Flowable(errors)))

        return self._like(lambda: _operators.retried_when(self, go_aheads))

    def timeout(self, limit: Duration, other: Any = None, scheduler: SchedulerBase | None = None) -> Self:
        """Dispose a source that is silent for `limit`, and raise `TimeoutError` or go on with `other`."""
        if isinstance(other, SchedulerBase):  # RxJava's order.
            return self.timeout(limit, scheduler, other)
        if other is not None and not isinstance(other, Observable):
            raise TypeError(f"After a timeout comes an observable, not {other!r}. Write Maybe.just(value).")
        fallback = None if other is None else self._stream_of(other)
        return self._like(lambda: _concurrency.timed(self, limit, fallback, scheduler))

    def delay_subscription(self, duration: Duration, scheduler: SchedulerBase | None = None) -> Self:
        return self._like(rx.Completable.timer(duration, scheduler).to_flowable().concat_with(self)._iterate)

    def subscribe_on(self, scheduler: SchedulerBase) -> Self:
        """Run the source on `scheduler`, with this subscription's context variables and clock."""
        return self._like(lambda: _concurrency.subscribed_on(self, scheduler))

    def amb(self, *others: Any) -> Self:
        """Follow whichever source signals first, and dispose the rest."""
        first, *rest = sources_of(self, others)
        sources = [first, *map(first._stream_of, rest)]
        raced: Self = first._like(lambda: _concurrency.raced(sources))
        return raced

    def concat(self, *others: Any) -> rx.Flowable[Any]:
        return rx.Flowable._in_turn(sources_of(self, others))

    def merge(self, *others: Any) -> rx.Flowable[Any]:
        sources = [rx.Flowable.from_observable(source) for source in sources_of(self, others)]
        return rx.Flowable(lambda: _concurrency.interleaved(sources)).map(lambda pair: pair[1])

    amb_with = amb
    concat_with = concat
    merge_with = merge


def _own_disposable() -> DisposableBase:
    if fiber := current():
        return Disposable(fiber.dispose)
    task: Any = asyncio.current_task()
    return Disposable(task.cancel)
