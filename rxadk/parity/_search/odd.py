"""Values that a plugin may not have been written for: a null result or error's argument, and its own object in state.

No type says where these may stand. So one counts only if Java has a branch that nothing else has taken.
"""

from collections.abc import Container
from copy import deepcopy
from itertools import cycle, product

from pydantic.alias_generators import to_snake

from rxadk.parity._judge import Playthrough
from rxadk.parity._pair import Pair
from rxadk.parity._scenarios.scenario import Scenario
from rxadk.parity._scenarios.script import OBJECT
from rxadk.parity._search.stand_ins import StandIns
from rxadk.parity._search.values import Json, Values, places


class OddValues:
    def __init__(self, pair: Pair, values: Values, stand_ins: StandIns) -> None:
        assert pair.port
        self._pair, self._values, self._stand_ins = pair, values, stand_ins
        tested = {_simple_name(name) for name in values.vocabulary.classes}
        shapes = [shape for name, shape in pair.settings.objects.items() if name in tested]
        self._given = {shape["class"] for shape in shapes}
        makeable = filter(pair.port.values.can_make, [] if pair.port.extra_hooks else shapes)
        pairs = list(product(makeable, values.vocabulary.keys or values.vocabulary.words))
        self._objects = cycle(values.random.sample(pairs, len(pairs)))
        self._ways = [self._with_an_object] if pairs else []
        self._ways += [self._with_a_null] if pair.settings.shapes or pair.settings.constructors else []

    def tried_on(self, data: Json, reached: Container[object]) -> Playthrough | None:
        """Java's side of the scenario with such a value in it, if that counts."""
        if not self._ways:
            return None
        data["stand_ins"] = self._stand_ins.scripts(chance=1) | data.get("stand_ins", {})
        odd = deepcopy(data)
        self._values.random.choice(self._ways)(odd)
        played = self._pair.play_java(Scenario.model_validate(odd))
        # An object's own code, such as its toString, runs whether or not the plugin expected it.
        outside = (each for each in played.java_probes if _simple_name(each.split()[0]) not in self._given)
        if new := {probe for probe in outside if probe not in reached}:
            new -= self._pair.play_java(Scenario.model_validate(data)).java_probes
        return played if new else None

    def _with_an_object(self, data: Json) -> None:
        shape, key = next(self._objects)
        data.setdefault("state", {})[key] = self._values.of_shape(shape) | {OBJECT: shape["class"]}

    def _with_a_null(self, data: Json) -> None:
        returns = [script["returns"] for script in data["stand_ins"].values() if "returns" in script]
        slots = [slot for each in returns for slot in places(each, True) if isinstance(slot[0], dict)]
        members = self._values.vocabulary.members
        weights = [10 if to_snake(key) in members else 1 for _, key, _ in slots]
        for holder, key, is_data in places(data):
            if key in ("error_args", "cause_args") and not is_data:
                slots += [(holder[key], index, True) for index in range(len(holder[key] or ()))]
        if slots:
            weights += [30] * (len(slots) - len(weights))
            [(holder, key, _)] = self._values.random.choices(slots, weights)
            holder[key] = None


def _simple_name(java_class: str) -> str:
    return java_class.replace("$", "/").rpartition("/")[2]
