"""Invents what a stand-in returns, from the Java types of its methods."""

from collections.abc import Mapping
from typing import Any

from rxadk.parity._port.values import Shape
from rxadk.parity._search.values import Values


class StandIns:
    def __init__(
        self, values: Values, given: Mapping[str, dict[str, Any]], shapes: Mapping[str, dict[str, Shape]]
    ) -> None:
        self._values, self._given, self._shapes = values, given, shapes

    def scripts(self) -> dict[str, Any]:
        """A scenario's `stand_ins`."""
        return {name: self._script(name) for name in self._shapes if self._values.chance(0.6)}

    def _script(self, name: str) -> dict[str, Any]:
        if self._values.chance(0.15):
            return {"error": f"{name} down"}
        given = self._given.get(name, {})
        shapes = {method: shape for method, shape in self._shapes[name].items() if shape["kind"] != "other"}
        return {
            "returns": {method: self._value(shape, given.get(method)) for method, shape in shapes.items()}
        }

    def _value(self, shape: Shape, given: Any) -> Any:
        """Only an `Optional` or a `Maybe` is left empty, since nothing shows which other values may be null."""
        values = self._values
        if shape.get("optional") and values.chance(0.25):
            return None
        match shape["kind"]:
            case "object":
                given = given if isinstance(given, dict) else {}
                return {name: self._value(of, given.get(name)) for name, of in shape["fields"].items()}
            case "list":
                count = values.whole_number(100 if values.chance(0.3) else 4)
                return [self._value(shape["of"], values.random.choice(given or [None])) for _ in range(count)]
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
