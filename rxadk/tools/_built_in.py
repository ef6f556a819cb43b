"""Tools that steer the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from google.genai.types import FunctionDeclaration
from pydantic import ValidationError

from rxadk.context import Context
from rxadk.tools._arguments import correction
from rxadk.tools._base import BaseTool, cold, sent_by_model
from rxadk.tools._schema import Schema, one_argument

if TYPE_CHECKING:
    from rxadk.agents import BaseAgent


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
        """The name, description and JSON schema that the model is given."""
        return self._declaration


def unknown_agent(name: str, source: BaseAgent) -> ValueError:
    known = ", ".join(agent.name for agent in source.root_agent.walk())
    return ValueError(
        f"Agent not found: {name!r}, to which {source.name!r} tried to transfer. There are: {known}."
    )


class TransferTool(SchemaTool):
    def __init__(self, targets: Sequence[str], is_forbidden: Callable[[BaseAgent], bool]) -> None:
        super().__init__(
            "transfer_to_agent",
            "Hand the conversation to another agent that suits the request better.",
            one_argument("agent_name", {"type": "string", "enum": list(targets)}),
        )
        self._targets = targets
        self._is_forbidden = is_forbidden
        self._invented: list[tuple[Exception, str]] = []

    def invented_in(self, error: Exception) -> str | None:
        """The name that the model made up, if that is what `error` is about."""
        return next((name for raised, name in self._invented if raised is error), None)

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any]:
        if not isinstance(name := args.get("agent_name"), str):
            return {"error": f"Give agent_name, one of: {', '.join(self._targets)}."}
        if (target := tool_context.agent.root_agent.find_agent(name)) is None:
            error = unknown_agent(name, tool_context.agent)
            self._invented.append((error, name))
            raise error
        if self._is_forbidden(target):
            return {
                "error": f"You may not transfer to {name}. Answer yourself, or choose from: {', '.join(self._targets)}."
            }
        tool_context.actions.transfer_to_agent = name
        return {}


class FinalAnswerTool(SchemaTool):
    """Carries the output schema for models that refuse a response schema beside tools."""

    NAME = "set_model_response"
    is_final_answer = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(
            self.NAME, "Give your final answer, in the required form.", schema.as_parameters("response")
        )
        self._schema = schema

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context) -> dict[str, Any]:
        try:
            return {"response": self._schema.text_from(args, "response", sent_by_model(tool_context))}
        except ValidationError as error:
            return correction(self.name, error)
