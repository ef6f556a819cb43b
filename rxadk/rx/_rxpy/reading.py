"""Reading an RxPY operator that has one of our streams under it."""

import weakref
from collections.abc import AsyncGenerator, Callable
from typing import Any

from rxadk.rx._engine.children import Kind, Message
from rxadk.rx._engine.demand import ON_READ, Demand
from rxadk.rx._engine.fiber import current_execution
from rxadk.rx._engine.source import Read
from rxadk.rx._rxpy.backlog import UNBOUNDED, Backlog, Overflow
from rxadk.rx._rxpy.demand import BridgeDemand


class BridgeBacklog(Backlog):
    """Tells a `BridgeDemand` when its reader waits, and when there is something for it to take."""

    def __init__(self, bridge: BridgeDemand, overflow: Overflow = UNBOUNDED) -> None:
        super().__init__(overflow)
        self.bridge = bridge

    def put(self, message: Message) -> None:
        if self.bridge.reader_leaves(self) or self._comes_back():
            self.bridge.stop_for_output()
        super().put(message)

    def _comes_back(self) -> bool:
        return self.demand is not None and self.demand.is_prompt and self.demand.is_open()

    async def wait(self) -> None:
        self.bridge.reader_waits(self, self.demand or ON_READ)
        if self.messages:
            self.bridge.reader_leaves(self)
        else:
            await super().wait()

    async def wait_for(self, demand: Demand) -> None:
        self.bridge.go_on()
        await super().wait_for(demand)

    async def start(self, source: Any) -> None:
        self.bridge.reader_waits(self, self.demand or ON_READ)
        self.subscribe_to(source, self.bridge)

    async def finish(self) -> None:
        self.close()
        await self.bridge.clean_up()

    def before_item(self) -> None:
        is_slow = self.demand is not None and not self.demand.is_prompt
        if is_slow and self.bridge.has_free_source and (loop := current_execution().loop):
            loop.call_soon_threadsafe(self.bridge.go_on)  # In case the reader now waits for something else.

    def close(self) -> None:
        super().close()
        self.demand = None
        self.bridge.reader_leaves(self)
        self.bridge.go_on()


class Windows(BridgeBacklog):
    """For `window` and `group_by`, whose items are hot observables: each is read from the start."""

    def __init__(self, bridge: BridgeDemand, flowable_of: Callable[[Read], Any]) -> None:
        super().__init__(bridge)
        self._flowable_of = flowable_of

    def on_next(self, item: Any) -> None:
        backlog = BridgeBacklog(self.bridge)
        backlog.subscribe_to(item, self.bridge)
        unread = [backlog]

        def read(demand: Demand) -> AsyncGenerator[Any, None]:
            return unread.pop().items(demand) if unread else BridgeBacklog(self.bridge).items(demand, item)

        def close_if_unread() -> None:
            if unread:
                unread.pop().close()

        window = self._flowable_of(read)
        if hasattr(item, "key"):
            window.key = item.key
        # RxPY keeps the source subscribed for as long as any window is, so an unread one must let go.
        weakref.finalize(window, close_if_unread).atexit = False
        self.put(Message(Kind.ITEM, window))

    def _comes_back(self) -> bool:
        return self.demand is not None and self.demand is not ON_READ and self.demand.is_open()


def holds(operator: str, source: object) -> Callable[[object], bool]:
    """Which of an operator's sources wait for demand. RxJava's operator of that name reads the rest freely."""
    if operator in _READS_FREELY:
        return lambda _: False
    if operator == "with_latest_from":
        return lambda each: each is source
    return lambda _: True


_READS_FREELY = frozenset(
    """
    buffer buffer_toggle buffer_when buffer_with_time buffer_with_time_or_count window window_toggle window_when
    window_with_time window_with_time_or_count debounce throttle_first throttle_with_mapper throttle_with_timeout
    join group_join exclusive take_last take_last_with_time average max min some sum to_dict to_iterable to_set
    """.split()  # noqa: SIM905
)
