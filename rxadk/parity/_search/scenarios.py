"""Writes new scenarios as JSON."""

from collections.abc import Sequence
from typing import Any

from rxadk.parity._scenarios.script import AGENT_HOOKS, NAME, NOTIFICATIONS, TOOL_NAME
from rxadk.parity._search.stand_ins import StandIns
from rxadk.parity._search.values import MOST_REPEATS, Json, Values

_TOOL_FLAGS = ("confirm", "escalate", "skip_summarization", "long_running")


class ScenarioWriter:
    """Spends a scenario's length on the hooks that the plugin has."""

    def __init__(
        self, values: Values, hooks: Sequence[str], stand_ins: StandIns, *, reads_clock: bool
    ) -> None:
        self._stand_ins, self._hooks = stand_ins, hooks
        self._failures = stand_ins.failures
        self._delay_chances = [0, 0.4, 0.8] if reads_clock else [0, 0, 0, 0.4]
        self._odd_delays = [0.375, 61.875] if reads_clock else []  # They show rounding, and a wrong unit.
        self._values, self._random, self._chance = values, values.random, values.chance
        self._members = values.vocabulary.members
        self.sees_calls = any("tool" in name or "function_" in name for name in (*hooks, *self._members))
        self._call_chance = 0.8 if self.sees_calls else 0.3
        self._tool_error_chances = [0, 0.3, 0.7, 0.9] if "on_tool_error" in hooks else [0, 0, 0, 0.3]
        hears_errors = {"on_model_error", "on_run_error"} & {*hooks}
        self._model_error_chances = [0, 0, 0.1, 0.5] if hears_errors else [0, 0, 0, 0.15]

    def fresh(self) -> Json:
        values = self._values
        # Each scenario has its own mix, so that some are dense in what is rare in the rest.
        self._streaming = self._chance(0.2)
        self._model_error_chance = self._random.choice(self._model_error_chances)
        self._parts_chance = self._random.choice([0, 0.1, 0.1, 0.6])
        self._delay_chance = self._random.choice(self._delay_chances)
        runs = max(1, self._count(most=12)) + self._random.choice([0, 0, 1, 2])
        runs += 2 * (self._model_error_chance > 0.4)  # Room to fail, recover and fail again.
        others = 0.4 if self._chance(0.2) else 0
        scenario: Json = {
            "agent": self._agents(runs),
            "messages": [self._message(others) for _ in range(runs)],
            "state": values.mapping(nulls=False)
            if self._chance(0.6 if values.vocabulary.keys else 0.2)
            else {},
        }
        # The plugin then hears of the end of a step, but not of its start.
        if self._hooks and self._chance(0.12):
            scenario["plugins"] = [
                {"name": "earlier", "ahead": True, "hooks": dict([self._interruption(self._hooks)])}
            ]
        return scenario | {
            "stand_ins": self._stand_ins.scripts(),
            "streaming": self._streaming,
            "tools_in_turn": self._chance(0.2),
            "max_llm_calls": 200,
        }

    def planned(self) -> list[Json]:
        """Each hook is kept from being asked, each error that is tested for is raised, each character is said."""
        steps = [{"do": "answer", "only": 1}, {"do": "answer", "only": 2}, {"do": "fail", "only": 2}]
        hooks = [{hook: step} for hook in self._hooks if hook not in NOTIFICATIONS for step in steps]
        ahead = [{"plugins": [{"name": "earlier", "ahead": True, "hooks": each}]} for each in hooks]
        interrupted = [_failing({"error": "down"}) | each for each in ahead]
        saying = map(self._saying, self._values.of_every_character())
        delegating = [_with_each_kind_of_tool()] if {"agent_tool", "function_tool"} & self._members else []
        slow = [_failing({"error": "down"}, delay) for delay in self._odd_delays]
        return [*interrupted, *slow, *saying, *delegating, *map(_failing, self._failures.tested())]

    def _saying(self, text: str) -> Json:
        """The text is the user's, the model's, and each argument, result and value in state."""
        fields = dict.fromkeys(["q", *self._values.vocabulary.keys], text)
        turns = [{"calls": [{"name": "lookup", "args": fields}]}, text]
        agent = {"name": "a", "tools": [{"name": "lookup", "result": fields}], "turns": turns}
        return {"agent": agent, "messages": [text], "state": fields}

    def _count(self, most: int) -> int:
        """Mostly few. Now and then as many as a number of the code, rarely if that is large."""
        count = self._values.whole_number(most)
        return count if self._chance(min(0.5, 1.5 / (count + 1))) else 1

    def _agents(self, runs: int) -> Json:
        first = self._agent(runs, "a")
        if not self._chance(0.28):
            return first
        if self._chance(0.3):  # One agent then speaks several times in a row.
            return {
                "name": "again",
                "kind": "loop",
                "max_iterations": self._random.randint(2, 4),
                "sub_agents": [first],
            }
        second = self._agent(runs, "b")
        if self._chance(0.5):
            return {
                "name": "team",
                "kind": self._random.choice(["sequential", "sequential", "parallel"]),
                "sub_agents": [first, second],
            }
        transfer = {"calls": [{"name": "transfer_to_agent", "args": {"agent_name": second["name"]}}]}
        first["turns"].insert(self._random.randrange(len(first["turns"])), transfer)
        return first | {"sub_agents": [second]}

    def _agent(self, runs: int, usual_name: str) -> Json:
        values = self._values
        names = [self.tool_name() for _ in range(values.weighted({1: 3, 2: 3, 3: 1}))]
        turns: list[Json] = []
        for _ in range(runs):
            is_long = len(turns) > runs + 6  # Each request repeats the history, so length is costly.
            calls = (
                self._count(MOST_REPEATS) + self._chance(0.3)
                if self._chance(self._call_chance) and not is_long
                else 0
            )
            while calls > 0 and len(turns) < 30:
                together = values.weighted({1: 4, 2: 1, calls: 1 + calls // 2})
                turns.append(self._turn() | {"calls": [self._call(names) for _ in range(together)]})
                calls -= together
            turns.append(self._reply())
        called = [call["name"] for turn in turns for call in turn.get("calls", ())]
        agent = {
            "name": values.name(NAME, [usual_name], 0.5),
            "turns": turns,
            "tools": [self._tool(name, called.count(name)) for name in dict.fromkeys(names)],
        }
        return agent | self._some(
            callbacks=(0.12, self._callbacks),
            description=(0.15, values.text),
            instruction=(0.3, lambda: values.text().replace("{", "(")),
            config=(0.3, lambda: {"temperature": 0.5, "max_output_tokens": values.whole_number(2**20) or 1}),
        )

    def _interruption(self, hooks: Sequence[str]) -> tuple[str, Json]:
        """A hook at which another party answers or fails."""
        hook = self._random.choice(hooks)
        do = "fail" if hook in NOTIFICATIONS or self._chance(0.3) else "answer"
        return hook, {"do": do, "only": self._random.choice([None, None, 1, 2, 3])}

    def _callbacks(self) -> Json:
        hook, step = self._interruption([*AGENT_HOOKS, "after_agent"])
        return {hook: [step]}

    def tool_name(self) -> str:
        name = self._values.name(TOOL_NAME, ["lookup", "search"], 0.6)
        return "lookup" if name == "transfer_to_agent" else name

    def _as_named(self, field: str, usual: float) -> float:
        """The chance of a rare field, which is higher if the code reads something of that name."""
        return 0.15 if any(field in member for member in self._members) else usual

    def _some(self, **fields: tuple[float, Any]) -> Json:
        """Each field is made with its own chance."""
        return {name: make() for name, (chance, make) in fields.items() if self._chance(chance)}

    def _message(self, others: float) -> Json:
        values = self._values
        said = {"parts": self._parts(thoughts=0)} if self._chance(self._parts_chance) else {}
        if not said or self._chance(0.5):
            said |= {"text": values.text() or "hi"}  # type: ignore[dict-item]
        return said | self._some(
            state_delta=(0.2, lambda: values.mapping(nulls=False)),
            delay=(self._delay_chance, values.delay),
            session=(others, lambda: "other"),
            user=(others / 2 + 0.03, values.user),
        )

    def _parts(self, *, thoughts: float) -> list[Json]:
        kinds = {"text": 3, "file": 1.5, "thought": thoughts}
        return [
            {"mime_type": self._values.mime_type()}
            if kind == "file"
            else {"text": self._values.text(), "thought": kind == "thought"}
            for kind in (self._values.weighted(kinds) for _ in range(self._random.randint(1, 3)))
        ]

    def _turn(self) -> Json:
        values = self._values
        counted = ("prompt", "candidates", "thoughts", "cachedContent", "total")
        return self._some(
            tokens=(0.5, values.tokens),
            usage=(0.1, lambda: {kind: values.tokens() for kind in counted if self._chance(0.6)}),
            text=(0.1, values.text),
            delay=(self._delay_chance / 2, values.delay),
        )

    def _reply(self) -> Json:
        values = self._values
        if self._chance(self._model_error_chance):
            return self._failures.any()
        if self._chance(0.04):
            return self._turn() | {"no_parts": self._chance(0.5)}
        text = values.text()
        cut = self._random.randint(0, len(text))
        return (
            self._turn()
            | {"text": text}
            | self._some(
                parts=(self._parts_chance, lambda: self._parts(thoughts=2)),
                chunks=(
                    self._streaming,
                    lambda: [{"text": each, "tokens": values.tokens()} for each in (text[:cut], text[cut:])],
                ),
                finish_reason=(0.15, lambda: self._random.choice(["STOP", "MAX_TOKENS", "SAFETY"])),
                error_code=(self._as_named("error_code", 0.02), lambda: "SAFETY"),
                error_message=(self._as_named("error_message", 0.03), values.text),
                model_version=(0.15, values.word),
                turn_complete=(0.1, lambda: self._chance(0.7)),
            )
        )

    def _call(self, names: list[str]) -> Json:
        return {"name": self._random.choice(names), "args": self._values.mapping()}

    def _tool(self, name: str, calls: int) -> Json:
        fails = self._random.choice(self._tool_error_chances)
        outcomes = [
            self._failures.any() if self._chance(fails) else {"result": self._values.mapping()}
            for _ in range(calls)
        ]
        return {"name": name, "outcomes": outcomes} | self._some(
            delay=(self._delay_chance, self._values.delay),
            state=(0.1, lambda: self._values.mapping(nulls=False)),
            artifact=(0.2 * ("artifact_delta" in self._members), self._values.word),
            **{flag: (self._as_named(flag, 0.02), lambda: True) for flag in _TOOL_FLAGS},
        )


def _failing(failure: Json, delay: float = 0) -> Json:
    """A run that goes well, one whose tool fails, and one whose model does."""
    call: Json = {"calls": ["lookup"]}
    tool = {"name": "lookup", "outcomes": [{}, failure], "delay": delay}
    turns = [each | {"delay": delay} for each in (call, {"text": "found"}, call, failure)]
    return {"agent": {"name": "a", "tools": [tool], "turns": turns}, "messages": ["hi", "more", "last"]}


def _with_each_kind_of_tool() -> Json:
    """An agent that is a tool, and a function, each answer and then fail."""
    helper = {
        "name": "helper",
        "kind": "agent",
        "agent": {"name": "helper", "turns": ["7", {"error": "down"}]},
    }
    call = {"calls": [{"name": "helper", "args": {"request": "sum it"}}]}
    function = {"name": "function", "kind": "function", "outcomes": [{}, {"error": "down"}]}
    turns = [call, call, *[{"calls": [{"name": "function"}]}] * 2]
    return {"agent": {"name": "a", "tools": [helper, function], "turns": turns}, "messages": ["hi", "more"]}
