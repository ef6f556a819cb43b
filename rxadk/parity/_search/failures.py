"""Invents the errors of models, tools and stand-ins."""

import re
from typing import Any

from rxadk.parity._port.settings import Settings
from rxadk.parity._port.values import Shape
from rxadk.parity._search.values import Json, Values

# An error of another kind is tried mostly where the Java plugin tests for that kind.
_KINDS = {
    "java/util/concurrent/TimeoutException": "timeout",
    "java/lang/IllegalArgumentException": "argument",
    "java/io/IOException": "io",
    **{f"com/google/genai/errors/{side}Exception": "api" for side in ("Api", "Client", "Server")},
}
_DECLARED = {"IOException": "io", "TimeoutException": "timeout", "Exception": "io"}
_MORE_TRIES = 3  # For a class whose arguments vary too.
_STATUSES = ("429 RESOURCE_EXHAUSTED", "400 INVALID_ARGUMENT", "500 INTERNAL", "503 UNAVAILABLE")


def class_name(word: str) -> str:
    """The name of an error's class that is or holds `word`."""
    name = re.sub("[^A-Za-z0-9]", "", word)[:40].lstrip("0123456789")
    return name if name.endswith(("Exception", "Error")) else f"{name}Exception"


class Failures:
    def __init__(self, values: Values, settings: Settings) -> None:
        self._values, self._by_message, self._constructors = values, settings.errors, settings.constructors
        # The classes that both plugins have, with whether each is unchecked.
        self._twins = settings.errors | {name: each["unchecked"] for name, each in self._constructors.items()}
        known = [kind for name, kind in _KINDS.items() if name in values.vocabulary.classes]
        self._tested = [*known, *self._twins]
        usual = {"state": 10, "timeout": 0.5, "argument": 0.5, "io": 0.5, "named": 1}
        self._kinds = usual | dict.fromkeys(self._tested, 6)

    def any(self) -> Json:
        return self._error("error") | (self._error("cause") if self._values.chance(0.3) else {})

    def tested(self) -> list[Json]:
        """Each kind that the plugin tests for, as an error and as a cause."""
        kinds = [*dict.fromkeys(self._tested), *[*self._constructors] * _MORE_TRIES]
        return [
            {"error": "down"} | self._error(field, kind) for kind in kinds for field in ("error", "cause")
        ]

    def of_a_method(self, declared: list[str]) -> list[Json]:
        """Some of each kind. Java's method can throw a checked exception only if it declares that."""
        twins = [name for name, is_unchecked in self._twins.items() if is_unchecked or name in declared]
        kinds = ["state", "argument", *twins, *(_DECLARED[name] for name in declared if name in _DECLARED)]
        kinds += [kind for kind in kinds if kind in self._constructors] * _MORE_TRIES
        kinds += ["api"] if "api" in self._tested else []
        return [self._error("error", kind) for kind in kinds]

    def vary_an_argument(self, kind: str, args: list[Any]) -> None:
        if args:
            at = self._values.random.randrange(len(args))
            args[at] = self._argument(self._constructors[kind]["takes"][at])

    def _argument(self, shape: Shape) -> Any:
        """A text is often blank or padded, which a plugin may test for or trim."""
        if shape["kind"] == "text" and self._values.chance(0.4):
            return self._values.random.choice(["", " ", f" {self._values.word().title()} "])
        return self._values.of_shape(shape)

    def _error(self, field: str, kind: str = "") -> Json:
        values = self._values
        kind, message = kind or values.weighted(self._kinds), values.text()
        if kind in self._constructors and (kind not in self._by_message or values.chance(0.7)):
            args = [self._argument(shape) for shape in self._constructors[kind]["takes"]]
            return {field: "", f"{field}_kind": kind, f"{field}_args": args}
        if kind == "api":
            code = values.whole_number(599)
            message = f"{f'{code} UNKNOWN' if code >= 400 else values.random.choice(_STATUSES)}. {message}"
        elif values.chance(0.1):
            message = ""
        return {field: message, f"{field}_kind": class_name(values.word()) if kind == "named" else kind}
