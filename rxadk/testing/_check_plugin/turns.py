"""The pieces that scenarios are made of."""

from collections.abc import Sequence
from typing import Any

from rxadk.testing.harness import CUT, Exchange, Reply, Scenario, Turn, tags_in

QUESTION = "Where is <<order>>?"
ANSWER = f"Order <<reply>> {CUT}is on {CUT}its way <<said>>."
RESULT = {"status": "ok", "count": 2, "rows": ["<<row>>", {"name": "<<row1>>"}]}
IMAGE = {"inline_data": {"mime_type": "image/png", "data": b"\x89PNG\r\n\x1a\n <<file>>"}}
THOUGHT = {"text": "They want <<idea>>.", "thought": True}
PADDING = "- Item 12 of 40 cost $19.99, see the list of items.\n" * 100


def call(number: int = 0, name: str = "lookup", *, is_signed: bool = True, **more: Any) -> dict[str, Any]:
    args = {"query": f"<<query{number}>>", "limit": 3, "fields": [f"<<arg{number}>>"], **more}
    signature = b"<<sign>>" if is_signed else None
    return {"function_call": {"name": name, "args": args}, "thought_signature": signature}


def turn(*replies: Any, message: Sequence[Any] = (QUESTION,), result: Any = RESULT) -> Turn:
    """The model answers after any replies that call a tool."""
    made = [each if isinstance(each, Reply) else Reply(each) for each in replies]
    return Turn(message, [*made, Reply([ANSWER])] if not made or made[-1].calls else made, result)


def says(*parts: Any) -> Turn:
    return turn(message=parts)


def alone(name: str, *turns: Turn, **options: Any) -> Scenario:
    return Scenario(name, turns, batches=(1,), **options)


def is_served(exchanges: Sequence[Exchange]) -> bool:
    """Whether the last turn got its tools' results and the model's answer."""
    kinds = set(tags_in([each.delivered for each in exchanges[-1:]]).values())
    return "reply" in kinds and ("row" in kinds or len(exchanges[-1].turn.replies) == 1)


ASKS, LOOKS_UP = turn(), turn([call()])
TWO_CALLS = [call(), call(1, is_signed=False)]
