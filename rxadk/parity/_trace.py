"""The trace format. Both runtimes' raw lines pass through this one normaliser."""

import json
import re
from typing import Any

Line = dict[str, Any]
Trace = list[Line]

_RANDOM_ID = re.compile(r"\b(?:e-|adk-)?[0-9a-f]{8}(-?)(?:[0-9a-f]{4}\1){3}[0-9a-f]{12}\b")
_RETOLD = re.compile(
    r"\A(\[\w+\] (?:called tool `\w+` with parameters|`\w+` tool returned result): )(\{.*\})\Z"
)
# These hold the scenario's or the plugin's own data, where an empty value means something.
_VERBATIM = ("args", "result", "error")


def normalise(raw: str) -> Trace:
    """Number the random ids in order of first use, shorten contents, and drop fields that are not set."""
    numbers: dict[str, str] = {}
    numbered = _RANDOM_ID.sub(lambda id_: numbers.setdefault(id_[0], f"<id{len(numbers) + 1}>"), raw)
    trace = [_line(line) for line in json.loads(numbered)]
    stored: list[Line] = []
    for line in trace:
        if line["at"] == "store":
            stored.append(line["event"])
        elif line["at"] == "session":
            # What the store reads back is listed only where it is not what the store was given.
            events = [_fields(event) for event in line.pop("events", [])]
            if not same(events, stored):
                line["events"] = events
    return trace


def same(left: object, right: object) -> bool:
    """Equal as JSON. Python's `==` would take `true` and `1.0` for `1`."""
    return left == right and dump(left) == dump(right)


def dump(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _line(raw: Line) -> Line:
    line = _fields(raw)
    if raw["at"] == "answer":
        value = raw["value"]
        if "tool" not in raw["hook"]:
            value = _fields(value) if raw["hook"] == "on_event" or "model" in raw["hook"] else _content(value)
        line["value"] = value
    return line


def _fields(raw: Line) -> Line:
    fields: Line = {}
    for name, value in raw.items():
        if value is None or (not value and name not in (*_VERBATIM, "content", "response")):
            continue
        if name in ("content", "message"):
            value = _content(value)
        elif name == "contents":
            value = [_content(content) for content in value]
        elif name in ("event", "response"):
            value = _fields(value)
        elif name == "usage":
            value = {key.removesuffix("TokenCount"): count for key, count in value.items()}
        fields[name] = value
    return fields


def _content(content: Line) -> list[Any]:
    """`[role, part, ...]`, where a part that is only text is a string."""
    return [content.get("role"), *(_part(part) for part in content.get("parts", []))]


def _part(part: Line) -> Any:
    if part.keys() == {"text"}:
        return _RETOLD.sub(_with_sorted_keys, part["text"])
    names = {"functionCall": "call", "functionResponse": "result"}
    return {names.get(key, key): value for key, value in part.items()}


def _with_sorted_keys(retold: re.Match[str]) -> str:
    """Another agent's call or result is retold as JSON text, and a Java map has no fixed order."""
    try:
        return retold[1] + dump(json.loads(retold[2]))
    except ValueError:
        return retold[0]
