"""Values that a plugin may not have been written for: nulls, what a context lacks, and its own object in state.

Any result may be null. No type says where the others may stand, so one counts only where a plugin is seen to expect it.
"""

from collections import Counter
from collections.abc import Callable, Container
from copy import deepcopy
from itertools import cycle, product
from typing import get_args

from pydantic.alias_generators import to_snake

from rxadk.parity._judge import Playthrough
from rxadk.parity._pair import Pair
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import OBJECT, Lack
from rxadk.parity._scenarios.turn import STORES
from rxadk.parity._search.stand_ins import StandIns
from rxadk.parity._search.values import Json, Values, places

_Way = Callable[[Json, Container[object]], Playthrough | None]
_USUAL_EVERY, _RARER_EVERY = 6, 12
# Where `intValue` and `longValue` wrap a whole number, stop a double at their bound, or give 0.
_EXTREMES = (2**31, -(2**31) - 1, 2**63, 1e10, -1e10, 1e19, -1e19, {OBJECT: "NaN"})


class OddValues:
    def __init__(self, pair: Pair, values: Values, stand_ins: StandIns) -> None:
        assert pair.port
        self._pair, self._values, self._stand_ins = pair, values, stand_ins
        tested = {_simple_name(name) for name in values.vocabulary.classes}
        shapes = [shape for name, shape in pair.settings.objects.items() if name in tested]
        self._given = {shape["class"] for shape in shapes}
        self._shapes = [*filter(pair.port.values.can_make, [] if pair.port.extra_hooks else shapes)]
        self._tries: Counter[tuple[str, str]] = Counter()  # Of each class under each key.
        self._extremes = cycle(_EXTREMES)
        self._lacks = [] if pair.port.extra_hooks else sorted(values.vocabulary.members & {*get_args(Lack)})
        self._ways: list[_Way] = []
        if self._shapes:
            self._ways.append(self._with_an_object)
        if self._lacks:
            self._ways.append(self._with_a_lack)
        if pair.settings.shapes:
            self._ways.append(self._with_a_null_result)
        if pair.settings.constructors:
            self._ways.append(self._with_a_null_argument)
        self._rarer_ways: list[_Way] = []  # They have turns of their own, so as to take none from those.
        if any(holder[key] == "list" for holder, key, _ in places(pair.settings.shapes, True)):
            self._rarer_ways.append(self._with_a_null_item)
        if "Number" in tested and not pair.port.extra_hooks:
            self._rarer_ways.append(self._with_an_extreme_number)

    def tried_on(
        self, draw: Callable[[], Json], reached: Container[object], number: int
    ) -> Playthrough | None:
        """Java's side of a scenario with such a value in it, if the search's `number`th is one, and it counts."""
        is_rarer = bool(self._rarer_ways) and number % _RARER_EVERY == 4
        if not (is_rarer or number % _USUAL_EVERY == 1):
            return None
        data, ways = draw(), self._rarer_ways if is_rarer else self._ways
        if not ways:
            return None
        data["stand_ins"] = self._stand_ins.scripts(chance=1) | data.get("stand_ins", {})
        return self._values.random.choice(ways)(data, reached)

    def is_uncalled_for(self, played: Playthrough, reached: Container[object]) -> bool:
        """No usual run lacks these things, so a port need allow for that only where it has a test for it."""
        assert self._pair.port
        if not (played.comparison.scenario.lacks and played.comparison.difference):
            return False
        edges = self._pair.port.probes.one_sided(reached)
        return all((number, not way) not in played.reach.outcomes for number, way in filter(edges.get, edges))

    def _with_a_lack(self, data: Json, reached: Container[object]) -> Playthrough | None:
        assert self._pair.port
        if not any(self._pair.port.probes.one_sided(reached).values()):
            return None
        chance = self._values.chance
        lacks = {hook: [each for each in self._lacks if chance(0.6)] for hook in self._pair.settings.hooks}
        return self._play(data | {"lacks": {hook: names for hook, names in lacks.items() if chance(0.6)}})

    def _with_an_object(self, data: Json, reached: Container[object]) -> Playthrough | None:
        vocabulary = self._values.vocabulary
        pairs = [
            *product(self._shapes, sorted(vocabulary.looked_up) or vocabulary.keys or [self._values.word()])
        ]
        shape, key = min(
            pairs, key=lambda each: self._tries[each[0]["class"], each[1]] + self._values.random.random()
        )
        self._tries[shape["class"], key] += 1
        made = {OBJECT: shape["class"], **self._values.of_shape(shape)}
        return self._if_expected(data | {"state": data.get("state", {}) | {key: made}}, data, reached)

    def _if_expected(self, odd: Json, usual: Json, reached: Container[object]) -> Playthrough | None:
        played = self._play(odd)
        # An object's own code, such as its toString, runs whether or not the plugin expected it.
        outside = (each for each in played.java_probes if _simple_name(each.split()[0]) not in self._given)
        new = {probe for probe in outside if probe not in reached}
        return None if not new or new <= self._play(usual).java_probes else played

    def _with_an_extreme_number(self, data: Json, reached: Container[object]) -> Playthrough | None:
        keys = [key for key in sorted(self._values.vocabulary.looked_up) if self._values.chance(0.7)]
        if not keys:
            return None
        return self._play(data | {"state": data.get("state", {}) | dict.fromkeys(keys, next(self._extremes))})

    def _with_a_null_item(self, data: Json, reached: Container[object]) -> Playthrough | None:
        odd = deepcopy(data)
        returns = [script.get("returns", {}) for name, script in odd["stand_ins"].items() if name != STORES]
        lists = [holder[key] for holder, key, _ in places(returns, True) if isinstance(holder[key], list)]
        for items in lists:
            if self._values.chance(0.7):
                items.insert(0, None)  # First, since a loop may stop at another item.
        return None if odd == data else self._if_expected(odd, data, reached)

    def _with_a_null_result(self, data: Json, reached: Container[object]) -> Playthrough | None:
        """It counts with no new branch: Java may take a null to the same `catch` as an error, or pass it on."""
        data = deepcopy(data)
        returns = [script["returns"] for script in data["stand_ins"].values() if "returns" in script]
        slots = [slot[:2] for each in returns for slot in places(each, True) if isinstance(slot[0], dict)]
        if not slots:
            return None
        weights = [10 if to_snake(key) in self._values.vocabulary.members else 1 for _, key in slots]
        [(holder, key)] = self._values.random.choices(slots, weights)
        holder[key] = None
        return self._play(data)

    def _with_a_null_argument(self, data: Json, reached: Container[object]) -> Playthrough | None:
        assert self._pair.port
        odd = deepcopy(data)
        errors = [
            (holder[key.replace("args", "kind")], holder[key])
            for holder, key, is_data in places(odd)
            if key in ("error_args", "cause_args") and not is_data and holder[key]
        ]
        if not errors:
            return None
        name, args = self._values.random.choice(errors)
        args[self._values.random.randrange(len(args))] = None
        try:
            self._pair.port.values.new_error(name, self._pair.settings.constructors[name]["takes"], args)
        except Exception:
            return None  # The port can never be given such an error.
        played = self._play(odd)
        return played if played.java_probes != self._play(data).java_probes else None

    def _play(self, data: Json) -> Playthrough:
        return self._pair.play_java(Scenario.model_validate(data))


def _simple_name(java_class: str) -> str:
    return java_class.replace("$", "/").rpartition("/")[2]
