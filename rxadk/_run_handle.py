"""A run that no reader owns, and the events that it keeps for readers who come and go."""

import logging
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable

from reactivex.disposable import SingleAssignmentDisposable

from rxadk.data import Event, RunOutcome
from rxadk.data.internal import clone, parts_of
from rxadk.rx import Completable, Flowable
from rxadk.rx.internal import Signal, enter_loop, flowable_with_demand, take_turns

logger = logging.getLogger("rxadk")


class EventsExpiredError(LookupError):
    """A reader asked a run for events that it no longer keeps. The whole ones are in the stored session."""


class RunHandle:
    """What `Runner.start` gives. It belongs to one process, and is safe to use from any thread."""

    def __init__(self, id: str, user_id: str, session_id: str, max_bytes: int) -> None:
        self.id = id
        """Also the `invocation_id` of the run's events."""
        self.user_id = user_id
        self.session_id = session_id
        self._max_bytes, self._bytes = max_bytes, 0
        self._kept: dict[int, tuple[Event, int]] = {}  # By position in the run, with each one's size.
        self._count = 0
        self._outcome: RunOutcome | None = None
        self._error: Exception | None = None
        self._waiting: set[Signal] = set()
        self._lock = threading.RLock()
        self._subscription = SingleAssignmentDisposable()

    @property
    def outcome(self) -> RunOutcome | None:
        """How the run ended, or None while it lasts."""
        return self._outcome

    def cancel(self) -> None:
        """Stop the run, as disposal stops any other. Its readers get the events so far, and then complete."""
        self._subscription.dispose()

    def events(self, after: int = 0) -> Flowable[Event]:
        """All but the first `after` events, chunks included, and then each as it happens.

        It ends as the run does. Disposing it leaves the run alone, and a slow reader does not hold the run up.
        """
        if type(after) is not int or after < 0:
            raise ValueError(f"after is the count of events that the reader already has, not {after!r}.")
        return flowable_with_demand(lambda demand: self._read(after, demand))

    def __repr__(self) -> str:
        return f"RunHandle(id={self.id!r}, outcome={self._outcome})"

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
                if position < self._count or self._outcome is not None:
                    return position < self._count
                self._waiting.add(news := Signal())
            try:
                await enter_loop()  # Which refuses a blocking read of the loop that the run needs.
                await news
            finally:
                self._waiting.discard(news)

    def _begin(self, events: Flowable[Event], on_end: Callable[["RunHandle"], None]) -> None:
        async def follow() -> None:
            outcome = RunOutcome.CANCELLED
            try:
                await enter_loop()  # So that `start` returns before any of the run's work.
                async with events.open() as each:
                    async for event in each:
                        self._keep(event)
                        await take_turns(self._count)  # Or a fast run would outrun readers on its own loop.
                outcome = RunOutcome.COMPLETED
            except Exception as error:
                outcome, self._error = RunOutcome.FAILED, error
                if not self._waiting:
                    logger.error("Run %r failed while no one was reading it.", self.id, exc_info=error)
            finally:
                self._outcome = outcome
                on_end(self)
                self._wake_readers()

        self._subscription.disposable = Completable(follow).subscribe(on_error=lambda _: None)

    def _keep(self, event: Event) -> None:
        size = _size_of(event)
        with self._lock:
            self._kept[self._count] = event, size
            self._count += 1
            self._bytes += size
            while self._bytes > self._max_bytes and len(self._kept) > 1:
                self._bytes -= self._kept.pop(self._count - len(self._kept))[1]
        self._wake_readers()

    def _wake_readers(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, set()
        for news in list(waiting):
            news.set(inline=False)

    def _ended(self) -> Completable:
        return self.events(after=sys.maxsize).ignore_elements().on_error_complete()


def _size_of(event: Event) -> int:
    """Roughly its memory: a fixed cost, and the data that can be large."""
    size = 2000 + (len(repr(event.progress.value)) if event.progress else 0)
    for part in parts_of(event.content):
        size += len(part.text or "") + len((part.inline_data and part.inline_data.data) or b"")
        if call := part.function_call or part.function_response:
            size += len(repr(call))
    return size + (len(repr(event.actions.state_delta)) if event.actions.state_delta else 0)
