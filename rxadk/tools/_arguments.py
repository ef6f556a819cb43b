"""Validating what a model sends as the JSON that it is, and mending slips in how it was encoded."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticSerializationError, from_json, to_json

from rxadk.data.internal import clone, excess

_MAX_MENDS = 5  # Each round undoes one level of JSON inside a string.
_WANTS_SCALAR = frozenset({"int_type", "float_type", "bool_type", "enum", "literal_error"})


def validated(validator: Any, value: Any, optional: Collection[str] = ()) -> Any:
    """`value` as the type of this Pydantic validator. Raises ValidationError.

    Only a value that was refused is mended. `optional` names the arguments for which null means the default.
    """
    for _ in range(_MAX_MENDS):
        try:
            return _as_python_or_json(validator, value)
        except ValidationError as error:
            holder = [clone(value)]
            if not sum(_mend(holder, fault, optional) for fault in error.errors()) or excess(holder):
                raise
            value = holder[0]
    return _as_python_or_json(validator, value)


def correction(tool_name: str, error: ValidationError) -> dict[str, Any]:
    """A result that tells the model what to fix."""
    return {
        "error": f"Invalid arguments for {tool_name}: {faults_in(error)}. Correct them and call it again."
    }


def faults_in(error: ValidationError) -> str:
    places = (("".join(f".{each}" for each in fault["loc"])[1:], fault) for fault in error.errors()[:20])
    return "; ".join(f"{place}: {_message(fault)}" if place else _message(fault) for place, fault in places)


def only_known(
    args: dict[str, Any], known: Collection[str], sent_by_model: Collection[str]
) -> dict[str, Any]:
    """A hook may add an argument to every call, so one that the tool does not take is left out.

    One from the model raises ValidationError, since a misnamed argument would leave the meant one at its default.
    """
    if not (unknown := [name for name in args if name not in known]):
        return args
    faults: list[InitErrorDetails] = [
        {"type": "extra_forbidden", "loc": (name,), "input": args[name]}
        for name in unknown
        if name in sent_by_model
    ]
    if faults:
        raise ValidationError.from_exception_data("arguments", faults)
    return {name: value for name, value in args.items() if name in known}


def refuse_lost_fields(sent: dict[str, Any], value: object, sent_by_model: Collection[str]) -> None:
    """The same inside the model's objects, where Pydantic drops an unknown field unless told otherwise."""
    nested = {
        name: each for name, each in sent.items() if type(each) in (dict, list) and name in sent_by_model
    }
    if nested and (lost := list(_lost_fields(nested, value, ()))):
        faults: list[InitErrorDetails] = [
            {"type": "extra_forbidden", "loc": at, "input": None} for at in lost
        ]
        raise ValidationError.from_exception_data("arguments", faults)


def _lost_fields(sent: object, value: Any, path: tuple[int | str, ...]) -> Iterator[tuple[int | str, ...]]:
    if type(sent) is list and isinstance(value, list | tuple) and len(sent) == len(value):
        for index, item in enumerate(sent):
            yield from _lost_fields(item, value[index], (*path, index))
    elif type(sent) is dict and (fields := _fields_of(value)) is not None:
        for name, item in sent.items():
            if name in fields:
                yield from _lost_fields(item, fields[name], (*path, name))
            elif type(value) is not dict or fields.keys() <= sent.keys():  # Else its keys were converted.
                yield (*path, name)


def _fields_of(value: Any) -> dict[Any, Any] | None:
    """By each name that a field answers to. None if the class has its own way with what it is sent."""
    if type(value) is dict:
        return value
    kind = type(value)
    if not (issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)) or issubclass(kind, RootModel):
        return None
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    decorators = getattr(kind, "__pydantic_decorators__", None)
    validators = decorators.model_validators.values() if decorators else ()
    if config.get("extra") == "ignore" or any(each.info.mode != "after" for each in validators):
        return None
    fields = dict(getattr(value, "__pydantic_extra__", None) or {})
    for name, info in (getattr(kind, "__pydantic_fields__", None) or kind.__dataclass_fields__).items():
        alias = getattr(info, "validation_alias", None) or name
        if not isinstance(alias, str):
            return None
        fields[name] = fields[alias] = getattr(value, name, None)
    return fields


def _message(fault: ErrorDetails) -> str:
    return "There is no such argument" if fault["type"] == "extra_forbidden" else fault["msg"]


def _as_python_or_json(validator: Any, value: Any) -> Any:
    """A hook may have put any object in the arguments, while a strict type takes "2027-01-01" only as JSON."""
    try:
        return validator.validate_python(value)
    except ValidationError as error:
        try:
            text = to_json(value)
        except PydanticSerializationError:
            raise error from None
    return validator.validate_json(text)


def _mend(holder: list[Any], fault: ErrorDetails, optional: Collection[str]) -> bool:
    """Mend in place the value that `fault` is about, if its meaning is plain."""
    parent, key = _place_of(holder, fault["loc"])
    sent = parent[key]
    if fault["type"] == "missing" or type(sent) is not type(fault["input"]):
        return False
    if sent is None and parent is holder[0] and key in optional:
        del parent[key]
    elif type(sent) is float and sent.is_integer() and fault["type"] in _WANTS_SCALAR:
        parent[key] = int(sent)
    elif type(sent) is str:
        try:
            meant = from_json(sent, allow_inf_nan=False)
        except ValueError:
            return False
        if isinstance(meant, int | float) and fault["type"] not in _WANTS_SCALAR:
            return False
        parent[key] = meant
    else:
        return False
    return True


def _place_of(holder: list[Any], path: tuple[int | str, ...]) -> tuple[Any, Any]:
    """The container and key that `path` leads to. A step that names the member of a union is passed over."""
    parent: Any = holder
    key: int | str = 0
    for step in path:
        inner = parent[key]
        if step in (inner if type(inner) is dict else range(len(inner)) if type(inner) is list else ()):
            parent, key = inner, step
    return parent, key
