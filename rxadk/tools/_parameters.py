"""A function's parameters as a JSON schema for the model, and as a check on what the model sends."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, create_model

from rxadk.context import ReadonlyContext
from rxadk.tools._arguments import only_known, validated
from rxadk.tools._docstring import split_docstring
from rxadk.tools._schema import UntitledSchema
from rxadk.tools._unknown_fields import refuse_unknown_fields

_CONTEXT_NAMES = dict.fromkeys(("ToolContext", "CallbackContext", "Context"), ReadonlyContext)


class Parameters:
    """All that is derived from a function's signature and docstring. Tools share it, so it never changes."""

    def __init__(self, tool_name: str, docstring: str, parameters: Sequence[inspect.Parameter]) -> None:
        self.context_name = next((each.name for each in parameters if _is_context(each)), None)
        asked = [
            each
            for each in parameters
            if each.name != self.context_name and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self.positional_only = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.description, descriptions = split_docstring(
            docstring, {self.context_name, *(each.name for each in asked)}
        )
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
        self._takes_any = takes_any
        self._known = frozenset(self._names.values())
        self._optional = {each.name for each in asked} - set(self.schema.get("required", ()))

    def validate(self, args: dict[str, Any], sent_by_model: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments. Raises ValidationError."""
        if not self._takes_any:
            args = only_known(args, self._known, sent_by_model)
        validate = functools.partial(validated, self._model.__pydantic_validator__, args, self._optional)
        model = validate()
        refuse_unknown_fields(args, sent_by_model, self.schema, validate)
        return {self._names[key]: value for key, value in model.__dict__.items()} | (model.model_extra or {})


def parameters_of(function: Callable[..., Any], tool_name: str, docstring: str) -> Parameters:
    """Remembered by signature, since a service may define its tools anew for each request."""
    parameters = tuple(_resolved_parameters(function, tool_name))
    if all(_is_constant(each.default) and _is_hashable(each.annotation) for each in parameters):
        # Their text is part of the key, since 1 == True and Literal["a", "b"] == Literal["b", "a"].
        return _remembered(tool_name, docstring, parameters, repr(parameters))
    return Parameters(tool_name, docstring, parameters)


@functools.lru_cache(maxsize=512)
def _remembered(
    tool_name: str, docstring: str, parameters: tuple[inspect.Parameter, ...], _as_text: str
) -> Parameters:
    return Parameters(tool_name, docstring, parameters)


def _is_constant(default: object) -> bool:
    """Any other default may be changed later, or be a live object that a cache must not keep."""
    return default is None or isinstance(default, str | int | float | Enum | type)


def _is_hashable(hint: object) -> bool:
    try:
        hash(hint)
    except TypeError:
        return False
    return True


def _resolved_parameters(function: Callable[..., Any], tool_name: str) -> Iterator[inspect.Parameter]:
    """With hints resolved one by one: the context's and the result's may name types that only checkers import."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "tool_context" or isinstance(parameter.annotation, type):
            yield parameter
            continue
        target = inspect.unwrap(getattr(function, "func", function))
        scope = getattr(target, "__globals__", None) or getattr(inspect.getmodule(target), "__dict__", {})
        holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            hint = typing.get_type_hints(holder, _CONTEXT_NAMES | scope, include_extras=True)["hint"]
        except NameError as error:
            raise TypeError(
                f"Tool {tool_name!r}: the type of {parameter.name!r} cannot be resolved ({error}). "
                "Define or import that type at the top level of the tool's module."
            ) from None
        yield parameter.replace(annotation=hint)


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
