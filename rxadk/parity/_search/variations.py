"""Changes a few things in a scenario that reached something."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from rxadk.parity._scenarios.script import NAME, OBJECT
from rxadk.parity._search.scenarios import ScenarioWriter
from rxadk.parity._search.stand_ins import StandIns
from rxadk.parity._search.values import MAPPINGS, MOST_REPEATS, Json, Values, in_json, places

_MOST_MESSAGES = 10
_TEXTS = ("text", "error", "cause", "instruction")
_SEQUENCES = ("messages", "turns", "calls", "outcomes", "parts", "contents")
_CHANGED = {*_TEXTS, *MAPPINGS, *_SEQUENCES, "tokens", "delay", "tools", "agent", "error_args", "cause_args"}


def joined(scenarios: list[Json]) -> Json:
    """One conversation after another with the first one's agent, for what a plugin remembers between runs."""
    first, *rest = map(deepcopy, scenarios)
    agent, messages = first["agent"], first.setdefault("messages", [{"text": "hi"}])
    for more in rest if "kind" not in agent else ():
        if "sub_agents" not in more["agent"] and len(messages) < _MOST_MESSAGES:
            messages += more.get("messages", [{"text": "hi"}])
            agent.setdefault("turns", []).extend(more["agent"].get("turns", ()))
            for tool in more["agent"].get("tools", ()):
                known = next(
                    (each for each in agent.setdefault("tools", []) if each["name"] == tool["name"]), None
                )
                if known is None:
                    agent["tools"].append(tool)
                elif "outcomes" in known:
                    known["outcomes"] += tool.get("outcomes", ())
    return first


def in_the_setting_of(kept: Json, fresh: Json) -> Json:
    """A new conversation, with the state, stand-ins and agent's name that may have let `kept` past an early test."""
    if "sub_agents" not in kept["agent"] | fresh["agent"]:
        fresh["agent"]["name"] = kept["agent"]["name"]
    return fresh | {field: fresh[field] | kept.get(field, {}) for field in ("state", "stand_ins")}


class Variations:
    def __init__(self, values: Values, writer: ScenarioWriter, stand_ins: StandIns) -> None:
        self._values, self._writer = values, writer
        self._stand_ins = stand_ins
        self._random, self._chance = values.random, values.chance

    def of(self, scenario: Json) -> Json:
        scenario = deepcopy(scenario)
        if self._chance(0.15):
            scenario = joined([scenario, self._writer.fresh() if self._chance(0.6) else scenario])
        if self._chance(0.3):
            self._move_a_message(scenario)
        if self._chance(0.25):
            self._move_a_text(scenario)
        if self._chance(0.3):
            scenario["stand_ins"] = scenario.get("stand_ins", {}) | self._stand_ins.scripts()
        elif self._chance(0.7):
            self._stand_ins.vary_a_field(scenario)
        fields = [
            (holder, field)
            for holder, field, is_data in places(scenario)
            if field in _CHANGED and not is_data and holder.get("name") != "transfer_to_agent"
        ]
        for holder, field in self._random.sample(
            fields, min(len(fields), self._random.choice([1, 2, 4, 8, 16]))
        ):
            self._change(holder, field)
        return scenario

    def doubled(self, scenario: Json) -> Iterator[Json]:
        """Calls twice, calls beside another, and texts in two parts, to tell first, last, any and all apart."""
        calling, beside, saying = (deepcopy(scenario) for _ in range(3))
        for turn in (each for each in beside["agent"].get("turns", ()) if "calls" in each):
            turn["calls"].insert(self._random.randint(0, 1), {"name": "beside"})
            tools = beside["agent"].setdefault("tools", [])
            tools += [] if {"name": "beside"} in tools else [{"name": "beside"}]
        turns = calling["agent"].get("turns", [])
        turns[:] = [deepcopy(turn) for turn in turns for _ in range(1 + ("calls" in turn))]
        for message in calling.get("messages", ()):
            for holder in (each for each in (message, message.get("raw") or {}) if each.get("parts")):
                holder["parts"] += deepcopy(holder["parts"])
        failing = [script for script in calling.get("stand_ins", {}).values() if "error" in script]
        for script in failing:  # What a failure leaves behind may show only once a later call succeeds.
            script["nth"] = 1
        for request in (each["request"] for each in calling.get("messages", ()) if "request" in each):
            request["contents"] = [
                deepcopy(each) for each in request.get("contents", ()) for _ in range(2)
            ] or None
        for said in (*saying.get("messages", ()), *saying["agent"].get("turns", ())):
            if "text" in said:
                said["parts"] = [{"text": self._values.twist(said["text"])}, *said.get("parts", ())]
        members = self._values.vocabulary.members
        if failing or self._writer.sees_calls or {"contents", "events"} & members:
            yield from (each for each in (calling, beside) if each != scenario)
        if {"text", "parts"} & members and saying != scenario:
            yield saying

    def retyped(self, scenario: Json) -> Iterator[Json]:
        """For a few keys that the plugin looks up, each value as another type that says the same."""
        keys = sorted(
            {key for _, key, is_data in places(scenario) if is_data} & self._values.vocabulary.looked_up
        )
        for key in self._random.sample(keys, min(len(keys), 3)):
            for holder, field, is_data in list(places(data := deepcopy(scenario))):
                if is_data and field == key and OBJECT not in holder:
                    holder[key] = self._values.retyped(holder[key])
            yield data

    def with_keys(self, scenario: Json, keys: list[str], value: Any) -> Json:
        """These keys get `value` in state, arguments, results and texts of JSON, at every depth."""

        def given(node: Any) -> Any:
            if isinstance(node, str) and (inside := in_json(node)):
                return inside.around(given(inside.value))
            if isinstance(node, dict) and OBJECT not in node:
                return {key: given(item) for key, item in node.items()} | {
                    key: deepcopy(value) for key in keys
                }
            return [*map(given, node)] if isinstance(node, list) else node

        scenario = deepcopy(scenario)
        scenario.setdefault("state", {})
        for turn in scenario["agent"].get("turns", ()):
            for call in turn.get("calls", ()):
                call.setdefault("args", {})
        for tool in (each for each in scenario["agent"].get("tools", ()) if "kind" not in each):
            for outcome in (tool, *tool.get("outcomes", ())):
                outcome.setdefault("result", {})
        for holder, field, is_data in list(places(scenario)):
            takes_it = field in (*MAPPINGS, "text") and (value is not None or "state" not in field)
            if takes_it and not is_data and holder.get("name") != "transfer_to_agent":
                holder[field] = given(holder[field])
        return scenario

    def _move_a_message(self, scenario: Json) -> None:
        """To a later time, another session or another user, to show how long and for whom a plugin remembers."""
        message = self._random.choice(scenario.setdefault("messages", [{"text": "hi"}]))
        delay = {"delay": self._values.delay()}
        message.update(
            self._random.choice([delay, delay, {"session": "other"}, {"user": self._values.user()}])
        )

    def _move_a_text(self, scenario: Json) -> None:
        """Into a thought, a later part, two parts or two chunks, which a plugin may read or pass over."""
        said = [*scenario.get("messages", ()), *scenario["agent"].get("turns", ())]
        if not (found := [holder for holder in said if len(holder.get("text", "")) > 1]):
            return
        holder = self._random.choice(found)
        text = holder.pop("text")
        cut = self._random.randint(1, max(1, len(text) - 1))
        halves = [{"text": text[:cut]}, {"text": text[cut:]}]
        ways: list[Json] = [
            {"parts": [self._random.choice([{"text": "ok"}, {"mime_type": "image/png"}]), {"text": text}]},
            {"parts": halves},
        ]
        if not any(holder is message for message in scenario.get("messages", ())):
            ways.append({"parts": [{"text": text, "thought": True}, {"text": "ok"}]})
            ways += [{"text": text, "chunks": halves}, {"text": text, "chunks": [{"text": text}]}]
        holder.update(self._random.choice(ways))
        scenario["streaming"] = scenario.get("streaming", False) or "chunks" in holder

    def _change(self, holder: Json, field: str) -> None:
        values, old = self._values, holder[field]
        if (
            field == "text"
            and (inside := in_json(old))
            and isinstance(inside.value, dict)
            and self._chance(0.8)
        ):
            self._change_mapping(inside.value, nulls=True)
            holder[field] = inside.around(inside.value)
        elif field in _TEXTS:
            new = (values.twist(old) if self._chance(0.4) else values.text()) or old
            holder[field] = new.replace("{", "(") if field == "instruction" else new
        elif field in MAPPINGS:
            self._change_mapping(old, nulls="state" not in field)
        elif field in ("tokens", "delay"):
            fresh = values.tokens() if field == "tokens" else values.delay()
            holder[field] = self._random.choice([fresh, old + 1, max(0, old - 1)])
        elif field in ("error_args", "cause_args"):
            self._stand_ins.failures.vary_an_argument(holder[field.replace("args", "kind")], old)
        elif field == "tools":
            self._rename_tool(holder)
        elif field == "agent":
            old["name"] = values.name(NAME, [old["name"]], 0.7 * ("sub_agents" not in old))
        elif old and len(old) < MOST_REPEATS:
            at = self._random.randrange(len(old))
            old[at : at + 1] = [
                deepcopy(old[at]) for _ in range(self._random.choice([len(old) == 1, 2, 2, 3]))
            ]

    def _change_mapping(self, mapping: Json, *, nulls: bool, only: str | None = None) -> None:
        values = self._values
        keys = [key for key in mapping if key != OBJECT]
        key = only or self._random.choice([*keys, *keys, *values.vocabulary.keys, values.key()])
        old = mapping.get(key)
        if isinstance(old, dict) and self._chance(0.7):
            self._change_mapping(old, nulls=True)
        elif isinstance(old, list) and old and self._chance(0.6):
            old.insert(at := self._random.randrange(len(old)), deepcopy(old[at]))
            self._change_mapping(item := {key: old[at]}, nulls=True, only=key)
            old[at : at + 1] = item.values()
        elif isinstance(old, str) and self._chance(0.5):
            mapping[key] = values.twist(old)
        elif key in mapping and self._chance(0.3):
            mapping[key] = values.retyped(old)
        elif key in mapping and self._chance(0.2):
            del mapping[key]
        else:
            mapping[key] = values.value(key, nulls=nulls)

    def _rename_tool(self, agent: Json) -> None:
        if agent["tools"]:
            tool, new = self._random.choice(agent["tools"]), self._writer.tool_name()
            if "kind" not in tool and all(other["name"] != new for other in agent["tools"]):
                for call in (call for turn in agent.get("turns", ()) for call in turn.get("calls", ())):
                    call["name"] = new if call["name"] == tool["name"] else call["name"]
                tool["name"] = new
