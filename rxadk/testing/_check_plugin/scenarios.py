"""The runs that `check_plugin` plays: every way that one can go and end, and every shape that its messages take."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rxadk.testing.harness import ANSWERABLE, CUT, USAGE, Reply, Scenario, Turn

QUESTION = "Where is <<order>>?"
ANSWER = f"Order <<reply>> {CUT}is on {CUT}its way <<said>>."
RESULT = {"status": "ok", "count": 2, "rows": ["<<row>>", {"name": "<<row1>>"}]}
IMAGE = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<file>>"}}
THOUGHT = {"text": "They want <<idea>>.", "thought": True}
_LINK = {"file_data": {"mime_type": "application/pdf", "file_uri": "gs://shop/<<file1>>.pdf"}}
_TABLE = {"inline_data": {"mime_type": "text/csv", "data": b"id,total\n7,20\n", "display_name": "a.csv"}}
_DRAWING = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<image>>"}}
_CODE = [{"executable_code": {"code": "print(<<code>>)"}}, {"code_execution_result": {"output": "<<code1>>"}}]
_PADDING = "- Item 12 of 40 cost $19.99, see the list of items.\n" * 100
_SOURCES = {
    "grounding_metadata": {"web_search_queries": ["orders"]},
    "citation_metadata": {"citations": [{}]},
}


def call(number: int = 0, name: str = "lookup", *, is_signed: bool = True, **more: Any) -> dict[str, Any]:
    args = {"query": f"<<query{number}>>", "limit": 3, "fields": [f"<<arg{number}>>"], **more}
    return {
        "function_call": {"name": name, "args": args},
        "thought_signature": b"<<sign>>" if is_signed else None,
    }


def turn(*replies: Any, message: Sequence[Any] = (QUESTION,), result: Any = RESULT) -> Turn:
    """The model answers after any replies that call a tool."""
    made = [each if isinstance(each, Reply) else Reply(each) for each in replies]
    return Turn(message, [*made, Reply([ANSWER])] if not made or made[-1].calls else made, result)


ASKS, LOOKS_UP = turn(), turn([call()])
_TWO_CALLS = [call(), call(1, is_signed=False)]
_USER, _ALL = frozenset({"user", "account"}), frozenset({"user", "account", "question"})
_QUESTION = frozenset({"question"})
_AFTER = "b/start=1s"

# A run alone shows what a sound one leaves behind, and what it shares on purpose.
_alone_first = partial(Scenario, batches=(1, 2))

PLAIN = Scenario("that succeeds", [ASKS], "store=1ms a/model=5ms", batches=(1, 4))
TWO_TOOLS = _alone_first("that calls two tools at once", [turn(_TWO_CALLS)], "tool:1=2ms")
STREAMS = _alone_first("that streams", [LOOKS_UP], "a/tool=9ms", streams=True)
TEAM = Scenario(
    "that has parallel agents, a transfer and an AgentTool",
    [LOOKS_UP],
    "model=1ms",
    batches=(1,),
    agents="team",
)
SAME_USER = Scenario("beside another of the same user", [LOOKS_UP], shares=_USER)
SAME_QUESTION = Scenario("beside another with the same question", [LOOKS_UP], shares=_ALL)
RECOVERS = Scenario("that recovers from errors", [LOOKS_UP], "tool=1ms# model:2=1ms#", recovers=True)
SLOW = Scenario("whose model and tool take minutes", [LOOKS_UP], "model=2m chunk=2m tool=2m", streams=True)
_STAGGERED = "b/start=1ms c/start=2ms d/start=5ms e/start=12ms f/start=30ms g/start=70ms"

# These show what the plugin shares on purpose, and which of its numbers come back to where they were.
SMOOTH = (
    PLAIN,
    TWO_TOOLS,
    STREAMS,
    TEAM,
    SAME_USER,
    SAME_QUESTION,
    Scenario("in a conversation of several turns", [LOOKS_UP, ASKS, LOOKS_UP], "model=1ms", batches=(1,)),
    Scenario("in a crowd", [LOOKS_UP], shares=_USER, batches=(12,)),
    Scenario("among others that start one after another", [ASKS], _STAGGERED, batches=(7,)),
)


def _pair(name: str, schedule: str, played: Turn = LOOKS_UP, **options: Any) -> Scenario:
    return Scenario(name, [played], schedule, **options)


def _beside(place: str, act: str, hook: str, schedule: str = "") -> Scenario:
    name = f"where {'an earlier' if place == 'ahead' else 'a later'} plugin {act} in {hook}"
    options: dict[str, Any] = {place: (act, hook), "batches": (1,)}
    return _pair(name, schedule, LOOKS_UP if "tool" in hook else ASKS, **options)


_BEFORE = [hook for hook in ANSWERABLE if hook.startswith("before_")]
MISHAPS = (
    _pair("that fails in the model", "model=1ms#"),
    _pair("that fails in a tool", "tool=1ms#"),
    _pair("that fails in one of two parallel agents", "tool=1ms#", agents="team", batches=(1,)),
    RECOVERS,
    _pair("that is cancelled in a model call", "model=1ms!"),
    _pair("that is cancelled in a tool call", "tool=1ms!"),
    _pair("that is left by its caller in mid-stream", "event:1=!", ASKS, streams=True),
    _pair("that is cancelled at its first wait", "step:1=!"),
    _pair(
        "that is cancelled while it waits behind a crowd",
        "model=5ms",
        ASKS,
        shares=_USER,
        batches=(12,),
        patience=(2, 7),
    ),
    _pair("after one that failed in mid-stream", f"a/chunk=1ms# {_AFTER}", ASKS, streams=True),
    _pair("after one that failed in a tool", f"a/tool=1ms# {_AFTER}"),
    _pair("after one that was cancelled in a tool call", f"a/tool=1ms! {_AFTER}"),
    _pair("that fails in the model after another has succeeded", f"b/model=1ms# {_AFTER}", ASKS),
    _pair("that fails in a tool after another has succeeded", f"b/tool=1ms# {_AFTER}"),
    *(
        _pair(f"whose twin, with the same question, {fate} in the {step}", f"a/{step}=1ms{act}", shares=_ALL)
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

# The first kind show something only to a plugin that keeps state, and the second repeat a plainer one.
FOR_THE_STATEFUL = [
    each for each in (*SMOOTH, *MISHAPS) if re.search("crowd|another|after one|twin", each.name)
]
VARIANTS = [each for each in MISHAPS if each in FOR_THE_STATEFUL or each.ahead or each.behind]


def _shape(name: str, *turns: Turn, **options: Any) -> Scenario:
    return Scenario(name, turns, batches=(1,), **options)


def _failed(code: str, parts: Sequence[Any] | None = None, **fields: Any) -> Turn:
    """A reply that stopped early, with no usage."""
    return turn(Reply(parts, {"error_code": code, "error_message": "Stopped: <<fault>>", **fields}))


_ODD_CHUNKS: list[dict[str, Any]] = [
    {},
    {"content": {"role": "model"}},
    {"content": {"role": "model", "parts": [{"text": ""}]}},
]
_FEW_COUNTS = {"usage_metadata": {"prompt_token_count": 30}}
_LONG = [f"# Order <<reply>>\n\n{CUT}{_PADDING}{CUT}```\nsent\n{CUT}```\n<<reply>>\n", _DRAWING]
_IN_CHINESE = turn(message=["\u6211\u7684\u8ba2\u5355\u5728\u54ea\u91cc" * 3 + " <<order1>>"])
_FOLLOWS_UP = turn(message=["Why?"])._replace(follows=True)
SHAPES = (
    _shape(
        "that starts with a file", turn(message=[QUESTION, IMAGE]), turn(message=[_LINK, "And <<order1>>?"])
    ),
    _shape("whose message is only a file", turn(message=[IMAGE]), turn(message=[_TABLE]), ASKS),
    _shape(
        "whose message has several texts",
        turn(message=["Caf\xe9 <<order>> \U0001f4e6 {x} 5%", "<<more>>?"]),
        _IN_CHINESE,
    ),
    _shape("with a long message", turn(message=[f"<<order>>\n{_PADDING}{_PADDING}<<order>>", IMAGE])),
    _shape(
        "with a long result and reply",
        turn([call()], _LONG, result={"text": _PADDING * 4, "rows": [1] * 300}),
        streams=True,
    ),
    _shape("whose model thinks aloud", turn([THOUGHT, call()], [THOUGHT, ANSWER]), streams=True),
    _shape("whose model speaks beside its calls", turn(["Looking <<said>>.", *_TWO_CALLS]), ASKS),
    _shape("whose model speaks at length beside a call", turn([f"<<reply>> {_PADDING}<<reply>>", call()])),
    _shape(
        "whose reply has several parts",
        turn(Reply(["<<reply>>. ", *_CODE, _DRAWING, "<<said>>."], {"usage_metadata": USAGE, **_SOURCES})),
        ASKS,
    ),
    _shape("whose reply is one chunk", turn(["<<reply>>"]), streams=True),
    _shape("whose stream has empty chunks", turn(Reply([ANSWER], first_chunks=_ODD_CHUNKS)), streams=True),
    _shape("whose usage is missing", turn(Reply([call()], {}), Reply([ANSWER], _FEW_COUNTS))),
    _shape(
        "whose reply stops in mid-sentence",
        _failed("MAX_TOKENS", [f"<<reply>> left. {CUT}It is with"], finish_reason="MAX_TOKENS"),
        streams=True,
    ),
    _shape("whose reply is blocked by the provider", _failed("SAFETY", finish_reason="SAFETY"), ASKS),
    _shape(
        "whose reply has no parts",
        _failed("RECITATION", [], **_FEW_COUNTS),
        _failed("MAX_TOKENS", [THOUGHT]),
        ASKS,
    ),
    _shape("whose call has no arguments", turn([{"function_call": {"name": "lookup"}}], result={})),
    _shape(
        "whose tool gives a text or a list",
        turn([call()], result="<<row>>"),
        turn([call(1)], result=["<<row>>", 2.5, None]),
    ),
    _shape(
        "whose tool reports an error",
        turn(
            [call(filters={"open": True, "tag": None})], result={"error": "No such order.", "status": "error"}
        ),
    ),
    _shape("whose reply is only a thought", turn(Reply([THOUGHT], {"finish_reason": "MAX_TOKENS"})), ASKS),
    _shape("that calls one tool twice", turn([call()], [call(1)])),
    _shape("that calls a tool that does not exist", turn([call(name="made_up")])),
    _shape("of two agents in sequence", ASKS, agents="sequence"),
    _shape("that repeats its question", LOOKS_UP, LOOKS_UP),
    _pair("after another user's with the same session id", _AFTER, shares=frozenset({"session"})),
    _pair("after another user has asked the same", _AFTER, shares=_QUESTION),
    _pair("after the same user has asked the same", _AFTER, shares=_ALL),
    _pair("after the same user has streamed the same", _AFTER, ASKS, shares=_ALL, streams=True),
    _pair(
        "after the same user has asked the same under another instruction",
        _AFTER,
        ASKS,
        shares=_ALL - {"account"},
    ),
    _pair(
        "after the same user has asked about another file",
        _AFTER,
        turn(message=["What is it?", IMAGE]),
        shares=_USER,
    ),
    _pair(
        "after the same user has begun a message alike",
        _AFTER,
        turn(message=["Help.", QUESTION]),
        shares=_USER,
    ),
    Scenario("that follows up as another session did", [ASKS, _FOLLOWS_UP], _AFTER, shares=_USER),
    Scenario(
        "after the same question has met an outage", [_failed("UNAVAILABLE")], _AFTER, [ASKS], shares=_ALL
    ),
)

# The search varies these cases, which are among those that the scenarios play.
SEARCHED = (
    *(each.case(2) for each in (TWO_TOOLS, STREAMS, SAME_QUESTION, SAME_USER, RECOVERS)),
    PLAIN.case(4),
)


def with_own(messages: Sequence[Sequence[Any]], tools: Sequence[Any], calls: Sequence[Any]) -> Scenario:
    """The user's messages, each in a turn that calls all their tools."""
    turns = [turn(calls or [call()], message=message) for message in messages or [[QUESTION]]]
    scenario = _alone_first("with your messages and tools", turns, "model=1ms", streams=True)
    return replace(scenario, tools=tools) if tools else scenario
