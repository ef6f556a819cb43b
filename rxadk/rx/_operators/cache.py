"""`cache`: one run of a source, replayed to every subscriber."""

import itertools
from collections.abc import AsyncGenerator
from typing import Any

from rxadk.rx._engine.children import Kind, Message
from rxadk.rx._engine.demand import Condition, Demand, until
from rxadk.rx._engine.source import Source
from rxadk.rx._rxpy.delivery import Delivery


class Cache(Condition):
    def __init__(self, source: Source[Any]) -> None:
        super().__init__()
        self._unstarted = {"source": source}  # A dict, since only one thread's `pop` can win.
        self._signals: list[Message] = []

    def _keep(self, kind: Kind, value: object = None) -> None:
        self._signals.append(Message(kind, value))
        self.notify()

    async def items(self, demand: Demand) -> AsyncGenerator[Any, None]:
        if (source := self._unstarted.pop("source", None)) is not None:
            self._run = Delivery(  # Kept, or the garbage collector would take a run that is waiting.
                None,
                lambda item: self._keep(Kind.ITEM, item),
                lambda error: self._keep(Kind.ERROR, error),
                lambda: self._keep(Kind.END),
            ).start(source)
        for index in itertools.count():
            await until(lambda: len(self._signals) > index, lambda: [self])  # noqa: B023
            if not self._signals[index].is_item_or_raise():
                return
            await demand
            yield self._signals[index].value
