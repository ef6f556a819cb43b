"""The port's arguments: a scripted clock, and stand-ins that trace their calls (`java/StandIn.java`)."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from rxadk.hooks import Plugin
from rxadk.parity._writer import TraceWriter
from rxadk.rx import Completable, Maybe

_STREAMS: dict[str, Callable[[Any], Any]] = {
    "Completable": lambda _: Completable.complete(),
    "Maybe": Maybe.from_optional,
    "Single": lambda value: Maybe.from_optional(value).to_single(),
}


@dataclass(frozen=True)
class PythonPlugin:
    """A port's class or factory, with its arguments: a list, or a mapping of keywords.

    The argument `"$clock"` becomes a function that gives the scripted time, as `time.time` gives the real one.
    `{"$stand_in": "metrics"}` becomes an object that has every method, and whose calls are compared.
    """

    make: Callable[..., Plugin]
    args: Sequence[Any] | Mapping[str, Any] = ()


def make_plugin(port: PythonPlugin, writer: TraceWriter, clock: Callable[[], float]) -> Plugin:
    def given(arg: Any) -> Any:
        if isinstance(arg, dict) and "$stand_in" in arg:
            return _StandIn(arg, writer)
        # Copied, so that a plugin that changes its arguments cannot affect the next.
        return clock if isinstance(arg, str) and arg == "$clock" else deepcopy(arg)

    if isinstance(port.args, Mapping):
        return port.make(**{name: given(arg) for name, arg in port.args.items()})
    return port.make(*map(given, port.args))


class _StandIn:
    def __init__(self, script: dict[str, Any], writer: TraceWriter) -> None:
        if unknown := script.keys() - {"$stand_in", "returns", "streams"}:
            raise ValueError(f'a stand-in takes "returns" and "streams", not {min(unknown)!r}')
        if unknown := set(script.get("streams", {}).values()) - _STREAMS.keys():
            raise ValueError(f"a stand-in's stream is one of {', '.join(_STREAMS)}, not {min(unknown)!r}")
        self._script, self._writer = script, writer

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)

        def call(*args: Any, **keywords: Any) -> Any:
            self._writer.add(
                "call", on=self._script["$stand_in"], method=method, args=[*args, *keywords.values()]
            )
            value = deepcopy(self._script.get("returns", {}).get(method))
            stream = self._script.get("streams", {}).get(method)
            return _STREAMS[stream](value) if stream else value

        return call
