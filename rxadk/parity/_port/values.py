"""The values that a port keeps, gives to a stand-in or gets from one. The Java twin is `Values.java`."""

import dataclasses
import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence, Set, ValuesView
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum, StrEnum
from functools import partial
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
        outer = _classes_in(modules)
        self._classes = (
            _classes_in(each for each in outer.values() if each.__module__ in self._modules) | outer
        )
        self._made_enums: dict[str, Any] = {}
        self.substitutes: dict[str, str] = {}  # For Java's classes that JSON lacks, the type that was given.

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
            if (own := self.own_error(name)) and _takes_a_message(own):
                twins[name] = own
            elif name in BUILT_IN_TWINS and BUILT_IN_TWINS[name].__name__ in self._names:
                twins[name] = BUILT_IN_TWINS[name]
        return twins

    def own_error(self, name: str) -> type[Exception] | None:
        own = (self._classes[each] for each in (name, name.replace("Exception", "Error")) if self.has(each))
        return next((kind for kind in own if issubclass(kind, Exception)), None)

    def shared_constructors(self, errors: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """For each of Java's errors, the first constructor whose arguments the port's class takes in that order."""
        shared: dict[str, dict[str, Any]] = {}
        for name, error in errors.items():
            for constructor in error["constructors"] if self.own_error(name) else ():
                if name not in shared and self._fills_the_same_fields(name, constructor):
                    shared[name] = constructor | {"unchecked": error["unchecked"]}
        return shared

    def _fills_the_same_fields(self, name: str, constructor: Mapping[str, Any]) -> bool:
        try:
            error = self.new_error(name, constructor["takes"], constructor["sample"])
        except Exception:
            return False
        ours = {_camel_case(field): self.plain(value) for field, value in vars(error).items()}
        return all(ours.get(field, value) == value for field, value in constructor["fields"].items())

    def new_error(self, name: str, takes: Sequence[Shape], args: Sequence[Any]) -> Exception:
        """Of the port's class, under Java's name."""
        kind = type(name, (self.own_error(name) or RuntimeError,), {})
        error: Exception = kind(*map(self.typed, args, takes))
        if error.args == (None,):  # Java's `super(null)` leaves no message.
            error.args = ()
        return error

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

    def typed(self, given: Any, shape: Shape, *, records: bool = True) -> Any:
        """JSON as the value that Java makes of it, in the port's class of the same name if there is one.

        Without `records`, a JSON object stays a dict with the keys that it has.
        """
        value = self._typed(given, shape, records)
        is_json = shape.get("kind") not in ("enum", "object", "other") or "of" in shape
        is_own_record = shape.get("kind") == "object" and not isinstance(value, dict)
        if not (given is None or is_json or is_own_record or shape["class"] == "Object"):
            self.substitutes[shape["class"]] = type(value).__name__
        return value

    def _typed(self, given: Any, shape: Shape, records: bool) -> Any:
        typed, inner = partial(self.typed, records=records), shape.get("of", {})
        match shape.get("kind"), given:
            case _, None:
                return shape.get("default")
            case "float", int():
                return float(given)
            case "int", float():
                return int(given)
            case "enum", _ if given in shape["names"]:
                return self._constant(given, shape)
            case "enum", _ if records:
                return None
            case "object", dict() if records:
                fields = {name: typed(given.get(name), of) for name, of in shape["fields"].items()}
                return _instance(self._classes.get(shape["class"]), fields)
            case _, dict():
                of_keys, fields = shape.get("key") or {}, shape.get("fields", {})
                return {typed(key, of_keys): typed(given[key], fields.get(key, inner)) for key in given}
            case _, list():
                items = [typed(item, inner) for item in given]
                is_set = shape.get("class") in ("Set", "EnumSet") and inner.get("kind") in (
                    "text",
                    "int",
                    "enum",
                )
                return set(items) if is_set else items
        return given

    def _constant(self, name: str, shape: Shape) -> Enum:
        """Of the port's enum with Java's name or constants. Failing that, one that is a `str` too."""
        java_class, constants = shape["class"], {each.upper() for each in shape["names"]}
        for kind in (self._classes.get(java_class), *self._classes.values()):
            if kind and issubclass(kind, Enum):
                members: dict[str, Enum] = {key.upper(): member for key, member in kind.__members__.items()}
                if name.upper() in members and (kind.__name__ == java_class or members.keys() == constants):
                    return members[name.upper()]
        key = f"{java_class} {shape['names']}"
        if key not in self._made_enums:
            self._made_enums[key] = StrEnum(java_class, {each: each for each in shape["names"]})
        return self._made_enums[key][name]  # type: ignore[no-any-return]


def _classes_in(holders: Iterable[object]) -> dict[str, Any]:
    return {name: each for holder in holders for name, each in vars(holder).items() if isinstance(each, type)}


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
        raise AttributeError(f"This _Record has {', '.join(map(_snake_case, self))}, not {attribute}")
