"""Waiting for work to end, so that what it finished can be stored."""

from collections.abc import Iterable

from rxadk.rx import Completable
from rxadk.rx.internal import Fiber, Signal, current_actor, shielded

# In seconds. Each is a limit, so that work which never ends cannot keep a run from ending.
AFTER_A_FAILURE = 60.0
AFTER_A_CANCELLATION = 3.0


class Activity:
    """An agent's work or a tool call, from now until `end`."""

    def __init__(self) -> None:
        self.has_ended = False
        self.is_closing = False  # Its reader has left.
        self._actor = current_actor()
        self._waiters: list[Signal] = []

    @property
    def is_disposed(self) -> bool:
        """Whether an operator has given it up. One such as `timeout` goes on without waiting for its end."""
        fiber = self._actor
        while isinstance(fiber, Fiber) and not fiber.disposed:
            fiber = fiber.parent
        return self.is_closing or isinstance(fiber, Fiber)

    def end(self) -> None:
        self.has_ended = True
        self._actor = None
        for waiter in self._waiters:
            waiter.set(inline=False)

    async def ended(self) -> None:
        self._waiters.append(signal := Signal())
        if not self.has_ended:
            await signal


async def all_ended(activities: Iterable[Activity], limit: float) -> None:
    async def each_in_turn() -> None:
        for activity in unended:
            await activity.ended()

    if unended := [each for each in activities if not each.has_ended]:
        await Completable(each_in_turn).timeout(limit, Completable.complete())


async def wound_down(activities: Iterable[Activity]) -> None:
    """Until those that were given up have ended, and have left their finished work to be found.

    A cancellation does not cut the wait short, or that work would be left where nobody looks any more.
    """
    if ending := [each for each in list(activities) if each.is_disposed and not each.has_ended]:
        await shielded(all_ended(ending, AFTER_A_CANCELLATION + 1))


class OneAtATime:
    """A lock for one run's own steps, which is nearly always free. It costs a tenth of a `Limiter`."""

    def __init__(self) -> None:
        self._queue: list[Signal] = []  # The holder is first.

    async def __aenter__(self) -> None:
        self._queue.append(turn := Signal())
        try:
            if self._queue[0] is not turn:
                await turn
        except BaseException:
            self._leave(turn)
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave(self._queue[0])

    def _leave(self, turn: Signal) -> None:
        self._queue.remove(turn)
        if self._queue:
            self._queue[0].set(inline=False)
