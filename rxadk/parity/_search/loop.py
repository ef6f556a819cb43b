"""The search: keep the scenarios that reach something new, and build on those that reach what is rare."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any

from pydantic import ValidationError

from rxadk.parity._error import UnplayableError
from rxadk.parity._judge import Playthrough
from rxadk.parity._pair import Pair
from rxadk.parity._port.arguments import stand_ins_in
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._search.bounds import Bounds
from rxadk.parity._search.constants import Constant, Vocabulary, in_port, in_values
from rxadk.parity._search.hints import Hints
from rxadk.parity._search.mutation import USUAL_SIZE, MutationTest
from rxadk.parity._search.odd import OddValues
from rxadk.parity._search.raw import RawWriter
from rxadk.parity._search.scenarios import ScenarioWriter
from rxadk.parity._search.shrink import shrunk
from rxadk.parity._search.stand_ins import StandIns, nullable_results
from rxadk.parity._search.values import Json, Values, places
from rxadk.parity._search.variations import Variations, in_the_setting_of, joined

_USUAL_STEPS, _MOST_STEPS = 6, 130
_READS_RAW = {
    "on_user_message",
    "before_model",
    "after_model",
    "on_model_error",
    "on_event",
    "tool_confirmation",
}
_OF_EVERY_TYPE: tuple[Any, ...] = (
    True, False, None, 0, -7, 2.0, -2.5, 3_000_000_000, 1e10, "", " ", "7", " 7", "1_0", "2.5", "True", "true",
    [], ["a", 1], {}, {"a": "b"},
)  # fmt: skip
_OVERTIME = 1.6  # Of the budget.
_WHOLE_EVERY = 12  # These, and those that reach something new, are played on rxadk too.
_MEASURED_AT = (0.5, 0.75)  # The shares of the budget after which the surviving mutants become targets.


class Search:
    def __init__(self, pair: Pair, java_args: Sequence[Any], seed: int) -> None:
        assert pair.port
        java = [Constant(**each) for each in pair.survey["constants"]]
        python = in_port(pair.port.sample, pair.port.modules)
        vocabulary = Vocabulary(java, python, in_values([list(java_args), pair.port.python.args], "argument"))
        self._pair, self._seed, self._random = pair, seed, Random(seed)
        values = self._values = Values(vocabulary, self._random)
        stand_ins = self._stand_ins = StandIns(values, stand_ins_in(java_args), pair.settings)
        reads_clock = pair.settings.scripted_clock or "$clock" in java_args
        self._writer = ScenarioWriter(values, pair.settings.hooks, stand_ins, reads_clock=reads_clock)
        self._hints, self._bounds = Hints(values), Bounds(values, reads_clock=reads_clock)
        self._variations = Variations(values, self._writer, stand_ins)
        self._raw, self._probes = RawWriter(values, pair.settings.hooks), pair.port.probes
        reads_raw = _READS_RAW & {*pair.settings.hooks, *vocabulary.members}
        self._raw_chance = 0 if pair.port.extra_hooks else 0.35 if reads_raw else 0.1
        self._hits: Counter[Hashable] = Counter()
        self._followed_up: set[str] = set()  # Java's probes.
        self._picks: Counter[Hashable] = Counter()
        self._smallest: dict[Hashable, Playthrough] = {}  # For each thing reached, the shortest that did.
        self._latest: dict[Hashable, Playthrough] = {}  # Building on it lets changes add up.
        self._costs: dict[Hashable, tuple[bool, int]] = {}
        self.mutation = MutationTest(pair, pair.port.probes)
        self.spent = 0.0
        self._is_late = False  # The budget is spent, and what is still missed is the only aim.
        self._odd = OddValues(pair, values, stand_ins)
        self._planned = self._plans()
        self._due: deque[Json] = deque()  # What a scenario that reached something new calls for.

    def _plans(self) -> list[Callable[[], Json]]:
        """What chance alone would come to too seldom. The last is played first."""
        values = _OF_EVERY_TYPE if self._values.vocabulary.keys else ()
        users = ("", " ") * 3 if "user_id" in self._values.vocabulary.members else ()
        return [
            *(partial(self._with_user, user) for user in users),
            *(partial(self._with_value, value) for value in values),
            *(partial(self._with_failure, each) for each in self._stand_ins.failing()),
            *(each.copy for each in self._writer.planned()),
        ]

    def _with_value(self, value: Any) -> Json:
        keys = self._values.vocabulary.keys
        some = self._random.sample(keys, len(keys) // self._random.choice([1, 2]) or 1)
        return self._variations.with_keys(self._kept_for_a_rare_step(), some, value)

    def _with_user(self, user: str) -> Json:
        data = self._kept_for_a_rare_step()
        return data | {"messages": [each | {"user": user} for each in data.get("messages", [{"text": "hi"}])]}

    def _with_failure(self, scripts: Json, played: Playthrough | None = None) -> Json:
        data = _to_build_on(played or self._rare_step())
        known = data.setdefault("stand_ins", {})
        for name, script in scripts.items():
            known[name] = {"returns": known.get(name, {}).get("returns", {})} | script
        return data

    def _with_each_null(self, played: Playthrough) -> Iterator[Json]:
        for (name, method), was_null in nullable_results(played, self._pair.settings).items():
            if not was_null:
                data = played.comparison.scenario.as_data()
                data.setdefault("stand_ins", {}).setdefault(name, {}).setdefault("returns", {})[method] = None
                yield data

    def _follow_ups(self, played: Playthrough) -> Iterator[Json]:
        """What often leads on from new code: a call that fails, a repeat, and other types under a key."""
        yield from (self._with_failure(each, played) for each in self._stand_ins.failing_in(played))
        yield from self._variations.doubled(_to_build_on(played))
        yield from self._variations.retyped(_to_build_on(played))
        if keys := self._hints.new_keys(played.operands):
            for value in self._values.of_each_type(keys[0]):
                yield self._variations.with_keys(_to_build_on(played), keys, value)

    def learn(self, played: Playthrough) -> None:
        self._hints.learn(played.comparison.scenario, played.operands, _error_classes(played))
        self._bounds.learn(played)
        self.mutation.learn(played)
        if any(probe not in self._hits for probe in played.java_probes):
            self._due += self._with_each_null(played)
            if self._raw_chance:
                self._due += self._hints.with_pieces(played.comparison.scenario, played.operands)
        if self.spent and played.size < 2 * USUAL_SIZE and not played.java_probes <= self._followed_up:
            self._followed_up |= played.java_probes
            self._due += self._follow_ups(played)
        cost = _cost(played)
        for step in _reached(played):
            self._hits[step] += 1
            if step not in self._smallest or cost < self._costs[step]:
                self._smallest[step], self._costs[step] = played, cost
            if cost <= (self._costs[step][0], self._costs[step][1] + USUAL_SIZE):
                self._latest[step] = played

    @property
    def kept(self) -> list[Playthrough]:
        """Playthroughs that together reach all that was reached, and catch each mutant that was caught."""
        return [*self._smallest.values(), *self.mutation.caught.values()]

    def run(self, budget: int, misses_a_line: Callable[[], bool] = bool) -> Iterator[Playthrough]:
        """Play `budget` scenarios, and more while a line is missed. It ends with the first that differs, shrunk."""
        pauses = [share * budget for share in _MEASURED_AT]
        is_new = True
        for number in range(int(budget * _OVERTIME)):
            if self.spent >= budget:
                if self.spent >= budget * _OVERTIME or (
                    (is_new or not self._is_late) and not misses_a_line()
                ):
                    return
                self._is_late = True
            if pauses and self.spent >= pauses[0]:
                del pauses[0]
                self._target_survivors()
            name = f"search_{self._seed}_{number}"
            try:
                odd = self._hits and self._odd.tried_on(partial(self._kept_as, name), self._hits, number)
                played = self._pair.judge(odd or self._pair.play_java(self._next(name)), whole=False)
            except UnplayableError:
                continue
            is_new = any(step not in self._hits for step in _reached(played))
            if not played.is_whole and (is_new or number % _WHOLE_EVERY == 0):
                played = self._pair.judge(played)
            # No one scenario ends the search.
            self.spent += max(1, min(played.size / USUAL_SIZE, budget / 10))
            if self._odd.is_uncalled_for(played, self._hits) or self._pair.sets_aside(played):
                continue
            if played.comparison.difference:
                yield shrunk(self._pair, played)
                return
            self.learn(played)
            yield played

    def _target_survivors(self) -> None:
        self.mutation.run()
        for number in self.mutation.surviving:
            self._hits[number, self._probes.all[number].changes] = 1

    def _next(self, name: str) -> Scenario:
        if self._due and self._random.random() < 0.6:
            with suppress(ValidationError):
                return Scenario.model_validate(self._due.popleft() | {"name": name})
        if self._planned and self._hits and not self._bounds.corrected and self._random.random() < 0.35:
            with suppress(ValidationError):
                return Scenario.model_validate(self._planned.pop()() | {"name": name})
        if self._is_late and not self._bounds:
            self._bounds.try_again()
        at_a_bound = self._bounds.corrected or (self._bounds and self._random.random() < 0.22)
        while True:
            try:
                data = self._bounds.follow() if at_a_bound and self._bounds else self._drawn()
                scenario = Scenario.model_validate(data | {"name": name})
            except ValidationError:
                continue  # Such as two agents that drew one name.
            # Each request repeats the history, so one long scenario costs as much as many short ones.
            steps = _steps(scenario)
            if steps <= _MOST_STEPS and (at_a_bound or self._random.random() < (_USUAL_STEPS / steps) ** 1.5):
                return scenario

    def _drawn(self) -> Json:
        if self._hints and self._random.random() < 0.3:
            rare = self._rare_step().comparison.scenario if self._random.random() < 0.6 else None
            return self._hints.follow(rare) | {"lacks": {}}
        if self._hits and self._random.random() < (0.05 if self._is_late else 0.2):
            # A few things that the plugin does, in any order, such as a failure, a success and two more failures.
            few = [self._kept_for_a_rare_step() for _ in range(self._random.randint(2, 3))]
            return joined(self._random.choices(few, k=self._random.randint(3, 6)))
        if self._hits and self._random.random() < (0.85 if self._is_late else 0.6):
            data = self._variations.of(self._kept_for_a_rare_step())
        else:
            data = self._writer.fresh()
            if self._hits and self._random.random() < 0.5:
                data = in_the_setting_of(self._kept_for_a_rare_step(), data)
        if self._random.random() < self._raw_chance:
            self._raw.roughen(data)
        return data

    def _kept_for_a_rare_step(self) -> Json:
        return _to_build_on(self._rare_step())

    def _kept_as(self, name: str) -> Json:
        return self._kept_for_a_rare_step() | {"name": name}

    def _rare_step(self) -> Playthrough:
        """One that reached what is rare, or got as far as a condition of the port that has yet to go the other way."""
        weights = {step: hits**-1.5 for step, hits in self._hits.items()}
        total = sum(weights.values())
        for edge, is_needed in [*self._probes.one_sided(self._hits).items(), *self._java_edges()]:
            weights[edge] += (
                total * (6 if is_needed else 1) * (1 + 4 * self._is_late) / (6 + self._picks[edge])
            )
        step = self._values.weighted(weights)
        # So that a step that variations keep losing, or a dead branch, does not take the whole budget.
        self._hits[step] += 1
        self._picks[step] += 1
        return self._random.choice([self._smallest, self._latest])[step]

    def _java_edges(self) -> Iterator[tuple[Hashable, bool]]:
        """JaCoCo numbers a class's probes in the order of its code, so these are mostly beside a missed branch."""
        for step in self._hits:
            if isinstance(step, str):
                name, number = step.split()
                if (
                    f"{name} {int(number) + 1}" not in self._hits
                    or f"{name} {int(number) - 1}" not in self._hits
                ):
                    yield step, False


def _to_build_on(played: Playthrough) -> Json:
    return played.comparison.scenario.as_data() | {"lacks": {}}


def _cost(played: Playthrough) -> tuple[bool, int]:
    """A null result or a crash makes a trace short, but what is built on it gets no further."""
    results = [script.returns for script in played.comparison.scenario.stand_ins.values()]
    has_null = any(holder[key] is None for holder, key, _ in places(results, True))
    return has_null or bool(played.comparison.scenario.lacks) or any(
        line.get("accident") == "crash" for line in played.java
    ), played.size


def _reached(played: Playthrough) -> list[Hashable]:
    return [*sorted(played.java_probes), *sorted(played.reach.outcomes)]


def _error_classes(played: Playthrough) -> set[str]:
    settings = (line["setting"] for line in played.java if line.get("by") == SUBJECT and "setting" in line)
    return {each[field] for each in settings for field in ("error_class", "cause_class") if each.get(field)}


def _steps(scenario: Scenario) -> int:
    """About how many messages, replies and calls it has."""
    agents = list(scenario.agent.walk())
    turns = [turn for agent in agents for turn in agent.turns]
    rounds = sum(agent.max_iterations if agent.kind == "loop" else len(agent.sub_agents) for agent in agents)
    return len(scenario.messages) * (1 + rounds) + len(turns) + sum(len(turn.calls) for turn in turns)
