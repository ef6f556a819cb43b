"""`FunctionTool`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from google.genai.types import FunctionDeclaration
from pydantic import ValidationError

from rxadk.context import Context
from rxadk.data.internal import clone, replace
from rxadk.rx import Maybe
from rxadk.rx.internal import settled
from rxadk.tools._arguments import correction
from rxadk.tools._base import BaseTool, call_blocking, cold, sent_by_model, tool_result
from rxadk.tools._judged import as_plain
from rxadk.tools._parameters import parameters_of
from rxadk.tools._streaming import last_reported

REJECTED = {"error": "This tool call was rejected."}

_VALID_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,127}", re.ASCII)
_DECLARATION = FunctionDeclaration()


class FunctionTool(BaseTool):
    """A plain, async or Rx function as a tool, described by its type hints and docstring.

    A parameter named `tool_context`, or typed as one, gets the context and is hidden from the model.
    `require_confirmation` is a flag, or a function of any of the tool's arguments. With `streaming`, each item
    of the function's generator or observable goes to the caller as progress, and the last is the result.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        require_confirmation: bool | Callable[..., Any] = False,
        is_long_running: bool = False,
        streaming: bool = False,
    ) -> None:
        if not callable(func):
            raise TypeError(f"A tool must be a function, a BaseTool or a BaseToolset, not {func!r}.")
        described = func.func if isinstance(func, functools.partial) else func
        name = name or str(getattr(described, "__name__", type(described).__name__))
        if not _VALID_NAME.fullmatch(name):
            raise ValueError(f'{name!r} cannot name a tool. Write FunctionTool(function, name="like_this").')
        self._parameters = parameters_of(func, name, inspect.getdoc(described) or "")
        super().__init__(name, description or self._parameters.description, is_long_running=is_long_running)
        self.func = func
        self.require_confirmation = require_confirmation
        self.streaming = streaming
        is_subclassed = type(self).run_async is not FunctionTool.run_async
        self.uses_context = streaming or is_subclassed or self._parameters.context_name is not None
        self._is_async = any(map(inspect.iscoroutinefunction, (described, type(described).__call__)))
        schema = clone(self._parameters.schema)  # Other tools share the original.
        self._declaration = replace(
            _DECLARATION, name=name, description=self.description, parameters_json_schema=schema
        )

    def declaration(self) -> FunctionDeclaration:
        """The name, description and JSON schema that the model is given."""
        return self._declaration

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context) -> Maybe[Any]:
        """Validate `args` and call the function. Invalid ones give a result that tells the model what to fix."""
        return Maybe(lambda: self._run(args, tool_context))

    def validated_args(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any] | None:
        """The function's keyword arguments, with their defaults, in JSON's types."""
        try:
            judged: dict[str, Any] = as_plain(self._parameters.validate(args, sent_by_model(tool_context)))
        except ValidationError:
            return None if type(self).run_async is FunctionTool.run_async else args
        return args | judged

    async def _run(self, args: dict[str, Any], context: Context) -> Any:
        try:
            keywords = self._parameters.validate(args, sent_by_model(context))
        except ValidationError as error:
            return correction(self.name, error)
        if self._parameters.context_name:
            keywords[self._parameters.context_name] = context
        if self.require_confirmation:
            # An answer stands, even if the rule that asked for it would no longer ask.
            if (answer := context.tool_confirmation) is not None and not answer.confirmed:
                return REJECTED
            if answer is None and await self._needs_confirmation(keywords, context):
                context.request_confirmation(f"Approve or reject the call to {self.name}.")
                return None
        positional = [keywords.pop(parameter.name) for parameter in self._parameters.positional_only]
        call = functools.partial(self.func, *positional, **keywords)
        returned = call() if self._is_async else await call_blocking(call, context, streams=self.streaming)
        return await (last_reported(returned, context) if self.streaming else tool_result(returned))

    async def _needs_confirmation(self, keywords: dict[str, Any], context: Context) -> bool:
        if not callable(self.require_confirmation):
            return True
        wanted = inspect.signature(self.require_confirmation).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
            keywords = {
                name: value
                for name, value in ({"tool_context": context} | keywords).items()
                if name in wanted
            }
        return bool(await settled(self.require_confirmation(**keywords)))


class LongRunningFunctionTool(FunctionTool):
    """A tool whose real result the caller sends later, as a function response in a new message.

    If the function returns nothing the run ends there; otherwise the model sees that interim result.
    """

    def __init__(self, func: Callable[..., Any], **options: Any) -> None:
        super().__init__(func, is_long_running=True, **options)
