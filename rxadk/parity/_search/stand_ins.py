"""Invents what a stand-in returns, from the Java types of its methods."""

from collections.abc import Mapping
from itertools import dropwhile
from typing import Any

from rxadk.parity._judge import Playthrough
from rxadk.parity._port.settings import Settings
from rxadk.parity._scenarios.turn import StandInScript
from rxadk.parity._search.failures import Failures
from rxadk.parity._search.values import Values


def nullable_results(played: Playthrough, settings: Settings) -> dict[tuple[str, str], bool]:
    """The stand-ins' methods that gave Java's hooks a result that may be null, and whether it was."""
    results = {}
    for line in dropwhile(lambda line: line["at"] == "call", played.java):  # The constructor's calls.
        if line["at"] == "call":
            name, method = line["on"], line["method"]
            shape = settings.shapes[name][method]
            script = played.comparison.scenario.stand_ins.get(name) or StandInScript()
            is_primitive = shape.get("default") is not None
            is_single = shape.get("optional") is False
            has_none = shape["class"] in ("void", "Completable") or script.fails(method)
            if not (is_primitive or is_single or has_none):
                results[name, method] = method in script.returns and script.returns[method] is None
    return results


class StandIns:
    def __init__(self, values: Values, given: Mapping[str, dict[str, Any]], settings: Settings) -> None:
        self._values, self._given, self._shapes = values, given, settings.shapes
        self.failures = Failures(values, settings)

    def scripts(self, chance: float = 0.6) -> dict[str, Any]:
        """A scenario's `stand_ins`."""
        return {name: self._script(name) for name in self._shapes if self._values.chance(chance)}

    def _script(self, name: str) -> dict[str, Any]:
        values, given = self._values, self._given.get(name, {})
        shapes = {method: shape for method, shape in self._shapes[name].items() if shape["kind"] != "other"}
        script = {
            "returns": {method: values.of_shape(shape, given.get(method)) for method, shape in shapes.items()}
        }
        if values.chance(0.8):
            return script
        return script | values.random.choice([*self.failures.of_a_method([]), *self._each_failing(name)])

    def vary_a_field(self, scripts: dict[str, Any]) -> None:
        """The result's other fields stay, since a branch may need several."""
        fields = [
            (result, field, shape)
            for name, script in scripts.items()
            for method, result in script.get("returns", {}).items()
            for field, shape in self._shapes.get(name, {}).get(method, {}).get("fields", {}).items()
            if isinstance(result, dict)
        ]
        if fields:
            result, field, shape = self._values.random.choice(fields)
            result[field] = self._values.of_shape(shape, result.get(field))

    def failing(self) -> list[dict[str, Any]]:
        """Each is a scenario's `stand_ins` in which one method that the port calls raises one kind of error."""
        return [{name: script} for name in self._shapes for script in self._each_failing(name)]

    def _each_failing(self, name: str) -> list[dict[str, Any]]:
        return [
            failure | {"only": method}
            for method, shape in self._shapes[name].items()
            if method in self._values.vocabulary.members
            for failure in self.failures.of_a_method(shape.get("throws", []))
        ]
