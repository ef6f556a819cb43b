"""Validating what a model sends as the JSON that it is, and mending slips in how it was encoded."""

from collections.abc import Collection
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticSerializationError, from_json, to_json

from rxadk.data.internal import clone, excess

_MAX_MENDS = 5  # Each round undoes one level of JSON inside a string.
_WANTS_SCALAR = frozenset({"int_type", "float_type", "bool_type", "enum", "literal_error"})


def validated(validator: Any, value: Any, optional: Collection[str] = (), **options: Any) -> Any:
    """`value` as the type of this Pydantic validator. Raises ValidationError.

    Only a value that was refused is mended. `optional` names the arguments for which null means the default.
    """
    for _ in range(_MAX_MENDS):
        try:
            return _as_python_or_json(validator, value, options)
        except ValidationError as error:
            holder = [clone(value)]
            if not sum(_mend(holder, fault, optional) for fault in error.errors()) or excess(holder):
                raise
            value = holder[0]
    return _as_python_or_json(validator, value, options)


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


def _message(fault: ErrorDetails) -> str:
    return "There is no such argument" if fault["type"] == "extra_forbidden" else fault["msg"]


def _as_python_or_json(validator: Any, value: Any, options: dict[str, Any]) -> Any:
    """A hook may have put any object in the arguments, while a strict type takes "2027-01-01" only as JSON."""
    try:
        return validator.validate_python(value, **options)
    except ValidationError as error:
        try:
            text = to_json(value)
        except PydanticSerializationError:
            raise error from None
    return validator.validate_json(text, **options)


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
