"""Invents what a stand-in returns, from the Java types of its methods."""

from collections.abc import Mapping
from itertools import dropwhile
from typing import Any

from rxadk.parity._judge import Playthrough
from rxadk.parity._port.settings import Settings
from rxadk.parity._port.values import Shape
from rxadk.parity._scenarios.script import OBJECT
from rxadk.parity._scenarios.turn import STORE_METHODS, STORES, StandInScript
from rxadk.parity._search.failures import Failures
from rxadk.parity._search.values import Values

_TEXTS = {"kind": "list", "of": {"kind": "text"}}
_FOUND: dict[str, Shape] = {
    "load_artifact": {"kind": "text", "optional": True},
    "list_artifact_keys": _TEXTS,
    "search_memory": _TEXTS,
}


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
        self._values, self._given, self._objects = values, given, settings.objects
        members = values.vocabulary.members
        used = {method for method in STORE_METHODS if {method, method.replace("_keys", "s")} & members}
        stores = {method: _FOUND.get(method, {"kind": "other", "class": "void"}) for method in sorted(used)}
        self._shapes = settings.shapes | ({STORES: stores} if stores else {})
        self._called: set[tuple[str, str, str]] = set()
        self.failures = Failures(values, settings)

    def scripts(self, chance: float = 0.6) -> dict[str, Any]:
        """A scenario's `stand_ins`."""
        return {name: self._script(name) for name in self._shapes if self._values.chance(chance)}

    def _script(self, name: str) -> dict[str, Any]:
        values, given = self._values, self._given.get(name, {})
        results = {
            method: values.of_shape(shape, given.get(method)) for method, shape in self._shapes[name].items()
        }
        is_made = {method: shape["kind"] != "other" for method, shape in self._shapes[name].items()}
        script: dict[str, Any] = {
            "returns": {
                method: each for method, each in results.items() if is_made[method] or each is not None
            }
        }
        if values.chance(0.8):
            return script
        script |= {"nth": values.random.randint(1, 3)} if values.chance(0.4) else {}
        return script | values.random.choice([*self.failures.of_a_method([]), *self._each_failing(name)])

    def vary_a_field(self, scenario: dict[str, Any]) -> None:
        """Of a result, or an object in state. Its other fields stay, since a branch may need several."""
        typed = [
            (result, self._shapes.get(name, {}).get(method, {}))
            for name, script in scenario.get("stand_ins", {}).items()
            for method, result in script.get("returns", {}).items()
        ]
        in_state = [each for each in scenario.get("state", {}).values() if isinstance(each, dict)]
        typed += [(each, self._objects.get(str(each.get(OBJECT)), {})) for each in in_state]
        fields = [
            (value, *field)
            for value, shape in typed
            if isinstance(value, dict)
            for field in shape.get("fields", {}).items()
        ]
        if fields:
            result, field, shape = self._values.random.choice(fields)
            result[field] = self._values.of_shape(shape, result.get(field))

    def failing(self) -> list[dict[str, Any]]:
        """Each is a scenario's `stand_ins` in which one method that the port calls raises one kind of error."""
        return [{name: script} for name in self._shapes for script in self._each_failing(name)]

    def failing_in(self, played: Playthrough) -> list[dict[str, Any]]:
        """Those of `failing` whose method is called here, from a hook that had not called it."""
        hook, calls = None, set()
        for line in played.java:
            hook = line.get("hook", hook)
            if hook and line["at"] in ("call", "service"):
                calls.add((hook, line.get("on", STORES), line["method"]))
        new = {call[1:] for call in calls - self._called}
        self._called |= calls
        return [each for each in self.failing() for name in each if (name, each[name]["only"]) in new]

    def _each_failing(self, name: str) -> list[dict[str, Any]]:
        return [
            failure | {"only": method}
            for method, shape in self._shapes[name].items()
            if method in self._values.vocabulary.members or name == STORES
            for failure in self.failures.of_a_method(shape.get("throws", []))
        ]
