"""Every shape that messages, calls, results and replies take."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from rxadk.testing._check_plugin.turns import (
    ANSWER,
    ASKS,
    IMAGE,
    PADDING,
    QUESTION,
    THOUGHT,
    TWO_CALLS,
    alone,
    call,
    says,
    turn,
)
from rxadk.testing.harness import CUT, USAGE, Reply, Scenario

LINK = {"file_data": {"mime_type": "application/pdf", "file_uri": "gs://shop/<<file1>>.pdf"}}
_UNTYPED_LINK = {"file_data": {"file_uri": "https://shop.example/<<file2>>"}}
_TABLE = {
    "inline_data": {"mime_type": "text/csv", "data": b"id,total\nCaf\xc3\xa9,20\n", "display_name": "a.csv"}
}
_SECOND_IMAGE = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<file3>>"}}
_DRAWING = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<image>>"}}
_CODE = [{"executable_code": {"code": "print(<<code>>)"}}, {"code_execution_result": {"output": "<<code1>>"}}]
_SOURCES = {
    "grounding_metadata": {"web_search_queries": ["orders"]},
    "citation_metadata": {"citations": [{}]},
}
_AWKWARD = "Caf\xe9 \U0001f4e6 {x} 5% of $1 :) C:\\users [it's \"odd"  # For codecs, templates and patterns.
_CHINESE = "\u6211\u7684\u8ba2\u5355\u5728\u54ea\u91cc"
_LONG = [f"# Order <<reply>>\n\n{CUT}{PADDING}{CUT}```\nsent\n{CUT}```\n<<reply>>\n", _DRAWING]
_ODD_CHUNKS = [{}, {"content": {"role": "model"}}, {"content": {"role": "model", "parts": [{"text": ""}]}}]
_FEW_COUNTS = {"usage_metadata": {"prompt_token_count": 30}}
_ZERO_COUNTS = {"usage_metadata": dict.fromkeys(USAGE, 0)}
_SIGNED_END = {"text": "", "thought_signature": b"<<sign1>>"}  # As Gemini ends a stream.
_FALSY = {"open": True, "tag": None, "<<arg7>>": 0, "<<arg8>>": False}


def failed(code: str, parts: Sequence[Any] | None = None, **fields: Any) -> Reply:
    """A reply that stopped early, with no usage."""
    return Reply(parts, {"error_code": code, "error_message": "Stopped: <<fault>>", **fields})


# Each of these has one odd thing in a turn. The plain turn after it sends that back as history.
SHAPES = (
    alone("whose message is only a file", says(IMAGE), says(_TABLE), ASKS),
    alone("that starts with a file", says(QUESTION, IMAGE), says(LINK, "And <<order1>>?")),
    alone("whose message has several files", says(IMAGE, _SECOND_IMAGE, QUESTION, _UNTYPED_LINK)),
    alone("whose message has several texts", says(f"{_AWKWARD} <<order>>", "<<more>>?")),
    alone("whose message is blank beside a file", says(" ", IMAGE), streams=True),
    alone("whose message is in Chinese", says(f"<<order>> {_CHINESE * 300}"), streams=True),
    alone("with a long message", says(f"<<order>>\n{PADDING}{PADDING}<<order>>", IMAGE), streams=True),
    alone("whose model speaks beside its calls", turn(["Looking <<said>>.", *TWO_CALLS]), ASKS),
    alone("whose model speaks at length beside a call", turn([f"<<reply>> {PADDING}<<reply>>", call()])),
    alone("whose call has no arguments", turn([{"function_call": {"name": "lookup"}}], result={})),
    alone("that makes one call twice", turn([call()], [call()])),
    alone(
        "whose tool gives a text or a list",
        turn([call()], result="<<row>>"),
        turn([call(1)], result=["<<row>>", None]),
    ),
    alone(
        "whose call and result have zeros and odd text",
        turn(
            [call(filters=_FALSY)], result={"<<row>>": 0, "<<row1>>": False, "rows": [], "<<row2>>": _AWKWARD}
        ),
    ),
    alone(
        "whose tool reports an error", turn([call()], result={"error": "No such order.", "status": "error"})
    ),
    alone("whose usage is missing", turn(Reply([call()], {}), Reply([ANSWER], _FEW_COUNTS))),
    alone("whose reply is blocked by the provider", turn(failed("SAFETY", finish_reason="SAFETY")), ASKS),
    alone(
        "whose reply has no parts",
        turn(failed("RECITATION", (), **_FEW_COUNTS)),
        turn(failed("OTHER", [])),
        ASKS,
    ),
    alone("whose reply is only a thought", turn(Reply([THOUGHT], {"finish_reason": "MAX_TOKENS"})), ASKS),
    alone("whose reply is empty", turn(Reply([""], {**_ZERO_COUNTS, "finish_reason": "STOP"})), ASKS),
    alone(
        "whose reply has several parts",
        turn(
            Reply(
                [f"<<reply>> {_AWKWARD}. ", *_CODE, _DRAWING, "<<said>>."],
                {"usage_metadata": USAGE, **_SOURCES},
            )
        ),
        ASKS,
    ),
    alone(
        "whose model thinks aloud",
        turn([THOUGHT, call()], [THOUGHT, ANSWER, _SIGNED_END]),
        ASKS,
        streams=True,
    ),
    alone(
        "with a long result and reply",
        turn([call()], _LONG, result={"text": PADDING * 4, "note": _CHINESE * 300, "rows": [1] * 300}),
        streams=True,
    ),
    alone("whose reply is one chunk", turn(["<<reply>>"]), streams=True),
    alone(
        "whose stream has empty and equal chunks",
        turn(Reply([f"<<reply>> {CUT}so {CUT}so {CUT}far{CUT} {CUT}<<said>>"], first_chunks=_ODD_CHUNKS)),
        streams=True,
    ),
    alone(
        "whose reply stops in mid-sentence",
        turn(failed("MAX_TOKENS", [f"<<reply>> left. {CUT}It is with"], finish_reason="MAX_TOKENS")),
        streams=True,
    ),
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
            calling._replace(
                message=said.message, replies=[*calling.replies[:-1], last.replies[-1]], topic=topic
            )
            for topic, (said, calling, last) in enumerate(triples)
        ]
        yield alone(f"in a {'streamed ' * streams}session of odd shapes", *mixed, streams=streams), members
