"""The search: keep the scenarios that reach something new, and build on those that reach what is rare."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from random import Random
from typing import Any

from pydantic import ValidationError

from rxadk.parity._arguments import stand_ins_in
from rxadk.parity._scenario import Scenario
from rxadk.parity._script import SUBJECT
from rxadk.parity._search.constants import Constant, Vocabulary, in_port, in_values
from rxadk.parity._search.hints import Hints
from rxadk.parity._search.scenarios import Author
from rxadk.parity._search.shrink import shrink
from rxadk.parity._search.values import Values
from rxadk.parity._search.variations import Variations
from rxadk.parity._trial import Pair, Trial

UNEXPLAINED = "the runs differ, though the port did as Java's plugin at each of its calls"


class Search:
    def __init__(self, pair: Pair, java_args: Sequence[Any], python_args: object, seed: int) -> None:
        assert pair.port
        java = [Constant(**each) for each in (pair.survey or {}).get("constants", ())]
        python = in_port(pair.port.sample, pair.port.modules)
        vocabulary = Vocabulary(java, python, in_values([list(java_args), python_args], "argument"))
        self._pair, self._seed, self._random = pair, seed, Random(seed)
        values = Values(vocabulary, self._random)
        self._author = Author(values, pair.settings.hooks, stand_ins_in(java_args))
        self._hints = Hints(values)
        self._variations = Variations(values, self._author)
        self._hits: Counter[Hashable] = Counter()
        # For each probe or arc, the shortest trial that reached it.
        self._smallest: dict[Hashable, Trial] = {}
        self.set_aside: dict[str, list[Trial]] = {}

    def learn(self, trial: Trial) -> None:
        self._hints.learn(trial.comparison.scenario, trial.operands)
        for step in (*sorted(trial.probes), *sorted(trial.arcs)):
            self._hits[step] += 1
            if step not in self._smallest or len(trial.java) < len(self._smallest[step].java):
                self._smallest[step] = trial

    @property
    def kept(self) -> list[Trial]:
        """Trials that together reach all that was reached."""
        return list({id(trial): trial for trial in self._smallest.values()}.values())

    def run(self, budget: int) -> Iterator[Trial]:
        """Play up to `budget` scenarios. The first that differs is shrunk, and is the last."""
        for number in range(budget):
            trial = self._pair.play(self._next(f"search_{self._seed}_{number}"))
            if reason := _reason_to_set_aside(self._pair, trial):
                self.set_aside.setdefault(reason, []).append(trial)
            elif trial.comparison.difference:
                yield shrunk(self._pair, trial)
                return
            else:
                self.learn(trial)
                yield trial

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
                data = self._author.fresh()
            try:
                return Scenario.model_validate(data | {"name": name})
            except ValidationError:
                continue  # Such as two agents that drew one name.


def _reason_to_set_aside(pair: Pair, trial: Trial) -> str | None:
    """A search tries inputs that nobody wrote the plugin for. These differences show no mistake in the port."""
    if not (lines := trial.comparison.difference):
        return None
    if trial.accident == "crash":
        return "the Java plugin crashed on its input"
    if trial.accident == "library" and all(line["at"] == "fail" for line in lines):
        return "both plugins failed, with the messages of their own libraries"
    if all(line.get("by") == SUBJECT and line["at"] != "ask" for line in lines):
        return None  # They were asked the same, and did not do the same.
    if pair.runtimes_differ(trial):
        return "the two runtimes differ even with no plugin"
    return UNEXPLAINED if pair.every_call_agrees(trial) else None


def shrunk(pair: Pair, trial: Trial) -> Trial:
    """The smallest trial found that still differs, and not for a reason of another kind."""
    smallest, reason = [trial], _reason_to_set_aside(pair, trial)

    def differs(scenario: Scenario) -> bool:
        smaller = pair.play(scenario)
        if not smaller.comparison.difference or _reason_to_set_aside(pair, smaller) not in (None, reason):
            return False
        smallest.append(smaller)
        return True

    shrink(trial.comparison.scenario, differs)
    return smallest[-1]
