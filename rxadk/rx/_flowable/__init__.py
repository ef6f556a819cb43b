"""`Flowable`. Its methods are in the modules beside this one, by job."""

from __future__ import annotations

import concurrent.futures
import itertools
import operator
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Iterator
from functools import partial
from types import AsyncGeneratorType
from typing import Any

from reactivex import ConnectableObservable
from reactivex.abc import DisposableBase, ObservableBase, SchedulerBase

from rxadk.rx._arguments import is_source, is_source_of_sources, sources_of
from rxadk.rx._engine.demand import ON_READ, Demand
from rxadk.rx._engine.fiber import stepping, take_turns
from rxadk.rx._engine.source import Opened, OpenedForUser, Read
from rxadk.rx._engine.type_vars import R, T_co
from rxadk.rx._flowable.delegating import Delegating
from rxadk.rx._flowable.flattening import Flattening
from rxadk.rx._flowable.reducing import Reducing
from rxadk.rx._in_turn import first_value
from rxadk.rx._maybe import Maybe
from rxadk.rx._one_shot import Result, as_one_shot
from rxadk.rx._operators import foreign, sequential
from rxadk.rx._operators.threads import in_own_fiber
from rxadk.rx._operators.upstream import PLAIN, Upstream
from rxadk.rx._reactive_streams import Publisher
from rxadk.rx._rxpy import backlog
from rxadk.rx._rxpy.demand import BridgeDemand
from rxadk.rx._rxpy.reading import BridgeBacklog
from rxadk.rx._rxpy.scheduler import ExecutionScheduler, execution_under
from rxadk.rx._stream import Stream

_new = object.__new__  # Every hook dispatch builds two sources, and __init__ would double their cost.


class Flowable(Flattening[T_co], Reducing[T_co], Delegating[T_co], Publisher[T_co]):
    """item* (complete | error)?, with demand: the source makes an item only when its reader asks for one.

    It is a Reactive Streams `Publisher`. An error or the end needs no demand.
    """

    def __init__(self, iterate: Callable[[], AsyncGenerator[T_co, None]]) -> None:
        """Internal: build one with `just`, `defer`, `from_iterable` and the other static methods."""
        self._iterate = iterate

    def _read(self, demand: Demand) -> AsyncGenerator[T_co, None]:
        return self._iterate() if demand.is_constant else sequential.on_demand(self._iterate, demand)

    @classmethod
    def _reading(cls, read: Read, upstream: Upstream = PLAIN, *, is_passive: bool = False) -> Flowable[Any]:
        """A Flowable from a generator function that minds its reader's demand."""
        flowable: Any = _new(cls)
        flowable._read, flowable._upstream, flowable._is_passive = read, upstream, is_passive
        return flowable  # type: ignore[no-any-return]

    @staticmethod
    def _from(source: object) -> Flowable[Any]:
        return as_flowable(source)

    def _connectable(self, hub: Any, rebuild: Callable[[Any], Any]) -> Flowable[Any]:
        return Connectable(self, hub, rebuild)

    @staticmethod
    def _sequence(parts: Callable[[], Iterable[Any]]) -> Flowable[Any]:
        return _Sequence(parts)

    @staticmethod
    def _in_turn(sources: list[Any]) -> Flowable[Any]:
        sequence = _Sequence(lambda: sources)
        if any(isinstance(source, Stream) and source._upstream.needs_fiber for source in sources):
            sequence._upstream = Upstream(needs_fiber=True)
        return sequence

    @staticmethod
    def _listing(first: Any, *others: Any) -> Flowable[Any]:
        """The sources given to `merge` or `concat`. A lone stream's items that are not sources pass as they are."""
        if not is_source_of_sources(first, others):
            return Flowable.from_iterable(sources_of(first, others))
        listed = Flowable.from_iterable(first) if isinstance(first, Iterable) else as_flowable(first)
        return listed.map(
            lambda item: item if is_source(item) or isinstance(item, Awaitable) else Flowable.just(item)
        )

    def concat_map_maybe(self, mapper: Callable[[T_co], Result[R]]) -> Flowable[R]:
        """`concat_map` for sources of at most one value: a Maybe, an awaitable, a plain value or None."""
        if not self._is_passive:
            return self.concat_map(lambda item: as_one_shot(mapper(item)))
        each = _new(_MaybeEach)
        each._source, each._mapper = self, mapper
        if self._upstream is not PLAIN:
            each._upstream = self._upstream
        return each

    concat_map_single = concat_map_maybe

    def to_flowable(self) -> Flowable[T_co]:
        """This same Flowable."""
        return self

    def serialize(self) -> Flowable[T_co]:
        """This same Flowable: its signals never overlap, whichever threads they come from."""
        return self


class Connectable(Flowable[T_co]):
    """What `publish` and `replay` give: its subscribers share one run of the source, which `connect` starts."""

    _is_passive = False

    def __init__(
        self, source: Flowable[Any], hub: ConnectableObservable[Any], rebuild: Callable[[Any], Any]
    ) -> None:
        self._source, self._hub, self._rebuild = source, hub, rebuild
        self._bridge = BridgeDemand(lambda _: True)

    def _read(self, demand: Demand) -> AsyncGenerator[T_co, None]:
        return BridgeBacklog(self._bridge).items(demand, self._hub)

    def connect(self, scheduler: SchedulerBase | None = None) -> DisposableBase | None:
        """Subscribe to the source now, whatever the demand."""
        return self._hub.connect(ExecutionScheduler(execution_under(scheduler)))

    def auto_connect(self, subscriber_count: int = 1) -> Flowable[T_co]:
        """Connect once there are `subscriber_count` subscribers."""
        return self._source._adopted("publish", self._hub.auto_connect(subscriber_count), self._bridge)

    def ref_count(self) -> Flowable[T_co]:
        """Connect for the first subscriber and disconnect after the last. After the end, a new one connects anew."""
        runs: dict[None, Flowable[T_co]] = {}  # A dict, since only one thread's `setdefault` can win.
        source = self._source.do_on_terminate(runs.clear)

        def new_run() -> Flowable[T_co]:
            return source._adopted("publish", self._rebuild(source).ref_count(), self._bridge)

        shared = Flowable.defer(lambda: runs.get(None) or runs.setdefault(None, new_run()))
        return shared._observed_like(source)


class _Sequence(Flowable[Any]):
    """Sources in turn. Nested sequences are unrolled here, so recursion needs no stack."""

    _is_passive = False
    _factory: Callable[[], Any] | None = None  # Of its only part, if `defer` made it.

    def __init__(self, parts: Callable[[], Iterable[Any]]) -> None:
        self._parts = parts

    async def _read(self, demand: Demand) -> AsyncGenerator[Any, None]:
        pending: list[Iterator[Any]] = [iter(self._parts())]
        for steps in itertools.count():
            if (part := next(pending[-1], pending)) is pending:
                pending.pop()
                if not pending:
                    return
            elif type(part) is _Sequence:
                if not operator.length_hint(pending[-1], 1):
                    pending.pop()  # A tail call: endless recursion must not grow the list either.
                pending.append(iter(part._parts()))
            else:
                async with opened(part, demand) as items:
                    async for item in items:
                        yield item
            if steps:  # One deferred source cannot spin.
                await take_turns(steps)


class _MaybeEach(Flowable[Any]):
    """`concat_map_maybe` of a passive source. Straight after `from_iterable`, its first value is one loop."""

    _is_passive = False
    _source: Flowable[Any]
    _mapper: Callable[[Any], Any]

    async def _read(self, demand: Demand) -> AsyncGenerator[Any, None]:
        async with self._source._open(demand) as items:
            async for item in items:
                if (value := await first_value((item,), self._mapper)) is not None:
                    await demand
                    yield value

    def first_element(self) -> Maybe[Any]:
        if self._source._items is None:
            return super().first_element()
        first = _new(Maybe)
        first._work = self._first_value
        return first

    def _first_value(self) -> Coroutine[Any, Any, Any]:
        return first_value(self._source._items, self._mapper)  # type: ignore[arg-type]


def as_flowable(source: object) -> Flowable[Any]:
    """Any observable, publisher, generator or list as a Flowable. An awaitable gives one of those, an item or None."""
    if type(source) is Flowable:
        return source
    if Stream in type(source).__mro__:  # isinstance is slow on an abstract class.
        return source.to_flowable()  # type: ignore[attr-defined, no-any-return]
    if isinstance(source, AsyncIterable):
        return Flowable.from_async_iterable(source)
    if isinstance(source, ObservableBase):
        return Flowable._reading(partial(backlog.observed, source))
    if isinstance(source, Iterator | list | tuple | range | set | frozenset):
        return Flowable.from_iterable(source)
    if isinstance(source, Awaitable):
        return Maybe(partial(foreign.awaited, source)).flat_map_publisher(_awaited_items)
    if isinstance(source, concurrent.futures.Future):
        return Flowable.from_future(source)
    if isinstance(source, Publisher):
        return Flowable.from_publisher(source)
    raise TypeError(
        f"Expected an observable or a generator, not {type(source).__name__}. "
        "For one item write Flowable.just(item), and for none Flowable.empty()."
    )


def flowable_with_demand(read: Callable[[Awaitable[None]], AsyncGenerator[Any, None]]) -> Flowable[Any]:
    """A Flowable whose ending needs no request. `read(demand)` must `await demand` before each item."""
    return Flowable._reading(read)


def on_own_stack(source: Flowable[T_co]) -> Flowable[T_co]:
    """`source`, read from a stack that does not grow with the number of such readers around it.

    It reads nothing ahead, a disposal waits for its clean-up, and it sees the reader's context variables.
    """
    # The reader's demand stops here, since asking a chain of them is a recursion too.
    return Flowable(partial(in_own_fiber, source, ON_READ))


def opened(source: Any, demand: Demand = ON_READ) -> Opened[Any]:
    """`as_flowable(source).open()`, without a layer where none is needed. A deferred source is made now."""
    if type(source) is _Sequence and source._factory is not None:
        source = source._factory()
    if type(source) is AsyncGeneratorType and demand.is_constant and stepping() is None:
        return OpenedForUser(source)
    return as_flowable(source)._open(demand)


def _awaited_items(result: object) -> Any:
    return result if isinstance(result, ObservableBase | AsyncIterable) else (result,)
