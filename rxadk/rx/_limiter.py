"""A cap on how many things run at once."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import AsyncGenerator, Hashable
from weakref import WeakSet

from reactivex import Observable

from rxadk.rx._engine.callers import Host, current_actor, host_of
from rxadk.rx._engine.fiber import Signal, enter_own_loop, stepping, would_deadlock
from rxadk.rx._engine.forks import after_fork, fork_safe_lock
from rxadk.rx._engine.type_vars import T
from rxadk.rx._engine.watchdog import watch
from rxadk.rx._flowable import Flowable

_lock = fork_safe_lock()


class Limiter:
    """Lets `limit` holders in at once, in order of arrival, across threads, loops and virtual time.

    Use it as an operator, `source.pipe(limiter)`, or as `async with limiter:`. A holder whose event loop is
    closed loses its place, and a forked child starts with every place free.
    """

    def __init__(self, limit: int) -> None:
        if limit < 1:
            raise ValueError(f"A Limiter needs a limit of at least 1, not {limit}.")
        self._places = _Places(limit)
        self._key: tuple[Hashable, ...] = ()

    @property
    def held(self) -> int:
        """How many places are taken now, over all keys."""
        with _lock:
            return sum(queue.holders.total() for queue in list(self._places._queues.values()))

    def for_key(self, key: Hashable) -> Limiter:
        """The same cap for one tenant or tool alone. Equal keys share it, and an idle key holds no memory.

        A key's holders do not count against this limiter or against other keys. For a total cap as well,
        write `source.pipe(total, each.for_key(tenant))`.
        """
        try:
            hash(key)
        except TypeError:
            raise TypeError(
                f"A Limiter's key must be hashable, and this {type(key).__name__} is not. "
                "Use a name, or a tuple of names: limiter.for_key((app_name, user_id))."
            ) from None
        keyed = object.__new__(Limiter)
        keyed._places, keyed._key = self._places, (*self._key, key)
        return keyed

    def __call__(self, source: Observable[T]) -> Flowable[T]:
        """`source`, subscribed only while it has a place."""

        async def limited() -> AsyncGenerator[T, None]:
            async with self, Flowable.from_observable(source).open() as items:
                async for item in items:
                    yield item

        return Flowable(limited)

    async def __aenter__(self) -> None:
        host = host_of(current_actor())
        if (turn := self._places.join(self._key, host)) is None:
            return
        try:
            if (fiber := stepping()) and fiber.blocks_loop:
                raise would_deadlock()
            watch(self._places.reclaim)
            await enter_own_loop()
            await turn
        except BaseException:
            self._places.leave(self._key, host, turn)
            raise

    async def __aexit__(self, *_: object) -> None:
        self._places.leave(self._key, host_of(current_actor()))


class _Queue:
    """One key's holders, counted by the loop or thread that hosts them, and its waiters."""

    __slots__ = ("holders", "reclaimed", "waiters")

    def __init__(self) -> None:
        self.holders: Counter[Host] = Counter()
        self.waiters: OrderedDict[Signal, Host] = OrderedDict()
        self.reclaimed = 0  # Holders that lost their place with their host, and may yet say that they leave.

    def release(self, host: Host) -> None:
        if host not in self.holders:
            if self.reclaimed or not self.holders:
                self.reclaimed = max(0, self.reclaimed - 1)
                return
            host = next(iter(self.holders))  # It entered under one host and leaves under another.
        self.holders[host] -= 1
        if not self.holders[host]:
            del self.holders[host]


class _Places:
    """The queues of a limiter and of all its keys. A queue exists only while someone is in it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._queues: dict[Hashable, _Queue] = {}
        with _lock:
            _all_places.add(self)

    def join(self, key: Hashable, host: Host) -> Signal | None:
        """Take a place, or else give the signal to wait for."""
        with _lock:
            if (queue := self._queues.get(key)) is None:
                queue = self._queues[key] = _Queue()
            if queue.holders.total() < self._limit:
                queue.holders[host] += 1
                return None
            queue.waiters[turn := Signal()] = host
            return turn

    def leave(self, key: Hashable, host: Host, turn: Signal | None = None) -> None:
        with _lock:
            if (queue := self._queues.get(key)) is None:
                return
            if turn is not None and turn in queue.waiters:
                del queue.waiters[turn]
            else:
                queue.release(host)
            admitted = self._admit(key, queue)
        _wake(admitted)

    def reclaim(self) -> bool:
        """Pass on the places of holders whose hosts are closed. True while anyone waits."""
        admitted = []
        with _lock:
            queues = [(key, queue) for key, queue in list(self._queues.items()) if queue.waiters]
            for key, queue in queues:
                for host in [host for host in queue.holders if host and host.is_closed()]:
                    queue.reclaimed += queue.holders.pop(host)
                admitted += self._admit(key, queue)
        _wake(admitted)
        return bool(queues)

    def _admit(self, key: Hashable, queue: _Queue) -> list[Signal]:
        admitted = []
        while queue.waiters and queue.holders.total() < self._limit:
            turn, host = queue.waiters.popitem(last=False)
            if host and host.is_closed():
                queue.reclaimed += 1
            else:
                queue.holders[host] += 1
                admitted.append(turn)
        if not queue.holders:
            self._queues.pop(key, None)
            if not self._queues:
                self._queues.clear()  # An emptied dict keeps the room that it needed at its fullest.
        return admitted


def _wake(turns: list[Signal]) -> None:
    for turn in turns:
        turn.set(inline=False)  # Inline, a long queue would run as one ever deeper call.


def _free_all_places() -> None:
    for places in _all_places:
        places._queues.clear()


_all_places: WeakSet[_Places] = WeakSet()
after_fork(_free_all_places)
