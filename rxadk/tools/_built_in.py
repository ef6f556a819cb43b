"""Tools that steer the run."""

from collections.abc import Sequence
from typing import Any

from google.genai.types import FunctionDeclaration
from pydantic import TypeAdapter, ValidationError

from rxadk.hooks import Context
from rxadk.tools._base import BaseTool
from rxadk.tools._parameters import UntitledSchema, correction


def exit_loop(tool_context: Context) -> None:
    """Leave the loop. Call this only when your instructions say that the work is done."""
    tool_context.actions.escalate = True
    tool_context.actions.skip_summarization = True


class SchemaTool(BaseTool):
    """A tool whose parameters are a ready JSON schema."""

    def __init__(self, name: str, description: str, schema: dict[str, Any]) -> None:
        super().__init__(name, description)
        self._declaration = FunctionDeclaration(
            name=name, description=description, parameters_json_schema=schema
        )

    def declaration(self) -> FunctionDeclaration:
        return self._declaration


def one_argument(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": {name: inner}, "required": [name], **definitions}


class TransferTool(SchemaTool):
    def __init__(self, targets: Sequence[str]) -> None:
        super().__init__(
            "transfer_to_agent",
            "Hand the conversation to another agent that suits the request better.",
            one_argument("agent_name", {"type": "string", "enum": list(targets)}),
        )
        self._targets = targets

    def run_async(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any]:
        if not isinstance(name := args.get("agent_name"), str):
            return {"error": f"Give agent_name, one of: {', '.join(self._targets)}."}
        tool_context.actions.transfer_to_agent = name
        return {}


class Schema:
    """An agent's input or output schema: any type that Pydantic knows, or a JSON schema as a dict."""

    def __init__(self, schema: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(Any if isinstance(schema, dict) else schema)
        self.json = (
            schema if isinstance(schema, dict) else self._adapter.json_schema(schema_generator=UntitledSchema)
        )
        self._is_object = self.json.get("type") == "object"

    def parse(self, text: str) -> Any:
        """`text` as plain JSON values. Raises ValidationError."""
        return self._adapter.dump_python(self._adapter.validate_json(text), mode="json")

    def as_parameters(self, name: str) -> dict[str, Any]:
        """A tool's parameters must be an object, so any other schema becomes its one argument."""
        return self.json if self._is_object else one_argument(name, self.json)

    def text_from(self, args: dict[str, Any], name: str) -> str:
        """The JSON text for arguments that follow `as_parameters(name)`. Raises ValidationError."""
        value = self._adapter.validate_python(args if self._is_object else args.get(name))
        return self._adapter.dump_json(value, by_alias=True).decode()


class FinalAnswerTool(SchemaTool):
    """Carries the output schema for models that refuse a response schema beside tools."""

    NAME = "set_model_response"

    def __init__(self, schema: Schema) -> None:
        super().__init__(
            self.NAME, "Give your final answer, in the required form.", schema.as_parameters("response")
        )
        self._schema = schema

    def run_async(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any]:
        try:
            return {"response": self._schema.text_from(args, "response")}
        except ValidationError as error:
            return correction(self.name, error)
