"""The parts of a tool call that a replay runs again, and the recorded parts that it puts in their place."""

import copy
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

from google.genai.types import FunctionDeclaration, Part
from pydantic import TypeAdapter

from rxadk.context import Context
from rxadk.data import Event, EventActions, State
from rxadk.data.internal import clone, json_safe
from rxadk.plugins.internal import NOT_RECORDED, Json, is_agent_call
from rxadk.tools import BaseTool, FunctionTool
from rxadk.tools.internal import REJECTED, FinalAnswerTool, TransferTool

GOES_AHEAD = object()
_MOST_VERSIONS = 1000


class ListedTool(BaseTool):
    """A tool that a toolset's server listed."""

    def __init__(self, listed: Json) -> None:
        declared = listed["declaration"]
        self._declaration = FunctionDeclaration.model_validate(clone(declared)) if declared else None
        description = (declared or {}).get("description", "")
        super().__init__(listed["name"], description, is_long_running=listed["is_long_running"])

    def declaration(self) -> FunctionDeclaration | None:
        return self._declaration

    def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        raise RuntimeError(f"Tool {self.name!r} is from a recording, and cannot be called directly.")


class _ReachedError(Exception):
    """Raised in the place of a `FunctionTool`'s function."""


def runs_again(tool: BaseTool) -> bool:
    """These touch nothing outside the run. The agents package has one for a name that the model made up."""
    is_the_runtimes = type(tool).__module__.startswith("rxadk.agents.")
    return is_agent_call(tool) or isinstance(tool, TransferTool | FinalAnswerTool) or is_the_runtimes


async def checked(tool: BaseTool, args: Json, context: Context) -> Any:
    """`GOES_AHEAD`, or what a `FunctionTool` gives instead after checking its arguments and its confirmation."""

    def reached(*_: object, **__: object) -> None:
        raise _ReachedError

    if not isinstance(tool, FunctionTool) or not _only_calls_its_function(tool):
        return GOES_AHEAD
    without_function = copy.copy(tool)
    without_function.func = reached
    try:
        return await without_function.run_async(args, context)
    except _ReachedError:
        return GOES_AHEAD


def lacked_confirmation(line: Json, tool: BaseTool) -> bool:
    """Whether the recorded call was stopped by `require_confirmation`, so that its function gave no result."""
    asked = line.get("actions", {}).get("requested_tool_confirmations", {}).values()
    was_asked = f"Approve or reject the call to {tool.name}." in [each.get("hint") for each in asked]
    return _only_calls_its_function(tool) and (was_asked or line.get("result") == REJECTED)


def _only_calls_its_function(tool: BaseTool) -> bool:
    return type(tool).run_async is FunctionTool.run_async and "run_async" not in vars(tool)


async def take_actions(line: Json, context: Context) -> None:
    """Make the tool's state writes, and take its other actions."""
    if not line.get("actions"):
        return
    actions = EventActions.model_validate(clone(line["actions"]))
    for key, value in actions.state_delta.items():
        value = State.REMOVED if value == State.REMOVED else value
        if key in line.get("as_stored", ()) and value is not State.REMOVED:  # Whoever writes it meanwhile.
            context.state.modify(key, partial(lambda new, stored: new, value))
        else:
            context.state[key] = value
    for asked in actions.requested_tool_confirmations.values():  # The call has a new id.
        context.request_confirmation(asked.hint, asked.payload)
    # Their contents are not recorded, but a later request may list them, and a later save gets the next version.
    for name, version in (
        actions.artifact_delta.items() if context.invocation_context.artifact_service else ()
    ):
        for _ in range(min(version + 1, _MOST_VERSIONS)):
            if await context.save_artifact(name, Part(text=NOT_RECORDED)) >= version:
                break
    actions.state_delta, actions.requested_tool_confirmations = {}, {}
    context.actions.merge(actions)


def progress_event(recorded: Json, context: Context) -> Event:
    event = Event.model_validate(clone(recorded) | {"invocation_id": context.invocation_id})
    if event.progress and event.author == context.agent_name:
        event.progress.function_call_id = context.function_call_id or ""
    elif event.branch:  # It is from an `AgentTool`'s agent, and its branch ends in the call's name and id.
        before, _, after = event.branch.partition("@")
        event.branch = f"{before}@{context.function_call_id}{after[len(after.partition('.')[0]) :]}"
    return event


def result_of(line: Json, tool: BaseTool) -> Any:
    if isinstance(parts := line.get("parts"), list):
        return [Part.model_validate(clone(each)) for each in parts]
    if parts is not None:
        return Part.model_validate(clone(parts))
    result = clone(line.get("result") or {})
    if not line.get("is_bare"):
        return result
    value = result.get("result")
    # ADK shows hooks the very object that a tool returned, such as a Pydantic model.
    with suppress(Exception):
        declared = TypeAdapter(get_type_hints(vars(tool)["func"])["return"]).validate_python(value)
        if not isinstance(declared, dict) and repr(json_safe(declared)) == repr(value):
            return declared
    return result if isinstance(value, dict) else value
