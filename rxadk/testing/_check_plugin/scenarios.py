"""Every way that runs can go, end and follow one another.

A scenario is played only for a plugin that has been seen to do what it `needs`: keep "state", "wait" for something,
"answer", or have a hook for a "tool" or one that may see a "chunk". For any other it would repeat a plainer one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rxadk.testing._check_plugin.shapes import LINK, SHAPES, failed
from rxadk.testing._check_plugin.turns import (
    ANSWER,
    ASKS,
    IMAGE,
    LOOKS_UP,
    PADDING,
    QUESTION,
    THOUGHT,
    TWO_CALLS,
    call,
    says,
    turn,
)
from rxadk.testing.harness import ANSWERABLE, Scenario, Turn

__all__ = ["MISHAPS", "RACES", "REPEATS", "SEARCHED", "SHAPES", "SMOOTH", "with_own"]

_USER, _ALL = "user account", "user account question"
_AFTER = "b/start=1s"
_STAGGERED = "c/start=1ms d/start=2ms e/start=5ms f/start=12ms g/start=30ms"


def _runs(
    name: str,
    *turns: Turn,
    at: str = "",
    runs: Sequence[int] = (2,),
    shares: str = "",
    needs: str = "",
    **more: Any,
) -> Scenario:
    sets = {"shares": frozenset(shares.split()), "needs": frozenset(needs.split())}
    return Scenario(name, turns or [LOOKS_UP], at, batches=runs, **sets, **more)


def _one(name: str, *turns: Turn, **options: Any) -> Scenario:
    return _runs(name, *turns, runs=(1,), **options)


def _after(
    name: str, *turns: Turn, shares: str = _USER, needs: str = "state answer", **more: Any
) -> Scenario:
    return _runs(
        f"after {name}", *turns, at=f"{_AFTER} {more.pop('at', '')}", shares=shares, needs=needs, **more
    )


def _beside(place: str, act: str, hook: str, at: str = "") -> Scenario:
    name = f"where {'an earlier' if place == 'ahead' else 'a later'} plugin {act} in {hook}"
    needs = "tool" if "tool" in hook else ""
    needs += f" {hook}" if place == "ahead" else ""  # Or else it is as if a later one did.
    neighbour: dict[str, Any] = {place: (act, hook)}
    return _one(name, LOOKS_UP if "tool" in hook else ASKS, at=at, needs=needs, **neighbour)


PLAIN = _runs("that succeeds", ASKS, at="store=1ms a/model=5ms", runs=(1, 2))
TWO_TOOLS = _one("that calls two tools at once", turn(TWO_CALLS), at="tool:1=2ms")
STREAMS = _runs("that streams", at="a/tool=9ms", runs=(1, 2), streams=True)
TEAM = _one("that has parallel agents, a transfer and an AgentTool", at="model=1ms", agents="team")
SAME_USER = _runs("beside another of the same user", shares=_USER, needs="state")
SAME_QUESTION = _runs("beside another with the same question", shares=_ALL, needs="state wait")
RECOVERS = _one("that recovers from errors", at="tool=1ms# model:2=1ms#", recovers=True)
SLOW = _one("whose model and tool take minutes", at="model=2m chunk=2m tool=2m", streams=True, needs="wait")

# These show what the plugin does, and which of its numbers come back to where they were.
SMOOTH = (
    PLAIN,
    TWO_TOOLS,
    STREAMS,
    TEAM,
    SAME_USER,
    SAME_QUESTION,
    _one("in a conversation of several turns", LOOKS_UP, ASKS._replace(topic=1), LOOKS_UP, at="model=1ms"),
    _runs("in a crowd", runs=(12,), shares=_USER, needs="state crowd"),
    _one("of two agents in sequence", ASKS, agents="sequence"),
    _one("of an agent with no instruction or tools", ASKS, agents="bare"),
)

_BOTH = (ASKS, LOOKS_UP._replace(topic=1))
_WHY = says("Why?")._replace(follows=True)
_ALIKE_CALLS = [
    [call()],
    [call(name="cancel")],
    [call(limit=4)],
    [call(filters={"a": 1})],
    [call(filters={"a": 2})],
]
# A cache shows itself in the first few, and then meets each way for two requests to differ.
REPEATS = (
    _after("the same user has asked the same", *_BOTH, shares=_ALL, needs="state"),
    _after("another user's with the same session id", shares="session", needs="state"),
    _after("another user has asked the same", *_BOTH, shares="question"),
    _after("another user has asked the same under the same instruction", *_BOTH, shares="question account"),
    _after("the same user has streamed the same", turn([THOUGHT, ANSWER]), shares=_ALL, streams=True),
    _after("the same user has asked the same under another instruction", ASKS, shares="user question"),
    _after("the same user has asked about another file", says("What is it?", IMAGE), says("And it?", LINK)),
    _after("the same user has asked about another link", says("What is it?", LINK)),
    _after("the same user has begun a message alike", says(PADDING + QUESTION)),
    _after("the same user has sent another second part", says("Help.", QUESTION)),
    _after("the same user has sent another first part", says(QUESTION, "Help.")),
    _after(
        "the same user has asked with other numbers", says("Is 2-1 12?"), later_turns=[says("Is 1-2 21?")]
    ),
    _after(
        "the same user has asked with other signs", says("What is 7+2?"), later_turns=[says("What is 7*2?")]
    ),
    _after(
        "the same question has met an outage", turn(failed("UNAVAILABLE")), shares=_ALL, later_turns=[ASKS]
    ),
    _after("a like reply was cut off", turn(failed("MAX_TOKENS", [ANSWER])), shares=_ALL, later_turns=[ASKS]),
    _after(
        "a like call gave an error",
        turn([call()], result={"error": "<<fault>>"}),
        shares=_ALL,
        later_turns=[LOOKS_UP],
    ),
    _after("a like reply broke off", ASKS, at="a/chunk=1ms#", shares=_ALL, streams=True),
    _runs(
        "that follows up as another session did", ASKS, _WHY, at=_AFTER, shares=_USER, needs="state answer"
    ),
    _one("that follows up twice alike", ASKS, _WHY, ASKS._replace(topic=1), _WHY, needs="answer"),
    _one(
        "whose calls differ in one thing",
        turn(*_ALIKE_CALLS),
        tools=("lookup", "cancel"),
        needs="tool answer",
    ),
    *(
        _after(
            f"the same question, where a later plugin edits in {hook}",
            *_BOTH,
            shares=_ALL,
            behind=("edits", hook),
        )
        for hook in ("after_model", "after_tool")
    ),
)

_BEFORE = [hook for hook in ANSWERABLE if hook.startswith("before_")]
MISHAPS = (
    _one("that fails in the model", ASKS, at="model=1ms#"),
    _one("that fails in a tool", at="tool=1ms#"),
    _one("that fails in one of two parallel agents", at="tool=1ms#", agents="team", needs="state"),
    _one("that calls a tool that does not exist", turn([call(name="made_up")])),
    _one(
        "whose stream breaks off once",
        ASKS,
        ASKS._replace(topic=1),
        at="chunk:1=1ms#",
        streams=True,
        needs="chunk",
    ),
    RECOVERS,
    _one("that is cancelled in a model call", ASKS, at="model=1ms!"),
    _one("that is cancelled in a tool call", at="tool=1ms!"),
    _one("that is left by its caller in mid-stream", ASKS, at="event:1=!", streams=True),
    _one("that is cancelled at its first wait", at="step:1=!", needs="wait"),
    _runs(
        "that is cancelled while it waits behind a crowd",
        ASKS,
        at="model=5ms",
        runs=(12,),
        shares=_USER,
        patience=(2, 7),
        needs="state wait crowd",
    ),
    _after(
        "one that failed in mid-stream", ASKS, at="a/chunk=1ms#", shares="", needs="state chunk", streams=True
    ),
    _after("one that failed in the model", ASKS, at="a/model=1ms#", shares="", needs="state"),
    _after("one that failed in a tool", at="a/tool=1ms#", shares="", needs="state"),
    _after("one that was cancelled in a tool call", at="a/tool=1ms!", shares="", needs="state"),
    _runs(
        "that fails in the model after another has succeeded",
        ASKS,
        at=f"b/model=1ms# {_AFTER}",
        needs="state",
    ),
    _runs("that fails in a tool after another has succeeded", at=f"b/tool=1ms# {_AFTER}", needs="state tool"),
    *(
        _runs(
            f"whose twin, with the same question, {fate} in the {step}",
            at=f"a/{step}=1ms{act}",
            shares=_ALL,
            needs="state wait",
        )
        for fate, act in (("fails", "#"), ("is cancelled", "!"))
        for step in ("model", "tool")
    ),
    *(_beside("behind", "answers", hook) for hook in _BEFORE),
    *(_beside("ahead", "answers", hook) for hook in ANSWERABLE if hook.startswith(("before_", "after_"))),
    *(_beside("behind", "fails", hook) for hook in ("on_user_message", "before_model")),
    _beside("ahead", "fails", "after_run"),
    _beside("ahead", "fails", "on_run_error", "model=1ms#"),
    SLOW,
)

# These are played with spies. A later batch shows what is shared on purpose, as does a second round of calls.
_TWICE_TWO = turn(TWO_CALLS, [call(2), call(3, is_signed=False)])
RACES = (
    _runs("that overlaps another", at="store=1ms a/model=3ms", runs=(2, 1), shares=_USER, needs="state"),
    _runs(
        "among others that start one after another",
        at=_STAGGERED,
        runs=(2, 7, 1),
        shares=_USER,
        needs="state wait",
    ),
    _runs(
        "that recovers beside another",
        at=RECOVERS.schedule,
        runs=(2, 2, 1),
        recovers=True,
        needs="state error",
    ),
    _one("that twice calls two tools at once", _TWICE_TWO, at="tool=1ms tool:1=2ms", needs="tool"),
    _one("that has parallel agents", at="model=1ms tool=1ms", agents="team", needs="step"),
)

# The search varies these.
SEARCHED = (
    *(each.case(2) for each in (TWO_TOOLS, STREAMS, SAME_QUESTION, SAME_USER, RECOVERS)),
    PLAIN.case(4),
)


def with_own(messages: Sequence[Sequence[Any]], tools: Sequence[Any], calls: Sequence[Any]) -> Scenario:
    """The user's messages, each in a turn that calls all their tools."""
    turns = [turn(calls or [call()], message=message) for message in messages or [[QUESTION]]]
    scenario = _runs("with your messages and tools", *turns, at="model=1ms", runs=(1, 2), streams=True)
    return replace(scenario, tools=tools) if tools else scenario
