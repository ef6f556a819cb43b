"""Every way that runs can go, end and follow one another.

A scenario is played only for a plugin that has been seen to do what it `needs`: keep "state", "write" to it, "wait"
for something, "answer", or have a hook for a "tool" or one that may see a "chunk" or a "failure". For any other it
would repeat a plainer one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rxadk.testing._check_plugin import shapes
from rxadk.testing._check_plugin.shapes import ANSWER, ASKS, LOOKS_UP, QUESTION, call, failed, says, turn
from rxadk.testing.harness import ANSWERABLE, Scenario, Turn

_USER, _ALL = "user account", "user account question"
_LATER = "b/start=1s"
_STAGGERED = "c/start=1ms d/start=2ms e/start=5ms f/start=12ms g/start=30ms"


def _runs(name: str, *turns: Turn, at: str = "", shares: str = "", needs: str = "", **more: Any) -> Scenario:
    more |= {"shares": frozenset(shares.split()), "needs": frozenset(needs.split())}
    return Scenario(name, turns or [LOOKS_UP], at, **more)


def _after(name: str, *turns: Turn, at: str = "", needs: str = "state", **more: Any) -> Scenario:
    return _runs(f"after {name}", *turns, at=f"{_LATER} {at}", needs=needs, **more)


def _beside(place: str, act: str, hook: str, at: str = "") -> Scenario:
    name = f"where {'an earlier' if place == 'ahead' else 'a later'} plugin {act} in {hook}"
    needs = "tool" if "tool" in hook else ""
    needs += f" {hook}" if place == "ahead" else ""  # Or else it is as if a later one did.
    neighbour: dict[str, Any] = {place: (act, hook)}
    return _one(name, LOOKS_UP if "tool" in hook else ASKS, at=at, needs=needs, **neighbour)


_one = partial(_runs, batches=(1,))
_alone_first = partial(_runs, batches=(1, 2))
_same_user = partial(_runs, shares=_USER, needs="state")
_asks_again = partial(_after, shares=_ALL, needs="state answer")
_asks_more = partial(_asks_again, shares=_USER)
_twin = partial(_runs, shares=_ALL, needs="state wait")
_crowd = partial(_runs, batches=(12,), shares=_USER)

SHAPES = shapes.SHAPES
PLAIN = _alone_first("that succeeds", ASKS, at="store=1ms a/model=5ms")
TWO_TOOLS = _one("that calls two tools at once", turn(shapes.TWO_CALLS), at="tool:1=2ms")
STREAMS = _alone_first("that streams", at="a/tool=9ms", streams=True)
SAME_USER = _same_user("beside another of the same user")
SAME_QUESTION = _twin("beside another with the same question")
RECOVERS = _one("that recovers from errors", at="tool=1ms# model:2=1ms#", recovers=True)
SLOW = _one("whose model and tool take minutes", at="model=2m chunk=2m tool=2m", streams=True, needs="wait")
_ASKS_ANOTHER = ASKS._replace(topic=1)

# These show what the plugin does, and which of its numbers come back to where they were.
SMOOTH = (
    PLAIN,
    TWO_TOOLS,
    STREAMS,
    SAME_USER,
    SAME_QUESTION,
    _one("that has parallel agents, a transfer and an AgentTool", at="model=1ms", agents="team"),
    _one("in a conversation of several turns", LOOKS_UP, _ASKS_ANOTHER, LOOKS_UP, at="model=1ms"),
    _crowd("in a crowd", needs="state crowd"),
    _one("of two agents in sequence", ASKS, agents="sequence"),
    _one("of an agent with no instruction or tools", ASKS, agents="bare"),
)

_BOTH = (ASKS, LOOKS_UP._replace(topic=1))
_WHY = says("Why?")._replace(follows=True)
_ALIKE = [call(), call(name="cancel"), call(limit=4), call(filters={"a": 1}), call(filters={"a": 2})]
_ALIKE_CALLS = turn(*([each] for each in _ALIKE))
_IS_CUT_OFF = turn(failed("MAX_TOKENS", [ANSWER], finish_reason="MAX_TOKENS"))
_UPLOADS = turn([call()], message=[QUESTION, shapes.NAMED_IMAGE])
_GETS_AN_ERROR = turn([call()], result={"error": "<<fault>>"})
# A cache shows itself in the first, and then meets each way for two requests to differ.
REPEATS = (
    _asks_again("the same user has asked the same", *_BOTH, needs="state"),
    _after("another user's with the same session id", _UPLOADS, shares="session"),
    _asks_again("another user has asked the same", *_BOTH, shares="question"),
    _asks_again("another user has sent the very same request", *_BOTH, shares="question account"),
    _asks_again("the same user has streamed the same", turn([shapes.THOUGHT, ANSWER]), streams=True),
    _asks_again("the same user has asked the same under another instruction", ASKS, shares="user question"),
    _asks_more("the same user has asked about another file", says("What is it?", shapes.IMAGE)),
    _asks_more("the same user has asked about another link", says("What is it?", shapes.LINK)),
    _asks_more("the same user has begun a message alike", says(shapes.PADDING + QUESTION)),
    _asks_more("the same user has sent another second part", says("Help.", QUESTION)),
    _asks_more("the same user has sent another first part", says(QUESTION, "Help.")),
    _asks_more("a question with other numbers", says("Is 2-1 12?"), later_turns=[says("Is 1-2 21?")]),
    _asks_more("a question with other signs", says("What is 7+2?"), later_turns=[says("What is 7*2?")]),
    _asks_again("the same question has met an outage", turn(failed("UNAVAILABLE")), later_turns=[ASKS]),
    _asks_again("a like reply was cut off", _IS_CUT_OFF, later_turns=[ASKS]),
    _asks_again("a like call gave an error", _GETS_AN_ERROR, later_turns=[LOOKS_UP]),
    _asks_again("a like reply broke off", ASKS, at="a/chunk=1ms#", streams=True),
    _asks_again("a like reply that a later plugin edits", *_BOTH, behind=("edits", "after_model")),
    _asks_again("a like result that a later plugin edits", behind=("edits", "after_tool")),
    _same_user("that follows up as another session did", ASKS, _WHY, at=_LATER, needs="state answer"),
    _one("that follows up twice alike", ASKS, _WHY, _ASKS_ANOTHER, _WHY, needs="answer"),
    _one("whose calls differ in one thing", _ALIKE_CALLS, tools=("lookup", "cancel"), needs="tool answer"),
)

_TWO_ALIKE = turn([call(), call(is_signed=False)])
_FIRST_FAILS: dict[str, Any] = {"at": "tool:1=2ms#", "recovers": True, "needs": "tool wait"}
_WAITS_IN_LINE: dict[str, Any] = {"at": "model=5ms", "patience": (2, 7), "needs": "state wait crowd"}
MISHAPS = (
    _one("that fails in the model", ASKS, at="model=1ms#"),
    _one("that fails in a tool", at="tool=1ms#"),
    _one("whose model's error has no message", ASKS, fails_mutely="model", needs="failure"),
    _one("whose tool's error has no message", fails_mutely="tool", needs="failure"),
    _one("whose second turn fails", ASKS, _ASKS_ANOTHER, ASKS._replace(topic=2), at="model:2=1ms#"),
    _one("that fails in one of two parallel agents", at="tool=1ms#", agents="team", needs="state"),
    _one("that calls a tool that does not exist", turn([call(name="made_up")])),
    _one("whose stream breaks off once", ASKS, _ASKS_ANOTHER, at="chunk:1=1ms#", streams=True, needs="chunk"),
    RECOVERS,
    _one("that makes one call twice at once, and the first fails", _TWO_ALIKE, **_FIRST_FAILS),
    _one("that is cancelled in a model call", ASKS, at="model=1ms!"),
    _one("that is cancelled in a tool call", at="tool=1ms!"),
    _one("that is left by its caller in mid-stream", ASKS, at="event:1=!", streams=True),
    _one("that is cancelled at its first wait", at="step:1=!", needs="wait"),
    _crowd("that is cancelled while it waits behind a crowd", ASKS, **_WAITS_IN_LINE),
    _after("one that failed in mid-stream", ASKS, at="a/chunk=1ms#", needs="state chunk", streams=True),
    _after("one that failed in the model", ASKS, at="a/model=1ms#"),
    _after("one that failed in a tool", at="a/tool=1ms#"),
    _after("one that was cancelled in a tool call", at="a/tool=1ms!"),
    _after("one that succeeded, and whose model fails", ASKS, at="b/model=1ms#"),
    _after("one that succeeded, and whose tool fails", at="b/tool=1ms#", needs="state tool"),
    _twin("whose twin, with the same question, fails in the model", at="a/model=1ms#"),
    _twin("whose twin, with the same question, fails in the tool", at="a/tool=1ms#"),
    _twin("whose twin, with the same question, is cancelled in the model", at="a/model=1ms!"),
    _twin("whose twin, with the same question, is cancelled in the tool", at="a/tool=1ms!"),
    *(_beside("behind", "answers", hook) for hook in ANSWERABLE if hook.startswith("before_")),
    *(_beside("ahead", "answers", hook) for hook in ANSWERABLE if hook.startswith(("before_", "after_"))),
    *(_beside("behind", "fails", hook) for hook in ("on_user_message", "before_model")),
    _beside("ahead", "fails", "after_run"),
    _beside("ahead", "fails", "on_run_error", "model=1ms#"),
    SLOW,
)

# These are played with spies. A later batch shows what is shared on purpose, as does a second round of calls.
_TWICE_TWO = turn(shapes.TWO_CALLS, [call(2), call(3, is_signed=False)])
RACES = (
    _same_user("that overlaps another", at="store=1ms a/model=3ms", batches=(2, 1)),
    _same_user("among others that start one by one", at=_STAGGERED, batches=(2, 7, 1), needs="write wait"),
    replace(
        RECOVERS, name="that recovers beside another", batches=(2, 2, 1), needs=frozenset({"state", "error"})
    ),
    _one("that twice calls two tools at once", _TWICE_TWO, at="tool=1ms tool:1=2ms", needs="tool"),
    _one("that has parallel agents", at="model=1ms tool=1ms", agents="team", needs="step"),
)

# The search varies these.
SEARCHED = [each.case(2) for each in (STREAMS, TWO_TOOLS, SAME_QUESTION, SAME_USER, RECOVERS)] + [
    PLAIN.case(4)
]


def with_own(messages: Sequence[Sequence[Any]], tools: Sequence[Any], calls: Sequence[Any]) -> Scenario:
    """The user's messages, each in a turn that calls all their tools."""
    result = None if tools else shapes.RESULT  # Only a stand-in tool has one that is known.
    turns = [turn(calls or [call()], message=each, result=result) for each in messages or [[QUESTION]]]
    scenario = _alone_first("with your messages and tools", *turns, at="model=1ms", streams=True)
    return replace(scenario, tools=tools) if tools else scenario
