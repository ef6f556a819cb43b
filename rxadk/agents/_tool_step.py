"""One response's tool calls, with their hooks."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.genai.types import FunctionCall, Part

from rxadk.agents._confirmation import Question, asking_event
from rxadk.agents._events import new_event
from rxadk.context import Context, InvocationContext, LlmCallsLimitExceededError
from rxadk.data import Event, EventActions, ToolExecutionMode
from rxadk.data.internal import clone, content, json_safe, result_part, text_part
from rxadk.records import Outcome, ToolRecord
from rxadk.records.internal import note_origin, record_never_asked, recorded
from rxadk.rx import Maybe, Single
from rxadk.rx.internal import enter_loop, stop_if_disposed
from rxadk.tools import BaseTool
from rxadk.tools.internal import REJECTED, FinalAnswerTool, tool_result

Result = dict[str, Any]

AWAITING = {"error": "This tool call needs a person's confirmation, which has been asked for."}


class _UnknownTool(BaseTool):
    """Stands in for a name that the model made up, so that hooks see the call like any other."""

    def __init__(self, name: str, known: Sequence[str]) -> None:
        super().__init__(name, "Tool not found")
        self.error = LookupError(
            f"Tool {name!r} not found. The available tools are: {', '.join(known) or 'none'}."
        )

    def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        raise self.error


class ToolCall:
    def __init__(
        self,
        invocation: InvocationContext,
        tools: Mapping[str, BaseTool],
        call: FunctionCall,
        answer: Question | None = None,
    ) -> None:
        self.call, self._answer = call, answer
        self.tool = tools.get(call.name or "") or _UnknownTool(call.name or "", list(tools))
        self.context = Context(
            invocation, function_call_id=call.id, tool_confirmation=answer and answer.confirmation
        )
        self.result: Result | None = None
        self._args = clone(call.args) if call.args else {}
        self._plugins, self._agent = invocation.plugin_manager, invocation.agent
        self._tool_ran = self._tool_asked = False
        self._over_limit: Exception | None = None

    async def run(self) -> bool:
        step = (self.tool, self._args, self.context)
        try:
            answer = await self._plugins.before_tool_callback(*step).switch_if_empty(
                self._agent._ask("before_tool", self.context, *step)
            )
            result = clone(answer) if answer is not None else self._held_back() or await self._wrapped_tool()
        except LlmCallsLimitExceededError:
            raise
        except Exception as error:
            result = await self._recovered(error)
        finally:
            if not self._tool_ran:
                record_never_asked(ToolRecord, self.tool.name, self.context, args=self._args)
        answer = await self._plugins.after_tool_callback(*step, result).switch_if_empty(
            self._agent._ask("after_tool", self.context, *step, result)
        )
        self.result = self._as_json(result if answer is None else answer)
        return True

    def question(self) -> Question | None:
        actions = self.context._actions
        asked = actions and actions.requested_tool_confirmations.get(self.call.id or "")
        return Question(self.call, asked, from_hook=not self._tool_asked) if asked else None

    def _held_back(self) -> Result | None:
        """A hook that asks for confirmation need not also answer, nor check for a rejection."""
        if self.question():
            return dict(AWAITING)
        if self._answer and self._answer.from_hook and not self._answer.confirmation.confirmed:
            return dict(REJECTED)
        return None

    async def _wrapped_tool(self) -> Result:
        result = await self._plugins.wrap_tool(self.tool, self._args, self.context, self._source(self._args))
        if self._over_limit is not None:
            raise self._over_limit
        return result

    def _source(self, args: dict[str, Any]) -> Single[Result]:
        source: Single[Result] = Single(lambda: self._attempt(args))
        source._with_input = self._source
        return source

    async def _attempt(self, args: dict[str, Any]) -> Result:
        stop_if_disposed()
        self._tool_ran = True
        try:
            with recorded(ToolRecord, self.tool.name, self.context, args=args) as record:
                value = await tool_result(self.tool._run_tool(clone(args), self.context))
                self._tool_asked = self.question() is not None
                result = dict(AWAITING) if value is None and self._tool_asked else self._as_result(value)
                record.update(result=result, outcome=Outcome.ANSWERED)
        except LlmCallsLimitExceededError as error:  # An AgentTool's. An endless retry would spin on it.
            self._over_limit = error
            return {}
        except Exception as error:
            note_origin(error, f"tool {self.tool.name!r} of agent {self._agent.name!r}")
            raise
        return result

    def _recovered(self, error: Exception) -> Single[Result]:
        step = (self.tool, self._args, self.context, error)
        is_unknown = isinstance(self.tool, _UnknownTool) and error is self.tool.error
        unanswered: Single[Result] = Single.just({"error": str(error)}) if is_unknown else Single.error(error)
        answer: Maybe[Result] = self._plugins.on_tool_error_callback(*step).switch_if_empty(
            self._agent._ask("on_tool_error", self.context, *step)
        )
        return answer.map(clone).switch_if_empty(unanswered)

    def _as_result(self, value: object) -> Result:
        if value is None:
            return {}
        # Parts stay whole for the after-tool hooks, which may attach them to the next request.
        if isinstance(value, Part) or (
            isinstance(value, list) and value and all(isinstance(each, Part) for each in value)
        ):
            return {"result": clone(value)}
        plain = self._as_json(value)
        return plain if isinstance(plain, dict) else {"result": plain}

    def _as_json(self, value: object) -> Any:
        try:
            return json_safe(value)
        except (ValueError, TypeError) as error:
            raise TypeError(
                f"The result of tool {self.tool.name!r} cannot be sent to a model: {error}. "
                "Return JSON values, dataclasses or Pydantic models."
            ) from error


async def run_tools(invocation: InvocationContext, calls: list[ToolCall]) -> list[Event]:
    """The events that follow the calls: their merged results, then any question or final answer."""
    if len(calls) == 1 or invocation.run_config.tool_execution_mode is ToolExecutionMode.SEQUENTIAL:
        for call in calls:
            await call.run()
    else:
        await enter_loop()  # On a loop, blocking tools go to threads and so overlap.
        await Single.zip(*(Single(call.run) for call in calls))
    actions = _merged([call.context._actions for call in calls if call.context._actions])
    parts = [
        result_part(call.call, call.result or {})
        for call in calls
        if call.result or not call.tool.is_long_running
    ]
    events = []
    if parts:
        message = content("user", parts)
        events.append(new_event(invocation, id=calls[0].context.event_id, content=message, actions=actions))
    elif actions:
        invocation.actions.merge(
            EventActions(state_delta=actions.state_delta, artifact_delta=actions.artifact_delta)
        )
    if questions := [question for call in calls if (question := call.question())]:
        events.append(asking_event(invocation, questions))
    elif (text := _final_answer(calls)) is not None:
        events.append(new_event(invocation, content=content("model", [text_part(text)])))
    return events


def _final_answer(calls: list[ToolCall]) -> str | None:
    answers = (
        (call.result or {}).get("response") for call in calls if isinstance(call.tool, FinalAnswerTool)
    )
    return next((answer for answer in answers if isinstance(answer, str)), None)


def _merged(actions: list[EventActions]) -> EventActions | None:
    for later in actions[1:]:
        actions[0].merge(later)
    return actions[0] if actions else None
