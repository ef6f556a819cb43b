"""The search: keep the scenarios that reach something new, and build on those that reach what is rare."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from random import Random
from typing import Any

from pydantic import ValidationError

from rxadk.parity._pair import Pair, Playthrough
from rxadk.parity._port.arguments import stand_ins_in
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import SUBJECT
from rxadk.parity._search.constants import Constant, Vocabulary, in_port, in_values
from rxadk.parity._search.hints import Hints
from rxadk.parity._search.scenarios import ScenarioWriter
from rxadk.parity._search.shrink import shrink
from rxadk.parity._search.values import Values
from rxadk.parity._search.variations import Variations

UNEXPLAINED = "the runs differ, though the port did as Java's plugin at each of its calls"


class Search:
    def __init__(self, pair: Pair, java_args: Sequence[Any], python_args: object, seed: int) -> None:
        assert pair.port
        java = [Constant(**each) for each in (pair.survey or {}).get("constants", ())]
        python = in_port(pair.port.sample, pair.port.modules)
        vocabulary = Vocabulary(java, python, in_values([list(java_args), python_args], "argument"))
        self._pair, self._seed, self._random = pair, seed, Random(seed)
        values = Values(vocabulary, self._random)
        self._writer = ScenarioWriter(values, pair.settings.hooks, stand_ins_in(java_args))
        self._hints = Hints(values)
        self._variations = Variations(values, self._writer)
        self._hits: Counter[Hashable] = Counter()
        # For each probe or arc, the shortest playthrough that reached it.
        self._smallest: dict[Hashable, Playthrough] = {}
        self.set_aside: dict[str, list[Playthrough]] = {}

    def learn(self, played: Playthrough) -> None:
        self._hints.learn(played.comparison.scenario, played.operands)
        for step in (*sorted(played.probes), *sorted(played.arcs)):
            self._hits[step] += 1
            if step not in self._smallest or len(played.java) < len(self._smallest[step].java):
                self._smallest[step] = played

    @property
    def kept(self) -> list[Playthrough]:
        """Playthroughs that together reach all that was reached."""
        return list({id(played): played for played in self._smallest.values()}.values())

    def run(self, budget: int) -> Iterator[Playthrough]:
        """Play up to `budget` scenarios. The first that differs is shrunk, and is the last."""
        for number in range(budget):
            played = self._pair.play(self._next(f"search_{self._seed}_{number}"))
            if reason := _reason_to_set_aside(self._pair, played):
                self.set_aside.setdefault(reason, []).append(played)
            elif played.comparison.difference:
                yield shrunk(self._pair, played)
                return
            else:
                self.learn(played)
                yield played

    def _next(self, name: str) -> Scenario:
        while True:
            if self._hints and self._random.random() < 0.3:
                data = self._hints.follow()
            elif self._hits and self._random.random() < 0.45:
                [step] = self._random.choices(list(self._hits), [hits**-1.5 for hits in self._hits.values()])
                # So that a step that variations keep losing does not take the whole budget.
                self._hits[step] += 1
                data = self._variations.of(self._smallest[step].comparison.scenario.as_data())
            else:
                data = self._writer.fresh()
            try:
                return Scenario.model_validate(data | {"name": name})
            except ValidationError:
                continue  # Such as two agents that drew one name.


def _reason_to_set_aside(pair: Pair, played: Playthrough) -> str | None:
    """A search tries inputs that nobody wrote the plugin for. These differences show no mistake in the port."""
    if not (lines := played.comparison.difference):
        return None
    if played.accident == "crash":
        return "the Java plugin crashed on its input"
    if played.accident == "library" and all(line["at"] == "fail" for line in lines):
        return "both plugins failed, with the messages of their own libraries"
    if all(line.get("by") == SUBJECT and line["at"] != "ask" for line in lines):
        return None  # They were asked the same, and did not do the same.
    if pair.runtimes_differ(played):
        return "the two runtimes differ even with no plugin"
    return UNEXPLAINED if pair.every_call_agrees(played) else None


def shrunk(pair: Pair, played: Playthrough) -> Playthrough:
    """The smallest playthrough found that still differs, and not for a reason of another kind."""
    smallest, reason = [played], _reason_to_set_aside(pair, played)

    def differs(scenario: Scenario) -> bool:
        smaller = pair.play(scenario)
        if not smaller.comparison.difference or _reason_to_set_aside(pair, smaller) not in (None, reason):
            return False
        smallest.append(smaller)
        return True

    shrink(played.comparison.scenario, differs)
    return smallest[-1]
