"""Seeded random scenarios. Each seed gives the same scenario on every machine."""

from random import Random
from typing import Any

from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import AGENT_HOOKS, EDITABLE, HOOKS, NOTIFICATIONS, Hook

Json = dict[str, Any]


def generate_scenario(seed: int) -> Scenario:
    """A random agent tree with plugins, callbacks, tools, model turns and messages."""
    return Scenario.model_validate({"name": f"seed_{seed}"} | _Generator(seed).scenario())


class _Generator:
    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._agents = 0
        self._plugins = 0
        self._streaming = self._chance(0.3)

    def scenario(self) -> Json:
        messages = range(self._weighted({1: 7, 2: 3}))
        return {
            "agent": self._agent(depth=0, others=[]),
            "plugins": [self._plugin(depth=0) for _ in range(self._weighted({1: 4, 2: 4, 3: 2}))],
            "messages": [{"text": f"message {n}", "state_delta": self._state(0.1)} for n in messages],
            "state": self._state(0.1),
            "streaming": self._streaming,
            "tools_in_turn": self._chance(0.2),
            "max_llm_calls": 2 if self._chance(0.02) else 50,
        }

    def _plugin(self, depth: int) -> Json:
        self._plugins += 1
        name = f"p{self._plugins}"
        if depth < 2 and self._chance(0.1):
            return {"name": name, "plugins": [self._plugin(depth + 1) for _ in range(2)]}
        return {"name": name, "hooks": {hook: self._step(hook) for hook in HOOKS if self._chance(0.45)}}

    def _step(self, hook: Hook) -> Json:
        # An early answer or failure hides the rest of a run, so the earlier hooks mostly pass.
        rare = "error" in hook or hook == "close"
        early = hook in ("on_user_message", "before_run", "before_agent", "before_model")
        do = self._weighted(
            {
                "pass": 20 if rare else 120 if early else 60,
                "answer": 0 if hook in NOTIFICATIONS else 20 if rare else 10,
                "edit": 0 if hook not in EDITABLE else 6 if hook == "on_event" else 20,
                "fail": 6 if rare else 2,
                "throw": 1,
            }
        )
        step: Json = {"do": do}
        if do != "pass" and hook != "close" and self._chance(0.3):
            step["only"] = self._random.randint(1, 3)
        if do != "throw":
            step["delay"] = self._delay(0.04 if hook == "on_event" else 0.15)
            step["state"] = self._state(0.12 if hook in AGENT_HOOKS else 0)
        if do == "answer" and "tool" in hook and self._chance(0.2):
            step["result"] = {}
        return step

    def _agent(self, depth: int, others: list[str]) -> Json:
        """`others` are the agents that this one may transfer to, besides its own children."""
        self._agents += 1
        name = f"a{self._agents}"
        workflow = (4, 1, 0)[depth]
        kind = self._weighted({"llm": 24, "sequential": workflow, "parallel": workflow, "loop": workflow})
        hooks = AGENT_HOOKS if kind == "llm" else AGENT_HOOKS[:2]
        callbacks = {
            hook: [self._step(hook) for _ in range(self._random.randint(1, 2))]
            for hook in hooks
            if self._chance(0.12)
        }
        agent: Json = {"name": name, "kind": kind, "callbacks": callbacks}
        if kind != "llm":
            count = self._weighted({1: 1, 2: 6, 3: 1})
            return agent | {"sub_agents": [self._agent(depth + 1, []) for _ in range(count)]}
        children: list[Json] = []
        for _ in range(self._random.randint(1, 2) if depth < 2 and self._chance(0.25 / (1 + depth)) else 0):
            children.append(self._agent(depth + 1, [name, *(child["name"] for child in children)]))
        targets = [*others, *(child["name"] for child in children)]
        return agent | {"sub_agents": children} | self._llm_fields(name, depth, targets)

    def _llm_fields(self, name: str, depth: int, targets: list[str]) -> Json:
        tools = [self._tool(f"t{n}") for n in range(self._weighted({0: 2, 1: 4, 2: 4}))]
        if self._chance(0.08):
            tools.append({"name": "exit_loop", "kind": "exit_loop"})
        if self._chance(0.04):
            tools.append({"name": "function", "kind": "function", "error": self._maybe(0.3, "tool down")})
        if depth < 2 and self._chance(0.04):
            child: Json = self._agent(2, []) | {"callbacks": {}}
            hidden = {"include_plugins": self._maybe(0.7, False)}
            tools.append({"name": child["name"], "kind": "agent", "agent": child} | hidden)
        turns = range(self._random.randint(1, 3))
        return {
            "tools": tools,
            "turns": [self._turn(f"{name} turn {n}", tools, targets) for n in turns],
            "description": self._maybe(0.2, f"about {name}") or "",
            "instruction": self._weighted({"": 6, "Be brief.": 2, "Use {x?}.": 2}),
            "output_key": self._maybe(0.25, f"{name}_said"),
            "include_contents": self._weighted({"default": 9, "none": 1}),
            "disallow_transfer_to_parent": self._chance(0.1),
            "disallow_transfer_to_peers": self._chance(0.1),
        }

    def _tool(self, name: str) -> Json:
        return {
            "name": name,
            "result": self._random.choice([{"from": name}, {"n": 1, "list": [True, "é"]}, {}]),
            "error": self._maybe(0.15, f"{name} down"),
            "delay": self._delay(0.3),
            "state": self._state(0.3),
            "escalate": self._chance(0.04),
            "skip_summarization": self._chance(0.04),
            "long_running": self._chance(0.03),
            "confirm": self._chance(0.01),
        }

    def _turn(self, text: str, tools: list[Json], targets: list[str]) -> Json:
        turn: Json = {"delay": self._delay(0.3)}
        if self._streaming:
            count = self._random.randint(0, 3)
            turn["chunks"] = [{"text": f"chunk {n}", "tokens": self._maybe(0.3, 4 * n)} for n in range(count)]
        shape = self._weighted({"calls": 60 if tools or targets else 0, "text": 30, "error": 10, "odd": 3})
        if shape == "error":
            return turn | {"error": "model down"}
        if shape == "odd":
            odd: list[Json] = [{}, {"tokens": 7}, {"no_parts": True}, {"error_code": "SAFETY"}]
            return turn | self._random.choice(odd)
        turn["tokens"] = self._maybe(0.3, 40)
        if shape == "text":
            return turn | {"text": text}
        calls = [self._call(tools, targets) for _ in range(self._weighted({1: 7, 2: 2, 3: 1}))]
        return turn | {"text": self._maybe(0.2, text), "calls": calls}

    def _call(self, tools: list[Json], targets: list[str]) -> Json:
        if self._chance(0.01):
            return {"name": "missing"}
        if targets and (not tools or self._chance(0.5)):
            return {"name": "transfer_to_agent", "args": {"agent_name": self._random.choice(targets)}}
        tool = self._random.choice(tools)
        takes_args = tool.get("kind") not in ("exit_loop", "function")
        return {"name": tool["name"], "args": {"request": "do it"} if takes_args else {}}

    def _state(self, chance: float) -> Json:
        if not self._chance(chance):
            return {}
        key = self._weighted({"x": 6, "y": 4, "user:u": 2, "app:a": 2, "temp:t": 1})
        number = self._random.randint(1, 9)
        return {key: {f"k{number}": number} if key == "y" else self._random.choice([number, f"v{number}"])}

    def _delay(self, chance: float) -> int:
        return self._random.randint(1, 1000) if self._chance(chance) else 0

    def _maybe(self, chance: float, value: Any) -> Any:
        return value if self._chance(chance) else None

    def _weighted(self, weights: dict[Any, int]) -> Any:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _chance(self, chance: float) -> bool:
        return self._random.random() < chance
