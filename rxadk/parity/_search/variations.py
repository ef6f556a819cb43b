"""Changes a few things in a scenario that reached something."""

from copy import deepcopy
from typing import Any

from rxadk.parity._scenarios.script import NAME, OBJECT
from rxadk.parity._search.scenarios import ScenarioWriter
from rxadk.parity._search.stand_ins import StandIns
from rxadk.parity._search.values import MAPPINGS, MOST_REPEATS, Json, Values, places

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
        else:
            self._stand_ins.vary_a_field(scenario.get("stand_ins", {}))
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

    def with_every_key(self, scenario: Json, value: Any, share: float) -> Json:
        """That share of the keys that the code looks up get `value`, in state, arguments and results."""
        scenario = deepcopy(scenario)
        scenario.setdefault("state", {})
        for holder, field, is_data in list(places(scenario)):
            is_state = field in ("state", "state_delta")
            if field in MAPPINGS and not is_data and holder.get("name") != "transfer_to_agent":
                keys = [key for key in self._values.vocabulary.keys if self._chance(share)]
                holder[field] |= {key: deepcopy(value) for key in keys if value is not None or not is_state}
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
        if field in _TEXTS:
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

    def _change_mapping(self, mapping: Json, *, nulls: bool) -> None:
        values = self._values
        keys = [key for key in mapping if key != OBJECT]
        key = self._random.choice([*keys, *keys, *values.vocabulary.keys, values.key()])
        old = mapping.get(key)
        if isinstance(old, dict) and self._chance(0.7):
            self._change_mapping(old, nulls=True)
        elif isinstance(old, str) and self._chance(0.5):
            mapping[key] = values.twist(old)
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
