"""Which events a summary may cover."""

from rxadk.context.internal import CONFIRMATION, Journal
from rxadk.data import Event
from rxadk.data.internal import USED_MARK, parts_of, replace, to_json


def coverable(events: list[Event], kept: set[int], run_id: str) -> list[Event]:
    """All but those at the indexes in `kept`, calls that are still open, and whatever is tied to either."""
    ties = _ties(events)
    held = _waiting(events) | _running(events, ties, run_id)
    while True:
        held = held.union(*(calls for index, calls in enumerate(ties) if index in kept))
        if (tied := {index for index, calls in enumerate(ties) if calls & held}) <= kept:
            return [event for index, event in enumerate(events) if index not in kept]
        kept = kept | tied


def _running(events: list[Event], ties: list[set[str]], run_id: str) -> set[str]:
    """Unanswered calls of this run. One that an earlier run left behind must not hold up summaries for ever."""
    made = {event.id for event in events if event.invocation_id == run_id and event.get_function_calls()}
    return made.difference(
        *(calls for event, calls in zip(events, ties, strict=True) if event.get_function_responses())
    )


def turn_starts(events: list[Event]) -> list[int]:
    return [index for index, event in enumerate(events) if starts_turn(event)]


def starts_turn(event: Event) -> bool:
    return event.author == "user" and not event.get_function_responses()


def _ties(events: list[Event]) -> list[set[str]]:
    """For each event, the ids of the events with the calls that it makes, asks about, starts or answers."""
    made_in: dict[str | None, str] = {}  # The latest, since some models use a call's id again.
    ties = []
    for event in events:
        tied = {made_in.get(each.id or each.name) for each in event.get_function_responses()}
        if event.id.endswith(USED_MARK):
            tied.add(made_in.get(event.id.removesuffix(USED_MARK)))
        for call in event.get_function_calls():
            if call.name == CONFIRMATION and event.long_running_tool_ids:
                tied.add(made_in.get((call.args or {})["originalFunctionCall"].get("id")))
            made_in[call.id or call.name] = event.id
            tied.add(event.id)
        ties.append(set(filter(None, tied)))
    return ties


def _waiting(events: list[Event]) -> set[str]:
    """The ids of the events whose question or long-running call is still open."""
    journal = Journal()
    for event in events:
        journal.read(event if event.step else replace(event, step="earlier/agent"))
    return {wait.event.id for wait in journal.waits.values() if wait.is_open}


def size(events: list[Event]) -> int:
    """Roughly, in characters. A file counts for nothing, since only its provider knows what it costs."""
    return sum(
        len(part.text or to_json(part.function_call or part.function_response))
        for event in events
        for part in parts_of(event.content)
    )
