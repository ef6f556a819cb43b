"""The event loop of the port's hooks, which counts their waits. The Java twin is `java/Waits.java`."""

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from selectors import DefaultSelector
from typing import Any


class WaitsLoop(asyncio.SelectorEventLoop):
    """Adds up the delays of its timers as they fire. If it `hurries`, it fires the next one instead of idling."""

    def __init__(self) -> None:
        hurry = self._hurry

        class Selector(DefaultSelector):
            def select(self, timeout: float | None = None) -> Any:
                return super().select(0 if timeout != 0 and hurry() else timeout)

        super().__init__(Selector())
        self.begin(hurries=False)

    def begin(self, *, hurries: bool) -> None:
        """A hook's call starts. The timers that earlier calls left keep their time."""
        self.waited_ms, self.hurries = 0, hurries
        self._waiting: dict[Callable[[], None], tuple[int, asyncio.TimerHandle, Context]] = {}

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        def fire() -> None:
            self._waiting.pop(fire, None)
            self.waited_ms += round(delay * 1000)
            callback(*args)

        context = copy_context() if context is None else context
        timer = super().call_later(delay, fire, context=context)
        self._waiting[fire] = (self.waited_ms + round(delay * 1000), timer, context)
        return timer

    def _hurry(self) -> bool:
        live = [fire for fire, (_, timer, _) in self._waiting.items() if not timer.cancelled()]
        if not (self.hurries and live):
            return False
        fire = min(live, key=lambda each: self._waiting[each][0])
        _, timer, context = self._waiting[fire]
        timer.cancel()
        self.call_soon(fire, context=context)
        return True
