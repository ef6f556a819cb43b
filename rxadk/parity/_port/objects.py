"""Java's trace has the objects in state as JSON. The port must find its own there."""

from collections.abc import Mapping
from typing import Any

from rxadk.data.internal import clone
from rxadk.parity._port.values import PortValues, Shape
from rxadk.parity._scenarios.script import OBJECT
from rxadk.parity._traces.normalise import dump


class KeptObjects:
    def __init__(self, values: PortValues, shapes: Mapping[str, Shape]) -> None:
        self._values, self._shapes = values, shapes
        self._ports: dict[tuple[str, str], Any] = {}

    def remember(self, java: Mapping[str, Any], python: Mapping[str, Any]) -> None:
        """Each side's state after one call. Where Java keeps an object, the port may keep its fields."""
        for key, value in python.items():
            if key in java and (not _is_json(value) or (self._shapes and OBJECT in dump(java[key]))):
                self._ports[key, dump(java[key])] = value

    def restore(self, state: dict[str, Any]) -> None:
        """Put back what the port wrote, and make the objects that a scenario gave."""
        for key, value in state.items():
            if self._ports and (key, dump(value)) in self._ports:
                state[key] = clone(self._ports[key, dump(value)])
            elif isinstance(value, dict) and str(value.get(OBJECT)) in self._shapes:
                state[key] = self._values.typed(value, self._shapes[value[OBJECT]])


def _is_json(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_json, value.values()))
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | int | float)
