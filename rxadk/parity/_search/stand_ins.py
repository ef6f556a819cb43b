"""Invents what a stand-in returns, from the Java types of its methods."""

from collections.abc import Mapping
from typing import Any

from rxadk.parity._port.settings import Settings
from rxadk.parity._port.values import Shape
from rxadk.parity._search.failures import Failures
from rxadk.parity._search.values import Values


class StandIns:
    def __init__(self, values: Values, given: Mapping[str, dict[str, Any]], settings: Settings) -> None:
        self._values, self._given, self._shapes = values, given, settings.shapes
        self.failures = Failures(values, settings.errors)

    def scripts(self, chance: float = 0.6) -> dict[str, Any]:
        """A scenario's `stand_ins`."""
        return {name: self._script(name) for name in self._shapes if self._values.chance(chance)}

    def _script(self, name: str) -> dict[str, Any]:
        values, given = self._values, self._given.get(name, {})
        shapes = {method: shape for method, shape in self._shapes[name].items() if shape["kind"] != "other"}
        script = {
            "returns": {method: self.value(shape, given.get(method)) for method, shape in shapes.items()}
        }
        if values.chance(0.8):
            return script
        return script | values.random.choice([self.failures.of_a_method([]), *self._each_failing(name)])

    def failing(self) -> list[dict[str, Any]]:
        """For each method that the port calls, a scenario's `stand_ins` in which that one alone fails."""
        return [{name: script} for name in self._shapes for script in self._each_failing(name)]

    def _each_failing(self, name: str) -> list[dict[str, Any]]:
        return [
            self.failures.of_a_method(shape.get("throws", [])) | {"only": method}
            for method, shape in self._shapes[name].items()
            if method in self._values.vocabulary.members
        ]

    def value(self, shape: Shape, given: Any = None) -> Any:
        values = self._values
        if shape.get("optional") and values.chance(0.25):
            return None
        match shape["kind"]:
            case "object":
                given = given if isinstance(given, dict) else {}
                return {name: self.value(of, given.get(name)) for name, of in shape["fields"].items()}
            case "list":
                count = values.whole_number(100 if values.chance(0.3) else 4)
                return [self.value(shape["of"], values.random.choice(given or [None])) for _ in range(count)]
            case "bool":
                return values.chance(0.5)
            case "enum":
                return values.random.choice(shape["names"])
            case _ if given is not None and values.chance(0.25):
                return given
            case "int":
                return values.whole_number(2**27)
            case "float":
                return values.number()
            case "text":
                return values.text() if values.chance(0.7) else values.word()
        return given
