"""Keeping `max_llm_calls` in force around a wrapped run or agent."""

from collections.abc import Callable

from rxadk.context import LlmCallsLimitExceededError
from rxadk.data import Event
from rxadk.rx import Flowable


def within_call_limit(
    work: Flowable[Event], wrap: Callable[[Flowable[Event]], Flowable[Event]]
) -> Flowable[Event]:
    """`wrap(work)`, where subscribing again after `max_llm_calls` fails the whole, so that `retry()` cannot spin."""
    reached: list[Exception] = []
    retried: list[Exception] = []

    def note(error: Exception) -> None:
        if isinstance(error, LlmCallsLimitExceededError):
            reached.append(error)

    def attempt() -> Flowable[Event]:
        if not reached:
            return work.do_on_error(note)
        retried.append(reached.pop())
        return Flowable.empty()

    def verdict() -> Flowable[Event]:
        return Flowable.error(retried[0]) if retried else Flowable.empty()

    return wrap(Flowable.defer(attempt)).concat_with(Flowable.defer(verdict))
