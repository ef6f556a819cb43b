"""A call's arguments as a rule should see them: with the meaning that the tool will give them."""

import dataclasses
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import from_json, to_jsonable_python

_SCALARS: dict[str, type] = {"integer": int, "number": float, "boolean": bool}


def as_plain(value: Any) -> Any:
    """Validated values in JSON's types, as a rule expects them. A `Decimal` stays a number."""
    if isinstance(value, Secret | SecretStr | SecretBytes):
        value = value.get_secret_value()
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        value = {(fields[name].alias if name in fields else None) or name: each for name, each in value}
    elif dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {as_plain(key): as_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [as_plain(each) for each in value]
    return (
        value if isinstance(value, Decimal) else to_jsonable_python(value, bytes_mode="base64", fallback=str)
    )


def as_declared(value: Any, schema: Any, root: Any = None) -> Any:
    """For a tool that validates elsewhere, as an MCP server does: "1" for an integer means 1."""
    if not isinstance(schema, dict):
        return value
    root = root or schema
    choices = [_resolved(each, root) for each in schema.get("anyOf") or schema.get("oneOf") or [schema]]
    kinds = {str(kind).lower() for each in choices for kind in _listed(each.get("type"))}
    if isinstance(value, str) and kinds and "string" not in kinds:
        value = _parsed(value, kinds)
    for each in choices:
        if isinstance(value, dict) and (known := each.get("properties")):
            defaults = {
                key: its["default"]
                for key, its in known.items()
                if isinstance(its, dict) and "default" in its
            }
            return defaults | {key: as_declared(item, known.get(key), root) for key, item in value.items()}
        if isinstance(value, list) and "items" in each:
            return [as_declared(item, each["items"], root) for item in value]
    return value


def _parsed(text: str, kinds: set[str]) -> Any:
    for name, kind in _SCALARS.items():
        if name in kinds:
            with suppress(ValueError):
                return TypeAdapter(kind).validate_python(text)
    with suppress(ValueError):
        return from_json(text)
    return text


def _resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return {}
    name = str(schema.get("$ref", "")).rpartition("/")[2]
    found: dict[str, Any] = root.get("$defs", {}).get(name, schema)
    return found


def _listed(kind: Any) -> list[Any]:
    return kind if isinstance(kind, list) else [kind] if kind else []
