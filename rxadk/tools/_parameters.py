"""A function's parameters as a JSON schema for the model, and as a check on what the model sends."""

import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from rxadk.context import ReadonlyContext
from rxadk.tools._schema import UntitledSchema

_CONTEXT_NAMES = dict.fromkeys(("ToolContext", "CallbackContext", "Context"), ReadonlyContext)


class Parameters:
    def __init__(
        self, function: Callable[..., Any], tool_name: str, docs: docstring_parser.Docstring
    ) -> None:
        parameters = _parameters(function, tool_name)
        self.context_name = next((each.name for each in parameters if _is_context(each)), None)
        asked = [
            each
            for each in parameters
            if each.name != self.context_name and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self.positional_only = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        descriptions = {each.arg_name: each.description for each in docs.params}
        # Fields are numbered and aliased, because a parameter may be called `schema`, `copy` or `_id`.
        self._names = {f"p{index}": each.name for index, each in enumerate(asked)}
        fields: dict[str, Any] = {
            key: _field(each, descriptions.get(each.name))
            for key, each in zip(self._names, asked, strict=True)
        }
        try:
            self._model = create_model(
                tool_name, __config__=ConfigDict(extra="allow" if takes_any else "ignore"), **fields
            )
            self.schema = self._model.model_json_schema(schema_generator=UntitledSchema)
        except PydanticUserError as error:
            raise TypeError(
                f"Tool {tool_name!r} has a parameter that a model cannot send as JSON. Use JSON types, "
                f"dataclasses or Pydantic models, and name the context parameter tool_context. ({error.message})"
            ) from None
        self.schema.pop("title", None)

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments. Raises ValidationError."""
        model = self._model.model_validate(args)
        return {self._names[key]: value for key, value in model.__dict__.items()} | (model.model_extra or {})


def correction(tool_name: str, error: ValidationError) -> dict[str, Any]:
    """A result that tells the model what to fix."""
    faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:20])
    return {"error": f"Invalid arguments for {tool_name}: {faults}. Correct them and call it again."}


def _parameters(function: Callable[..., Any], tool_name: str) -> list[inspect.Parameter]:
    """With hints resolved one by one: the context's and the result's may name types that only checkers import."""
    target = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(target, "__globals__", None) or getattr(inspect.getmodule(target), "__dict__", {})
    resolved = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "tool_context" and parameter.annotation is not parameter.empty:
            holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
            try:
                hint = typing.get_type_hints(holder, _CONTEXT_NAMES | scope, include_extras=True)["hint"]
            except NameError as error:
                raise TypeError(
                    f"Tool {tool_name!r}: the type of {parameter.name!r} cannot be resolved ({error}). "
                    "Define or import that type at the top level of the tool's module."
                ) from None
            parameter = parameter.replace(annotation=hint)
        resolved.append(parameter)
    return resolved


def _is_context(parameter: inspect.Parameter) -> bool:
    kinds = typing.get_args(parameter.annotation) or (parameter.annotation,)
    return parameter.name == "tool_context" or any(
        isinstance(kind, type) and ReadonlyContext in kind.__mro__ for kind in kinds
    )


def _field(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    if default is None:
        hint = typing.Optional[hint]  # noqa: UP045 - the hint need not support `|`.
    notes = [Field(description=description)] if description else []
    return Annotated[(hint, Field(alias=parameter.name), *notes)], default
