"""Values past each limit, and just inside it, as a message, a tool result and state.

Those past a limit are refused by name, and the session goes on. Those inside it are stored and sent whole.
SIZE is how near the limits of size and count the accepted values come, in percent.
"""

import time

from google.genai.types import Content, FunctionResponse, Part

from benchmarks.trials.common import OWNER, connected, counting_runner, require, require_next_turn, turn
from rxadk.data._limits import MAX_DEPTH, MAX_DIGITS, MAX_ITEMS, MAX_SIZE

SIZE, STORES = 99, ("memory", "sqlite", "postgres")


def nested(levels, copies=1):
    value = 0
    for _ in range(levels):
        value = [value] * copies
    return value


def too_much():
    (loop := []).append(loop)
    yield "levels deep", loop
    yield "levels deep", nested(100_000)
    yield "items", nested(60, copies=2)  # 2**60 values in 60 lists.
    yield "items", [0] * (MAX_ITEMS + 1)
    yield "characters", ["x" * (MAX_SIZE // 100)] * 101
    yield "digits", 10**MAX_DIGITS
    yield "surrogate", "half \ud83d"


def nearly_too_much(percent):
    yield nested(MAX_DEPTH - 10)  # A message wraps it in a few levels.
    yield list(range(MAX_ITEMS * percent // 100))
    yield "x" * (MAX_SIZE * percent // 100)
    yield 10**MAX_DIGITS - 1


def as_message(service, session_id, value):
    result = FunctionResponse(name="earlier", response={"value": value})
    message = Content(role="user", parts=[Part(text="count"), Part(function_response=result)])
    return turn(counting_runner(service), session_id, message)


def as_tool_result(service, session_id, value):
    def count():
        """Returns the value."""
        return {"value": value}

    return turn(counting_runner(service, count), session_id)


def as_state(service, session_id, value):
    return turn(counting_runner(service), session_id, state_delta={"value": value})


WAYS = {as_message: "new message", as_tool_result: "tool 'count'", as_state: "key 'value'"}


def run(database, size):
    refusals, turns = [], []
    with connected(database.url) as service:
        for way, name in WAYS.items():
            for reason, value in too_much():
                events, start = way(service, name, value), time.perf_counter()
                outcome = events.to_list().on_error_return(str).blocking_get()
                refusals.append(time.perf_counter() - start)
                require(
                    reason in outcome and name in outcome, f"{name} is refused for {reason}: {outcome!s:.300}"
                )
                require_next_turn(counting_runner(service), name)
            for value in nearly_too_much(size):
                events, start = way(service, "large", value), time.perf_counter()
                events.to_list().blocking_get()
                turns.append(time.perf_counter() - start)
                session = service.get_session(**OWNER, session_id="large").blocking_get()
                results = [
                    each.response for event in session.events for each in event.get_function_responses()
                ]
                require(
                    any(each.get("value") == value for each in [session.state, *results]), f"{name} is kept"
                )
                service.delete_session(**OWNER, session_id="large").blocking_await()
    return {
        "refused": len(refusals),
        "milliseconds for the slowest refusal": round(1000 * max(refusals)),
        "accepted": len(turns),
        "seconds for the slowest accepted turn": round(max(turns), 1),
    }
