"""One tool call, with its hooks."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.genai.types import FunctionCall, Part

from rxadk.agents._confirmation import Answer, Question, use_up
from rxadk.agents._progress import ProgressChannel
from rxadk.context import Context
from rxadk.context.internal import Activity, AgentScope, ToolStep, wound_down
from rxadk.data.internal import clone, json_safe
from rxadk.hooks.internal import ask_agent, refused_result
from rxadk.records import Outcome, ToolRecord
from rxadk.records.internal import note_origin, record_moment, record_never_asked, recorded
from rxadk.rx import Completable, Maybe, Single
from rxadk.rx.internal import stop_if_disposed
from rxadk.text import Refusal
from rxadk.text.internal import screen_questions, screened_result
from rxadk.tools import BaseTool
from rxadk.tools.internal import REJECTED, TransferTool, cold, tool_result

Result = dict[str, Any]

AWAITING = {"error": "This tool call needs a person's confirmation, which has been asked for."}
_WITHHELD = {"status": "This call was carried out, but its result is not available. Do not make it again."}
_NOT_STARTED = {
    "error": "This call failed or was interrupted as it started, and whether it took effect is not known."
}


class _UnknownTool(BaseTool):
    """Stands in for a name that the model made up, so that hooks see the call like any other."""

    uses_context = False

    def __init__(self, name: str, known: Sequence[str]) -> None:
        super().__init__(name, "Tool not found")
        self.error = LookupError(
            f"Tool {name!r} not found. The available tools are: {', '.join(known) or 'none'}."
        )

    @cold
    def run_async(self, args: dict[str, Any], tool_context: Context) -> Any:
        raise self.error


class ToolCall:
    def __init__(
        self,
        scope: AgentScope,
        tools: Mapping[str, BaseTool],
        call: FunctionCall,
        answer: Answer | None = None,
    ) -> None:
        self.call, self._answer, self._scope = call, answer, scope
        self.tool = tools.get(call.name or "") or _UnknownTool(call.name or "", list(tools))
        self.step = ToolStep(scope, call.id, answer and answer.confirmation, self.tool.name)
        self.step.sent_args = call.args or {}
        self.result: Result | None = None  # None until it has ended, and if it failed.
        self._args = clone(call.args) if call.args else {}
        self._has_started = False
        self._has_succeeded = False
        self._tool_asked = False
        self._store_failure: Exception | None = None

    async def run(self, channel: ProgressChannel) -> bool:
        step, what = self.step, f"the call to tool {self.tool.name!r}"
        step.send_progress = channel.send
        self._channel = channel
        self._scope.run.tool_calls[step] = Activity()
        try:
            self.result = await self._through_hooks()
            step.is_answered = True
        except BaseException:
            if self._has_succeeded:  # The hooks that might clean its result did not finish.
                self.result = dict(_WITHHELD)
            else:
                step.fail(what)
            raise
        finally:
            step.end(what)
            self._scope.run.tool_calls.pop(step).end()
        return True

    def result_after_cut(self) -> Result | None:
        """What to store for it when its step was cut short. Without one, a long-running call would be waited for."""
        if self.result is None or self.question():
            question = self._answer and self._scope.conversation.journal.waits.get(self._answer.id)
            is_still_to_approve = question and question.is_open and not self._has_started
            could_be_waited_for = self.tool.is_long_running and not is_still_to_approve
            return dict(_NOT_STARTED) if could_be_waited_for else None
        return self.result

    def question(self) -> Question | None:
        actions = self.step.given_actions
        asked = actions and actions.requested_tool_confirmations.get(self.call.id or "")
        return Question(self.call, asked, from_hook=not self._tool_asked) if asked else None

    async def _through_hooks(self) -> Result:
        step, plugins = self.step, self._scope.plugins
        args = (self.tool, self._args, step.context)
        try:
            answer = await plugins.before_tool_callback(*args).switch_if_empty(
                ask_agent("before_tool", step, *args)
            )
            if answer is None:
                result = self._held_back() or await plugins.wrap_tool(*args, self._source(self._args))
            else:  # Only an agent's own callback may answer with something other than a dict.
                result = clone(answer) if isinstance(answer, dict) else self._as_result(answer)
        except Exception as error:
            self._scope.run.raise_if_fatal()  # A limit is not for the hooks.
            if error is self._store_failure:  # Nor is this, since their answer would use up the approval.
                raise
            result = await self._recovered(error)
            if self.tool.is_long_running and not self._has_succeeded and not result.get("error"):
                result["error"] = "This call failed, and no result will come."  # So it is not waited for.
        finally:
            if step.agents:
                await wound_down(step.agents)
            if not self._has_started:
                record_never_asked(ToolRecord, self.tool.name, step, args=self._args)
        if not self._has_succeeded:
            self._scope.run.raise_if_fatal()
        step.has_result = self._has_succeeded
        step.flush()
        if (exit := self._scope.exit).is_guarded:
            result = await screened_result(exit, result)
        answer = await plugins.after_tool_callback(*args, result).switch_if_empty(
            ask_agent("after_tool", step, *args, result)
        )
        final: Result = self._as_json(result if answer is None else answer)
        if exit.is_guarded:  # Now, since an output and a question are made from them before they are stored.
            final = await screened_result(exit, final)
            if step.given_actions is not None:
                await screen_questions(exit, step.given_actions)
        return final

    def _held_back(self) -> Result | None:
        """A hook that asks for confirmation need not also answer, nor check for a rejection."""
        self.step.flush()
        if self.question():
            return dict(AWAITING)
        if self._answer and self._answer.from_hook and not self._answer.confirmation.confirmed:
            return dict(REJECTED)
        return None

    def _source(self, args: dict[str, Any]) -> Single[Result]:
        source: Single[Result] = Single(lambda: self._gated(args))
        source._with_input = self._source  # noqa: SLF001 - rx keeps it for wrap hooks.
        return source

    async def _gated(self, args: dict[str, Any]) -> Result:
        gate = self._scope.run.gate
        try:
            # None if they are invalid, and the tool will only say so.
            if not gate.tool_hooks or (judged := self.tool.validated_args(args, self.step.context)) is None:
                return await self._attempt(args)
            return await gate.tool(self.tool, judged, self.step.context, Single(lambda: self._attempt(args)))
        except Refusal as refusal:  # Of a file that the tool saves, or of an `AgentTool`'s request.
            return refused_result(refusal)

    async def _attempt(self, args: dict[str, Any]) -> Result:
        """Every real call of a tool is made here."""
        if not self.tool.uses_context:  # It may run on the reader's thread, so earlier reports go first.
            await self._channel.delivered()
        if self._channel.is_closed:  # The step is cancelled, and only waits for what cannot be interrupted.
            await Completable.never()
        stop_if_disposed()
        if self._answer and not self._has_started:
            try:
                await use_up(self._answer, self._scope)
            except Exception as error:
                self._store_failure = error
                raise
        self._has_started = True
        self.step.flush()
        attempt, what = self.step.new_attempt(), f"an attempt of tool {self.tool.name!r}"
        try:
            with recorded(ToolRecord, self.tool.name, attempt, args=args) as record:
                record_moment("tool_call", attempt, (self.tool, args), record)
                value = await tool_result(
                    self._scope.run.outside.call_tool(self.tool, clone(args), attempt.context)
                )
                asks = bool(attempt.given_actions and attempt.given_actions.requested_tool_confirmations)
                result = dict(AWAITING) if value is None and asks else self._as_result(value)
                attempt.commit(what)
                record.update(result=result, outcome=Outcome.ANSWERED)
        except Exception as error:
            attempt.fail(what)
            note_origin(error, f"tool {self.tool.name!r} of agent {self._scope.agent.name!r}")
            raise
        except BaseException:
            attempt.cancel(what)
            raise
        self._tool_asked = asks
        self._has_succeeded = not asks
        return result

    def _recovered(self, error: Exception) -> Single[Result]:
        args = (self.tool, self._args, self.step.context, error)
        answer: Maybe[Result] = self._scope.plugins.on_tool_error_callback(*args).switch_if_empty(
            ask_agent("on_tool_error", self.step, *args)
        )
        return answer.map(clone).switch_if_empty(Single.from_callable(lambda: self._unanswered(error)))

    def _unanswered(self, error: Exception) -> Result:
        if isinstance(self.tool, _UnknownTool) and error is self.tool.error:
            return {"error": str(error)}
        if isinstance(self.tool, TransferTool) and (name := self.tool.invented_in(error)) is not None:
            # As in Java, the call gets its result, and the run fails when the transfer is followed.
            self.step.actions.transfer_to_agent = name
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
