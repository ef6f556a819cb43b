"""A request's tools under the names and schemas that OpenAI accepts, and the way back from those."""

import re
from typing import Any

from google.genai import types

from rxadk.data.internal import peek
from rxadk.models._schemas import WRAPPED, Json, needs_wrapping, parameters_schema, with_object_root
from rxadk.models._tool_names import sent_name

_ACCEPTED_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TOOL_CHOICES = {"ANY": "required", "NONE": "none"}


class ChatTools:
    """Only the server sees the mapped names and arguments. Hooks, tools and the session have the real ones."""

    def __init__(self, config: types.GenerateContentConfig) -> None:
        self._calling = config.tool_config and config.tool_config.function_calling_config
        self._declared = {
            each.name or "": each for tool in config.tools or () for each in _declarations(tool)
        }
        self._schemas = {name: parameters_schema(each) for name, each in self._declared.items()}
        self._real_names = {_sent_name(name): name for name in self._declared}

    def fields(self) -> Json:
        """`tools` and `tool_choice`, for the body."""
        allowed = self._calling and self._calling.allowed_function_names
        tools = [self._function(name) for name in self._declared if not allowed or name in allowed]
        choice = self._calling and self._calling.mode and _TOOL_CHOICES.get(self._calling.mode.value)
        return {"tools": tools, **({"tool_choice": choice} if choice else {})} if tools else {}

    def as_sent(self, name: str, args: Json) -> tuple[str, Json]:
        """An earlier call's name and arguments, as the server knows them."""
        return _sent_name(name), {WRAPPED: args} if self._is_wrapped(name) else args

    def as_meant(self, sent: str, args: Json) -> tuple[str, Json]:
        """The real name and arguments of a call that the server made."""
        name = self._real_names.get(sent, sent)
        is_wrapped = self._is_wrapped(name) and args.keys() == {WRAPPED} and isinstance(args[WRAPPED], dict)
        return name, args[WRAPPED] if is_wrapped else args

    def _is_wrapped(self, name: str) -> bool:
        return name in self._schemas and needs_wrapping(self._schemas[name])

    def _function(self, name: str) -> Json:
        function = {
            "name": _sent_name(name),
            "description": self._declared[name].description or "",
            "parameters": with_object_root(self._schemas[name]),
        }
        return {"type": "function", "function": function}


def _sent_name(name: str) -> str:
    return sent_name(name, _ACCEPTED_NAME)


def _declarations(tool: Any) -> list[types.FunctionDeclaration]:
    tool = types.Tool.model_validate(tool) if isinstance(tool, dict) else tool
    others = [name for name, value in vars(tool).items() if value and name != "function_declarations"]
    if others:
        raise ValueError(f"The tool {others[0]!r} is built into Gemini, and no other model can run it.")
    return peek(tool.function_declarations or [])
