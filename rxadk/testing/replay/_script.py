"""One recorded run, in the place of the models, the tools and the servers of toolsets."""

import copy
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from typing import Any

from google.genai.types import FunctionDeclaration, Part

from rxadk.context import Context, ReadonlyContext
from rxadk.data import Event, EventActions, LlmRequest, LlmResponse, State, ToolConfirmation
from rxadk.data.internal import clone
from rxadk.plugins.internal import Capture, Json, is_agent_call
from rxadk.rx import Completable, Flowable, Maybe
from rxadk.testing.replay._errors import Errors
from rxadk.testing.replay._sameness import Sameness
from rxadk.testing.replay._turns import Turns
from rxadk.tools import BaseTool, BaseToolset, FunctionTool
from rxadk.tools.internal import REJECTED, FinalAnswerTool, TransferTool, tool_result

# What a call asks, as opposed to what it gets.
ASKED = {"model": "request", "tool": "args"}


class Script:
    """Answers each call with its recorded line. `stop` ends the run, as a caller does who leaves."""

    def __init__(
        self, lines: list[Json], errors: Errors, sameness: Sameness, stop: Callable[[], None]
    ) -> None:
        self.lines, self.errors, self.turns = lines, errors, Turns(lines)
        self.capture: Capture | None = None
        self.pairs: dict[int, Json] = {}  # From the id of a replayed call's line to its recorded one.
        self.unanswered: list[str] = []
        self.was_cancelled = lines[-1]["outcome"] == "cancelled"
        self._sameness, self._stop = sameness, stop
        self._unused: dict[tuple[str, str, str | None], list[Json]] = {}
        for line in lines:
            if line["type"] in (*ASKED, "toolset"):
                self._unused.setdefault((line["type"], line["agent"], line.get("name")), []).append(line)
        self._answers = {
            (line["plugin"], line["hook"], line["agent"], line["asked"]): line
            for line in lines
            if line["type"] == "answer"
        }
        self._asked: Counter[tuple[str, str, str]] = Counter()
        self._to_come = sum(line["type"] in (*ASKED, "stored", "sent") for line in lines)

    def count_step(self) -> bool:
        """Note a call that has played, or a stored or sent event. True if the recorded caller left after it."""
        self._to_come -= 1
        return self.was_cancelled and self._to_come == 0

    def answer_of(self, plugin: str, hook: str, agent: str) -> Json:
        """What a plugin that is not run did when it was asked this time. Empty if it passed."""
        self._asked[plugin, hook, agent] += 1
        return self._answers.get((plugin, hook, agent, self._asked[plugin, hook, agent]), {})

    def call_model(self, context: Context, request: LlmRequest) -> Flowable[LlmResponse]:
        if (line := self._claim(context, "model")) is None:
            return self._no_answer(f"a call to model {request.model!r} by agent {context.agent_name!r}")
        return Flowable(lambda: self._responses(line)).do_finally(lambda: self.turns.end(line))

    def call_tool(self, tool: BaseTool, args: dict[str, Any], context: Context) -> Maybe[Any]:
        what = f"a call to tool {tool.name!r} by agent {context.agent_name!r}"
        if (line := self._claim(context, "tool")) is None:
            return self._no_answer(what).first_element()
        return Maybe(lambda: self._result(line, tool, args, context, what)).do_finally(
            lambda: self.turns.end(line)
        )

    def list_tools(self, toolset: BaseToolset, context: ReadonlyContext) -> Any:
        if toolset.in_replay != "recorded":
            return toolset.get_tools(context)
        if not (listings := self._unused.get(("toolset", context.agent_name, None))):
            return self._no_answer(
                f"a list of the tools in {type(toolset).__name__} for agent {context.agent_name!r}"
            )
        return [_ListedTool(each) for each in listings.pop(0)["tools"]]

    def _claim(self, context: Context, kind: str) -> Json | None:
        """The recorded call that asked the same, or else the next of its agent. Parallel calls need the first."""
        begun = next(reversed(self.capture.calls.values()), None) if self.capture else None
        if begun is None or begun.context is not context:  # It is made in a runner that was not recorded.
            return None
        asked, field = begun.line, ASKED[kind]
        if not (unused := self._unused.get((kind, asked["agent"], asked.get("name")))):
            return None
        fitting = (
            at for at, line in enumerate(unused) if self._sameness.is_same(field, line[field], asked[field])
        )
        line = self.pairs[id(asked)] = unused.pop(next(fitting, 0) if len(unused) > 1 else 0)
        self.turns.begin(line)
        return line

    def _no_answer(self, what: str) -> Flowable[Any]:
        if not (
            self.was_cancelled and self._to_come <= 0
        ):  # Else it is past the point where the caller left.
            self.unanswered.append(what)
        self._stop()
        return Flowable.never()

    async def _responses(self, line: Json) -> AsyncGenerator[LlmResponse, None]:
        responses = line["responses"]
        if not responses:
            self._played()
        for each in responses:
            await _pause(each["wait"])
            if each is responses[-1]:
                if "error" not in line:
                    await self._take_turn(line)
                self._played()
            yield LlmResponse.model_validate(clone(each["response"]))
        await self._ending(line)

    async def _result(self, line: Json, tool: BaseTool, args: Json, context: Context, what: str) -> Any:
        if is_agent_call(tool) or _is_part_of_the_runtime(tool):
            self._played()
            return await tool_result(tool._run_tool(args, context))
        if (held_back := await _held_back(tool, args, context)) is not _REACHED:
            self._played()
            return held_back
        if _was_held_back(line, tool):
            await self._no_answer(
                f"{what}, which did not run then, for want of a confirmation"
            ).ignore_elements()
        for each in line.get("progress", ()):
            await _pause(each["wait"])
            await context._send(_progress(each["event"], context))
        if line.get("cancelled"):
            _act(line, context)
        self._played()
        try:
            await self._ending(line)
        except Exception:
            _act(line, context)
            raise
        _act(line, context)
        if (parts := line.get("parts")) is not None:
            return (
                [Part.model_validate(each) for each in parts]
                if isinstance(parts, list)
                else Part.model_validate(parts)
            )
        return clone(line.get("result"))

    async def _ending(self, line: Json) -> None:
        if line.get("cancelled"):
            await Completable.never()
        await _pause(line.get("wait", 0))
        await self._take_turn(line)
        if "error" in line:
            raise self.errors.rebuilt(line["error"])

    async def _take_turn(self, line: Json) -> None:
        await self.turns.wait_for_turn(line)
        self.turns.end(line)

    def _played(self) -> None:
        if self.count_step():
            self._stop()


class _ListedTool(BaseTool):
    def __init__(self, listed: Json) -> None:
        declared = listed["declaration"]
        self._declaration = declared and FunctionDeclaration.model_validate(clone(declared))
        description = (declared or {}).get("description", "")
        super().__init__(listed["name"], description, is_long_running=listed["is_long_running"])

    def declaration(self) -> FunctionDeclaration | None:
        return self._declaration

    def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        raise RuntimeError(f"Tool {self.name!r} is from a recording, and cannot be called directly.")

    def _may_report(self) -> bool:
        return True


class _ReachedError(Exception):
    """Raised in the place of a `FunctionTool`'s function."""


_REACHED = object()


async def _held_back(tool: BaseTool, args: Json, context: Context) -> Any:
    """A `FunctionTool` checks its arguments and asks for confirmation before it calls. That much runs again."""

    def reached(*_: object, **__: object) -> None:
        raise _ReachedError

    if not isinstance(tool, FunctionTool) or not _only_calls_its_function(tool):
        return _REACHED
    without_function = copy.copy(tool)
    without_function.func = reached
    try:
        return await without_function.run_async(args, context)
    except _ReachedError:
        return _REACHED


def _only_calls_its_function(tool: FunctionTool) -> bool:
    return type(tool).run_async is FunctionTool.run_async and "run_async" not in vars(tool)


def _was_held_back(line: Json, tool: BaseTool) -> bool:
    if not isinstance(tool, FunctionTool) or not _only_calls_its_function(tool):
        return False
    asked = line.get("actions", {}).get("requested_tool_confirmations", {}).values()
    hints = [each.get("hint") for each in asked]
    return line.get("result") == REJECTED or f"Approve or reject the call to {tool.name}." in hints


def _is_part_of_the_runtime(tool: BaseTool) -> bool:
    """These touch nothing outside the run."""
    return isinstance(tool, TransferTool | FinalAnswerTool) or type(tool).__module__.startswith(
        "rxadk.agents."
    )


def _act(line: Json, context: Context) -> None:
    """Make the tool's state writes, and take its other actions."""
    if "actions" not in line:
        return
    actions = EventActions.model_validate(clone(line["actions"]))
    for key, value in actions.state_delta.items():
        if value == State.REMOVED and key in context.state:
            del context.state[key]
        else:
            context.state[key] = value
    asked: ToolConfirmation
    for asked in actions.requested_tool_confirmations.values():  # The call has a new id.
        context.request_confirmation(asked.hint, asked.payload)
    actions.state_delta, actions.requested_tool_confirmations = {}, {}
    context.actions.merge(actions)


def _progress(recorded: Json, context: Context) -> Event:
    event = Event.model_validate(clone(recorded) | {"invocation_id": context.invocation_id})
    if event.progress and event.author == context.agent_name:
        event.progress.function_call_id = context.function_call_id or ""
    return event


def _pause(seconds: float) -> Completable:
    return Completable.timer(seconds) if seconds else Completable.complete()
