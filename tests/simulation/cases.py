"""Seeded cases: an app, its plugins, its users and what goes wrong. A case is plain data, so it can be shrunk.

Any key may be missing, and then means the plainest thing.
"""

import itertools
import random

TOOLS = ["pay", "pay", "flaky", "slow", "count", "count_shared", "approve", "ask", "export", "approve_export"]
WAITING_TOOLS = {"approve", "ask", "export", "approve_export"}
REPLIES = ["text"] * 5 + ["json", "fenced", "misfit_first", "blocked_first", "cut_first", "chunk_first"]
PLUGINS = [
    "retry",
    "timeout",
    "fallback",
    "hedge",
    "breaker",
    "cache",
    "reflect",
    "retry_agent",
    "retry_run",
    "timeout_agent",
    "hold_back",
    "counter",
    "rescue",
]


def case_for(seed):
    chance = random.Random(seed)
    names = (f"n{number}" for number in itertools.count())
    case = {
        "app": _agent(chance, names, depth=chance.choice([0, 1, 1, 1, 2]), can_wait=True),
        "plugins": chance.sample(PLUGINS, chance.choice([0, 0, 1, 1, 2, 3])),
        "users": [_user(chance) for _ in range(chance.choice([1, 1, 1, 1, 2]))],
        "is_resumable": chance.random() < 0.3,
        "streams": chance.random() < 0.2,
    }
    faults = [_fault(chance, len(case["users"])) for _ in range(chance.choice([0, 1, 2, 3, 5]))]
    if "hold_back" in case["plugins"]:  # What a hook holds in memory dies with its process.
        faults = [fault for fault in faults if "crash" not in fault]
    for user in case["users"]:  # Sends a text again after a failure, although something waits for an answer.
        user |= {"insists": True} if chance.random() < 0.5 else {}
    return case | {"faults": faults}


def _agent(chance, names, depth, can_wait):
    name = next(names)
    if depth == 0:
        return _llm_agent(chance, names, name, can_wait)
    kind = chance.choice(["sequence", "sequence", "loop", "parallel", "custom", "transfer"])
    count = 1 if kind == "transfer" else chance.choice([1, 2, 2, 2, 3])
    steps = [_agent(chance, names, chance.choice([0, depth - 1]), can_wait) for _ in range(count)]
    if kind in ("sequence", "custom") and chance.random() < 0.2:
        steps.insert(chance.randrange(count + 1), {"kind": "note", "name": next(names)})
    return {"kind": kind, "name": name, "steps": steps, "exits": kind == "loop" and chance.random() < 0.4}


def _llm_agent(chance, names, name, can_wait):
    tools = [each for each in TOOLS if can_wait or each not in WAITING_TOOLS]
    calls = [chance.choices(tools, k=chance.choice([1, 1, 2, 3])) for _ in range(chance.choice([0, 1, 1, 2]))]
    agent = {"name": name, "calls": calls, "reply": chance.choice(REPLIES)}
    if can_wait and chance.random() < 0.1:
        agent["helper"] = _agent(chance, names, chance.choice([0, 1]), can_wait=False)
    return agent


def _user(chance):
    habits = ["asks_for_news", "sends_twice", "answers_at_once", "leaves_at_the_reply", "sends_again_later"]
    return {habit: True for habit in habits if chance.random() < 0.3}


def _fault(chance, users):
    """An entry of a schedule, as in `marbles.run`, or something that happens to the process at its nth write."""
    user, number = "ab"[chance.randrange(users)], chance.choice([1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 10])
    kind = chance.choice(
        ["model", "model", "tool", "tool", "store", "chunk", "event", "crash", "crash", "unsure"]
    )
    if kind in ("crash", "unsure"):
        return {kind: chance.randrange(1, 14)}
    effect = "!" if kind == "event" else chance.choice(["#", "#", "!", "5ms#", "5ms!", "3ms", "20ms", "40s"])
    return f"{user}/{kind}:{number}={effect}"
