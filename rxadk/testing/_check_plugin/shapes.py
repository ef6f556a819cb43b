"""Every shape that messages, calls, results and replies take."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

from rxadk.testing.harness import CUT, USAGE, Exchange, Reply, Scenario, Turn, tags_in

QUESTION = "Where is <<order>>?"
ANSWER = f"Order <<reply>> {CUT}is on {CUT}its way <<said>>."
RESULT = {"status": "ok", "count": 2, "rows": ["<<row>>", {"name": "<<row1>>"}]}
IMAGE = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<file>>"}}
NAMED_IMAGE = {"inline_data": IMAGE["inline_data"] | {"display_name": "<<name>>.png"}}
THOUGHT = {"text": "They want <<idea>>.", "thought": True}
PADDING = "- Item 12 of 40 cost $19.99, see the list of items.\n" * 100
LINK = {"file_data": {"mime_type": "application/pdf", "file_uri": "gs://shop/<<file1>>.pdf"}}
_UNTYPED_LINK = {"file_data": {"file_uri": "https://shop.example/<<file2>>"}}
_TABLE = {"inline_data": {"mime_type": "text/csv", "data": b"Caf\xc3\xa9,20\n", "display_name": "a.csv"}}
_SECOND_IMAGE = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<file3>>"}}
_DRAWING = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<image>>"}}
_CODE = [{"executable_code": {"code": "print(<<code>>)"}}, {"code_execution_result": {"output": "<<code1>>"}}]
_SOURCES: Any = {"grounding_metadata": {"grounding_chunks": [{}]}, "citation_metadata": {"citations": [{}]}}
_RICH: list[Any] = ["<<reply>>. ", *_CODE, _DRAWING, "<<said>>."]
_AWKWARD = "Caf\xe9 \U0001f4e6 {x} 5% of $1 :) C:\\users [it's \"odd"  # For codecs, templates and patterns.
_CHINESE = "\u6211\u7684\u8ba2\u5355\u5728\u54ea\uff1f"  # A word without end would stall many patterns.
_LONG = [f"# Order <<reply>>\n\n{CUT}{PADDING}{CUT}```\nsent\n{CUT}```\n<<reply>>\n", _DRAWING]
_STUTTER = f"<<reply>> {CUT}so {CUT}so {CUT}far{CUT} {CUT}<<said>>"
_UNFINISHED, _CUT_OFF = f"<<reply>> left. {CUT}It is with", {"finish_reason": "MAX_TOKENS"}
_ODD_CHUNKS: Any = [
    {},
    {"content": {"role": "model"}},
    {"content": {"role": "model", "parts": [{"text": ""}]}},
]
_FEW_COUNTS = {"usage_metadata": {"prompt_token_count": 30}}
_ZERO_COUNTS = {"usage_metadata": dict.fromkeys(USAGE, 0)}
_SIGNED_END = {"text": "", "thought_signature": b"<<sign1>>"}  # As Gemini ends a stream.
_ODD_RESULT = {"<<row>>": 0, "<<row1>>": False, "rows": [], "<<row2>>": _AWKWARD}
_LONG_RESULT = {"text": f"<<bulk>> {PADDING * 4}", "note": _CHINESE * 300, "rows": [1] * 300}
_NO_JSON = {"rows": "<<row>>", "due": date(2030, 1, 2), "total": Decimal("1.5"), "code": b"A7"}


def call(number: int = 0, name: str = "lookup", *, is_signed: bool = True, **more: Any) -> dict[str, Any]:
    args = {"query": f"<<query{number}>>", "limit": 3, "fields": [f"<<arg{number}>>"], **more}
    signature = b"<<sign>>" if is_signed else None
    return {"function_call": {"name": name, "args": args}, "thought_signature": signature}


ARGUMENTS = frozenset(call()["function_call"]["args"])


def turn(*replies: Any, message: Sequence[Any] = (QUESTION,), result: Any = RESULT) -> Turn:
    """The model answers after any replies that call a tool."""
    made = [each if isinstance(each, Reply) else Reply(each) for each in replies]
    return Turn(message, [*made, Reply([ANSWER])] if not made or made[-1].calls else made, result)


def says(*parts: Any) -> Turn:
    return turn(message=parts)


def alone(name: str, *turns: Turn, **options: Any) -> Scenario:
    return Scenario(name, turns, batches=(1,), **options)


def failed(code: str, parts: Sequence[Any] | None = None, **fields: Any) -> Reply:
    """A reply that stopped early, with no usage."""
    return Reply(parts, {"error_code": code, "error_message": "Stopped: <<fault>>", **fields})


def is_served(exchanges: list[Exchange]) -> bool:
    """Whether the last turn got its tools' results and the model's answer."""
    kinds = set(tags_in([each.delivered for each in exchanges[-1:]]).values())
    return "reply" in kinds and ("row" in kinds or len(exchanges[-1].turn.replies) == 1)


ASKS, LOOKS_UP = turn(), turn([call()])
TWO_CALLS = [call(), call(1, is_signed=False)]
_NOTE = f"{PADDING[:160]} <<arg6>>"  # Longer than a log line shows, and shorter than any sensible cap.
_ODD_CALL = call(offset=0, urgent=False, filters={"tag": None, "<<arg7>>": 0, "<<arg8>>": False})
_streamed = partial(alone, streams=True)

# Each of these has one odd thing in a turn. The plain turn after it sends that back as history.
SHAPES = (
    alone("whose message is only a file", says(IMAGE), says(_TABLE), ASKS),
    alone("that starts with a file", says(QUESTION, IMAGE), says(LINK, "And <<order1>>?")),
    alone("whose message has several files", says(IMAGE, _SECOND_IMAGE, QUESTION, _UNTYPED_LINK)),
    alone("whose message has several texts", says(f"{_AWKWARD} <<order>>", "<<more>>?")),
    alone("whose model speaks beside its calls", turn(["Looking <<said>>.", *TWO_CALLS]), ASKS),
    alone("whose model speaks at length beside a call", turn([f"<<reply>> {PADDING}<<reply>>", call()])),
    alone("whose call has no arguments", turn([{"function_call": {"name": "lookup"}}], result={})),
    alone(
        "whose call and result hold a sentence",
        turn([call(note=_NOTE)], result={"<<row>>": _NOTE.replace("arg", "row")}),
    ),
    alone("whose answer is signed", turn([{"text": ANSWER, "thought_signature": b"<<sign1>>"}]), ASKS),
    alone("that makes one call twice", turn([call()], [call()])),
    alone("whose tool gives a text", turn([call()], result="<<row>>")),
    alone("whose tool gives nothing", turn([call()], result=None)),
    alone("whose tool gives a date and bytes", turn([call()], result=_NO_JSON)),
    alone("whose tool gives a list", turn([call()], result=["<<row>>", 2.5, None])),
    alone("whose call and result have zeros and odd text", turn([_ODD_CALL], result=_ODD_RESULT)),
    alone("whose tool reports an error", turn([call()], result={"error": "No order.", "status": "error"})),
    alone("whose usage is missing", turn(Reply([call()], {}), Reply([ANSWER], _FEW_COUNTS))),
    alone("whose reply is blocked by the provider", turn(failed("SAFETY", finish_reason="SAFETY")), ASKS),
    alone("whose reply has no parts", turn(failed("OTHER", (), **_FEW_COUNTS)), turn(failed("OTHER", []))),
    alone("whose model never says anything", turn(Reply(None)), turn(failed("MALFORMED_FUNCTION_CALL"))),
    alone("whose reply is only a thought", turn(Reply([THOUGHT], _CUT_OFF)), ASKS),
    alone("whose reply is empty", turn(Reply([""], {**_ZERO_COUNTS, "finish_reason": "STOP"})), ASKS),
    alone("whose reply has several parts", turn(Reply(_RICH, {"usage_metadata": USAGE, **_SOURCES})), ASKS),
    _streamed("whose message is blank beside a file", says(" ", IMAGE)),
    _streamed("whose message is in Chinese", says(f"<<order>> {_CHINESE * 300}")),
    _streamed("with a long message", says(f"<<order>>\n{PADDING}{PADDING}<<order>>", IMAGE)),
    _streamed("whose model thinks aloud", turn([THOUGHT, call()], [THOUGHT, ANSWER, _SIGNED_END]), ASKS),
    _streamed("with a long result and reply", turn([call()], [call(1)], _LONG, result=_LONG_RESULT)),
    _streamed("whose reply is one chunk", turn([f"<<reply>> {_AWKWARD}"])),
    _streamed("whose stream has empty and equal chunks", turn(Reply([_STUTTER], first_chunks=_ODD_CHUNKS))),
    _streamed("whose reply stops in mid-sentence", turn(failed("MAX_TOKENS", [_UNFINISHED], **_CUT_OFF))),
)


def bundles(shapes: Sequence[Scenario]) -> Iterator[tuple[Scenario, list[Scenario]]]:
    """Sessions in which each turn has an odd message, call and reply at once, each with the shapes that it covers."""
    for streams in sorted({each.streams for each in shapes}):
        members = [each for each in shapes if each.streams == streams]
        turns = [one for each in members for one in each.turns]
        messages = [each for each in turns if each.message != ASKS.message]
        calls = [each for each in turns if len(each.replies) > 1]
        replies = [each for each in turns if each.replies[-1] != ASKS.replies[-1]]
        triples = [*itertools.zip_longest(messages, calls, replies, fillvalue=ASKS), (ASKS, ASKS, ASKS)]
        mixed = [
            Turn(said.message, [*calling.replies[:-1], last.replies[-1]], calling.result, topic=topic)
            for topic, (said, calling, last) in enumerate(triples)
        ]
        yield alone(f"in a {'streamed ' * streams}session of odd shapes", *mixed, streams=streams), members
