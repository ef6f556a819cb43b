"""What became of a stored message. If its run did not end well, the same message again is a resend.

A resend goes where the first copy went, the model does not read it, and its caller gets the replies that it missed.
"""

from collections.abc import Iterator
from itertools import takewhile

from rxadk.agents._leftovers import failed_late
from rxadk.context.internal import Journal, addresses_of, is_inside
from rxadk.data import Event, StepOutcome
from rxadk.data.internal import outcome_of, peek_back, refused_by

# In the `custom_metadata` of a user's message.
RESENT = "rxadk_resent"  # Such a message has no step, since it is news to none.
ENTRIES = "rxadk_entries"  # Where it went, if that is more than its own step.

AT_REST = (StepOutcome.DONE, StepOutcome.WAITING)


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


def led_to_nothing(opening: Event, events: list[Event]) -> bool:
    """Whether the turn that it began has no work that a new turn would repeat."""
    own = (event for event in events_since(opening, events) if is_inside(event.step, opening.invocation_id))
    return not any((event.content or event.outcomes) and not went_wrong(event) for event in own)


def _last_run_in(events: list[Event]) -> list[Event]:
    """What was stored after the last message, last first."""
    return [*takewhile(lambda event: not (event.author == "user" and event.content), peek_back(events))]


def is_unfinished(
    first: Event, last: Event, listener: str | None, events: list[Event], journal: Journal
) -> bool:
    """Whether the work that `first` asked for was cut short. `last` is the latest message, which went to `listener`."""
    turn = (first.step or "").partition("/")[0]
    if any(wait.is_abandoned and is_inside(wait.address, turn) for wait in journal.waits.values()):
        return False
    if any(journal.outcome(entry) not in AT_REST for entry in entries_of(first)):
        return True
    return is_inside(last.step, turn) and not all(
        has_ended_well(events, journal, entry, listener) for entry in entries_of(last)
    )


def has_ended_well(events: list[Event], journal: Journal, entry: str, listener: str | None) -> bool:
    """Whether the last run left `entry` done or waiting, and its caller knows. A crash leaves no mark that says no."""
    outcome, run = journal.outcome(entry), _last_run_in(events)
    if outcome not in AT_REST or any(map(failed_late, run)):
        return False
    if outcome is StepOutcome.DONE:
        return True
    # An open wait does not say whether the work beside it was finished.
    return _ends(_last_word(run, entry), entry, listener) and not any(map(went_wrong, run))


def owing_a_reply(first: Event, listener: str | None, events: list[Event], journal: Journal) -> set[str]:
    """Of the steps with a wait, those that `first` set to work and that have not had their last word."""
    since, answered = events_since(first, events), {each.id for each in first.get_function_responses()}
    at_work = {listener, *(address for event in since for address in addresses_of(event.step or ""))}
    steps = {wait.address for id, wait in journal.waits.items() if id in answered or wait.address in at_work}
    said = [event for event in since if event.author != "user" and not refused_by(event)][::-1]
    return {step for step in steps if not _ends(_last_word(said, step), step)}


def missed_replies(first: Event, events: list[Event], journal: Journal) -> list[Event]:
    """After a resend's own work: the questions that are still open, and the last reply unless there is a new one."""
    new = {event.id for event in _last_run_in(events)}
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


def _last_word(last_first: list[Event], step: str) -> Event | None:
    own = (event for event in last_first if is_inside(event.step, step))
    return next((event for event in own if event.content or event.outcomes), None)


def _ends(event: Event | None, *steps: str | None) -> bool:
    if event is None or went_wrong(event):
        return False
    has_calls_to_make = len(event.get_function_calls()) > len(event.long_running_tool_ids or ())
    return any(step in (event.outcomes or ()) for step in steps) and not has_calls_to_make
