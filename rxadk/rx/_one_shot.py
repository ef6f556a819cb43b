"""What `Maybe`, `Single` and `Completable` share: one result, where None stands for no value."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator
from types import CoroutineType
from typing import Any, Self, TypeVar

from reactivex.abc import ObservableBase, SchedulerBase

from rxadk import rx
from rxadk.rx import _bridges, _concurrency, _operators
from rxadk.rx._blocking import blocking_items
from rxadk.rx._engine.clock import Duration
from rxadk.rx._engine.fiber import checkpoint, stepping
from rxadk.rx._off_loop import off_loop
from rxadk.rx._stream import Stream

T_co = TypeVar("T_co", covariant=True)
S = TypeVar("S", bound="OneShot[Any]")

Work = Callable[[], Coroutine[Any, Any, Any]]


class OneShot(Stream[T_co]):
    """A node is a known value, a piece of work, or a link from a source to what follows it."""

    _value: Any = None
    _work: Work | None = None
    _source: OneShot[Any] | None = None
    _on_value: Callable[[Any], OneShot[Any]] | None = None
    _on_error: Callable[[Exception], OneShot[Any]] | None = None

    def __init__(self, work: Work | None = None) -> None:
        """Internal: build one with `just`, `defer`, `from_async` and the other class methods."""
        self._work = work

    @classmethod
    def _of(cls, value: object) -> Self:
        known = cls()
        known._value = value
        return known

    def _then(
        self,
        kind: type[S],
        on_value: Callable[[Any], OneShot[Any]] | None,
        on_error: Callable[[Exception], OneShot[Any]] | None = None,
    ) -> S:
        link = kind()
        link._source, link._on_value, link._on_error = self, on_value, on_error
        return link

    def _get(self) -> Coroutine[Any, Any, Any]:
        return self._resolve() if self._work is None else self._work()

    async def _resolve(self) -> Any:
        """Walk the links with a list for a stack, so that chains and recursion of any length fit."""
        links: list[OneShot[Any]] = []
        node: OneShot[Any] | None = self
        value, failure = None, None
        while node is not None or links:
            try:
                if node is None:
                    link = links.pop()
                    if failure is None and link._on_value is not None:
                        checkpoint()
                        node = link._on_value(value)
                    elif failure is not None and link._on_error is not None:
                        node, failure = link._on_error(failure), None
                elif node._source is not None:
                    links.append(node)
                    node = node._source
                else:
                    value = node._value if node._work is None else await node._work()
                    node = None
            except Exception as error:
                node, failure = None, error
        if failure is not None:
            raise failure
        return value

    def __await__(self) -> Generator[Any, None, Any]:
        return (self._resolve() if self._work is None else self._work()).__await__()

    async def _iterate(self) -> AsyncGenerator[T_co, None]:
        if (value := await self._get()) is not None:
            yield value

    def _like(self, iterate: Callable[[], AsyncGenerator[Any, None]]) -> Self:
        return self._checked(rx.Flowable(iterate).last_element())

    def _stream_of(self, source: Any) -> Stream[Any]:
        return as_one_shot(source)

    @classmethod
    def _checked(cls, source: OneShot[Any]) -> Self:
        """`source` as this type, held to this type's grammar."""
        return source._then(cls, None)

    def _blocking_result(self) -> Any:
        return next(iter(list(blocking_items(self))), None)

    @classmethod
    def error(cls, error: Exception | Callable[[], Exception]) -> Self:
        async def fail() -> None:
            raise error if isinstance(error, BaseException) else error()

        return cls(fail)

    @classmethod
    def never(cls) -> Self:
        return cls(rx.Flowable.never().first_element()._get)

    @classmethod
    def defer(cls, factory: Callable[[], Any]) -> Self:
        """Call `factory` for each subscription, and follow what it returns."""
        return cls._checked(NOTHING._then(OneShot, lambda _: as_one_shot(factory())))

    @classmethod
    def from_callable(cls, function: Callable[[], Any]) -> Self:
        """Call `function` inline for each subscription."""

        async def call() -> Any:
            if type(result := function()) is CoroutineType:
                result.close()
                raise TypeError(f"{function!r} is asynchronous: use {cls.__name__}.from_async(...).")
            return result

        return cls._checked(OneShot(call))

    @classmethod
    def from_blocking(cls, function: Callable[[], Any]) -> Self:
        """Like `from_callable`, but on a worker thread when the subscriber is on an event loop."""
        return cls._checked(OneShot(lambda: off_loop(function)))

    @classmethod
    def from_async(cls, function: Callable[[], Awaitable[Any]]) -> Self:
        """Call an async function for each subscription. Disposal cancels it."""
        if not callable(function):
            raise TypeError(
                f"{cls.__name__}.from_async takes the function, so that each subscription can call it: "
                "write from_async(fetch) or from_async(lambda: fetch(url)), not from_async(fetch(url))."
            )

        async def call() -> Any:
            await _bridges.enter_loop_for(None)
            return await function()

        return cls._checked(OneShot(call))

    @classmethod
    def from_future(cls, future: concurrent.futures.Future[Any] | asyncio.Future[Any]) -> Self:
        """Wait for a thread's or asyncio's future. Disposal cancels it."""
        return cls._checked(OneShot(lambda: _bridges.future_result(future)))

    from_completion_stage = from_future

    @classmethod
    def from_observable(cls, source: ObservableBase[Any]) -> Self:
        return cls._checked(as_one_shot(source))

    def delay(self, duration: Duration, scheduler: SchedulerBase | None = None) -> Self:
        return self._like(lambda: _operators.delayed(self, duration, scheduler))

    def on_error_resume_next(self, fallback: Any) -> Self:
        """After an error, follow `fallback`: a source, or a function from the error to one."""
        choose = fallback if callable(fallback) else lambda _: fallback
        return self._checked(self._then(OneShot, None, lambda error: as_one_shot(choose(error))))

    on_error_resume_with = on_error_resume_next

    def uncancellable(self) -> Self:
        """Once subscribed, the work runs to its end; a disposal takes effect afterwards."""
        return type(self)(lambda: _concurrency.shielded(self._get()))

    def _swallowing(self, kind: type[S], predicate: Callable[[Exception], object] | None) -> S:
        def swallow(error: Exception) -> OneShot[Any]:
            if predicate is not None and not predicate(error):
                raise error
            return NOTHING

        return self._then(kind, None, swallow)

    def _tapping(
        self,
        on_value: Callable[[Any], object] | None,
        on_error: Callable[[Exception], object] | None = None,
    ) -> Self:
        def pass_value(value: Any) -> OneShot[Any]:
            on_value(value)  # type: ignore[misc]
            return OneShot._of(value)

        def pass_error(error: Exception) -> OneShot[Any]:
            on_error(error)  # type: ignore[misc]
            raise error

        return self._then(type(self), pass_value if on_value else None, pass_error if on_error else None)


NOTHING: OneShot[Any] = OneShot()


def as_one_shot(result: object) -> OneShot[Any]:
    """The one adapter: an Rx type, stock observable, awaitable, plain value or None, as a source."""
    if result is None:
        return NOTHING
    if type(result) is dict:
        return OneShot._of(result)
    if OneShot in type(result).__mro__:  # isinstance is slow on an abstract class.
        return result  # type: ignore[return-value]
    if isinstance(result, ObservableBase):
        return OneShot(lambda: _bridges.only_item(result))
    if isinstance(result, asyncio.Future | concurrent.futures.Future):
        return OneShot(lambda: _bridges.future_result(result))
    if isinstance(result, Awaitable):
        return OneShot(lambda: _bridges.awaited(result))._then(OneShot, unwrapped)
    if isinstance(result, AsyncIterable):
        return rx.Flowable.from_async_iterable(result).last_element()
    return OneShot._of(result)


async def settled(result: Any) -> Any:
    """`await as_one_shot(result)`, without building a source for a coroutine."""
    if type(result) is not CoroutineType or stepping():
        return await as_one_shot(result)._get()
    value = await result
    return value if value is None or type(value) is dict else await unwrapped(value)._get()


def unwrapped(value: object) -> OneShot[Any]:
    """An `async def` may return an observable, which is then followed."""
    return as_one_shot(value) if value is None or isinstance(value, ObservableBase) else OneShot._of(value)


def present(value: object, what: str) -> OneShot[Any]:
    if value is None:
        raise TypeError(
            f"{what} None, which is not a value. For 'maybe nothing', use Maybe.from_optional(...)."
        )
    return OneShot._of(value)
