"""JSON schemas for a model to follow."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from rxadk.tools._arguments import only_known, validated
from rxadk.tools._unknown_fields import refuse_unknown_fields

_FENCED = re.compile(r"\s*+(?P<fence>`{3,}+)[\w ]*+(?P<body>.*)(?P=fence)\s*+", re.DOTALL)


class UntitledSchema(GenerateJsonSchema):
    """Titles repeat the names, and cost tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Schema:
    """An agent's input or output schema: any type that Pydantic knows, or a JSON schema as a dict."""

    def __init__(self, schema: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(
            _checked_by(schema) if isinstance(schema, dict) else schema
        )
        self.json = (
            schema if isinstance(schema, dict) else self._adapter.json_schema(schema_generator=UntitledSchema)
        )
        self._is_object = self.json.get("type") == "object"

    def parse(self, text: str) -> Any:
        """`text`, which may be in a Markdown fence, as plain JSON values. Raises ValidationError."""
        if fenced := _FENCED.fullmatch(text):
            text = fenced["body"]
        return self._adapter.dump_python(self._adapter.validate_json(text), mode="json")

    def as_parameters(self, name: str) -> dict[str, Any]:
        """A tool's parameters must be an object, so any other schema becomes its one argument."""
        return self.json if self._is_object else one_argument(name, self.json)

    def text_from(self, args: dict[str, Any], name: str, sent_by_model: Mapping[str, Any]) -> str:
        """The JSON text for arguments that follow `as_parameters(name)`. Raises ValidationError."""
        parameters = self.as_parameters(name)
        if "properties" in parameters and not parameters.get("additionalProperties"):
            args = only_known(args, parameters["properties"], sent_by_model)
        validate = partial(validated, self._adapter.validator, args if self._is_object else args.get(name))
        value = validate()
        refuse_unknown_fields(args, sent_by_model, parameters, validate)
        return self._adapter.dump_json(value, by_alias=True).decode()


def one_argument(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": {name: inner}, "required": [name], **definitions}


def _checked_by(schema: dict[str, Any]) -> Any:
    """A type whose values fit a JSON schema. A `$ref` is never fetched."""
    import jsonschema  # Here, since it is slow to import and few agents need it.
    import referencing

    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"This is not a JSON schema, at {error.json_path}: {error.message}.") from None
    validator = kind(schema, registry=referencing.Registry())

    def check(value: Any) -> object:
        if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
            raise ValueError(f"{error.json_path}: {error.message}")
        return value

    return Annotated[Any, AfterValidator(check)]
