"""rxadk 0.1 wrote format 1. It noted less in its events, and went on after steps at which rxadk stops today."""

from rxadk.data.internal import REFUSED_BY, is_temp
from rxadk.plugins.internal import Json

_STEPS = ("model", "tool", "stored")


def comparable_lines(replayed: list[Json], recorded: list[Json]) -> int:
    """How many of a replay's lines lead up to the point where rxadk itself takes another way, if it does."""
    steps = [[line["type"] for line in lines if line["type"] in _STEPS] for lines in (replayed, recorded)]
    for at, line in enumerate(replayed):
        if "There is no such argument" in str(line.get("result")):  # It was ignored.
            return at + 1
        if line["type"] == "stored" and _is_not_done(line["event"]) and steps[0] != steps[1]:
            return at + 1
    return len(replayed)


def event_in_format_1(event: Json) -> Json:
    kept = {name: value for name, value in event.items() if name not in ("step", "outcomes")}
    kept["custom_metadata"].pop(REFUSED_BY, None)
    return kept


def was_written_in_format_1(key: str, replayed: Json) -> bool:
    """A refusal was saved as the agent's output, and the caller got `temp:` keys."""
    return _is_not_done(replayed["event"]) or (replayed["type"] == "sent" and is_temp(key))


def was_left_out(line: Json, has_failed: bool) -> bool:
    """A `before_run` answer was not stored, nor the results of the calls that had finished in a run that failed."""
    parts = line["event"].get("content", {}).get("parts", ())
    is_answer = line["type"] == "stored" and line["event"]["author"] == "model"
    return is_answer or (has_failed and any("function_response" in part for part in parts))


def _is_not_done(event: Json) -> bool:
    outcomes = (event.get("outcomes") or {}).values()
    return event["author"] != "model" and ("refused" in outcomes or "failed" in outcomes)
