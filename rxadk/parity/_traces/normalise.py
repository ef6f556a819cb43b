"""The trace format. Both runtimes' raw lines pass through this one normaliser."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from math import isfinite
from typing import Any

from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import OBJECT
from rxadk.parity._traces.masks import Masks

TraceLine = dict[str, Any]
Trace = list[TraceLine]

_RETOLD = re.compile(
    r"\A(\[\w+\] (?:called tool `[\w.-]+` with parameters|`[\w.-]+` tool returned result): )(\{.*\})\Z"
)
# These hold the scenario's or the plugin's own data, where an empty value means something.
_VERBATIM = ("args", "result", "error", "content", "response", "avg_logprobs")
# What a raw line holds for the instrument's own use.
_NOT_COMPARED = ("setting", "edits", "accident", "traceback")
_SCRIPTED_TOOL = "A scripted tool."


def normalise(raw: Trace, scenario: Scenario, masks: Masks | None = None) -> Trace:
    """Shorten contents, drop the fields that are not set, and mask ids, times and ignored fields."""
    tools = (tool for agent in scenario.agent.walk() for tool in agent.tools)
    runtimes_own = {"transfer_to_agent", *(tool.name for tool in tools if tool.kind != "scripted")}
    trace = [_line(line, runtimes_own) for line in raw]
    given: Trace = []
    stored: dict[str, Trace] = defaultdict(list)
    for line in trace:
        if line["at"] == "store":
            given.append(line["event"])
        elif line["at"] == "session":
            # What the store reads back is listed only where it is not what the store was given.
            kept, given = stored[session := line.pop("of")] + given, []
            stored[session], events = kept, [_event(event) for event in line.pop("events", [])]
            if not same(events, kept):
                line["events"] = events
    masks = masks or Masks()
    text = masks.hide(dump(trace))
    unmarked = partial(_unmarked, masks.objects) if masks.objects or '"$' in text else None
    return masks.without_ignored(json.loads(text, object_hook=unmarked))


def _unmarked(objects: Collection[frozenset[str]], value: TraceLine) -> TraceLine:
    """An object is its fields. Only once the ids are numbered do the members of the two sides' sets sort alike."""
    if OBJECT in value or any(value.keys() <= fields for fields in objects):
        return dict(_typed_by_java(_without(value, OBJECT)))
    return {"$set": sorted(value["$set"], key=dump)} if isinstance(value.get("$set"), list) else value


def _typed_by_java(value: Any) -> Any:
    """What a plugin keeps or gives to a stand-in. Java's declared types settle whether 2 is 2.0."""
    match value:
        case float() if isfinite(value):  # `json` has one NaN, and lists with another would not be equal.
            return int(value) if value.is_integer() else float(f"{value:.14g}")
        case list():
            return [_typed_by_java(item) for item in value]
        case {"$event": dict(inner)} | {"$response": dict(inner)}:
            return _event(inner | {"final": None})  # It follows from the rest, by each runtime's own rule.
        case dict():
            return {key: _typed_by_java(item) for key, item in value.items()}
    return value


def same(left: object, right: object) -> bool:
    """Equal as JSON. Python's `==` would take `true` and `1.0` for `1`."""
    return left is right or (left == right and dump(left) == dump(right))


def dump(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def joined(instruction: list[str]) -> str:
    """An instruction's parts as one text, with one blank line between them, since ours is one text."""
    text = ""
    for part in instruction:
        text += part if not text or text.endswith("\n\n") or part.startswith("\n\n") else f"\n\n{part}"
    return text


def _line(raw: TraceLine, runtimes_own: Collection[str]) -> TraceLine:
    if "config" in raw:
        raw = raw | _config(raw["config"] or {}, raw.get("callable") or [], runtimes_own)
    line = _fields(raw)
    if raw["at"] == "answer":
        value = raw["value"]
        if "tool" not in raw["hook"]:
            value = _fields(value) if raw["hook"] == "on_event" or "model" in raw["hook"] else _content(value)
        line["value"] = value
    if raw["at"] == "call":
        line["args"] = _typed_by_java(line["args"])
    if line.get("model") == "scripted":
        del line["model"]
    return line


def _fields(raw: TraceLine) -> TraceLine:
    fields: TraceLine = {}
    for name, value in raw.items():
        if value is None or name in _NOT_COMPARED:
            continue
        value = _SHORTER[name](value) if name in _SHORTER else value
        if value or name in _VERBATIM:
            fields["usage" if name == "usage_metadata" else name] = value
    return fields


def _event(raw: TraceLine) -> TraceLine:
    """Java does not pass a response's custom metadata on to its event. It is compared on the response."""
    return _fields(raw | {"custom_metadata": None})


def _config(config: TraceLine, can_call: list[str], runtimes_own: Collection[str]) -> TraceLine:
    """The tools' names, the declarations that a plugin made or changed, and the other settings."""
    tools = config.get("tools") or []
    declared = [one for tool in tools for one in tool.get("functionDeclarations") or []]
    names = sorted(one.get("name", "") for one in declared)
    settings = {
        name: float(f"{value:.6g}") if name in _FLOATS else value  # Java keeps these in 32 bits.
        for name, value in config.items()
        if name not in ("tools", "systemInstruction")
    }
    return {
        "config": settings,
        "tools": names,
        "callable": None if sorted(can_call) == names else {"names": sorted(can_call)},
        "other_tools": [rest for tool in tools if (rest := _without(tool, "functionDeclarations"))],
        "declarations": {
            one.get("name", ""): one
            for one in declared
            if one.get("name") not in runtimes_own
            and _without(one, "name") != {"description": _SCRIPTED_TOOL}
        },
    }


def _without(fields: TraceLine, name: str) -> TraceLine:
    return {key: value for key, value in fields.items() if key != name}


def _content(content: TraceLine) -> list[Any]:
    """`[role, part, ...]`, where a part that is only text is a string."""
    return [content.get("role"), *(_part(part) for part in content.get("parts", []))]


def _part(part: TraceLine) -> Any:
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


def metadata(entries: TraceLine | list[TraceLine]) -> TraceLine:
    """Java has a list of typed entries where Python has a dict. Its numbers are floats."""
    if isinstance(entries, list):
        entries = {
            entry.get("key", ""): entry.get("stringValue", entry.get("numericValue"))
            if "stringListValue" not in entry
            else entry["stringListValue"].get("values")
            for entry in entries
        }
    return {
        key: float(f"{value:.6g}") if type(value) in (int, float) else value for key, value in entries.items()
    }


_FLOATS = ("temperature", "topP", "topK", "presencePenalty", "frequencyPenalty")
_SHORTER: dict[str, Any] = {
    "content": _content,
    "message": _content,
    "contents": lambda contents: [_content(content) for content in contents],
    "instruction": joined,
    "event": _event,
    "kept": _typed_by_java,
    "response": _fields,
    "actions": _fields,
    "custom_metadata": metadata,
    "usage_metadata": lambda usage: {key.removesuffix("TokenCount"): count for key, count in usage.items()},
    "confirmations": lambda asked: sorted(
        ([one.get("hint") or "", one.get("payload")] for one in asked.values()), key=dump
    ),
}
