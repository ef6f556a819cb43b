"""The port's arguments: a scripted clock, and stand-ins that trace their calls (`java/StandIn.java`)."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from rxadk.hooks import Plugin
from rxadk.parity._port.values import PortValues, Shape
from rxadk.parity._scenarios.turn import StandInScript
from rxadk.parity._traces.writer import TraceWriter
from rxadk.rx import Maybe

_STREAMS: dict[str, Callable[[Maybe[Any]], Any]] = {
    "Completable": Maybe.ignore_element,
    "Maybe": lambda outcome: outcome,
    "Single": Maybe.to_single,
}


@dataclass(frozen=True)
class PythonPlugin:
    """A port's class or factory, with its arguments: a list, or a mapping of keywords.

    The argument `"$clock"` becomes a function that gives the scripted time, as `time.time` gives the real one.
    `{"$stand_in": "metrics"}` becomes an object that has every method, and whose calls are compared.
    """

    make: Callable[..., Plugin]
    args: Sequence[Any] | Mapping[str, Any] = ()


def stand_ins_in(args: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """For each stand-in in the arguments, what its methods return."""
    scripts: list[dict[str, Any]] = []
    _with_stand_ins(list(args), scripts.append)
    return {script["$stand_in"]: script.get("returns", {}) for script in scripts}


def _with_stand_ins(arg: Any, stand_in: Callable[[dict[str, Any]], object]) -> Any:
    """A copy, so that a plugin that changes its arguments cannot affect the next."""
    if isinstance(arg, dict) and "$stand_in" in arg:
        return stand_in(arg)
    if type(arg) is dict:
        return {key: _with_stand_ins(item, stand_in) for key, item in arg.items()}
    if type(arg) is list:
        return [_with_stand_ins(item, stand_in) for item in arg]
    return deepcopy(arg)


def make_plugin(
    port: PythonPlugin,
    java: Sequence[tuple[Any, Shape]],
    values: PortValues,
    stand_in: Callable[[dict[str, Any]], object],
    clock: Callable[[], float],
) -> Plugin:
    """An argument with the JSON of one of Java's gets that one's type, unless the port asks for the JSON."""

    def made(unused: list[tuple[Any, Shape]]) -> Plugin:
        def given(place: int | str, arg: Any) -> Any:
            if isinstance(arg, str) and arg == "$clock":
                return clock
            value = _with_stand_ins(arg, stand_in)
            for index, (json, shape) in enumerate(unused):
                if type(json) is type(arg) and json == arg:
                    del unused[index]
                    return values.typed(value, {} if _takes_str(port.make, place) else shape, records=False)
            return value

        if isinstance(port.args, Mapping):
            return port.make(**{name: given(name, arg) for name, arg in port.args.items()})
        return port.make(*(given(index, arg) for index, arg in enumerate(port.args)))

    try:
        return made(list(java))
    except Exception:
        with suppress(Exception):  # The port may convert the JSON itself, as in `Mode[name]`.
            return made([])
        raise


def _takes_str(make: Callable[..., Plugin], place: int | str) -> bool:
    parameters = enumerate(inspect.signature(make).parameters.values())
    return any(place in (index, each.name) and each.annotation in (str, "str") for index, each in parameters)


class StandIn:
    def __init__(
        self, script: dict[str, Any], writer: TraceWriter, values: PortValues, shapes: Mapping[str, Shape]
    ) -> None:
        if unknown := script.keys() - {"$stand_in", "returns", "streams"}:
            raise ValueError(f'a stand-in takes "returns" and "streams", not {min(unknown)!r}')
        if unknown := set(script.get("streams", {}).values()) - _STREAMS.keys():
            raise ValueError(f"a stand-in's stream is one of {', '.join(_STREAMS)}, not {min(unknown)!r}")
        self._script, self._writer = script, writer
        self._values, self._shapes = values, shapes

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)

        def call(*args: Any, **keywords: Any) -> Any:
            name = self._script["$stand_in"]
            self._writer.add(
                "call", on=name, method=method, args=self._values.plain([*args, *keywords.values()])
            )
            scripted = self._writer.stand_ins.get(name) or StandInScript()
            fails = self._writer.fails(name, method)

            def outcome() -> Any:
                if fails:
                    raise self._writer.errors.scripted(scripted)
                given = (self._script.get("returns", {}) | scripted.returns).get(method)
                return self._values.typed(given, self._shapes.get(method, {}))

            stream = self._script.get("streams", {}).get(method)
            return _STREAMS[stream](Maybe.from_callable(outcome)) if stream else outcome()

        return call
