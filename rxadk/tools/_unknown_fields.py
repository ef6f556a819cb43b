"""Fields inside an argument that its declared schema does not have. Pydantic would drop them without a word."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, from_json

Json = dict[str, Any]
Path = tuple[int | str, ...]

_EXTRA = ("extra_forbidden", "unexpected_keyword_argument")


def refuse_unknown_fields(
    args: Json, sent: Mapping[str, Any], schema: Json, validate: Callable[..., Any]
) -> None:
    """Raises ValidationError for those that the model has `sent`, and that no hook has taken out of `args`."""
    if "$defs" not in schema and not any(type(value) in (dict, list) for value in args.values()):
        return
    in_args = set(_unknown(args, [schema], schema, ()))
    if paths := [path for path in _unknown(sent, [schema], schema, ()) if len(path) > 1 and path in in_args]:
        dropped = _dropped_names(validate)
        faults: list[InitErrorDetails] = [
            {"type": "extra_forbidden", "loc": path, "input": None} for path in paths if path[-1] in dropped
        ]
        if faults:
            raise ValidationError.from_exception_data("arguments", faults)


def _dropped_names(validate: Callable[..., Any]) -> set[int | str]:
    """A schema shows one name for a field, but its type may answer to others."""
    try:
        validate(extra="forbid")
    except ValidationError as error:
        return {fault["loc"][-1] for fault in error.errors() if fault["type"] in _EXTRA}
    return set()


def _unknown(value: Any, schemas: list[Any], root: Json, path: Path) -> Iterator[Path]:
    """A field is known if any member of a union has it."""
    choices = _choices(schemas, root)
    kinds = [choice.get("type") for choice in choices]
    if type(value) is str and kinds and all(kind in ("object", "array", "null") for kind in kinds):
        with suppress(ValueError):  # It has been mended in the same way.
            value = from_json(value)
    if isinstance(value, dict) and "object" in kinds:
        for name, item in value.items():
            if inner := [found for choice in choices if (found := _field(choice, name)) is not None]:
                yield from _unknown(item, inner, root, (*path, name))
            else:
                yield (*path, name)
    elif type(value) is list and "array" in kinds:
        for index, item in enumerate(value):
            inner = [
                each.get("prefixItems", [])[index:] or [each.get("items", {})]
                for each in choices
                if each.get("type") in ("array", None)
            ]
            yield from _unknown(item, [each[0] for each in inner], root, (*path, index))


def _field(schema: Json, name: str) -> Any:
    """None if there is no place for it."""
    if schema.get("type") not in ("object", None):
        return None
    if name in schema.get("properties", ()):
        return schema["properties"][name]
    is_open = "properties" not in schema or schema.keys() & {"patternProperties", "allOf"}
    others = schema.get("additionalProperties", bool(is_open))
    return None if others is False else others


def _choices(schemas: list[Any], root: Json) -> list[Json]:
    """With references followed and unions opened, each once."""
    found: dict[int, Json] = {}
    seen: set[int] = set()
    while schemas:
        if not isinstance(schema := schemas.pop(), dict):
            schema = {}
        if id(schema) in seen:
            continue
        seen.add(id(schema))
        if "$ref" in schema:
            schemas.append(root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/")))
        elif "properties" not in schema and (members := schema.get("anyOf") or schema.get("oneOf")):
            schemas += members
        else:
            found[id(schema)] = schema
    return list(found.values())
