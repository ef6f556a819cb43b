"""The laws of a run, checked against a world's ledgers and its store."""

from collections import Counter

from rxadk import StateConflictError
from tests.simulation.apps import is_good_reply, walk


def broken_laws(world):
    sessions = {name: caller.session for name, caller in world.callers.items()}
    for name, session in sessions.items():
        ledger = world.ledgers[name]
        yield from ledger.broken
        yield from _only_simulated_errors(world, name)
        yield from _steps_are_done_once(world, session)
        yield from _calls_are_done_once(world, session, ledger)
        yield from _what_was_delivered_is_stored(world, session)
    yield from _no_update_is_lost(world, list(sessions.values()))
    yield from _every_run_ends(world)


def _only_simulated_errors(world, name):
    expected = (
        "simulated",
        "scheduled",
        "is open in this session",
        "a new turn has begun",
        "waits for a confirmation",  # The user looked before a slow store had the question.
        "circuit",
        "let chunks out",
    )
    for error in world.errors[name]:
        is_expected = isinstance(error, StateConflictError | TimeoutError) or any(
            e in str(error) for e in expected
        )
        if not is_expected:
            yield f"Law 6: a run failed with {error!r}."


def _steps_are_done_once(world, session):
    if session.id in world.gave_up:
        yield "Law 7: the work was never done, however often it was asked for."
    replies = Counter(event.author for event in session.events if _is_an_output(event))
    for node, times, _, is_helper in walk(world.case["app"]):
        name = node["name"]
        if not is_helper and "kind" not in node and replies[name] != times:
            yield f"Law {2 if replies[name] > times else 1}: {name} was done {replies[name]} times, not {times}."
        output = session.state.get(f"out_{name}", "done")
        if not (isinstance(output, dict) or is_good_reply(output)):
            yield f"Law 1: {output!r} became the output of {name}."


def _is_an_output(event):
    return event.is_final_response() and is_good_reply(event.text) and not event.error_code


def _calls_are_done_once(world, session, ledger):
    stored = _results_by_key(session)
    conflicts = [
        error for errors in world.errors.values() for error in errors if isinstance(error, StateConflictError)
    ]
    for key, count in ledger.effects.items():
        is_written = f"did {key}" in session.state
        if count > 1:
            yield f"Law 2: {key} took effect {count} times."
        elif key not in stored and ":for-" not in key and not _may_lose_results(world):
            yield f"Law 2: {key} finished, and its result is not stored."
        elif not (is_written or conflicts or _may_lose_results(world) or _may_hide_conflicts(world, key)):
            yield f"Law 3: {key} finished, and its writes were dropped in silence."
    for key in [key.removeprefix("did ") for key in session.state if key.startswith("did ")]:
        if not ledger.effects[key]:
            yield f"Law 3: {key} never succeeded, and its writes are stored."


def _may_lose_results(world):
    """The process died, or the store refused the result each time that it was offered."""
    store_faults = [each for each in world.faults if "unsure" in each or ("store" in each and "#" in each)]
    return world.has_crashed or len(store_faults) > 1


def _may_hide_conflicts(world, key):
    """A retry takes the error, and a caller who has left or another failure leaves no one to tell."""
    takers = {"retry_run"}.intersection(world.case.get("plugins", []))
    has_left = any(habits.get("leaves_at_the_reply") for habits in world.habits.values())
    return "-count" in key and bool(takers or has_left or world.faults or any(world.errors.values()))


def _results_by_key(session):
    keys = {call.id: call.args.get("key") for event in session.events for call in event.get_function_calls()}
    results = [each for event in session.events for each in event.get_function_responses()]
    return {
        keys.get(each.id)
        for each in results
        if "error" not in each.response and "status" not in each.response
    } | {keys.get(each.id) for each in results if each.response.get("status") == "started"}


def _what_was_delivered_is_stored(world, session):
    ids = Counter(event.id for event in session.events)
    if doubled := [id for id, count in ids.items() if count > 1]:
        yield f"Law 2: event {doubled[0]} is stored twice."
    for event in world.delivered[session.id]:
        if event.is_mark or not (event.partial or event.id in ids):
            yield f"Law 2: the caller got an event that is a mark or is not stored: {event!r}"


def _no_update_is_lost(world, sessions):
    """An attempt's writes are stored together, so its own key says whether each counter must have it."""
    done = [f"{each.id}/{key[4:]}" for each in sessions for key in each.state if key.startswith("did ")]
    shared = sessions[-1].state
    if shared.get("user:calls", 0) != len(done):
        yield f"Law 3: modify counted {shared.get('user:calls', 0)} of {len(done)} calls."
    counted = [
        *shared.get("user:counted", []),
        *(key for each in sessions for key in each.state.get("counted", [])),
    ]
    expected = {key for key in done if "-count" in key}
    if world.has_crashed:  # A call may have built on one whose result then died with the process.
        effects = {f"{name}/{key}" for name, ledger in world.ledgers.items() for key in +ledger.effects}
        expected |= effects.intersection(counted)
    if sorted(counted) != sorted(expected):
        yield f"Law 3: the lists hold {sorted(counted)}, after the calls {sorted(done)}."


def _every_run_ends(world):
    if not all(caller.is_over for caller in world.callers.values()):
        yield "Law 7: a run never ended."
    if wrong := [id for id in world.begun if world.ended[id] != 1]:
        yield f"Law 7: a run was told {world.ended[wrong[0]]} times that it had ended."
