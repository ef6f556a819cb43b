"""JSON schemas, from Gemini's dialect and into the shapes that OpenAI accepts."""

from collections.abc import Callable
from typing import Any

from google.genai import types
from pydantic import TypeAdapter

from rxadk.data.internal import to_json

Json = dict[str, Any]

# The one property of the object that is put round a schema whose root is not an object.
WRAPPED = "value"

_REFUSED_AT_THE_ROOT = {"anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref"}
_DEFINITIONS = ("$defs", "definitions")
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", *_DEFINITIONS}
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"}


def answer_schema(config: types.GenerateContentConfig) -> Json | None:
    """The JSON schema of the answer, however it was given."""
    return config.response_json_schema or _json_schema(config.response_schema)


def asking_for_json(schema: Json | None) -> str:
    """An instruction for a model that cannot be held to the schema. The agent checks its answer either way."""
    request = "Give your final answer as JSON alone."
    return f"{request} Its schema: {to_json(schema)}" if schema else request


def parameters_schema(declaration: types.FunctionDeclaration) -> Json:
    """The JSON schema of a function's arguments, however it was given."""
    return declaration.parameters_json_schema or _json_schema(declaration.parameters) or {}


def needs_wrapping(schema: Json) -> bool:
    """Whether its root is anything but a plain object."""
    return schema.get("type", "object") != "object" or not _REFUSED_AT_THE_ROOT.isdisjoint(schema)


def with_object_root(schema: Json) -> Json:
    """A schema with `properties` at its root, and `items` in each array."""
    schema = _edit_each(schema, _with_items)
    if not needs_wrapping(schema):
        return {"type": "object", "properties": {}, **schema}
    inner = _edit_each(schema, _pointing_into_the_wrapper)
    definitions = {key: inner.pop(key) for key in _DEFINITIONS if key in inner}
    return {"type": "object", "properties": {WRAPPED: inner}, "required": [WRAPPED], **definitions}


def _json_schema(schema: Any) -> Json | None:
    """From Gemini's own dialect, or from a type."""
    if schema is None:
        return None
    if isinstance(schema, types.Schema | dict):
        converted = types.Schema.model_validate(schema).json_schema
        return converted.model_dump(mode="json", by_alias=True, exclude_none=True)
    return TypeAdapter(schema).json_schema()


def _edit_each(schema: Any, edit: Callable[[Json], Json]) -> Any:
    """A copy with `edit` applied to every schema in it, and not to data such as a default."""
    if isinstance(schema, list):
        return [_edit_each(each, edit) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_SCHEMAS:
            copy[key] = _edit_each(value, edit)
        elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            copy[key] = {name: _edit_each(each, edit) for name, each in value.items()}
    return edit(copy)


def _with_items(schema: Json) -> Json:
    kind = schema.get("type")
    is_array = "array" in kind if isinstance(kind, list) else kind == "array"
    return schema | {"items": {}} if is_array and "items" not in schema else schema


def _pointing_into_the_wrapper(schema: Json) -> Json:
    target = schema.get("$ref", "")
    if target == "#" or (target.startswith("#/") and target.split("/")[1] not in _DEFINITIONS):
        return schema | {"$ref": f"#/properties/{WRAPPED}{target[1:]}"}
    return schema
