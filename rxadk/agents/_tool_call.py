"""One tool call, with its hooks."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from google.genai.types import FunctionCall, Part

from rxadk.agents._confirmation import Answer, Question, use_up
from rxadk.context import Context, InvocationContext, LlmCallsLimitExceededError
from rxadk.data.internal import clone, json_safe
from rxadk.records import Outcome, ToolRecord
from rxadk.records.internal import note_origin, record_moment, record_never_asked, recorded, replaying
from rxadk.rx import Maybe, Single
from rxadk.rx.internal import stop_if_disposed
from rxadk.tools import BaseTool
from rxadk.tools.internal import REJECTED, TransferTool, tool_result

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
        answer: Answer | None = None,
    ) -> None:
        self.call, self._answer = call, answer
        self.tool = tools.get(call.name or "") or _UnknownTool(call.name or "", list(tools))
        self.context = Context(
            invocation, function_call_id=call.id, tool_confirmation=answer and answer.confirmation
        )
        self.context._tool_name = self.tool.name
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
            if answer is None:
                result = self._held_back() or await self._wrapped_tool()
            else:  # Only an agent's own callback may answer with something other than a dict.
                result = clone(answer) if isinstance(answer, dict) else self._as_result(answer)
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
        if self._answer:  # If the tool did not run, this result is what records the refusal.
            self.context.invocation_context._run.approvals.pop(self._answer.id, None)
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
        if self._answer:
            await use_up(self._answer, self.context.invocation_context)
        self._tool_ran = True
        try:
            with recorded(ToolRecord, self.tool.name, self.context, args=args) as record:
                record_moment("tool_call", self.context, (self.tool, args), record)
                run = (
                    partial(replay.call_tool, self.tool)
                    if (replay := replaying.get())
                    else self.tool._run_tool
                )
                value = await tool_result(run(clone(args), self.context))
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
        answer: Maybe[Result] = self._plugins.on_tool_error_callback(*step).switch_if_empty(
            self._agent._ask("on_tool_error", self.context, *step)
        )
        return answer.map(clone).switch_if_empty(Single.from_callable(lambda: self._unanswered(error)))

    def _unanswered(self, error: Exception) -> Result:
        if isinstance(self.tool, _UnknownTool) and error is self.tool.error:
            return {"error": str(error)}
        if isinstance(self.tool, TransferTool) and (name := self.tool.invented_in(error)) is not None:
            # As in Java, the call gets its result, and the run fails when the transfer is followed.
            self.context.actions.transfer_to_agent = name
            return {}
        raise error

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
