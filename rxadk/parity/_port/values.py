"""The values that a port keeps, gives to a stand-in or gets from one. The Java twin is `Values.java`."""

import dataclasses
import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Set, ValuesView
from copy import deepcopy
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from types import ModuleType
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from rxadk.data import Event, LlmResponse
from rxadk.parity._player.errors import BUILT_IN_TWINS
from rxadk.parity._scenarios.script import OBJECT

Shape = dict[str, Any]  # A Java type, as `Values.shape` describes it.

_OPAQUE = "<object>"
_DEEPEST = 8


class PortValues:
    """Converts with the classes of the port's own modules."""

    def __init__(self, modules: Iterable[ModuleType] = (), names: Collection[str] = ()) -> None:
        self._names = names  # That their code uses.
        self._modules = {module.__name__ for module in modules}
        members = (item for module in modules for item in vars(module).items())
        self._classes: dict[str, Any] = {name: kind for name, kind in members if isinstance(kind, type)}

    def has(self, name: str) -> bool:
        return name in self._classes and self._classes[name].__module__ in self._modules

    def can_make(self, shape: Shape) -> bool:
        """Whether JSON can give each field of this class, and the port's class has the same fields."""
        fields = shape.get("fields", {})
        is_plain = all(each["kind"] != "other" for each in fields.values())
        try:
            return bool(fields) and is_plain and not isinstance(self.typed({}, shape), _Record)
        except Exception:
            return False

    def errors(self, names: Iterable[str]) -> dict[str, type[Exception]]:
        """For those of Java's classes that have one, the port's own class, or the built-in one that it names."""
        twins = {}
        for name in names:
            own = [
                self._classes[each] for each in (name, name.replace("Exception", "Error")) if self.has(each)
            ]
            if own and issubclass(own[0], Exception) and _takes_a_message(own[0]):
                twins[name] = own[0]
            elif name in BUILT_IN_TWINS and BUILT_IN_TWINS[name].__name__ in self._names:
                twins[name] = BUILT_IN_TWINS[name]
        return twins

    def marked(self, value: object) -> dict[str, Any] | None:
        """An object of the port's own class, as `Twins.state` writes one."""
        fields = self.plain(value) if self.has(type(value).__name__) else None
        return fields | {OBJECT: type(value).__name__} if isinstance(fields, dict) else None

    def plain(self, value: object, depth: int = _DEEPEST) -> Any:
        """`value` as a trace holds it. An object's fields get Java's names."""
        if depth == 0:
            return _OPAQUE
        if isinstance(value, LlmResponse):
            return {"$event" if isinstance(value, Event) else "$response": value}
        if isinstance(value, Enum):
            return value.name
        if (fields := self._fields(value)) is not None:
            items = {_camel_case(name): self.plain(item, depth - 1) for name, item in fields.items()}
            return {name: item for name, item in items.items() if item is not None and item is not _OPAQUE}
        if isinstance(value, Mapping):
            return {_key(self.plain(key, depth - 1)): self.plain(value[key], depth - 1) for key in value}
        if isinstance(value, list | tuple | deque | Set | ValuesView):
            members = [self.plain(item, depth - 1) for item in value]
            return {"$set": members} if isinstance(value, Set | ValuesView) else members
        return _simple(value)

    def _fields(self, value: Any) -> Mapping[str, object] | None:
        kind = type(value)
        if dataclasses.is_dataclass(kind):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return dict(value._asdict())  # type: ignore[attr-defined]
        if isinstance(value, BaseModel) and not kind.__module__.startswith(("google.genai", "rxadk.")):
            return dict(value)
        is_own = kind.__module__ in self._modules and not isinstance(value, Mapping | BaseException)
        return getattr(value, "__dict__", None) if is_own else None

    def typed(self, given: Any, shape: Shape) -> Any:
        """JSON as the value that Java makes of it, in the port's class of the same name if there is one."""
        kind = self._classes.get(shape.get("class", ""))
        match shape.get("kind"), given:
            case _, None:
                return shape.get("default")
            case "float", int():
                return float(given)
            case "enum", _ if given not in shape["names"]:
                return None
            case "enum", _:
                return getattr(kind, given, given)
            case "list", list():
                items = [self.typed(item, shape["of"]) for item in given]
                return set(items) if shape["class"] == "Set" else items
            case "object", dict():
                fields = {name: self.typed(given.get(name), of) for name, of in shape["fields"].items()}
                return _instance(kind, fields)
        return deepcopy(given)


def _takes_a_message(kind: type[Exception]) -> bool:
    try:
        return str(kind("message")) == "message"
    except Exception:
        return False


def _simple(value: object) -> object:
    match value:
        case timedelta():
            return value.total_seconds()
        case Decimal():
            return float(value)
        case UUID():
            return str(value)
        case None | str() | int() | float() | bytes() | date() | BaseException() | BaseModel():
            return value
    return _OPAQUE


def _key(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key, separators=(",", ":"), default=str)


def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name.strip("_"))


def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z0-9])[A-Z]", r"_\g<0>", name).lower()


def _instance(kind: Any, fields: dict[str, Any]) -> object:
    keywords = {_snake_case(name): value for name, value in fields.items()}
    try:
        return getattr(kind, "model_construct", kind)(**keywords)
    except TypeError:  # The port has no such class, or one with other fields.
        return _Record(fields)


class _Record(dict[str, Any]):
    """A Java record or bean. Its fields are keys under Java's names, and attributes in snake_case."""

    def __getattr__(self, attribute: str) -> Any:
        for name, value in self.items():
            if _snake_case(name) in (attribute, attribute.removeprefix("is_")):
                return value
        raise AttributeError(
            f"The stand-in's result has {', '.join(map(_snake_case, self))}, not {attribute}"
        )
