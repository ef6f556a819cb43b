"""A run that no reader owns, and the events that it keeps for readers who come and go."""

import logging
import sys
import threading
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable

from pydantic import BaseModel
from reactivex.disposable import SingleAssignmentDisposable

from rxadk.data import Event, RunOutcome
from rxadk.data.internal import clone
from rxadk.rx import Completable, Flowable
from rxadk.rx.internal import Signal, enter_loop, flowable_with_demand, take_turns

logger = logging.getLogger("rxadk")

# In bytes. Most of an event is text and models, and `sys.getsizeof` would take longer than the rest of the walk.
_EMPTY_TEXT = sys.getsizeof("")
_MODEL = 90
_FIELD = 30


class EventsExpiredError(LookupError):
    """A reader asked a run for events that it no longer keeps. The whole ones are in the stored session."""


class RunHandle:
    """What `Runner.start` gives. It belongs to one process, and is safe to use from any thread."""

    def __init__(self, log: "RunLog") -> None:
        self.id = log.id
        """Also the `invocation_id` of the run's events."""
        self.user_id = log.user_id
        self.session_id = log.session_id
        self._log = log

    @property
    def outcome(self) -> RunOutcome | None:
        """How the run ended, or None while it lasts."""
        return self._log.outcome

    def cancel(self) -> None:
        """Stop the run, as disposal stops any other. Its readers get the events so far, and then complete."""
        self._log.cancel()

    def events(self, after: int = 0) -> Flowable[Event]:
        """All but the first `after` events, chunks included, and then each as it happens.

        It ends as the run does. Disposing it leaves the run alone, and a slow reader does not hold the run up.
        """
        if type(after) is not int or after < 0:
            raise ValueError(f"after is the count of events that the reader already has, not {after!r}.")
        return self._log.events(after)

    def __repr__(self) -> str:
        return f"RunHandle(id={self.id!r}, outcome={self.outcome})"


class RunLog:
    """Follows one run, and keeps its latest events up to `max_bytes`."""

    def __init__(self, id: str, user_id: str, session_id: str, max_bytes: int) -> None:
        self.id, self.user_id, self.session_id = id, user_id, session_id
        self.outcome: RunOutcome | None = None
        self.is_waiting = False
        self.bytes = 0
        self._max_bytes = max_bytes
        self._kept: dict[int, tuple[Event, int]] = {}  # By position in the run, with each one's size.
        self._count = 0
        self._error: Exception | None = None
        self._waiting: set[Signal] = set()
        self._lock = threading.RLock()
        self._subscription = SingleAssignmentDisposable()

    def cancel(self) -> None:
        self._subscription.dispose()

    def events(self, after: int) -> Flowable[Event]:
        return flowable_with_demand(lambda demand: self._read(after, demand))

    def forget_events(self) -> None:
        self._kept = {}  # A reader who is part of the way through still holds the old one.

    async def _read(self, position: int, demand: Awaitable[None]) -> AsyncGenerator[Event, None]:
        events = self._kept
        while await self._has_event(position):
            await demand
            if (kept := events.get(position)) is None:
                raise EventsExpiredError(
                    f"Run {self.id!r} no longer keeps its event {position + 1}. Read the stored session "
                    f"{self.session_id!r} instead, or raise the runner's keep_runs_for or keep_run_bytes."
                )
            position += 1
            yield clone(kept[0])
        if self._error is not None:
            raise self._error

    async def _has_event(self, position: int) -> bool:
        """Waits until the run has that event, or has ended without it."""
        while True:
            with self._lock:
                if position < self._count or self.outcome is not None:
                    return position < self._count
                self._waiting.add(news := Signal())
            try:
                await enter_loop()  # Which refuses a blocking read of the loop that the run needs.
                await news
            finally:
                self._waiting.discard(news)

    def begin(self, events: Flowable[Event], on_end: Callable[["RunLog"], None]) -> None:
        sources = [events]  # Taken out, so that the message is not kept with the ended run.

        async def follow() -> None:
            outcome = RunOutcome.CANCELLED
            try:
                await enter_loop()  # So that `start` returns before any of the run's work.
                async with sources.pop().open() as each:
                    async for event in each:
                        self._keep(event)
                        await take_turns(self._count)  # Or a fast run would outrun readers on its own loop.
                outcome = RunOutcome.WAITING if self.is_waiting else RunOutcome.COMPLETED
            except Exception as error:
                outcome, self._error = RunOutcome.FAILED, error
                if not self._waiting:
                    logger.error("Run %r failed while no one was reading it.", self.id, exc_info=error)
                self.bytes += _without_frames(error)
            finally:
                self.outcome = outcome
                on_end(self)
                self._wake_readers()

        self._subscription.disposable = Completable(follow).subscribe(on_error=lambda _: None)

    def _keep(self, event: Event) -> None:
        size = _size_of(event)
        with self._lock:
            self._kept[self._count] = event, size
            self._count += 1
            self.bytes += size
            while self.bytes > self._max_bytes and len(self._kept) > 1:
                self.bytes -= self._kept.pop(self._count - len(self._kept))[1]
        self._wake_readers()

    def _wake_readers(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, set()
        for news in list(waiting):
            news.set(inline=False)

    def ended(self) -> Completable:
        return self.events(after=sys.maxsize).ignore_elements().on_error_complete()


def _size_of(value: object) -> int:
    """Roughly the memory of a tree of models, containers and plain values."""
    size, level = 0, [value]
    while level:
        below: list[object] = []
        for each in level:
            if type(each) is str:
                size += _EMPTY_TEXT + len(each) if each.isascii() else sys.getsizeof(each)
            elif isinstance(each, BaseModel):
                size += _MODEL + _FIELD * len(fields := each.__dict__)
                below += filter(None, fields.values())
            else:
                size += sys.getsizeof(each)
                if isinstance(each, (dict, list, tuple, set)):
                    below += each
                    below += each.values() if isinstance(each, dict) else ()
        level = below
    return size


def _without_frames(error: BaseException) -> int:
    """Have `error` and its causes let go of the run's variables, and give their size. A traceback still prints."""
    size, seen, waiting = 0, set(), [error]
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            traceback.clear_frames(each.__traceback__)
            size += _size_of([each.args, vars(each)])
            waiting += filter(None, (each.__cause__, each.__context__, *getattr(each, "exceptions", ())))
    return size
