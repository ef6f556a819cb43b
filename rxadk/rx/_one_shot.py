"""What `Maybe`, `Single` and `Completable` share: one result, where None stands for no value."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Generator,
)
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from reactivex.abc import ObservableBase

from rxadk import rx
from rxadk.rx._arguments import otherwise
from rxadk.rx._engine.blocking import blocking_items
from rxadk.rx._engine.demand import ALL, Demand
from rxadk.rx._engine.fiber import checkpoint, stepping
from rxadk.rx._engine.off_loop import off_loop
from rxadk.rx._engine.source import Read
from rxadk.rx._engine.type_vars import T, T_co
from rxadk.rx._operators import foreign
from rxadk.rx._operators.emitter import Emitter, created
from rxadk.rx._operators.threads import shielded
from rxadk.rx._operators.upstream import PLAIN, Upstream
from rxadk.rx._rxpy import backlog
from rxadk.rx._stream import Stream

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from pydantic import BaseModel

S = TypeVar("S", bound="OneShot[Any]")

_ENDED: Generator[Any, None, None] = iter(())  # type: ignore[assignment]

Work = Callable[[], Coroutine[Any, Any, Any]]
Result: TypeAlias = (
    ObservableBase[T] | Coroutine[Any, Any, ObservableBase[T] | T | None] | asyncio.Future[T] | None
)
"""What a function may return where at most one value is wanted, besides the plain value."""

Value = TypeVar("Value", bound="float | Collection[Any] | BaseModel | DataclassInstance")
"""A plain value. If a source could be one too, mypy would give up on the type that a lambda returns."""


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

    @classmethod
    def _after(cls, source: Stream[Any], work: Work) -> Self:
        """Work that reads `source`."""
        result = cls(work)
        result._upstream = source._upstream
        return result

    def _then(
        self,
        kind: type[S],
        on_value: Callable[[Any], OneShot[Any]] | None,
        on_error: Callable[[Exception], OneShot[Any]] | None = None,
    ) -> S:
        link = kind()
        link._source, link._on_value, link._on_error = self, on_value, on_error
        if self._upstream is not PLAIN:
            link._upstream = self._upstream
        return link

    def _get(self) -> Coroutine[Any, Any, Any]:
        if self._upstream.needs_fiber and not stepping():
            return self._in_own_fiber()
        return self._resolve() if self._work is None else self._work()

    async def _in_own_fiber(self) -> Any:
        async with self._open(ALL) as items:
            return next(iter([item async for item in items]), None)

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
                elif node._upstream.needs_fiber and not stepping():
                    value, node = await node._in_own_fiber(), None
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
        if (work := self._work) is None:
            if self._source is None and self._value is None:
                return _ENDED  # Most hooks are empty, and need no coroutine.
        elif self._upstream is PLAIN:
            return work().__await__()
        return self._get().__await__()

    async def _read(self, demand: Demand) -> AsyncGenerator[T_co, None]:
        if (value := await self._get()) is not None:
            if not demand.is_constant:
                await demand
            yield value

    def _like(self, read: Read, upstream: Upstream | None = None) -> Self:
        return self._checked(rx.Flowable._reading(read, upstream or self._upstream).last_element())

    _through = _like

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
        """Fail at once, with `error` or with what it returns for each subscription."""

        async def fail() -> None:
            raise error if isinstance(error, BaseException) else error()

        return cls(fail)

    @classmethod
    def never(cls) -> Self:
        """No signal, ever."""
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
            await foreign.enter_loop_for(None)
            return await foreign.awaited(function())

        return cls._checked(OneShot(call))

    @classmethod
    @otherwise("For a time limit, write from_future(future).timeout(seconds).")
    def from_future(cls, future: concurrent.futures.Future[Any] | asyncio.Future[Any]) -> Self:
        """Wait for a thread's or asyncio's future. Disposal cancels it."""
        return cls._checked(OneShot(lambda: foreign.future_result(future)))

    @classmethod
    def from_completion_stage(cls, future: concurrent.futures.Future[Any] | asyncio.Future[Any]) -> Self:
        """Like `from_future`, but disposal leaves the future running for its other readers."""
        return cls._checked(OneShot(lambda: foreign.shared_future_result(future)))

    @classmethod
    def from_observable(cls, source: ObservableBase[Any]) -> Self:
        """The item of an observable that has at most one."""
        return cls._checked(as_one_shot(source))

    @classmethod
    def create(cls, function: Callable[[Emitter[Any]], object]) -> Self:
        """Call `function` with an `Emitter` on each subscription."""
        emissions = rx.Flowable._reading(partial(created, function, backlog.UNBOUNDED))
        return cls._checked(emissions.first_element())

    @classmethod
    @otherwise("The resource is always released before the result is passed on: leave out `eager`.")
    def using(
        cls, acquire: Callable[[], T], use: Callable[[T], object], release: Callable[[T], object]
    ) -> Self:
        """For each subscription, follow `use(acquire())`, and `release` the resource however that ends."""
        return cls._checked(
            rx.Flowable.using(acquire, lambda it: cls.defer(lambda: use(it)), release).last_element()
        )

    def lift(self, operator: Callable[[Emitter[Any]], object]) -> Self:
        """A custom operator: given the downstream observer, it returns the one that this source signals.

        As in RxJava, an observer has `on_subscribe` and `on_error`, and `on_success`, `on_complete` or both.
        """
        return self.create(lambda downstream: self.subscribe(operator(downstream)))

    def take_until(self, other: Any) -> Self:
        """Dispose the source and finish empty when `other` emits or ends."""
        return self._around(self.to_flowable().take_until(rx.Flowable._from(other))._read)

    def on_error_resume_next(self, fallback: Any) -> Self:
        """After an error, follow `fallback`: a source, or a function from the error to one."""
        choose = fallback if callable(fallback) else lambda _: fallback
        return self._checked(self._then(OneShot, None, lambda error: as_one_shot(choose(error))))

    on_error_resume_with = on_error_resume_next

    def uncancellable(self) -> Self:
        """Once subscribed, the work runs to its end; a disposal takes effect afterwards."""
        return type(self)(lambda: shielded(self._get()))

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
        return OneShot(lambda: backlog.only_item(result))
    if isinstance(result, asyncio.Future | concurrent.futures.Future):
        return OneShot(lambda: foreign.future_result(result))
    if isinstance(result, Awaitable):
        return OneShot(lambda: foreign.awaited(result))._then(OneShot, unwrapped)
    if isinstance(result, AsyncIterable):
        return rx.Flowable.from_async_iterable(result).last_element()
    return OneShot._of(result)


async def settled(result: Any) -> Any:
    """`await as_one_shot(result)`, without building a source for a coroutine."""
    if type(result) is not CoroutineType:
        return await as_one_shot(result)._get()
    value = await foreign.awaited(result)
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
