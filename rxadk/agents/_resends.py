"""What became of a stored message. If its run did not end well, the same message again is a resend.

A resend goes where the first copy went, the model does not read it, and its caller gets the replies that it missed.
"""

from collections.abc import Iterator
from itertools import takewhile

from rxadk.agents._leftovers import failed_late
from rxadk.context.internal import Journal, is_inside
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import outcome_of, peek_back, refused_by

# In the `custom_metadata` of a user's message.
RESENT = "rxadk_resent"  # Such a message has no step, since it is news to none.
ENTRIES = "rxadk_entries"  # Where it went, if that is more than its own step.


def is_resent(event: Event) -> bool:
    return RESENT in (event.custom_metadata or ())


def first_copies(events: list[Event]) -> Iterator[Event]:
    """The messages that runs have taken, last first, without those that were sent again."""
    return (
        event
        for event in peek_back(events)
        if event.author == "user" and event.step and event.content and not is_resent(event)
    )


def entries_of(message: Event) -> list[str]:
    return list((message.custom_metadata or {}).get(ENTRIES) or [message.step])


def events_since(message: Event, events: list[Event]) -> list[Event]:
    return [*takewhile(lambda event: event.id != message.id, peek_back(events))][::-1]


def last_run_in(events: list[Event]) -> list[Event]:
    """What was stored after the last message, last first."""
    return [*takewhile(lambda event: not (event.author == "user" and event.content), peek_back(events))]


def has_ended_well(events: list[Event], journal: Journal, entry: str, listener: str | None) -> bool:
    """Whether the last run left `entry` done or waiting, and its caller knows. A crash leaves no mark that says no."""
    outcome, run = journal.outcome(entry), last_run_in(events)
    if outcome not in (StepOutcome.DONE, StepOutcome.WAITING) or any(map(failed_late, run)):
        return False
    if outcome is StepOutcome.DONE:
        return True
    # An open wait does not say whether the work beside it was finished.
    last = next((event for event in run if is_inside(event.step, entry) and _says_something(event)), None)
    return last is not None and _ends(last, entry, listener) and not any(map(went_wrong, run))


def has_answered(step: str, since: list[Event]) -> bool:
    """Whether a step that waits has had its last word. A guard's in its place is none."""
    own = (event for event in reversed(since) if is_inside(event.step, step) and not refused_by(event))
    last = next((event for event in own if event.author != "user" and _says_something(event)), None)
    return last is not None and _ends(last, step) and not went_wrong(last)


def missed_replies(first: Event, events: list[Event], journal: Journal) -> list[Event]:
    """After a resend's own work: the questions that are still open, and the last reply unless there is a new one."""
    new = {event.id for event in last_run_in(events)}
    replies = [
        event
        for event in events_since(first, events)
        if event.author != "user" and event.is_final_response() and (event.id in new or not went_wrong(event))
    ]
    waited_for = {wait.event.id for wait in journal.waits.values() if wait.is_open}
    last_words = {event.step: event.id for event in replies}.values()
    return [
        event
        for event in replies
        if event.id not in new
        and event.id in last_words
        and (event.id in waited_for if event.long_running_tool_ids else event is replies[-1])
    ]


def went_wrong(event: Event) -> bool:
    """Whether it is a refused, blocked or cut reply, or says that a step failed."""
    return outcome_of(event) is not StepOutcome.DONE or StepOutcome.FAILED in (event.outcomes or {}).values()


def _says_something(event: Event) -> bool:
    return bool(event.content or event.outcomes)


def _ends(event: Event, *steps: str | None) -> bool:
    has_calls_to_make = len(event.get_function_calls()) > len(event.long_running_tool_ids or ())
    return any(step in (event.outcomes or ()) for step in steps) and not has_calls_to_make
